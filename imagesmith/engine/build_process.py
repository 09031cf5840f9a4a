"""Runs a `build` command line, as Docker's and Podman's clients both take it."""

import os
import subprocess
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from imagesmith._util import scratch
from imagesmith._util.secret_traces import hidden
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.cleanup import CleanupTask, register_cleanup
from imagesmith.engine.interface import Engine, EngineError

_LONGEST_LINE = 1 << 16


class BuildError(EngineError):
    """A build failed. `output` has the last lines that the builder printed."""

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
    """Runs a build command for the job, and passes each line of its output to `log`.

    Returns the image's id if `reports_id`, and raises BuildError if the build fails. A `detached`
    builder sees neither Ctrl-C nor a broken pipe, so only the engine stops it.
    """
    tail: deque[str] = deque(maxlen=200)
    reading, writing = os.pipe()
    output = os.fdopen(reading, encoding="utf-8", errors="surrogateescape")
    with output, scratch.scratch_dir() as folder:
        id_file = Path(folder, "id")
        flags = job.flags()
        if reports_id:
            flags += ["--iidfile", str(id_file)]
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
        task = CleanupTask(engine.name, engine.store, "builder", str(process.pid))
        cancel_cleanup = register_cleanup(task)
        with process, engine.stopping(stop):
            try:
                for text in iter(partial(output.readline, _LONGEST_LINE), ""):
                    data = text.encode(errors="surrogateescape")
                    line = hidden(data, job.masks).decode(errors="replace")
                    tail.append(line)
                    log(line.rstrip())
            except BaseException:  # such as a log that cannot be written
                stop()
                raise
            finally:
                cancel_cleanup()
        if process.returncode:
            raise BuildError("".join(tail))
        return id_file.read_text().strip() if reports_id else ""
