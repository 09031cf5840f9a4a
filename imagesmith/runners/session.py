"""Starts the suite in a container, and gathers its events into a record."""

import base64
import json
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from imagesmith._util.text import last_lines
from imagesmith.engine.interface import Engine, EngineError, Output, Sandbox
from imagesmith.gpu.access import GpuPassthrough
from imagesmith.model.finding import Finding
from imagesmith.model.record import Attempt, Listed, Load, Process, Record
from imagesmith.model.watched import Watched
from imagesmith.oci.image import Image
from imagesmith.runners.suite_files import (
    HOME,
    SCRATCH,
    Job,
    in_home,
    job_files,
    suite_checks,
    suite_hash,
)
from imagesmith.suite.child import MOST_OUTPUT

START_SECONDS = 60  # for the entrypoint to hand over to the suite
_ABOUT_IMAGE = ("python", "python_runs", "frameworks", "untested", "hides_gpus", "forces_jit")


def run_suite(
    engine: Engine, image: Image, gpu: GpuPassthrough, job: Job, report: Callable[[str], None]
) -> Record:
    """Starts it through the entrypoint, else directly, else with no shell."""
    start = f"{HOME}/{job.start}"
    may_wrap = bool(image.entrypoint) and (
        job.entrypoint == "use" or not image.starts_an_application
    )
    ways = [([start], True)] if may_wrap and job.entrypoint != "skip" else []
    ways += [([start], False)]
    if job.programs is None:
        ways += [([job.python or "python3", start], False)]
    mounts = {to: Path(path) for w in job.workloads for to, path in w.inputs.mounts.items()}
    trouble = None
    for command, through_entrypoint in ways:
        token = secrets.token_hex(16)
        # An entrypoint that has handed over is not started a second time.
        files = job_files(replace(job, entrypoint="auto") if through_entrypoint else job, token)
        sandbox = Sandbox(
            image.id, command, through_entrypoint, in_home(files), SCRATCH, gpu, mounts
        )
        record = Record(suite=suite_hash(), suite_checks=suite_checks(), gpu_access=gpu.mode)
        listener = Listener(token, record, report)
        listener.record.entrypoint_skipped = may_wrap and not through_entrypoint
        try:
            with engine.run(sandbox) as (output, stop):
                listener.listen(output, stop, patience=max(job.timeout, 120) + 60)
        except EngineError as error:
            if engine.aborted.is_set():
                raise
            listener.record.trouble = error.finding
        if not listener.record.complete:
            engine.image(image.id)  # raises if it is the engine that has gone
        if listener.greeted or listener.flooded:
            if job.harvest:
                job.harvest.archive = bytes(listener.harvest)
            return listener.record
        if command == [start]:  # the way with no shell is a long shot, and says the least
            trouble = listener.record.trouble
    listener.record.trouble = trouble
    if job.programs is not None:
        message = (
            "The image has no Python, and the watcher did not start in it. "
            f"{trouble and trouble.message}"
        )
        remedy = "Check that it has glibc 2.17 or later, which CUDA's driver needs too."
        listener.record.trouble = Finding("suite-broke-off", message, remedy)
    return listener.record


