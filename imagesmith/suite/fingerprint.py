"""Hashes the files of an environment. The host and the suite each compute this hash."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator

NOT_ITS_OWN = ("envs", "pkgs")  # in conda's base: other environments, and the installer's cache


def fingerprint(root: str) -> str:
    """Returns one hash of every file's path and contents, and every link's target, below `root`.

    Bytecode is left out, because Python writes and removes it as programs run.
    """
    paths = sorted(_relative_paths(root))
    full_paths = [os.path.join(root, path) for path in paths]
    digest = hashlib.sha256()
    with ThreadPoolExecutor(8) as pool:
        for path, summary in zip(paths, pool.map(_summarize_file, full_paths)):
            digest.update(os.fsencode(path) + b"\0" + summary + b"\0")
    return "sha256:" + digest.hexdigest()


def _relative_paths(root: str) -> Iterator[str]:
    """Yields the path, relative to `root`, of every file and link that the fingerprint covers."""
    for folder, subfolders, files in os.walk(root):
        skipped = {"__pycache__"}
        if folder == root:
            skipped.update(NOT_ITS_OWN)
        subfolders[:] = [name for name in subfolders if name not in skipped]
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        prefix = os.path.relpath(folder, root) + "/"
        for name in files + links:
            yield prefix + name


def _summarize_file(path: str) -> bytes:
    """Returns what stands for a file in the fingerprint: its hash, a link's target, or "unread"."""
    if os.path.islink(path):
        return b"link " + os.fsencode(os.readlink(path))
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b"unread"
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
    return digest.hexdigest().encode()
