"""Counts bytes as they pass, and says how far a job has come."""

import threading
import time
from collections.abc import Callable

from imagesmith._util.text import size

_PAUSE = 0.2  # seconds between two reports


class Meter:
    """Reports the progress of one step, such as a download. Several threads may share a meter."""

    def __init__(
        self, step: str, report: Callable[[str], None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._step, self._report, self._clock = step, report, clock
        self._mutex = threading.Lock()
        self._total = self._count = 0
        self._began = self._reported = clock()

    def expect(self, count: int) -> None:
        """Adds `count` bytes to the total that is to come."""
        with self._mutex:
            if self._count >= self._total:  # a pause between two jobs does not count for the rate
                self._total = self._count = 0
                self._began = self._reported = self._clock()
            self._total += count

    def advance(self, name: str, count: int) -> None:
        """Counts `count` more bytes of the item `name`, and reports progress if a report is due."""
        with self._mutex:
            self._count += count
            now = self._clock()
            if now - self._reported < _PAUSE:
                return
            self._reported = now
            figures = _progress_text(self._count, self._total, now - self._began)
        self._report(f"{self._step} {name}: {figures}")


def _progress_text(count: int, total: int, seconds: float) -> str:
    """Returns text such as '1.0 MB of 4.0 MB, 500.0 kB/s, 6 s left', for `count` bytes so far."""
    if not count:
        return f"{size(count)} of {size(max(count, total))}"
    rate = count / seconds
    if count > total:  # not every size was known
        return f"{size(count)}, {size(rate)}/s"
    seconds_left = round((total - count) / rate)
    time_left = f"{seconds_left} s" if seconds_left < 120 else f"{round(seconds_left / 60)} min"
    return f"{size(count)} of {size(total)}, {size(rate)}/s, {time_left} left"
