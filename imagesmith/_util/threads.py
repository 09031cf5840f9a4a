"""A pool of threads whose waits for the network end at once when the pool is stopped.

Python cannot interrupt a thread. So code that may wait for the network says how to wake it, with
`woken_by`, `run_stoppably` or `run_async`. After a stop, each such wait raises StoppedError. The
thread then cleans up as after any other error, and its pool can wait for that.
"""

import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import TracebackType
from typing import Any, TypeVar

from imagesmith.model.errors import StoppedError

_T = TypeVar("_T")
_Item = TypeVar("_Item")

# The pool that runs this thread, and the pools in whose threads that pool was made.
_OWNERS: ContextVar[tuple["Pool", ...]] = ContextVar("owners", default=())
_MUTEX = threading.RLock()  # guards `is_stopped` and `wakers` of every pool


class Pool(ThreadPoolExecutor):
    """Runs jobs in threads. An error or Ctrl-C in its `with` block stops the jobs."""

    def __init__(self, at_once: int | None = None) -> None:
        owners = (*_OWNERS.get(), self)
        super().__init__(at_once, initializer=_OWNERS.set, initargs=(owners,))
        self.is_stopped = False
        self.wakers: list[Callable[[], object]] = []

    def stop(self) -> None:
        """Cancels the jobs that have not started, and wakes the jobs that wait for the network.

        It also wakes the jobs of any pool that was made in a thread of this pool.
        """
        self.shutdown(wait=False, cancel_futures=True)
        with _MUTEX:
            self.is_stopped = True
            for wake in self.wakers:
                with suppress(OSError):  # the socket or the process has just ended
                    wake()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        """Waits for the jobs. It stops them first if the block has failed, or if the wait does."""
        try:
            if error is not None:
                self.stop()
            self.shutdown()
        except BaseException:
            self.stop()
            self.shutdown()
            raise


def map_in_threads(job: Callable[[_Item], _T], items: Iterable[_Item], at_once: int) -> list[_T]:
    """Returns the job's result for each item, in order. The first error stops the other jobs."""
    with Pool(at_once) as pool:
        return results_of([pool.submit(job, item) for item in items])


def results_of(futures: Sequence[Future[_T]]) -> list[_T]:
    """Returns the results in order. An error is raised at once, even if earlier jobs still run."""
    for future in as_completed(futures):
        future.result()
    return [future.result() for future in futures]


@contextmanager
def woken_by(wake: Callable[[], object]) -> Iterator[None]:
    """Calls `wake` if this thread's pool is stopped, and then raises StoppedError after the block.

    `wake` must end the block's wait, as by shutting down a socket, and must not wait itself.
    """
    pools = _OWNERS.get()
    with _MUTEX:
        if any(pool.is_stopped for pool in pools):
            with suppress(OSError):
                wake()
            raise StoppedError
        for pool in pools:
            pool.wakers.append(wake)
    try:
        yield
    except Exception:
        _require_running(pools)  # an error that `wake` has caused is not the network's fault
        raise
    finally:
        with _MUTEX:
            for pool in pools:
                pool.wakers.remove(wake)
    _require_running(pools)  # what the block has read may be cut short


def _require_running(pools: Sequence[Pool]) -> None:
    """Raises StoppedError if any of the pools is stopped."""
    if any(pool.is_stopped for pool in pools):
        raise StoppedError


def run_stoppably(
    call: Callable[[], _T], discard: Callable[[_T], object] = lambda result: None
) -> _T:
    """Returns the result of a call that nothing can wake, such as the look-up of a host's name.

    In a pool, the call gets a daemon thread, which a stop leaves behind. `discard` then gets the
    result, if one still comes. The call must hold nothing else that needs to be cleaned up.
    """
    if not _OWNERS.get():
        return call()
    outcome: Future[_T] = Future()
    wait_is_over = threading.Event()

    def call_and_report() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)
        wait_is_over.set()

    try:
        with woken_by(wait_is_over.set):
            threading.Thread(target=call_and_report, daemon=True).start()
            wait_is_over.wait()
    except StoppedError:
        outcome.add_done_callback(lambda _: outcome.exception() or discard(outcome.result()))
        raise
    return outcome.result()


def run_async(job: Coroutine[Any, Any, _T]) -> _T:
    """Runs a coroutine as `asyncio.run` does, and cancels it if this thread's pool is stopped."""
    import asyncio  # slow to import

    async def run_until_stopped() -> _T:
        task = asyncio.create_task(job)
        with woken_by(lambda: task.get_loop().call_soon_threadsafe(task.cancel)):
            await asyncio.wait([task])
        return task.result()

    with asyncio.Runner() as runner:
        pool = Pool()  # for `asyncio.to_thread`; the runner waits for its threads
        runner.get_loop().set_default_executor(pool)
        try:
            return runner.run(run_until_stopped())
        finally:
            pool.stop()
