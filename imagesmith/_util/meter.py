"""Counts bytes as they pass, and says how far a job has come."""

import threading
import time
from collections.abc import Callable

from imagesmith._util.text import size

_PAUSE = 0.2  # seconds between two reports


class Meter:
    """Several threads may feed one."""

    def __init__(
        self, step: str, report: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._step, self._report, self._clock = step, report, clock
        self._mutex = threading.Lock()
        self._total = self._done = 0
        self._began = self._reported = clock()

    def expect(self, count: int) -> None:
        with self._mutex:
            if self._done >= self._total:  # a pause between two jobs does not count for the rate
                self._total = self._done = 0
                self._began = self._reported = self._clock()
            self._total += count

    def advance(self, name: str, count: int) -> None:
        with self._mutex:
            self._done += count
            now = self._clock()
            if now - self._reported < _PAUSE:
                return
            self._reported = now
            figures = _figures(self._done, self._total, now - self._began)
        self._report(f"{self._step} {name}: {figures}")


def _figures(done: int, total: int, seconds: float) -> str:
    if not done:
        return f"{size(done)} of {size(max(done, total))}"
    rate = done / seconds
    if done > total:  # not every size was known
        return f"{size(done)}, {size(rate)}/s"
    left = round((total - done) / rate)
    when = f"{left} s" if left < 120 else f"{round(left / 60)} min"
    return f"{size(done)} of {size(total)}, {size(rate)}/s, {when} left"
