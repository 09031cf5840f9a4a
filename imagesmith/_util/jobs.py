"""A pool of threads that does each named job once."""

import ctypes
import os
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar

from imagesmith._util.threads import Pool
from imagesmith.model.errors import StoppedError

_T = TypeVar("_T")
_C_LIBRARY = ctypes.CDLL(None)
_M_ARENA_MAX = -8  # from malloc.h


class Jobs:
    """Runs jobs in the order given. A job may wait for an earlier job, never for a later job."""

    def __init__(self, at_once: int) -> None:
        _limit_malloc_arenas()
        self._pool = Pool(at_once)
        self._futures: dict[Hashable, Future[Any]] = {}
        self._mutex = threading.Lock()
        self._is_closed = False

    def start(self, name: Hashable, job: Callable[[], _T]) -> Future[_T]:
        """Queues a job, and returns its future. A name that was queued before is not run again."""
        with self._mutex:
            self.require_open()
            if name not in self._futures:
                self._futures[name] = self._pool.submit(_run_and_free_memory, job)
            return self._futures[name]

    def require_open(self) -> None:
        """Raises StoppedError after `close`. A long job calls this often, so that it ends soon."""
        if self._is_closed:
            raise StoppedError

    def close(self, wait: bool = False) -> None:
        """Stops the jobs, as `Pool.stop` does. With `wait`, waits until the running jobs end."""
        with self._mutex:
            self._is_closed = True
        self._pool.stop()
        self._pool.shutdown(wait=wait)


def _limit_malloc_arenas() -> None:
    """Has glibc keep one heap for each processor, not eight. Each heap holds on to memory."""
    if mallopt := getattr(_C_LIBRARY, "mallopt", None):
        mallopt(_M_ARENA_MAX, os.cpu_count() or 1)


def _run_and_free_memory(job: Callable[[], _T]) -> _T:
    """Runs a job, and then returns freed memory to the system.

    glibc keeps what each thread has freed, which adds up to more than the jobs ever need.
    """
    try:
        return job()
    finally:
        if trim := getattr(_C_LIBRARY, "malloc_trim", None):
            trim(0)
