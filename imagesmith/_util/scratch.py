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

CLEANUP_TASK = ".chore"  # such a file outlives its process, until its task is done

_CLAIMING = threading.Lock()


def process_folder() -> Path:
    """Returns this process's private folder in the cache, which is deleted when it exits."""
    with _CLAIMING:
        folder = _claim(paths.cache_dir() / "runs", os.getpid())
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def scratch_dir() -> tempfile.TemporaryDirectory[str]:
    """Returns a temporary folder in the cache, which is roomier than /tmp and allows hard links."""
    return tempfile.TemporaryDirectory(dir=process_folder(), ignore_cleanup_errors=True)


def abandoned() -> Iterator[Path]:
    """Yields the folder of each dead process, locked for the caller, and clears it afterwards."""
    for folder in _process_folders():
        if lock := _try_lock(folder):
            try:
                yield folder
            finally:
                _clear(folder, lock)


def is_any_running() -> bool:
    """Returns True if any living process has a folder. Dead processes' folders are cleared.

    A process gets its folder when it first builds, resolves or runs something.
    """
    dead = set(abandoned())
    return any(folder not in dead for folder in _process_folders())


@cache
def _claim(parent: Path, pid: int) -> Path:
    """Chooses and locks a folder for this process, once, and has it deleted at exit."""
    list(abandoned())  # clears them
    folder = parent / f"{pid}-{os.urandom(6).hex()}"
    parent.mkdir(parents=True, exist_ok=True)
    lock = _lock_of(folder)
    lock.acquire()  # before the folder exists, so that it never looks abandoned

    def clear_at_exit() -> None:
        """Deletes the folder, unless the process that exits is only a fork of its owner."""
        if os.getpid() == pid:
            _clear(folder, lock)

    atexit.register(clear_at_exit)
    return folder


def _process_folders() -> list[Path]:
    """Returns the folders of all processes, living or dead."""
    candidates = (paths.cache_dir() / "runs").glob(f"[0-9]*-{'[0-9a-f]' * 12}")
    return [path for path in candidates if path.is_dir()]


def _lock_of(folder: Path) -> "BaseFileLock":
    """Returns the lock that a process holds on its folder for as long as it lives."""
    from filelock import FileLock  # slow to import

    return FileLock(folder.with_suffix(".lock"), thread_local=False)


def _try_lock(folder: Path) -> "BaseFileLock | None":
    """Takes a folder's lock without waiting, and returns it. Returns None if it is held."""
    lock = _lock_of(folder)
    try:
        lock.acquire(blocking=False)
    except OSError:  # its process is alive, or belongs to another user
        return None
    return lock


def _clear(folder: Path, lock: "BaseFileLock") -> None:
    """Deletes a process's folder, except for pending cleanup tasks, and releases its lock."""
    with suppress(OSError):
        for path in folder.iterdir():
            if path.suffix != CLEANUP_TASK:
                shutil.rmtree(path, ignore_errors=True)
        folder.rmdir()
    if not folder.exists():  # another process may have cleared it since it was listed
        with suppress(OSError):
            Path(lock.lock_file).unlink()
    lock.release()
