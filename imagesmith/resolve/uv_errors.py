"""Tells a conflict among packages from trouble with the network, in what uv prints. Pure."""

import re
from collections.abc import Sequence
from pathlib import Path

from imagesmith._util.addresses import masked
from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.model.errors import HostError, UnsatisfiableError

_DENIED = re.compile(r"\b(401 Unauthorized|403 Forbidden)\b")
_NETWORK = re.compile(
    r"error sending request|Request failed|HTTP status server error|Could not resolve host"
    r"|unable to access|Could not read from remote|could not read Username|Authentication failed"
    r"|network connectivity is disabled|timed out|Failed to (fetch|download)(:| `)"
)
_NOT_THERE = re.compile(r"404 Not Found|repository '.*' not found")
_NO_SUCH_RELEASE = re.compile(r"there is no version of (\S+==\S+)")


def failure_of(
    requirements: Sequence[str],
    output: str,
    wheelhouse: Path | None,
    torch_index: str | None,
    network: Network,
) -> HostError | UnsatisfiableError:
    """Turns the error output of uv into an error of ours, with a remedy for its cause."""
    source = f"the wheelhouse {wheelhouse}" if wheelhouse else "the package index"
    remedy = "Check the network, the mirror settings and their credentials."
    is_about_torch = bool(torch_index) and "torch" in output
    if is_about_torch:
        source = f"{network.torch_index}/{torch_index} and {source}"
        remedy = (
            "This build of torch is on PyTorch's own index alone, and no other is put in its "
            "place. Set IMAGESMITH_TORCH_INDEX_URL to a mirror of it, or choose a build on PyPI."
        )
    message = f"Could not resolve {some(requirements, 8)} from {source}:\n{_shortened(output)}"
    message = masked(message)
    if "No space left on device" in output:
        return HostError(message, "Free some space; see `imagesmith clean`.", "disk-full")
    if "Git executable not found" in output:
        return HostError(message, "Install git.", "host-trouble")
    is_conflict = "No solution found" in output
    is_outage = _NETWORK.search(output) and not _NOT_THERE.search(output)
    if _DENIED.search(output) or (is_outage and not is_conflict):
        return HostError(message, remedy, "index-unreachable")
    lacking = _NO_SUCH_RELEASE.search(" ".join(output.split()))
    if wheelhouse:
        remedy = "Add what is missing, or fill the folder with `imagesmith wheelhouse`."
    elif not is_conflict:
        remedy = "Correct that requirement, or use another release of the package."
    elif lacking and not is_about_torch:
        remedy = (
            f"The index has no {lacking[1]}. Use another release. "
            "If your project's lock pins it, update that lock with its own tool."
        )
    elif not is_about_torch:
        remedy = "Change the versions or the packages that conflict."
    return UnsatisfiableError(message, remedy, "unresolvable")


def conflict_in(error: UnsatisfiableError, package: str) -> str:
    """Returns uv's first reason in one line, or else names the package that stands in the way."""
    text = " ".join(str(error).partition("Because ")[2].split())
    reason = re.sub(r" and the image depends on \S+$", "", text.partition(", we can conclude")[0])
    others = [name for name in re.findall(r"([a-z][\w.-]*)[<>=]=?\d", reason) if name != package]
    if len(reason) > 150 and others:
        return f"{others[0]} does not allow it"
    return reason[:300]


def _shortened(output: str) -> str:
    """Returns uv's output for the user: without the middle, if it is very long."""
    text = output.strip().replace("imagesmith-cell", "the image")
    if len(text) < 2500:
        return text
    return f"{text[:1200]} ... {text[-1200:]}"
