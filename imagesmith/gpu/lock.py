"""One suite on each GPU at a time, among all of this user's imagesmiths."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import cycle

from filelock import FileLock, Timeout

from imagesmith._util import paths
from imagesmith.gpu.discovery import Gpu
from imagesmith.model.errors import StoppedError


@contextmanager
def lock_gpu(
    gpus: Sequence[Gpu], report: Callable[[str], None], is_aborted: Callable[[], bool] = bool
) -> Iterator[Gpu | None]:
    """The first of `gpus` that no suite is using. None if there are none at all."""
    if not gpus:
        yield None
        return
    for tries, gpu in enumerate(cycle(gpus), 1):
        try:
            held = FileLock(paths.state_dir() / "gpus" / f"{gpu.uuid}.lock").acquire(blocking=False)
        except Timeout:
            if is_aborted():
                raise StoppedError from None
            if tries == len(gpus):
                report("waiting for a GPU")
            time.sleep(0.1 if tries >= len(gpus) else 0)
            continue
        with held:
            yield gpu
        return
