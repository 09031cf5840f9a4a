"""Lets only one suite use a GPU at a time, among all of this user's imagesmith processes."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from filelock import FileLock, Timeout

from imagesmith._util import paths
from imagesmith.gpu.discovery import Gpu
from imagesmith.model.errors import StoppedError


@contextmanager
def lock_gpu(
    gpus: Sequence[Gpu],
    report: Callable[[str], None],
    is_aborted: Callable[[], bool] = lambda: False,
) -> Iterator[Gpu | None]:
    """Locks and yields the first of `gpus` that no other suite is using, and waits if all are.

    Yields None if `gpus` is empty. Raises StoppedError if `is_aborted` says so during the wait.
    """
    if not gpus:
        yield None
        return
    is_waiting = False
    while True:
        for gpu in gpus:
            lock = FileLock(paths.state_dir() / "gpus" / f"{gpu.uuid}.lock")
            try:
                held_lock = lock.acquire(blocking=False)
            except Timeout:
                if is_aborted():
                    raise StoppedError from None
                continue
            with held_lock:
                yield gpu
            return
        if not is_waiting:
            report("waiting for a GPU")
            is_waiting = True
        time.sleep(0.1)
