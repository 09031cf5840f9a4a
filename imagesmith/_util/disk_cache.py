"""Files in the cache that carry a checksum, so that a spoiled one counts as missing."""

import hashlib
from contextlib import suppress

from imagesmith._util import paths


def load(name: str) -> bytes | None:
    try:
        checksum, _, data = (paths.cache_dir() / name).read_bytes().partition(b"\n")
    except OSError:
        return None
    return data if checksum == _checksum(name, data) else None


def store(name: str, data: bytes) -> None:
    with suppress(OSError):  # the job is as good without its cache
        paths.write_atomically(paths.cache_dir() / name, _checksum(name, data) + b"\n" + data)


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + data).hexdigest().encode()
