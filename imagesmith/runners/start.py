"""Starts an image's own entrypoint and command, as `docker run IMAGE` would, for a bounded time."""

import json
import re
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from imagesmith import suite
from imagesmith._util.addresses import masked
from imagesmith._util.text import printable
from imagesmith.compat.archs import is_tegra
from imagesmith.config.secret_text import has_secret, without_secrets
from imagesmith.engine.interface import Engine, Output, Sandbox
from imagesmith.gpu.access import NO_GPU, GpuPassthrough
from imagesmith.gpu.passthrough import DRIVER_FOLDER
from imagesmith.model.platform import host_platform
from imagesmith.model.start import START_WAIVER, ExceptionKind, Raised, Start
from imagesmith.runners.interface import Request
from imagesmith.runners.program_file import why_unexecutable
from imagesmith.runners.suite_files import HOME

RUNNING_SECONDS = 10  # a command that runs for this long has started
_AFTER_IMPORT_SECONDS = 5  # it also gets this long after its last import
_LONGEST_SECONDS = 60
_KEPT_OUTPUT = 16_000  # bytes that are searched for a traceback
_STORED_OUTPUT = 1500  # characters
_MOST_FILES = 5000
# The frames, type and message of a traceback, and at most one line that follows it.
_FINAL_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):\n((?:[ \t].*\n)+)([\w.]+)(?:: (.*))?(\n+.+)?\n*\Z"
)
_CHAINED_EXCEPTION = re.compile(r"(?m)^([\w.]+): (.*)\n\n(?:During handling|The above exception)")
# How `multiprocessing` reports a worker that a failed import ends. Workers may mix their lines.
_DEAD_WORKER = re.compile(
    r"(?m)^Process \S+:\n(?:(?:[ \t]|Traceback |Process ).*\n)+"
    r"(ModuleNotFoundError|ImportError): (.*)\n(?!\n(?:During handling|The above exception))"
)
_LOST_GENERATIONS = 3  # workers that died one after the other, each replaced by the next
_KINDS_BY_TYPE: dict[str, ExceptionKind] = {
    "ModuleNotFoundError": "module",
    "ImportError": "import",
}


def start_image(engine: Engine, request: Request, gpu: GpuPassthrough = NO_GPU) -> Start:
    """Starts the image's own command, and returns how far it got.

    A hook reports from each of its Python processes. If one of them ends the command, the command
    is started once more with nothing added, so that the hook is never the cause of a failure.
    """
    image = request.image
    start = Start(command=list(map(masked, image.command)), not_tried=_why_not_to_try(request, gpu))
    if start.not_tried:
        return _hide_secrets(start, image.env)

    sandbox = _plain_sandbox(request, gpu)
    token = secrets.token_hex(16)
    hooked = _Observer(token, RUNNING_SECONDS)
    hooked.run(engine, _with_hook(sandbox, request, token))
    plain = hooked
    if hooked.exit_code and (hooked.has_exceptions or _final_traceback(hooked)):
        plain = _Observer(token, hooked.seconds + RUNNING_SECONDS)
        plain.run(engine, sandbox)
    elif hooked.exit_code is None and hooked.keeps_losing_workers:
        plain = _Observer(token, hooked.seconds / 2)
        plain.run(engine, sandbox)

    start.on_gpu = gpu != NO_GPU
    start.seconds, start.exit_code, start.refusal = plain.seconds, plain.exit_code, plain.refusal
    start.mapped = sorted(hooked.mapped)
    if start.kept_running:
        start.dead_worker = _import_that_ended_a_worker(plain.output)
        start.keeps_losing_workers = hooked.keeps_losing_workers
    if start.ended_badly or start.dead_worker:
        start.tried_network = hooked.tried_network
        start.mount_places = _mount_places(request)
        start.mounted_modules = _has_modules_in(start.mount_places, image.env.get("PYTHONPATH", ""))
    if start.ended_badly:
        start.output = printable(plain.output)
        start.raised = _final_exceptions(hooked, plain)
        if not hooked.processes:
            with engine.file_reader(image) as read:
                start.unexecutable = why_unexecutable(read, image)
    return _hide_secrets(start, image.env)


