"""Does one request to Hugging Face with `huggingface_hub`, as a program of its own.

That library reads its settings once, from the environment, and a download cannot be stopped from
another thread. The request is JSON on the input. Each line of the output is a JSON object with
`received` (more bytes), and at last with `answer`, or with `error` and `detail`.
"""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from huggingface_hub import (
    HfApi,
    errors,
    get_token,
    hf_hub_download,
    try_to_load_from_cache,
)
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

_AT_ONCE = 4
# A subclass comes before its base class.
_ERRORS = {
    errors.GatedRepoError: "gated",
    errors.RepositoryNotFoundError: "no-repository",
    errors.HFValidationError: "no-repository",
    errors.RevisionNotFoundError: "no-revision",
}


class _Progress(tqdm):
    """A progress bar that draws nothing, and prints how many more bytes have come."""

    def update(self, n: float | None = 1) -> None:
        """Reports `n` more bytes."""
        _say({"received": int(n or 0)})


def _say(message: dict[str, Any]) -> None:
    """Prints one line of the output."""
    sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.flush()


def _list_files(repository: str, revision: str | None) -> dict[str, Any]:
    """Returns a revision's commit, and each file's name, size and SHA-256 if the hub knows it."""
    api = HfApi()
    commit = api.model_info(repository, revision=revision, timeout=30).sha
    files = []
    for entry in api.list_repo_tree(repository, revision=commit, recursive=True):
        if isinstance(entry, RepoFile):
            files.append([entry.path, entry.size, entry.lfs.sha256 if entry.lfs else ""])
    return {"commit": commit, "files": files}


def _download(repository: str, commit: str, names: list[str], folder: str) -> None:
    """Downloads files of a commit into the folder. The user's own cache is read, not written."""

    def download_file(name: str) -> None:
        cached = try_to_load_from_cache(repository, name, revision=commit)
        if isinstance(cached, str):  # this also works with HF_HUB_OFFLINE
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(cached, Path(folder, name))
            return
        hf_hub_download(repository, name, revision=commit, local_dir=folder, tqdm_class=_Progress)

    # The first error is reported without a wait for the other files. The caller then kills us.
    pool = ThreadPoolExecutor(_AT_ONCE)
    for download in as_completed([pool.submit(download_file, name) for name in names]):
        download.result()


def _describe(error: BaseException) -> dict[str, Any]:
    """Returns the kind of an error, and the text of its first cause without the token."""
    kind = next((name for base, name in _ERRORS.items() if isinstance(error, base)), "other")
    if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__
    detail = str(error) or type(error).__name__
    token = None if isinstance(error, errors.OIDCError) else get_token()
    if token:
        detail = detail.replace(token, "****")
    return {"error": kind, "detail": detail, "has_token": bool(token)}


def main() -> None:
    """Does the request on the input."""
    request = json.load(sys.stdin)
    action = {"list": _list_files, "download": _download}[request.pop("action")]
    try:
        _say({"answer": action(**request)})  # type: ignore[operator]
    except Exception as error:
        _say(_describe(error))


if __name__ == "__main__":
    main()
