"""Starts the suite in a container, and gathers its events into a record."""

import base64
import json
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from imagesmith._util.text import last_lines
from imagesmith.engine.interface import Engine, EngineError, Output, Sandbox
from imagesmith.gpu.access import GpuPassthrough
from imagesmith.model.finding import Finding
from imagesmith.model.record import Attempt, Compiled, Listed, Load, Process, Record
from imagesmith.model.start import Start
from imagesmith.model.watched import Watched
from imagesmith.oci.image import Image
from imagesmith.runners.suite_files import (
    HOME,
    SCRATCH,
    Harvest,
    Job,
    in_home,
    job_files,
    suite_checks,
    suite_hash,
)
from imagesmith.suite.child import MOST_OUTPUT

_MOST_HARVEST = 1 << 30  # bytes of output, with the compressed caches in it
START_SECONDS = 60  # for the entrypoint to hand over to the suite
_APPLICATION_SECONDS = 5  # the same, for an entrypoint that runs on with no command
_COMPILED = TypeAdapter(dict[str, Compiled])
_SYMBOLS = TypeAdapter(dict[str, list[str]])
_ABOUT_IMAGE = ("python", "python_runs", "frameworks", "untested", "hides_gpus", "forces_jit")


@dataclass(frozen=True)
class _Launch:
    """One way to start the suite in an image."""

    command: list[str]
    through_entrypoint: bool = False
    is_last_resort: bool = False  # its failure says little about what is wrong
    seconds: float | None = None  # for the suite to start, if not START_SECONDS


def run_suite(
    engine: Engine,
    image: Image,
    gpu: GpuPassthrough,
    job: Job,
    report: Callable[[str], None],
    start: Start | None = None,
) -> Record:
    """Runs the job in a container of the image, and returns the record of the run.

    It tries to start the suite through the entrypoint, then directly, and then with no shell.
    `start` is what the image's own command did, if that is known.
    """
    trouble = None
    for launch in _launches(image, job, start):
        listener = _run_once(engine, image, gpu, job, launch, report)
        if listener.greeted or listener.flooded:
            if job.harvest:
                listener.fill(job.harvest)
            return listener.record
        if not launch.is_last_resort:
            trouble = listener.record.trouble
    if job.programs is not None:
        cause = trouble and trouble.message
        message = f"The image has no Python, and the watcher did not start in it. {cause}"
        remedy = "Check that it has glibc 2.17 or later, which CUDA's driver needs too."
        trouble = Finding("suite-broke-off", message, remedy)
    listener.record.trouble = trouble
    return listener.record


def handover_seconds(image: Image, start: Start | None) -> float:
    """Returns how long to wait for the image's entrypoint to run a command that it is given.

    An entrypoint that kept running with no command, or with only flags, is itself the application.
    It still gets a moment, since a wrapper may start a server when it is given nothing else.
    """
    has_command = bool(image.cmd) and not image.cmd[0].startswith("-")
    if start and start.kept_running and not has_command:
        return _APPLICATION_SECONDS
    return START_SECONDS


def _launches(image: Image, job: Job, start: Start | None) -> list[_Launch]:
    """Lists the ways to start the job in the image, in the order to try them."""
    program = f"{HOME}/{job.start}"
    launches = []
    if image.entrypoint and job.entrypoint != "skip":
        seconds = handover_seconds(image, start) if job.entrypoint == "auto" else None
        launches.append(_Launch([program], through_entrypoint=True, seconds=seconds))
    launches.append(_Launch([program]))
    if job.programs is None:  # for an image that has Python, and no shell
        launches.append(_Launch([job.python or "python3", program], is_last_resort=True))
    return launches