def _hide_secrets(start: Start, env: Mapping[str, str]) -> Start:
    """Returns the start as a certificate may hold it: with no secret, and with a short output.

    A secret is a word that looks like one, or the value of one of the image's secret variables.
    """
    values = [value for name, value in env.items() if has_secret([f"{name}={value}"])]

    def hidden(text: str) -> str:
        """Returns the text with stars in place of each secret."""
        for value in sorted(values, key=len, reverse=True):
            text = text.replace(value, "****")
        lines = [" ".join(without_secrets(line.split(" "))) for line in text.split("\n")]
        return "\n".join(lines)

    start.command = without_secrets([hidden(word) for word in start.command])
    start.output = hidden(start.output)[-_STORED_OUTPUT:]
    if start.dead_worker:
        start.dead_worker.message = hidden(start.dead_worker.message)
    for chain in start.raised:
        for raised in chain:
            raised.message = hidden(raised.message)
    return start


def _why_not_to_try(request: Request, gpu: GpuPassthrough) -> str:
    """Returns the reason why the image's command is not to be started here, or ""."""
    image = request.image
    if not image.command:
        return "the image has none"
    if START_WAIVER in request.options.policy.waive:
        return "it is waived"
    if gpu == NO_GPU and is_tegra(request.arch):
        return "a Jetson lends its containers libraries that this host lacks"
    if gpu == NO_GPU and image.platform != str(host_platform()):
        return f"the image is for {image.platform}, and this host is {host_platform()}"
    return ""


def _plain_sandbox(request: Request, gpu: GpuPassthrough) -> Sandbox:
    """Returns the container that `docker run IMAGE` makes, with no network."""
    image, policy = request.image, request.options.policy
    env = {}
    if gpu.mounts:  # NVIDIA's toolkit would have made the driver known to the loader
        path = gpu.env.get("LD_LIBRARY_PATH") or image.env.get("LD_LIBRARY_PATH")
        env["LD_LIBRARY_PATH"] = ":".join(filter(None, [path, DRIVER_FOLDER]))
    return Sandbox(
        image.id,
        (),  # the engine then takes the image's own
        through_entrypoint=True,
        gpu=replace(gpu, env={**gpu.env, **env}),
        user=policy.user,
        read_only=policy.read_only,
        has_usual_capabilities=True,
    )


def _with_hook(sandbox: Sandbox, request: Request, token: str) -> Sandbox:
    """Returns the sandbox with the hook first on Python's path."""
    hook = Path(suite.__file__).with_name("start_hook.py").read_bytes()
    files = {f"{HOME}/sitecustomize.py": hook, f"{HOME}/token": token.encode()}
    path = ":".join(filter(None, [HOME, request.image.env.get("PYTHONPATH")]))
    return replace(sandbox, files=files, env={"PYTHONPATH": path})


def _mount_places(request: Request) -> list[str]:
    """Returns the image's volumes, and the places where its workloads get a mount."""
    places = list(request.image.volumes)
    for workload in request.asked_workloads:
        places += workload.mounts
    return sorted({place.rstrip("/") for place in places})


def _has_modules_in(places: list[str], python_path: str) -> bool:
    """Returns True if a folder on `python_path` lies in one of the places."""
    folders = [PurePosixPath(entry) for entry in python_path.split(":")]
    return any(folder.is_relative_to(place) for folder in folders for place in places)


