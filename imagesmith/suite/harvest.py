"""Gathers what a run has added to a compile cache, for the host to put in a new image."""

import base64
import io
import os
import tarfile
from typing import Dict, Iterator, Tuple

Snapshot = Dict[str, Tuple[int, int]]

_CHUNK = 1 << 20


def snapshot(folder: str) -> Snapshot:
    """Returns the size and modification time of every file below the folder, links excepted."""
    states = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            path = os.path.join(parent, name)
            if not os.path.islink(path):
                stat = os.lstat(path)
                states[path] = (stat.st_size, int(stat.st_mtime))
    return states


def additions(folder: str, before: Snapshot) -> Iterator[str]:
    """Yields the files that are new or changed since `before`, as base64 pieces of one tar.gz."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=3) as archive:
        for path, state in sorted(snapshot(folder).items()):
            if before.get(path) != state:
                archive.add(path, os.path.relpath(path, folder))
    data = buffer.getvalue()
    for start in range(0, len(data), _CHUNK):
        yield base64.b64encode(data[start : start + _CHUNK]).decode()
