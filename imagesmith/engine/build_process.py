"""Runs a `build` command line, as Docker's and Podman's clients both take it."""

import os
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from imagesmith._util import scratch
from imagesmith.engine.cleanup import CleanupTask, register_cleanup
from imagesmith.engine.interface import BuildJob, Engine, EngineError

_LONGEST_LINE = 1 << 16


class BuildError(EngineError):
    code = "build-failed"

    def __init__(self, output: str) -> None:
        super().__init__("The build failed.", "Read the log.")
        self.output = output


def run_builder(
    engine: Engine,
    command: Sequence[str],
    env: Mapping[str, str],
    job: BuildJob,
    log: Callable[[str], None],
    detached: bool = False,
    reports_id: bool = True,
) -> str:
    """Returns the id that the builder reports.

    One that is `detached` sees neither Ctrl-C nor a broken pipe, so only the engine stops it.
    """
    tail: deque[str] = deque(maxlen=200)
    reading, writing = os.pipe()
    output = os.fdopen(reading, encoding="utf-8", errors="replace")
    with output, scratch.scratch_dir() as folder:
        id_file = Path(folder, "id")
        flags = [*job.flags(), "--iidfile", str(id_file)] if reports_id else job.flags()
        try:
            process = subprocess.Popen(
                [*command, *flags, str(job.context)],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=writing,
                stderr=writing,
                pass_fds=[reading] if detached else [],
                start_new_session=detached,
            )
        finally:
            os.close(writing)
        stop = partial(engine.stop_builder, process.pid)
        done = register_cleanup(CleanupTask(engine.name, engine.store, "builder", str(process.pid)))
        with process, engine.stopping(stop):
            try:
                for line in iter(partial(output.readline, _LONGEST_LINE), ""):
                    tail.append(line)
                    log(line.rstrip())
            except BaseException:  # such as a log that cannot be written
                stop()
                raise
            finally:
                done()
        if process.returncode:
            raise BuildError("".join(tail))
        return id_file.read_text().strip() if reports_id else ""
