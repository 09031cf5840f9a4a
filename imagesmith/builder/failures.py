"""Says why a build failed, from its log."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from imagesmith._util.text import last_lines
from imagesmith.builder.apt_lock import VERSION_IS_GONE
from imagesmith.diagnose.explain.diagnosis import diagnose
from imagesmith.diagnose.explain.log_file import pieces
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.model.cell import Axes
from imagesmith.model.errors import FREE_SPACE
from imagesmith.model.finding import Finding
from imagesmith.model.versions import series


class _Cause(NamedTuple):
    """A cause of failure that one line of a build's output reveals."""

    code: str
    pattern: str
    remedy: str
    user_dockerfile_remedy: str = ""  # a further step, if the Dockerfile is the user's own


# In each list, the first cause that matches wins.
_GENERAL_CAUSES = (
    _Cause("disk-full", r"[Nn]o space left on device", FREE_SPACE),
    _Cause(
        "secret-in-image",
        r"^imagesmith: the command left the secret ",
        "Keep the command from writing it, or have the same command delete that file.",
    ),
    _Cause(
        "build-failed",
        r"secret \S+:? not found|secret required but no secret with id",
        "Pass it with --secret id=NAME,env=VARIABLE or --secret id=NAME,src=FILE.",
    ),
    _Cause(
        "build-failed",
        r'no SSH key "\S*" forwarded|ssh required but no ssh with id',
        "Pass --ssh default, or --ssh NAME=KEY_FILE.",
    ),
    _Cause(
        "build-failed",
        r"unknown flag: --build-context|does not support --build-context",
        "A context that is an address needs Docker 23 or Podman 4.2. Use a folder, or upgrade.",
    ),
    _Cause("build-failed", r"^(imagesmith|edit-torch|build-torch): ", "Fix that, and build again."),
    _Cause(
        "hash-mismatch",
        r"Hash mismatch|Bad CRC|DO NOT MATCH THE HASHES|checksums? did NOT match",
        "A file is not the one that was locked. If you trust it, run `imagesmith lock --upgrade`.",
    ),
    _Cause(
        "lock-outdated",
        VERSION_IS_GONE.pattern,
        "Leave out --locked, or set IMAGESMITH_APT_MIRROR to a snapshot that has that version.",
    ),
)
_INDEX_CAUSES = (
    _Cause(
        "index-unreachable",
        r"UnknownIssuer|certificate (verif|problem)|certificate is NOT trusted"
        r"|cannot verify \S+ certificate",
        "Set IMAGESMITH_CA_BUNDLE to your CA's certificate.",
        user_dockerfile_remedy="Your Dockerfile has to mount it, as in "
        "`RUN --mount=type=secret,id=ca PIP_CERT=/run/secrets/ca pip install ...`.",
    ),
    _Cause(
        "index-unreachable",
        r"\b40[13] +(Unauthorized|Forbidden)|error: 40[13]",
        "Check the credentials.",
    ),
    _Cause(
        "index-unreachable",
        r"Could not resolve|failure resolving|dns error|Failed to (fetch|download|connect)",
        "Check the network, and the mirror and proxy settings.",
    ),
    _Cause("build-failed", r"Unable to locate package", "Check the names under `apt`."),
)
_SETUP_SCRIPT_CAUSES = (
    _Cause(
        "build-failed",
        r"127\.0\.0\.1(:| port |', port=)9\b|urlopen error \[Errno 111\]",
        "Its setup script downloads files that are not locked. "
        "Turn that off with a variable under `env`, or "
        "list the package under `extensions`, which have the network.",
    ),
)
# Any error of a compiler or of Python. These are tried last.
_VAGUE_CAUSES = (
    _Cause("build-failed", r"[:(]\d+\)?: (fatal )?error", "Correct the source."),
    _Cause("build-failed", r"^(?!subprocess\.)[\w.]+(Error|Exception): ", "Fix that."),
)
_SETUP_SCRIPT_FAILED = re.compile(r"The build backend returned an error|Failed to build `")
_STEP_AND_TIME = re.compile(r"^#\d+ [\d.]+ ")  # BuildKit starts each line of output with these
# The lines with which an engine sums up a failure. They say nothing of the cause.
_ENGINE_SUMMARY = re.compile(
    r"-{6}|> \[|(#\d+ )?ERROR: (failed to \w+: )*(executor|process)|executor failed"
    r"|Dockerfile:\d+$|\d+ \|( >>> |     |$)"  # buildx quotes the Dockerfile around the step
)


def explain_failure(
    output: str, log: Path, axes: Axes, is_user_dockerfile: bool = False
) -> Finding:
    """Returns a finding that says why a build failed, and what to do next.

    `output` is the end of the build's output, and the file `log` has all of it.
    """
    lines = [_STEP_AND_TIME.sub("", line).strip() for line in output.splitlines()]
    if _SETUP_SCRIPT_FAILED.search(output):
        # Whatever a setup script prints about the network, the index has served its source.
        causes = [*_GENERAL_CAUSES, *_SETUP_SCRIPT_CAUSES]
    else:
        causes = [*_GENERAL_CAUSES, *_INDEX_CAUSES]

    finding = (
        _first_matching_cause(causes, lines, is_user_dockerfile)
        or _diagnose_log(log, axes)
        or _first_matching_cause(_VAGUE_CAUSES, lines, is_user_dockerfile)
    )
    if finding:
        return replace(finding, remedy=f"{finding.remedy} The log is {log}.")

    step_output = [line[:200] for line in lines if not _ENGINE_SUMMARY.match(line)]
    tail = last_lines("\n".join(step_output))
    return Finding("build-failed", f"The build failed:\n{tail}", f"Read the log, {log}.")


def _first_matching_cause(
    causes: Sequence[_Cause], lines: Sequence[str], is_user_dockerfile: bool
) -> Finding | None:
    """Returns a finding for the first cause that a line matches, quoting the last such line."""
    for cause in causes:
        for line in reversed(lines):
            if re.search(cause.pattern, line):
                remedy = cause.remedy
                if is_user_dockerfile and cause.user_dockerfile_remedy:
                    remedy += f" {cause.user_dockerfile_remedy}"
                return Finding(cause.code, f"The build failed: {line[:300]}", remedy)
    return None


def _diagnose_log(log: Path, axes: Axes) -> Finding | None:
    """Returns the first error that the rules of `explain` find in the whole log, or None."""
    setup = Setup(
        archs=axes.image_archs,
        cuda=series(axes.cuda) or None,
        python=axes.python or None,
        framework=axes.framework or None,
        framework_version=axes.framework_version or None,
    )
    with log.open("rb") as file:
        errors = diagnose(pieces(file), setup).errors
    if not errors:
        return None
    error = errors[0]
    quotes = "\n".join(quote.text for quote in error.evidence)
    message = f"The build failed: {error.finding.message}\n{quotes}"
    if error.finding.code == "gpu-not-visible":
        remedy = "A build has no GPU. Keep the setup script from asking for one, with its `env`."
        return Finding("arch-undetected", message, remedy)
    return replace(error.finding, message=message)
