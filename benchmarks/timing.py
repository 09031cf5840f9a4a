"""Times a command, and watches its memory and the machine's processors."""

import os
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class Timing(NamedTuple):
    """What one run of a command took."""

    seconds: float
    core_seconds: float  # of the whole machine, so that daemons and registries count
    peak_memory: int  # of the command and its children together
    output: str


def timed(*command: object, **env: str) -> Timing:
    """Runs a command, and returns what it took. Exits if the command fails."""
    os.sync()  # so that no side pays for the writes of the side before
    began = time.perf_counter()
    busy_before = _busy_seconds()
    peak = 0
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        words = list(map(str, command))
        process = subprocess.Popen(words, env=os.environ | env, stdout=out, stderr=errors)
        while process.poll() is None:
            peak = max(peak, _memory_of(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
        seconds = time.perf_counter() - began
        out.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(out.read() + errors.read())
        return Timing(seconds, _busy_seconds() - busy_before, peak, out.read())


def _busy_seconds() -> float:
    """Returns how long the machine's processors have worked since it started."""
    user, nice, system, _, _, irq, softirq = Path("/proc/stat").read_text().split()[1:8]
    return sum(map(int, (user, nice, system, irq, softirq))) / os.sysconf("SC_CLK_TCK")


def _memory_of(pid: int, parent_command: bytes = b"") -> int:
    """Returns the resident memory of a process and all its children."""
    with suppress(OSError):
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        if command == parent_command:  # a new child shows its parent's memory
            return 0
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        total = pages * os.sysconf("SC_PAGESIZE")
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                total += _memory_of(int(child), command)
        return total
    return 0