def _final_exceptions(hooked: "_Observer", plain: "_Observer") -> list[list[Raised]]:
    """Returns the exceptions that ended the command, each with the exceptions behind it.

    The hook's account counts if the plain start ended in the same way. Otherwise, or where the
    command kept the hook out, the traceback at the very end of the output counts.
    """
    printed = _final_traceback(plain)
    chains = []
    if plain.exit_code == hooked.exit_code:
        chains = hooked.final_chains()
    reported_types = {raised.type for chain in chains for raised in chain}
    is_uncaught = plain.exit_code == 1 and printed is not None
    if printed and printed.type not in reported_types and (is_uncaught or not chains):
        return [[printed, *_printed_before(plain.output)]]
    return chains


def _final_traceback(run: "_Observer") -> Raised | None:
    """Returns the exception that ended a run, if the output ends with its traceback.

    Python exits with 1 after such a traceback. A server or a launcher may rather catch what an
    application raised, print that, say one more line, and exit as it likes.
    """
    match = _FINAL_TRACEBACK.search(run.output)
    if not match:
        return None
    frames, name, message, next_line = match.groups()
    is_uncaught = run.exit_code == 1 and not next_line
    if not is_uncaught and not _was_caught_by_launcher(frames):
        return None
    name = name.rpartition(".")[2]
    message = printable(message or "")[:400]
    return Raised(type=name, message=message, kind=_KINDS_BY_TYPE.get(name, "other"))


def _import_that_ended_a_worker(output: str) -> Raised | None:
    """Returns the failed import that last ended a worker of `multiprocessing`, if any did."""
    deaths = _DEAD_WORKER.findall(output)
    if not deaths:
        return None
    name, message = deaths[-1]
    # A traceback does not show whether Python or the program itself raised an ImportError.
    kind: ExceptionKind = "module" if name == "ModuleNotFoundError" else "refusal"
    return Raised(type=name, message=printable(message)[:400], kind=kind)


def _printed_before(output: str) -> list[Raised]:
    """Returns the exceptions that the output's tracebacks show as having led to later ones."""
    earlier = []
    for name, message in _CHAINED_EXCEPTION.findall(output):
        earlier.append(Raised(type=name, message=printable(message)[:400], is_cause=False))
    return earlier


def _was_caught_by_launcher(frames: str) -> bool:
    """Returns True if an installed package caught an exception that other code had raised.

    Code that can do without an import catches the exception itself.
    """
    files = re.findall(r'File "([^"<]+)"', frames)
    catcher = re.match(r".*-packages/[^/]+/", files[0]) if files else None
    return catcher is not None and not files[-1].startswith(catcher[0])


@dataclass
class _PythonProcess:
    """What the hook has reported of one process."""

    is_one_liner: bool = False  # it was started as `python -c`
    is_importing: bool = False
    chain: list[Raised] = field(default_factory=list)


