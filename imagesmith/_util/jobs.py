"""A pool of threads that does each named job once."""

import ctypes
import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from imagesmith.model.errors import StoppedError

_T = TypeVar("_T")
_C_LIBRARY = ctypes.CDLL(None)


class Jobs:
    """They start in the order given. One may wait for an earlier one, and never for a later one."""

    def __init__(self, at_once: int) -> None:
        self._pool = ThreadPoolExecutor(at_once)
        self._known: dict[Hashable, Future[Any]] = {}
        self._mutex = threading.Lock()
        self._is_closed = False

    def start(self, name: Hashable, job: Callable[[], _T]) -> Future[_T]:
        with self._mutex:
            self.require_open()
            if name not in self._known:
                self._known[name] = self._pool.submit(_tidily, job)
            return self._known[name]

    def require_open(self) -> None:
        """A long job calls this now and then, so that it ends soon after `close`."""
        if self._is_closed:
            raise StoppedError

    def close(self, wait: bool = False) -> None:
        with self._mutex:
            self._is_closed = True
        self._pool.shutdown(wait=wait, cancel_futures=True)


def _tidily(job: Callable[[], _T]) -> _T:
    """glibc keeps what each thread has freed, which adds up to more than the jobs ever need."""
    try:
        return job()
    finally:
        if trim := getattr(_C_LIBRARY, "malloc_trim", None):
            trim(0)
