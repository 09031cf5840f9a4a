"""Runs the suite in a virtual or conda environment on this host, with no container."""

import os
import secrets
import select
import signal
import subprocess
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from imagesmith._util import scratch
from imagesmith.engine.interface import Output
from imagesmith.gpu.discovery import Gpu, Host
from imagesmith.gpu.lock import lock_gpu
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Task
from imagesmith.model.record import Record
from imagesmith.runners.container import job_on, no_gpu_here, tested_gpu
from imagesmith.runners.interface import NO_ENGINE, Conclude, Request, Run, Runner
from imagesmith.runners.session import Listener
from imagesmith.runners.suite_files import job_files, job_for, suite_checks, suite_hash
from imagesmith.store.certificate import Certificate
from imagesmith.store.ledger import next_time
from imagesmith.store.save import Saved


@dataclass(frozen=True)
class EnvironmentRunner(Runner):
    """Runs the suite in a virtual or conda environment of this host."""

    host: Host

    def capacity(self) -> int:
        """Returns 1, as environments are tested one at a time."""
        return 1

    def would_repeat(self, request: Request, earlier: Certificate, path: Path) -> bool:
        return False  # a run also depends on the host's libraries and variables

    def why_no_gpu(self, arch: int) -> Finding:
        return no_gpu_here(self.host, arch)

    def run(self, request: Request, task: Task, conclude: Conclude) -> Saved:
        """Locks a GPU of the request's arch, runs the suite, and passes the run to `conclude`."""
        gpus = self.host.gpus_for(request.arch)
        task.stage("certifying" if gpus else "inspecting")
        with lock_gpu(gpus, task.detail) as gpu:
            requested_at = next_time(request.config_digest, request.arch)
            record = self._run_suite(request, gpu, task.detail)
        return conclude(Run(record, tested_gpu(gpu) if gpu else None, NO_ENGINE, requested_at))

    def _run_suite(
        self, request: Request, gpu: Gpu | None, report: Callable[[str], None]
    ) -> Record:
        """Runs the suite in the environment, and returns its record. Workloads need a GPU."""
        record = Record(suite=suite_hash(), suite_checks=suite_checks(), gpu_access="host")
        if gpu is None and self.host.trouble:
            return record.model_copy(update={"trouble": self.host.trouble})
        env = dict(os.environ)
        if gpu:
            job = job_on(gpu, job_for(request.with_variables_of(os.environ), report))
        else:
            job = job_for(replace(request, workloads=()), report)
            if not env.get("CUDA_VISIBLE_DEVICES", "0")[:1].isdigit():
                # It is the user who hides the GPUs, and not the environment.
                del env["CUDA_VISIBLE_DEVICES"]

        token = secrets.token_hex(16)
        listener = Listener(token, record, report)
        with scratch.scratch_dir() as folder:
            Path(folder, "scratch").mkdir()
            _write_programs(Path(folder, "suite"), job_files(job, token))
            with subprocess.Popen(
                ["bash", f"{folder}/suite/activate", str(request.environment)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=env,
                start_new_session=True,
            ) as process:
                try:
                    listener.listen(_output_of(process), lambda: _stop(process), patience=180)
                finally:
                    _stop(process)
        return listener.record


def _write_programs(folder: Path, files: Mapping[str, bytes]) -> None:
    """Writes the files below `folder`, so that only the user can read and run them."""
    for name, data in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o700)


def _output_of(process: subprocess.Popen[bytes]) -> Output:
    """Yields the process's output as it comes, in pairs of stdout and stderr, until both close."""
    open_pipes = [pipe for pipe in (process.stdout, process.stderr) if pipe]
    while open_pipes:
        readable, _, _ = select.select(open_pipes, [], [])
        for pipe in readable:
            chunk = os.read(pipe.fileno(), 1 << 16)
            if not chunk:
                open_pipes.remove(pipe)
            elif pipe is process.stdout:
                yield chunk, b""
            else:
                yield b"", chunk


def _stop(process: subprocess.Popen[bytes]) -> None:
    """Sends SIGTERM to the suite and its workers. The watcher then ends its workloads."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
