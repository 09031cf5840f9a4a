"""Each process's own folder in the cache. Its lock is free once the process has died."""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from imagesmith._util import paths

if TYPE_CHECKING:
    from filelock import BaseFileLock

CLEANUP_TASK = ".chore"  # such a file outlasts its process, until it has been seen to

_CLAIMING = threading.Lock()


def process_folder() -> Path:
    with _CLAIMING:
        folder = _claim(paths.cache_dir() / "runs", os.getpid())
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def scratch_dir() -> tempfile.TemporaryDirectory[str]:
    """A private folder in the cache, which has more room than /tmp and allows hard links."""
    return tempfile.TemporaryDirectory(dir=process_folder(), ignore_cleanup_errors=True)


def abandoned() -> Iterator[Path]:
    """The folders of dead processes. Each is held for the caller, and then cleared."""
    for folder in _folders():
        if lock := _take(folder):
            try:
                yield folder
            finally:
                _clear(folder, lock)


def is_any_running() -> bool:
    """Of those that have a folder, which each gets as it first builds, resolves or runs."""
    dead = set(abandoned())
    return any(folder not in dead for folder in _folders())


@cache
def _claim(parent: Path, pid: int) -> Path:
    list(abandoned())
    folder = parent / f"{pid}-{os.urandom(6).hex()}"
    parent.mkdir(parents=True, exist_ok=True)
    lock = _lock_of(folder)
    lock.acquire()  # before the folder exists, so that it never looks abandoned
    atexit.register(lambda: _clear(folder, lock) if os.getpid() == pid else None)  # not a fork
    return folder


def _folders() -> list[Path]:
    found = (paths.cache_dir() / "runs").glob(f"[0-9]*-{'[0-9a-f]' * 12}")
    return [path for path in found if path.is_dir()]


def _lock_of(folder: Path) -> "BaseFileLock":
    from filelock import FileLock  # slow to import

    return FileLock(folder.with_suffix(".lock"), thread_local=False)


def _take(folder: Path) -> "BaseFileLock | None":
    lock = _lock_of(folder)
    try:
        lock.acquire(blocking=False)
    except OSError:  # it is held, or another user's
        return None
    return lock


def _clear(folder: Path, lock: "BaseFileLock") -> None:
    with suppress(OSError):
        for path in folder.iterdir():
            if path.suffix != CLEANUP_TASK:
                shutil.rmtree(path, ignore_errors=True)
        folder.rmdir()
    if not folder.exists():  # another process may have cleared it since it was listed
        with suppress(OSError):
            Path(lock.lock_file).unlink()
    lock.release()
