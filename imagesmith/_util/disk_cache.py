"""Files in the cache that carry a checksum, so that a spoiled one counts as missing."""

import hashlib
from contextlib import suppress

from imagesmith._util import paths


def load(name: str) -> bytes | None:
    """Returns the data stored under `name`, or None if it is missing or damaged."""
    try:
        checksum, _, data = (paths.cache_dir() / name).read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum == _checksum(name, data):
        return data
    return None


def store(name: str, data: bytes) -> None:
    """Stores data in the cache under `name`. A failure to write is ignored."""
    with suppress(OSError):  # the caller works without its cache too
        paths.write_atomically(paths.cache_dir() / name, _checksum(name, data) + b"\n" + data)


def _checksum(name: str, data: bytes) -> bytes:
    """Returns a hash of both the name and the data, so that a renamed file counts as damaged."""
    return hashlib.sha256(name.encode() + data).hexdigest().encode()
