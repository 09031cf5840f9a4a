"""Spreads heavy Python work over the host's processors, which threads cannot do."""

import signal
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from functools import cache
from typing import Any, TypeVar

from imagesmith.model.errors import HostError, StoppedError

_T = TypeVar("_T")
_MOST_WORKERS = 12
_FEWEST_PROCESSORS = 4  # with fewer, threads keep them all busy, and need less memory
_IDLE_SECONDS = 20  # after which a worker ends, also if its parent was killed


@cache
def processor_count() -> int:
    """Returns how many processors this process may use, also under a container's CPU limit."""
    import loky  # slow to import

    return int(loky.cpu_count())


class Processes:
    """A pool of worker processes, which start when they are first needed."""

    def __init__(self) -> None:
        self._pool: Any = None
        self._is_closed = False
        self._mutex = threading.Lock()

    def run(self, function: Callable[[], _T]) -> _T:
        """Calls the function in a worker, and returns its result. Both must be picklable.

        On a host with few processors, it calls the function in this thread instead.
        """
        if processor_count() < _FEWEST_PROCESSORS:
            return function()
        with self._mutex:
            if self._is_closed:
                raise StoppedError
            self._pool = self._pool or _new_pool()
        try:
            result: _T = self._pool.submit(function).result()
        except BrokenExecutor as error:
            message = "A worker process was killed."
            raise HostError(message, "Check the host's free memory, and build again.") from error
        return result

    def close(self) -> None:
        """Kills the workers, and accepts no more work."""
        with self._mutex:
            self._is_closed = True
            if self._pool:
                self._pool.shutdown(wait=False, kill_workers=True)


def _new_pool() -> Any:
    """Returns a pool from loky. Python's own pool would run an API user's script again."""
    import loky  # slow to import

    return loky.ProcessPoolExecutor(
        min(processor_count(), _MOST_WORKERS),
        timeout=_IDLE_SECONDS,
        initializer=signal.signal,  # Ctrl-C is for the parent, which then kills the workers
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )
