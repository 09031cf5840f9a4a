"""Starts a worker process for the supervisor, and reads its events, its output and its end."""

import contextlib
import glob
import json
import os
import select
import signal
import subprocess
import time
from typing import Any, Dict, List, Tuple

OUTPUT_KEPT = 3000  # bytes at the end of the output before each event
MOST_OUTPUT = 64 << 20  # bytes; a worker that prints more is stopped
MOST_STRETCH = 3  # a process that waits for a core gets at most this many times its limit
_SAMPLE_SECONDS = 0.25


class Child:
    """A worker process, with pipes for its events, its output and the receipts for its events."""

    def __init__(self, command: List[str], env: Dict[str, str]) -> None:
        self._events, events_end = os.pipe()
        self._output, output_end = os.pipe()
        receipts_end, self._receipts = os.pipe()
        self._process = subprocess.Popen(
            [*command, str(receipts_end), str(events_end)],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output_end,
            stderr=output_end,
            pass_fds=[events_end, receipts_end],
            start_new_session=True,
        )
        for end in (events_end, output_end, receipts_end):
            os.close(end)
        self._open = [self._output, self._events]
        self._buffers = {self._events: b"", self._output: b""}
        self._received = 0

    def next_event(self, timeout: float) -> Dict[str, Any]:
        """Waits for the worker's next event, and returns it with the output printed before it.

        A crash or a hang is returned as an "end" event. The worker is sent a receipt, and goes on.
        """
        began = time.monotonic()
        event = self._wait_for_event(timeout)
        event.setdefault("seconds", time.monotonic() - began)
        event["seconds"] = round(event["seconds"], 3)
        event["output"] = self._buffers[self._output].decode(errors="replace")
        self._buffers[self._output] = b""
        with contextlib.suppress(BrokenPipeError):
            os.write(self._receipts, b".")
        return event

    def _wait_for_event(self, timeout: float) -> Dict[str, Any]:
        """Returns the next event that the worker sends, or an "end" event if it fails first."""
        clock = Clock(self._process.pid)
        while b"\n" not in self._buffers[self._events]:
            if self._received > MOST_OUTPUT:
                return {"event": "end", "status": "crashed", "flooded": True}
            if clock.is_overdue(timeout):
                return {"event": "end", "status": "hung", "starved": round(clock.starved, 3)}
            # A closed pipe is no sign of the end: the worker's children may hold the pipes open.
            has_ended = self._process.poll() is not None
            pipes_with_data = self._read_pipes(0 if has_ended else 0.05)
            if has_ended and self._events not in pipes_with_data:
                return {"event": "end", "status": "crashed", "exit_code": self._process.returncode}
        line, _, rest = self._buffers[self._events].partition(b"\n")
        self._buffers[self._events] = rest
        try:
            return dict(json.loads(line.decode()))
        except (TypeError, ValueError):
            return {"event": "end", "status": "crashed", "detail": "its report was garbled"}

    def _read_pipes(self, timeout: float) -> List[int]:
        """Reads one chunk from each ready pipe into its buffer. Returns the pipes that had data."""
        ready_pipes = select.select(self._open, [], [], timeout)[0]
        pipes_with_data = []
        for pipe in ready_pipes:
            chunk = os.read(pipe, 1 << 16)
            if not chunk:
                self._open.remove(pipe)
                continue
            self._received += len(chunk)
            bytes_kept = OUTPUT_KEPT if pipe == self._output else 1 << 20
            self._buffers[pipe] = (self._buffers[pipe] + chunk)[-bytes_kept:]
            pipes_with_data.append(pipe)
        return pipes_with_data

    def close(self) -> None:
        """Kills the worker and every process in its group, and closes the pipes."""
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a stuck GPU can make it unkillable
            self._process.wait(30)
        for pipe in (self._events, self._output, self._receipts):
            os.close(pipe)


class Clock:
    """A timer that tells a process that hangs from a process that a busy host keeps waiting.

    It leaves out the time in which the container was paused, or the process waited for a core.
    watcher/native/process.c does the same for workloads.
    """

    def __init__(self, pid: int) -> None:
        self.starved = 0.0  # the part of the elapsed seconds that went on waiting for a core
        self._elapsed = 0.0
        self._ran = 0.0
        self._waited = 0.0
        self._pid = pid
        self._last_sample_at = time.monotonic()
        self._last_sample = (0.0, 0.0)

    def is_overdue(self, timeout: float) -> bool:
        """Returns True once the process has had `timeout` seconds in which it could run."""
        passed = time.monotonic() - self._last_sample_at
        if passed >= _SAMPLE_SECONDS:
            self._take_sample(passed)
        return self._elapsed - self.starved > timeout or self._elapsed > MOST_STRETCH * timeout

    def _take_sample(self, passed: float) -> None:
        """Updates the elapsed and the starved time, `passed` seconds after the last sample."""
        ran_before, waited_before = self._last_sample
        ran, waited = _scheduler_times(self._pid)
        self._last_sample = (ran, waited)
        if self._elapsed:  # the first sample has nothing to be compared with
            # The sums fall when a thread ends.
            self._ran += max(ran - ran_before, 0)
            self._waited += max(waited - waited_before, 0)
        self._elapsed += min(passed, 1)  # a longer gap means that the container was paused
        self._last_sample_at += passed
        busy = self._ran + self._waited  # several threads can be busy at once
        self.starved = min(busy, self._elapsed) * self._waited / busy if busy else 0


def _scheduler_times(pid: int) -> Tuple[float, float]:
    """Returns the seconds that a process tree's threads have run, and have waited for a core."""
    ran = waited = 0.0
    pending = [str(pid)]
    while pending:
        for thread in glob.glob(f"/proc/{pending.pop()}/task/*"):
            times = _read_proc_file(thread + "/schedstat").split()
            if times:
                ran += int(times[0]) / 1e9
                waited += int(times[1]) / 1e9
            pending += _read_proc_file(thread + "/children").split()
    return ran, waited


def _read_proc_file(path: str) -> str:
    """Returns a file's text, or "" if its thread has ended or the kernel has no such file."""
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""
