"""Starts an image's own entrypoint and command, as `docker run IMAGE` would, for a bounded time."""

import re
import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from imagesmith import suite
from imagesmith._util.addresses import masked
from imagesmith._util.text import printable
from imagesmith.compat.archs import is_tegra
from imagesmith.config.secret_text import has_secret, without_secrets
from imagesmith.engine.interface import Engine, Sandbox
from imagesmith.gpu.access import NO_GPU, GpuPassthrough
from imagesmith.gpu.passthrough import DRIVER_FOLDER
from imagesmith.model.platform import host_platform
from imagesmith.model.start import START_WAIVER, ExceptionKind, Raised, Start
from imagesmith.runners.interface import Request
from imagesmith.runners.program_file import why_unexecutable
from imagesmith.runners.start_observer import DEAD_WORKER, STORED_OUTPUT, HiddenFailure, Observer
from imagesmith.runners.suite_files import HOME

RUNNING_SECONDS = 10  # a command that runs for this long has started
# The frames, type and message of a traceback, and at most one line that follows it.
_FINAL_TRACEBACK = re.compile(
    r"Traceback \(most recent call last\):\n((?:[ \t].*\n)+)([\w.]+)(?:: (.*))?(\n+.+)?\n*\Z"
)
_CHAINED_EXCEPTION = re.compile(r"(?m)^([\w.]+): (.*)\n\n(?:During handling|The above exception)")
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
    hooked = Observer(token, RUNNING_SECONDS)
    hooked.run(engine, _with_hook(sandbox, request, token))
    hidden = None if hooked.exit_code else hooked.hidden_failure(image.command)
    plain = hooked
    plain_seconds = _seconds_for_plain_start(hooked, hidden)
    if plain_seconds is not None:
        plain = Observer(token, plain_seconds)
        plain.run(engine, sandbox)

    start.on_gpu = gpu != NO_GPU
    start.seconds, start.exit_code, start.refusal = plain.seconds, plain.exit_code, plain.refusal
    start.mapped = sorted(hooked.mapped)
    if start.kept_running:
        start.dead_worker = _import_that_ended_a_worker(plain.output)
        start.keeps_losing_workers = hooked.keeps_losing_workers
    if hidden and not start.ended_badly and not start.dead_worker:
        _note_hidden_failure(start, hidden, hooked.output, plain.output)
    if start.ended_badly or start.dead_worker or start.raised:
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


def _seconds_for_plain_start(hooked: Observer, hidden: HiddenFailure | None) -> float | None:
    """Returns the time limit of a start with nothing added, or None if no fault needs one."""
    if hooked.exit_code and (hooked.has_exceptions or _final_traceback(hooked)):
        return hooked.seconds + RUNNING_SECONDS
    if hooked.exit_code is None and hooked.keeps_losing_workers:
        return hooked.seconds / 2
    if hidden:
        return max(hooked.seconds, RUNNING_SECONDS)
    return None


def _note_hidden_failure(
    start: Start, failure: HiddenFailure, hooked_output: str, plain_output: str
) -> None:
    """Adds a failure that the command hides to `start`, unless the hook was its cause.

    The failure is proven only if the start with nothing added has printed it too.
    """
    message = failure.chain[0].message.partition("\n")[0]
    is_confirmed = message in printable(plain_output)
    if not is_confirmed and message in printable(hooked_output):
        return
    start.raised = [failure.chain]
    start.hides_failure = is_confirmed and (failure.is_main_program or failure.keeps_failing)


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
    start.output = hidden(start.output)[-STORED_OUTPUT:]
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
        gpu=replace(gpu, env={**gpu.env, **env}).for_image(image.env),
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


def _final_exceptions(hooked: Observer, plain: Observer) -> list[list[Raised]]:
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


def _final_traceback(run: Observer) -> Raised | None:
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
    deaths = DEAD_WORKER.findall(output)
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
