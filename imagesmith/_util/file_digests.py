"""Hashes the user's files. A file's size and time do not show that it is unchanged."""

import hashlib
import os
import time
from pathlib import Path

from imagesmith._util import disk_cache

_WORTH_CACHING = 8_000_000
_CLOCK_STEP_NS = 2_000_000_000  # of the coarsest file systems


def digest_of(path: Path, status: os.stat_result) -> str:
    """Returns the SHA-256 of a regular file's content.

    A large file's is cached with the time of the inode's last change, which no tool can restore.
    """
    if status.st_size < _WORTH_CACHING:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    name = f"digests/{hashlib.sha256(os.fsencode(path)).hexdigest()[:32]}"
    version = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    cached = (disk_cache.load(name) or b"").decode()
    if cached.startswith(version):
        return cached.removeprefix(version)
    could_change_unseen = time.time_ns() - status.st_ctime_ns < _CLOCK_STEP_NS
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if not could_change_unseen:
        disk_cache.store(name, (version + digest).encode())
    return digest
