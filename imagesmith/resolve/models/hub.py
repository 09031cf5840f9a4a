"""Lists and downloads the files of a Hugging Face repository.

Only `hub_client.py` sees the token, which `huggingface_hub` finds in its usual places.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imagesmith._util.addresses import masked
from imagesmith._util.network import Network
from imagesmith._util.text import last_lines
from imagesmith._util.threads import woken_by
from imagesmith.model.errors import HostError, ImagesmithError, InputError

Received = Callable[[int], None]  # takes the number of new bytes; it may raise to stop a download
_QUIET = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_LOG_IN = "Set HF_TOKEN, or run `hf auth login`."


@dataclass(frozen=True)
class Revision:
    """One commit of a repository, with its files."""

    commit: str
    sizes: dict[str, int]  # by path
    hashes: dict[str, str]  # the hub knows the SHA-256 only of large files


def list_revision(repository: str, revision: str | None, network: Network) -> Revision:
    """Asks the hub for the commit and the files of a branch, a tag or a commit."""
    request = {"action": "list", "repository": repository, "revision": revision}
    answer = _ask(request, network, lambda count: None)
    sizes, hashes = {}, {}
    for name, size, sha256 in answer["files"]:
        sizes[name] = size
        if re.fullmatch("[0-9a-f]{64}", sha256):  # a gated repository may hide it
            hashes[name] = sha256
    return Revision(answer["commit"], sizes, hashes)


def download(
    repository: str,
    commit: str,
    names: Sequence[str],
    folder: Path,
    network: Network,
    received: Received,
) -> None:
    """Downloads files of a commit to their paths below `folder`. It checks no hash."""
    if names:
        request = {"action": "download", "repository": repository, "commit": commit}
        _ask(request | {"names": list(names), "folder": str(folder)}, network, received)


def _ask(request: dict[str, Any], network: Network, received: Received) -> Any:
    """Runs `hub_client.py` on the request, and returns its answer."""
    command = [sys.executable, "-P", str(Path(__file__).with_name("hub_client.py"))]
    env = network.tool_env() | _QUIET
    with tempfile.TemporaryFile("w+") as question, tempfile.TemporaryFile("w+") as log:
        json.dump(request, question)
        question.seek(0)
        client = subprocess.Popen(
            command, stdin=question, stdout=subprocess.PIPE, stderr=log, env=env
        )
        with client, woken_by(client.kill):
            try:
                for message in map(json.loads, client.stdout or ()):
                    if "answer" in message:
                        return message["answer"]
                    if "error" in message:
                        raise _error_for(request, message)
                    received(message["received"])
            finally:
                client.kill()
        log.seek(0)
        raise _error_for(request, {"error": "other", "detail": last_lines(log.read(), 1)})


def _error_for(request: dict[str, Any], failure: dict[str, Any]) -> ImagesmithError:
    """Returns the error for a request that failed, with the next step."""
    source = f"hf://{request['repository']}"
    access = "Check that your token's account has access." if failure.get("has_token") else _LOG_IN
    match failure["error"]:
        case "gated":
            remedy = f"Accept its terms on its page at Hugging Face. {access}"
            return HostError(f"{source} is gated.", remedy, "model-denied")
        case "no-repository":
            message = f"{source} does not exist, or is private."
            return HostError(message, f"Check its name. {access}", "model-denied")
        case "no-revision":
            revision = request.get("revision") or request.get("commit")
            remedy = "Name a branch, a tag or a commit that it has, or run `lock --upgrade`."
            return InputError(f"{source} has no revision {revision}.", remedy)
    detail = masked(" ".join(failure["detail"].split()))[:400].rstrip(".")
    remedy = "Check the network, HF_ENDPOINT and IMAGESMITH_CA_BUNDLE, or use --wheelhouse."
    return HostError(f"Could not fetch {source}: {detail}.", remedy, "hub-unreachable")
