"""Tells a process that hangs from one that the host keeps waiting."""

import glob
import time
from typing import Tuple

MOST_STRETCH = 3  # times the limit, for a process that waits for a core
_INTERVAL = 0.25


class Clock:
    """Leaves out the time in which the container was paused, or its work had no core.

    watcher/native/process.c does the same for workloads.
    """

    def __init__(self, pid: int) -> None:
        self.starved = self._spent = self._ran = self._waited = 0.0
        self._pid, self._last = pid, time.monotonic()
        self._times = (0.0, 0.0)

    def is_overdue(self, timeout: float) -> bool:
        passed = time.monotonic() - self._last
        if passed >= _INTERVAL:
            before, self._times = self._times, _times_of(self._pid)
            if self._spent:  # the sums fall when a thread ends
                self._ran += max(self._times[0] - before[0], 0)
                self._waited += max(self._times[1] - before[1], 0)
            self._spent += min(passed, 1)
            self._last += passed
            busy = self._ran + self._waited  # several threads can be busy at once
            self.starved = min(busy, self._spent) * self._waited / busy if busy else 0
        return self._spent - self.starved > timeout or self._spent > MOST_STRETCH * timeout


def _times_of(pid: int) -> Tuple[float, float]:
    """Sums the seconds that its threads and its descendants' have run, and waited for a core."""
    ran = waited = 0.0
    pending = [str(pid)]
    while pending:
        for thread in glob.glob(f"/proc/{pending.pop()}/task/*"):
            times = _text(thread + "/schedstat").split() or ["0", "0"]
            ran, waited = ran + int(times[0]) / 1e9, waited + int(times[1]) / 1e9
            pending += _text(thread + "/children").split()
    return ran, waited


def _text(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:  # it has ended, or the kernel does not tell
        return ""
