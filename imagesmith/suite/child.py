"""A worker process as the supervisor sees it: its events, its output and its end."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from typing import Any, Dict, List

from imagesmith.suite.clock import Clock

OUTPUT_KEPT = 3000
MOST_OUTPUT = 64 << 20


class Child:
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
        """The next event, with what was printed before it. An end or a hang is an event too."""
        began = time.monotonic()
        event = self._wait(timeout)
        event.setdefault("seconds", time.monotonic() - began)
        event["seconds"] = round(event["seconds"], 3)
        event["output"] = self._buffers[self._output].decode(errors="replace")
        self._buffers[self._output] = b""
        with contextlib.suppress(BrokenPipeError):
            os.write(self._receipts, b".")
        return event

    def _wait(self, timeout: float) -> Dict[str, Any]:
        clock = Clock(self._process.pid)
        while b"\n" not in self._buffers[self._events]:
            if self._received > MOST_OUTPUT:
                return {"event": "end", "status": "crashed", "flooded": True}
            if clock.is_overdue(timeout):
                return {"event": "end", "status": "hung", "starved": round(clock.starved, 3)}
            ended = self._process.poll() is not None  # its own children may hold the pipes open
            ready = self._read(0 if ended else 0.05)
            if ended and self._events not in ready:
                return {"event": "end", "status": "crashed", "exit_code": self._process.returncode}
        line, _, self._buffers[self._events] = self._buffers[self._events].partition(b"\n")
        try:
            return dict(json.loads(line.decode()))
        except (TypeError, ValueError):
            return {"event": "end", "status": "crashed", "detail": "its report was garbled"}

    def _read(self, timeout: float) -> List[int]:
        ready = select.select(self._open, [], [], timeout)[0]
        for pipe in list(ready):
            chunk = os.read(pipe, 1 << 16)
            self._received += len(chunk)
            kept = OUTPUT_KEPT if pipe == self._output else 1 << 20
            self._buffers[pipe] = (self._buffers[pipe] + chunk)[-kept:]
            if not chunk:
                self._open.remove(pipe)
                ready.remove(pipe)
        return ready

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # a stuck GPU can make it unkillable
            self._process.wait(30)
        for pipe in (self._events, self._output, self._receipts):
            os.close(pipe)
