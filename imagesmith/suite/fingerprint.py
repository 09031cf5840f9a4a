"""The hash of an environment's files. The host and the suite each work it out."""

import hashlib
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Iterator

NOT_ITS_OWN = ("envs", "pkgs")  # in conda's base: other environments, and the installer's cache


def fingerprint(root: str) -> str:
    """Covers each file's path and contents, and each link's target. Bytecode comes and goes."""
    paths = sorted(_paths(root))
    with ThreadPoolExecutor(8) as pool:
        contents = pool.map(lambda path: _contents(os.path.join(root, path)), paths)
        listed = b"".join(os.fsencode(p) + b"\0" + c + b"\0" for p, c in zip(paths, contents))
    return "sha256:" + hashlib.sha256(listed).hexdigest()


def _paths(root: str) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        skipped = ("__pycache__", *(NOT_ITS_OWN if folder == root else ()))
        folders[:] = [name for name in folders if name not in skipped]
        links = [name for name in folders if os.path.islink(os.path.join(folder, name))]
        prefix = os.path.relpath(folder, root) + "/"
        for name in files + links:
            yield prefix + name


def _contents(path: str) -> bytes:
    if os.path.islink(path):
        return b"link " + os.fsencode(os.readlink(path))
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b"unread"
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            digest.update(chunk)
    return digest.hexdigest().encode()
