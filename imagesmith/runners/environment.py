"""Runs the suite in a virtual or conda environment on this host, with no container."""

import os
import secrets
import select
import signal
import subprocess
from collections.abc import Callable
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
from imagesmith.runners.container import lanes_on, no_gpu_here, tested_gpu
from imagesmith.runners.interface import NO_ENGINE, Conclude, Request, Run, Runner
from imagesmith.runners.session import Listener
from imagesmith.runners.suite_files import job_files, job_for, suite_checks, suite_hash
from imagesmith.store.certificate import Certificate
from imagesmith.store.ledger import next_time
from imagesmith.store.save import Saved


@dataclass(frozen=True)
class EnvironmentRunner(Runner):
    host: Host

    def capacity(self) -> int:
        return 1

    def would_repeat(self, request: Request, earlier: Certificate, path: Path) -> bool:
        return False  # it also rests on the host's libraries and variables

    def why_no_gpu(self, arch: int) -> Finding:
        return no_gpu_here(self.host, arch)

    def run(self, request: Request, task: Task, conclude: Conclude) -> Saved:
        gpus = self.host.gpus_for(request.arch)
        task.stage("certifying" if gpus else "inspecting")
        with lock_gpu(gpus, task.detail, lambda: False) as gpu:
            asked = next_time(request.config_digest, request.arch)
            record = self._run_suite(request, gpu, task.detail)
        return conclude(Run(record, tested_gpu(gpu) if gpu else None, NO_ENGINE, asked))

    def _run_suite(
        self, request: Request, gpu: Gpu | None, report: Callable[[str], None]
    ) -> Record:
        record = Record(suite=suite_hash(), suite_checks=suite_checks(), gpu_access="host")
        if gpu is None and self.host.trouble:
            return record.model_copy(update={"trouble": self.host.trouble})
        request = request.with_variables_of(os.environ) if gpu else replace(request, workloads=())
        job, token, env = job_for(request, report), secrets.token_hex(16), dict(os.environ)
        if gpu:
            job = replace(
                job, gpu=str(gpu.index) if gpu.integrated else gpu.uuid, lanes=lanes_on(gpu)
            )
        elif not env.get("CUDA_VISIBLE_DEVICES", "0")[:1].isdigit():
            del env[
                "CUDA_VISIBLE_DEVICES"
            ]  # it is the user who hides the GPUs, not the environment
        listener = Listener(token, record, report)
        with scratch.scratch_dir() as folder:
            Path(folder, "scratch").mkdir()
            for name, data in job_files(job, token).items():
                (path := Path(folder, "suite", name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
                path.chmod(0o700)
            command = ["bash", f"{folder}/suite/activate", str(request.environment)]
            pipe, none = subprocess.PIPE, subprocess.DEVNULL
            with subprocess.Popen(
                command, stdin=none, stdout=pipe, stderr=pipe, env=env, start_new_session=True
            ) as process:
                try:
                    listener.listen(_output_of(process), lambda: _stop(process), patience=180)
                finally:
                    _stop(process)
        return listener.record


def _output_of(process: subprocess.Popen[bytes]) -> Output:
    pipes = [pipe for pipe in (process.stdout, process.stderr) if pipe]
    while pipes:
        for pipe in select.select(pipes, [], [])[0]:
            if not (chunk := os.read(pipe.fileno(), 1 << 16)):
                pipes.remove(pipe)
            yield (chunk, b"") if pipe is process.stdout else (b"", chunk)


def _stop(process: subprocess.Popen[bytes]) -> None:
    """The suite's workers end with it, and the watcher ends its workloads."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)