class _Observer:
    """Runs one container until it ends or its time is up, and keeps what it saw."""

    def __init__(self, token: str, running_seconds: float) -> None:
        self.exit_code: int | None = None
        self.refusal = ""
        self.seconds = 0.0
        self.processes: dict[int, _PythonProcess] = {}
        self.mapped: set[str] = set()
        self.tried_network = False
        self._event = re.compile(token.encode() + rb" (\{.*\})\n")
        self._running_seconds = running_seconds
        self._output = b""
        self._last_import = 0.0
        self._has_settled = True  # its imports were over before its time was up
        self._recent_output = b""  # since dead workers were last replaced
        self._worker_deaths: list[float] = []  # when each generation of workers was replaced
        self._ended = 0.0

    @property
    def output(self) -> str:
        """Returns the end of what the command printed, without the hook's events."""
        return self._output.decode(errors="replace")

    @property
    def has_exceptions(self) -> bool:
        """Returns True if an exception ended any of the last Python processes."""
        return any(process.chain for process in self.processes.values())

    @property
    def keeps_losing_workers(self) -> bool:
        """Returns True if workers were dying on an import, and being replaced, up to the end.

        A program may also try imports in a few workers, and then go on without them.
        """
        if self._has_settled or len(self._worker_deaths) < _LOST_GENERATIONS:
            return False
        return self._ended - self._worker_deaths[-1] < self.seconds / 3

    def run(self, engine: Engine, sandbox: Sandbox) -> None:
        """Runs the sandbox, and notes how it ended."""
        self.exit_code, refusal = engine.run_to_end(sandbox, self._follow)
        self.refusal = printable(refusal)[-_STORED_OUTPUT:]

    def final_chains(self) -> list[list[Raised]]:
        """Returns the exceptions of the processes that may have ended the command.

        A script may try an import in a process of its own, and go on if that fails. So the
        exception of any but the first process counts only if the user was shown it.
        """
        last_line = self.output.strip().rpartition("\n")[2]
        chains = []
        for pid, process in self.processes.items():
            if not process.chain:
                continue
            shown = printable(last_line if process.is_one_liner else self.output)
            if pid == 1 or process.chain[0].message.partition("\n")[0] in shown:
                chains.append(process.chain)
        return chains

    def _follow(self, output: Output, stop: Callable[[], object]) -> None:
        """Reads the container's output to its end, and calls `stop` when the time is up."""
        began = time.monotonic()
        finished = threading.Event()

        def stop_when_time_is_up() -> None:
            while not finished.wait(0.1):
                if self._is_time_up(began):
                    stop()
                    return

        threading.Thread(target=stop_when_time_is_up, daemon=True).start()
        unfinished_line = b""
        try:
            for stdout, stderr in output:
                lines, newline, unfinished_line = (unfinished_line + stderr).rpartition(b"\n")
                unfinished_line = unfinished_line[-_KEPT_OUTPUT:]
                self._add_output(stdout + self._event.sub(self._read_event, lines + newline))
        finally:
            finished.set()
            self._add_output(unfinished_line)
            self._ended = time.monotonic()
            self.seconds = round(self._ended - began, 2)

    def _is_time_up(self, began: float) -> bool:
        """Returns True once the command has run long enough, and has finished its imports."""
        now = time.monotonic()
        if any(process.is_importing for process in list(self.processes.values())):
            self._last_import = now
        self._has_settled = now > self._last_import + _AFTER_IMPORT_SECONDS
        deadline = min(self._last_import + _AFTER_IMPORT_SECONDS, began + _LONGEST_SECONDS)
        return now > max(began + self._running_seconds, deadline)

    def _add_output(self, text: bytes) -> None:
        self._output = (self._output + text)[-_KEPT_OUTPUT:]
        self._recent_output = (self._recent_output + text)[-_KEPT_OUTPUT:]

    def _read_event(self, match: re.Match[bytes]) -> bytes:
        """Notes one event of the hook. Returns nothing to put in its place in the output."""
        with suppress(ValueError, KeyError, TypeError):  # other output was mixed into it
            self._note(json.loads(match[1]))
        return b""

    def _note(self, event: Any) -> None:
        """Adds an event to what is known of its process."""
        process = self.processes.setdefault(event["pid"], _PythonProcess())
        match event["event"]:
            case "began":
                if _DEAD_WORKER.search(self._recent_output.decode(errors="replace")):
                    self._last_import = time.monotonic()
                    self._worker_deaths.append(self._last_import)
                    self._recent_output = b""
                for earlier in self.processes.values():  # the command has gone on without them
                    earlier.chain = []
                process.is_one_liner, process.is_importing = event["one_liner"], True
                self.tried_network |= event["tried_network"]
            case "importing":
                process.is_importing = event["active"]
            case "mapped" if len(self.mapped) < _MOST_FILES:
                self.mapped.add(str(event["path"]))
            case "raised":
                raised = Raised.model_validate(event)
                raised.message = printable(raised.message)
                process.chain = [*process.chain[: event["depth"]], raised]
            case "ended":
                process.is_importing = False
                self.tried_network |= event["tried_network"]