def _run_once(
    engine: Engine,
    image: Image,
    gpu: GpuPassthrough,
    job: Job,
    launch: _Launch,
    report: Callable[[str], None],
) -> "Listener":
    """Starts one container for the job, and returns the listener that has read all its output."""
    record = Record(suite=suite_hash(), suite_checks=suite_checks(), gpu_access=gpu.mode)
    if launch.through_entrypoint:
        # An entrypoint that has handed over to the suite is not started a second time.
        job = replace(job, entrypoint="auto")
    else:
        record.entrypoint_skipped = bool(image.entrypoint)

    token = secrets.token_hex(16)
    listener = Listener(token, record, report, _MOST_HARVEST if job.harvest else MOST_OUTPUT)
    try:
        with engine.run(_sandbox(image, gpu, job, launch, token)) as (output, stop):
            listener.listen(output, stop, max(job.timeout, 120) + 60, launch.seconds)
    except EngineError as error:
        if engine.aborted.is_set():
            raise
        listener.record.trouble = error.finding
    if not listener.record.complete:
        engine.image(image.id)  # raises if it is the engine that has gone
    return listener


def _watched_workload(event: Any) -> Watched:
    """Returns a workload's run, with no secret in the words of the image's health check."""
    from imagesmith.config.secret_text import without_secrets  # slow to import

    run = Watched.model_validate(event)
    if run.exercise and run.exercise.health_check:
        run.exercise.health_check = without_secrets(run.exercise.health_check)
    return run


def _sandbox(image: Image, gpu: GpuPassthrough, job: Job, launch: _Launch, token: str) -> Sandbox:
    """Returns the sandbox in which this host runs the job. `job.sandbox_for` is for other hosts."""
    mounts = {}
    for ready in job.workloads:
        for target, source in ready.inputs.mounts.items():
            mounts[target] = Path(source)
    return Sandbox(
        image.id,
        launch.command,
        through_entrypoint=launch.through_entrypoint,
        files=in_home(job_files(job, token)),
        scratch=SCRATCH,
        gpu=gpu.for_image(image.env),
        mounts=mounts,
        user=job.user,
        read_only=job.read_only,
    )