class Listener:
    """Only lines that start with this run's token are events. Whatever else is printed is noise."""

    def __init__(self, token: str, record: Record, report: Callable[[str], None]) -> None:
        self.record, self.greeted, self.flooded = record, False, False
        self._prefix, self._report = token.encode() + b" ", report
        self.harvest = bytearray()
        self.found: object = None  # the GPUs that the suite saw, if it had to look
        self.seconds = 0.0  # by the suite's own clock
        self._noise = b""
        self._deadline = 0.0

    def listen(self, output: Output, stop: Callable[[], object], patience: float) -> None:
        began, over = time.monotonic(), threading.Event()
        self._deadline = began + START_SECONDS

        def watch() -> None:
            while not over.wait(0.5):
                if time.monotonic() > self._deadline:
                    self._give_up("went silent")
                    stop()
                    return

        threading.Thread(target=watch, daemon=True).start()
        try:
            for line in self._lines(output):
                self._deadline = time.monotonic() + patience
                self._take(line)
                if self.record.complete or self.record.trouble:
                    break
        finally:
            over.set()
            self.record.seconds = round(time.monotonic() - began, 2)
        if not self.record.complete:
            self._give_up("ended early" if self.greeted else "did not start")

    def _lines(self, output: Output) -> Iterator[bytes]:
        pending, total = bytearray(), 0
        for out, err in output:
            total += len(out) + len(err)
            if total > MOST_OUTPUT:
                self._flood()
                return
            self._noise = (self._noise + err)[-2000:]
            pending += out
            if b"\n" in out:
                whole, _, pending = pending.rpartition(b"\n")
                for line in whole.split(b"\n") if self._prefix in whole else [whole]:
                    if line.startswith(self._prefix):
                        yield bytes(line[len(self._prefix) :])
                    elif line:
                        self._noise = (self._noise + line + b"\n")[-2000:]

    def _take(self, line: bytes) -> None:
        try:
            event = json.loads(line.decode(errors="replace"))
            self._take_libraries(event.get("cuda_libraries") or event.get("loaded") or ())
            match event["event"]:
                case _ if event.get("flooded"):
                    self._flood()
                case "hello":
                    self.greeted = True
                case "image":
                    self._take_image(event)
                case "process":
                    self.record.processes.append(Process.model_validate(event))
                case "attempt":
                    self.record.attempts.append(Attempt.model_validate(event))
                    self._report(f"{event['check']} {event['status']}")
                case "packages":
                    self.record.listed = Listed.model_validate(event)
                case "load":
                    self.record.loads.append(Load.model_validate(event))
                    self._report(f"loading {event['package']} {event['status']}")
                case "native":
                    self.record.has_python = False
                    self.record.suite_checks = {}
                    self.record.hides_gpus = bool(event["hides_gpus"])
                    self.record.forces_jit = bool(event["forces_jit"])
                case "linked":
                    self.record.linked[str(event["path"])] = _without_what_was_found(
                        event["output"]
                    )
                case "canary":
                    self.record.canaries.append(Watched.model_validate(event))
                case "starting":
                    self._report(f"running the workload {event['name']}")
                case "workload":
                    self.record.workloads.append(Watched.model_validate(event))
                case "environment":
                    self.record.environment = str(event["digest"])
                    self.record.prefix = str(event["prefix"])
                case "harvest":
                    self.harvest += base64.b64decode(event["piece"])
                case "found":
                    self.found = event
                case "goodbye":
                    self.record.complete, self.seconds = True, float(event.get("seconds", 0))
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            self._give_up("sent a garbled report")

    def _take_libraries(self, paths: Iterable[object]) -> None:
        self.record.cuda_libraries = sorted({*self.record.cuda_libraries, *map(str, paths)})

    def _take_image(self, event: Any) -> None:
        about = {key: event[key] for key in _ABOUT_IMAGE}
        for key in ("libraries", "library_versions", "files"):  # earlier suites had none
            about[key] = event.get(key, {})
        record = Record.model_validate(self.record.model_dump() | about)
        if record.suite_checks is not None:
            found = [*record.frameworks, *record.libraries]
            record.suite_checks = {name: record.suite_checks[name] for name in found}
        self.record = record

    def _flood(self) -> None:
        message = f"The suite printed more than {MOST_OUTPUT >> 20} MB."
        remedy = "Turn off the logging that the image's variables or entrypoint turn on."
        self.flooded = True
        self.record.trouble = self.record.trouble or Finding("suite-broke-off", message, remedy)

    def _give_up(self, what: str) -> None:
        printed = last_lines(self._noise.decode(errors="replace"), 3)[-400:]
        self.record.trouble = self.record.trouble or Finding(
            "suite-broke-off",
            f"The suite {what}" + (f": {printed}" if printed else "."),
            "Check that the image starts, and has Python 3.6 or later; see --interpreter.",
        )


def _without_what_was_found(listed: str) -> str:
    return "\n".join(line for line in listed.splitlines() if not re.search(r"\(0x\w+\)$", line))