class Listener:
    """Builds a record from the suite's output.

    Only lines that start with this run's token are events. Whatever else is printed is noise.
    """

    def __init__(
        self,
        token: str,
        record: Record,
        report: Callable[[str], None],
        most_output: int = MOST_OUTPUT,
    ) -> None:
        self.record = record
        self._most_output = most_output
        self.greeted = False  # whether the suite has started
        self.flooded = False  # whether it printed too much
        self._harvest = bytearray()
        self._warmed: Any = {}  # the event that describes the harvest
        self.gpus_event: object = None  # the GPUs that the suite saw, if it had to look for one
        self.seconds = 0.0  # by the suite's own clock
        self._prefix = token.encode() + b" "
        self._report = report
        self._noise = b""  # the end of all other output, for a message about trouble
        self._deadline = 0.0

    def listen(
        self,
        output: Output,
        stop: Callable[[], object],
        patience: float,
        start_seconds: float | None = None,
    ) -> None:
        """Reads the output into the record, until the suite ends or there is trouble.

        It calls `stop` if the suite does not start in time, or is silent for `patience` seconds.
        """
        began = time.monotonic()
        self._deadline = began + (start_seconds or START_SECONDS)
        finished = threading.Event()

        def stop_at_deadline() -> None:
            while not finished.wait(0.5):
                if time.monotonic() > self._deadline:
                    self._report_trouble("went silent")
                    stop()
                    return

        threading.Thread(target=stop_at_deadline, daemon=True).start()
        try:
            for line in self._event_lines(output):
                self._deadline = time.monotonic() + patience
                self._read_event(line)
                if self.record.complete or self.record.trouble:
                    break
        finally:
            finished.set()
            self.record.seconds = round(time.monotonic() - began, 2)
        if not self.record.complete:
            self._report_trouble("ended early" if self.greeted else "did not start")

    def _event_lines(self, output: Output) -> Iterator[bytes]:
        """Yields the lines of stdout that start with the token, without the token."""
        unfinished_line = bytearray()
        total_size = 0
        for stdout, stderr in output:
            total_size += len(stdout) + len(stderr)
            if total_size > self._most_output:
                self._report_flood()
                return
            self._add_noise(stderr)
            unfinished_line += stdout
            if b"\n" not in stdout:
                continue
            text, _, unfinished_line = unfinished_line.rpartition(b"\n")
            # Text with no event is not split, which keeps a flood of short lines cheap.
            lines = text.split(b"\n") if self._prefix in text else [text]
            for line in lines:
                if line.startswith(self._prefix):
                    yield bytes(line[len(self._prefix) :])
                elif line:
                    self._add_noise(line + b"\n")

    def _add_noise(self, text: bytes | bytearray) -> None:
        """Keeps the end of the output that is not events."""
        self._noise = (self._noise + text)[-2000:]

    def _read_event(self, line: bytes) -> None:
        """Adds one event, a line of JSON, to the record. A malformed event is trouble."""
        try:
            event = json.loads(line.decode(errors="replace"))
            self._add_cuda_libraries(event.get("cuda_libraries") or event.get("loaded") or ())
            match event["event"]:
                case _ if event.get("flooded"):
                    self._report_flood()
                case "hello":
                    self.greeted = True
                case "image":
                    self._read_image_event(event)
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
                case "loose":
                    self.record.loose_symbols = _SYMBOLS.validate_python(event.get("symbols", {}))
                case "native":
                    self.record.has_python = False
                    self.record.suite_checks = {}
                    self.record.hides_gpus = bool(event["hides_gpus"])
                    self.record.forces_jit = bool(event["forces_jit"])
                case "linked":
                    problems = _without_resolved_libraries(event["output"])
                    self.record.linked[str(event["path"])] = problems
                case "canary":
                    self.record.canaries.append(Watched.model_validate(event))
                case "starting":
                    self._report(f"running the workload {event['name']}")
                case "workload":
                    self.record.workloads.append(_watched_workload(event))
                case "environment":
                    self.record.environment = str(event["digest"])
                    self.record.prefix = str(event["prefix"])
                case "harvest":
                    self._harvest += base64.b64decode(event["piece"])
                case "warmed":
                    self._warmed = event
                case "compiled":
                    self.record.compiled = _COMPILED.validate_python(event["caches"])
                case "found":
                    self.gpus_event = event
                case "goodbye":
                    self.seconds = float(event.get("seconds", 0))
                    self.record.complete = True
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            self._report_trouble("sent a garbled report")

    def fill(self, harvest: Harvest) -> None:
        """Hands the caches that the run has gathered to `harvest`."""
        harvest.archive = bytes(self._harvest)
        harvest.variables = self._warmed.get("variables", {})
        harvest.kept_in_place = self._warmed.get("kept_in_place", {})
        harvest.site_packages = self._warmed.get("site_packages", "")

    def _add_cuda_libraries(self, paths: Iterable[object]) -> None:
        """Adds paths to the record's sorted list of the CUDA libraries that were loaded."""
        self.record.cuda_libraries = sorted({*self.record.cuda_libraries, *map(str, paths)})

    def _read_image_event(self, event: Any) -> None:
        """Records the image's Python, frameworks and libraries, and keeps only their checks."""
        fields = {key: event[key] for key in _ABOUT_IMAGE}
        for key in ("libraries", "library_versions", "files"):  # earlier suites had none
            fields[key] = event.get(key, {})
        record = Record.model_validate(self.record.model_dump() | fields)
        if record.suite_checks is not None:
            installed = [*record.frameworks, *record.libraries]
            record.suite_checks = {name: record.suite_checks[name] for name in installed}
        self.record = record

    def _report_flood(self) -> None:
        """Records that the suite printed too much, unless other trouble is recorded."""
        message = f"The suite printed more than {self._most_output >> 20} MB."
        remedy = "Turn off the logging that the image's variables or entrypoint turn on."
        self.flooded = True
        self.record.trouble = self.record.trouble or Finding("suite-broke-off", message, remedy)

    def _report_trouble(self, what_happened: str) -> None:
        """Records that the suite broke off, with its last output, unless trouble is recorded."""
        if self.record.trouble:
            return
        printed = last_lines(self._noise.decode(errors="replace"), 3)[-400:]
        ending = f": {printed}" if printed else "."
        self.record.trouble = Finding(
            "suite-broke-off",
            f"The suite {what_happened}{ending}",
            "Check that the image starts, and has Python 3.6 or later; see --interpreter.",
        )


def _without_resolved_libraries(listing: str) -> str:
    """Returns the dynamic linker's listing without the lines of libraries that it has found."""
    return "\n".join(line for line in listing.splitlines() if not re.search(r"\(0x\w+\)$", line))
