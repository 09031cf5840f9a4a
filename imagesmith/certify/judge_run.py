"""Finds the fault of one watched run of a workload. Pure."""

import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from posixpath import basename

from imagesmith._util.text import last_lines, some
from imagesmith.certify.causes import JIT_DISABLED, cause_of, is_starved
from imagesmith.compat.tables import bundled
from imagesmith.model.finding import NO_ACTION
from imagesmith.model.record import Outcome, Status
from imagesmith.model.verdict import Question, Violation, note, violation, warning
from imagesmith.model.watched import Refusal, Watched
from imagesmith.model.workload import Workload
from imagesmith.scan.kernels import demangled

# CUDA's error codes. The driver and the runtime number these alike.
_NO_CODE_ERRORS = (98, 200, 209, 218, 222, JIT_DISABLED)
_KERNEL_FAULTS = (700, 710, 714, 715, 716, 717, 718, 719)
_HOST_ERRORS = {2: "gpu-memory", 214: "gpu-trouble", 702: "gpu-trouble", 999: "gpu-trouble"}

_DIRECT_MODULE_LOADS = ("cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx")
_STOPPED_CLEANLY = (0, -signal.SIGTERM, 128 + signal.SIGTERM)
_NEEDS_A_NETWORK = (
    r"name resolution|Could not resolve host|Network is unreachable|NameResolutionError"
)
# A command is still at work if it launched, printed or computed within this many seconds.
_BUSY_SECONDS = 5


def fault_of_run(workload: Workload, run: Watched, question: Question) -> Violation | None:
    """Returns the first fault of one run, or None if the run used the GPU and ended well."""
    name = workload.check_name
    fault = (
        failed_cuda_call(name, run, question.arch)
        or _gap_in_watching(name, run, question)
        or _bad_ending(workload, run)
    )
    if fault or run.launch_count:
        return fault
    why = "it started CUDA, and launched no kernel" if run.processes else "it never started CUDA"
    remedy = "If it fell back to the CPU, find out why. Otherwise give a command that uses the GPU."
    return violation("failed", "cpu-fallback", f"{name}: {why}.", remedy)


def is_one_of(library: str, globs: Sequence[str]) -> bool:
    """Returns True if the file name in the path `library` matches any of the globs."""
    return any(fnmatchcase(basename(library), glob) for glob in globs)


def is_prober(library: str) -> bool:
    """Returns True for a library that is known to try modules, and to do without refused ones."""
    return is_one_of(library, bundled("watcher")["probers"])


def _is_tuner(library: str) -> bool:
    """Returns True for a library that is known to try launches that may fail, while it tunes."""
    return is_one_of(library, bundled("watcher")["tuners"])


def name_kernels(refusals: Sequence[Refusal]) -> str:
    """Returns a phrase that names the kernels and libraries of failed calls, for a message.

    One lost kernel can fail several calls, and only some of those calls know the kernel's name.
    """
    kernels_by_library: dict[str, list[str]] = {}
    for refusal in refusals:
        kernels = kernels_by_library.setdefault(refusal.library or "an unknown library", [])
        if refusal.kernel and demangled(refusal.kernel) not in kernels:
            kernels.append(demangled(refusal.kernel))
    phrases = []
    for library, kernels in kernels_by_library.items():
        if not kernels:
            phrases.append(f"a kernel in {library}")
        elif len(kernels) == 1:
            phrases.append(f"the kernel {kernels[0]} in {library}")
        else:
            phrases.append(f"the kernels {some(kernels, 3)} in {library}")
    return some(phrases, 3)


def failed_cuda_call(name: str, run: Watched, arch: int) -> Violation | None:
    """Returns a violation if a kernel had no code for the GPU, faulted, or failed to launch."""
    ignored = " The program ignored that, and exited with 0." if run.exit_code == 0 else ""
    lost = _calls_without_code(run)
    if lost:
        message = (
            f"{name}: there is no code for sm_{arch} of {name_kernels(lost)} (CUDA error "
            f"{lost[0].code}).{ignored}"
        )
        return violation("failed", "arch-not-built", message, f"Rebuild it for sm_{arch}.")

    for refusal in run.refusals:
        if refusal.code in _KERNEL_FAULTS:
            message = (
                f"{name}: a kernel faulted, as {refusal.call} in {refusal.library} reported (CUDA "
                f"error {refusal.code}).{ignored}"
            )
            return violation("failed", "crash", message, "Run it under compute-sanitizer.")

    launches = [refusal for refusal in _failed_launches(run) if not _is_tuner(refusal.library)]
    for launch in launches:
        if launch.code in _HOST_ERRORS:
            message = f"{name}: {launch.call} gave CUDA error {launch.code}."
            remedy = "Free or reset the GPU, and certify again."
            return violation("error", _HOST_ERRORS[launch.code], message, remedy)
    if launches:
        message = (
            f"{name}: the launch of {name_kernels(launches)} failed (CUDA error "
            f"{launches[0].code}).{ignored}"
        )
        remedy = "Check the sizes of its grid and blocks."
        return violation("failed", "launch-failed", message, remedy)
    return None


def _failed_launches(run: Watched) -> list[Refusal]:
    """Returns the failed calls of a run that were meant to launch a kernel."""
    return [refusal for refusal in run.refusals if "Launch" in refusal.call]


def _calls_without_code(run: Watched) -> list[Refusal]:
    """Returns the calls that failed because a kernel or a module has no code for the GPU."""
    kernel_calls = []
    module_loads = []
    for refusal in run.refusals:
        if refusal.code not in _NO_CODE_ERRORS:
            continue
        if refusal.kernel or "Launch" in refusal.call or "Func" in refusal.call:
            kernel_calls.append(refusal)
        if _is_lost_module(refusal):
            module_loads.append(refusal)
    return kernel_calls + module_loads


def _is_lost_module(refusal: Refusal) -> bool:
    """Returns True if a program failed to load a module by itself, and loaded none in its place.

    A program may try several modules. The CUDA runtime's own loads do not count, since it loads
    whole fatbins. Refused PTX does not count either, since that leads to a second run.
    """
    if refusal.call not in _DIRECT_MODULE_LOADS:
        return False
    if refusal.code == JIT_DISABLED or refusal.replaced:
        return False
    return not is_prober(refusal.library)


def _gap_in_watching(name: str, run: Watched, question: Question) -> Violation | None:
    """Returns an error if the watcher may have missed GPU work, or if another GPU was used."""
    if not run.intact:
        message = f"{name}: it changed CUDA_DISABLE_PTX_JIT or CUDA_CACHE_PATH."
        remedy = "Have it leave those variables as they are."
        return violation("error", "jit-not-disabled", message, remedy)
    if run.unwatched:
        message = f"{name}: {run.unwatched} used the GPU without being recorded."
        remedy = "Have it pass its environment variables on to the processes that it starts."
        return violation("error", "not-watched", message, remedy)
    if run.trouble or run.overflowed:
        why = run.trouble or "it had more different kernels or failures than the watcher keeps"
        remedy = "Give a workload that is shorter, and uses no profiler."
        return violation("error", "not-watched", f"{name}: {why}.", remedy)
    if run.launch_count and set(run.gpus) != {question.gpu_uuid}:
        gpus = some(run.gpus) or "an unknown GPU"
        message = f"{name}: it ran on {gpus}, not on {question.gpu_uuid} alone."
        return violation("error", "gpu-not-visible", message, "Have it keep CUDA_VISIBLE_DEVICES.")
    return None


def _bad_ending(workload: Workload, run: Watched) -> Violation | None:
    """Returns a violation unless the command exited with 0, or the server served and stopped."""
    name = workload.check_name
    if not workload.exercise:
        return _judge_exit(name, run, run.exit_code, run.output)

    exercise = run.exercise
    if exercise and exercise.stopped_server:
        return _judge_server_stop(name, run.exit_code)
    if run.exit_code == 0:
        message = f"{name}: the server ended before it was asked to."
        return violation("failed", "workload-failed", message, "Have it stay in the foreground.")
    server_kept_running = run.exit_code is None and not is_starved(run.starved, run.seconds)
    if server_kept_running and exercise and exercise.exit_code is not None:
        activity = f"{name}: its second command never passed in {run.seconds:.0f} s"
        return _judge_exit(activity, run, exercise.exit_code, exercise.output)
    return _judge_exit(name, run, run.exit_code, run.output)


def _judge_server_stop(name: str, exit_code: int | None) -> Violation | None:
    """Returns a violation unless a server ended cleanly after it got SIGTERM."""
    if exit_code in _STOPPED_CLEANLY:
        return None
    how = "did not end" if exit_code is None else f"ended with status {exit_code}"
    message = f"{name}: asked to stop with SIGTERM, the server {how}."
    return violation("failed", "unclean-stop", message, "Have it end within 30 s, with 0.")


def _judge_exit(
    activity: str, run: Watched, exit_code: int | None, output: str
) -> Violation | None:
    """Explains a command's exit code. Returns None for 0. No exit code means that time ran out."""
    if exit_code == 0:
        return None
    if exit_code is None and _was_still_busy(run):
        message = f"{activity}: it was still running after {run.seconds:.0f} s."
        return violation("error", "deadline", message, "Give a shorter run, or raise --timeout.")
    if exit_code is not None and (error := _test_setup_error(activity, exit_code, output)):
        return error

    status: Status = "hung" if exit_code is None else "crashed"
    outcome = Outcome(
        status=status, seconds=run.seconds, starved=run.starved, output=output, exit_code=exit_code
    )
    cause = cause_of(outcome, activity)
    if cause.finding.code == "crash" and exit_code is not None and exit_code > 0:
        remedy = "Its last output is in the certificate."  # no signal ended it, so it is no crash
        return Violation("failed", replace(cause.finding, code="workload-failed", remedy=remedy))
    return cause


def _was_still_busy(run: Watched) -> bool:
    """Returns True if a run was making progress, with enough CPU, when its time ran out."""
    if run.idle is None or is_starved(run.starved, run.seconds):
        return False
    return run.idle < min(_BUSY_SECONDS, run.seconds / 2)


def _test_setup_error(activity: str, exit_code: int, output: str) -> Violation | None:
    """Returns an error if the command was not found, needed a network, or ran its own profiler.

    These failures come from how the workload was tested, and say nothing about the image.
    """
    message = f"{activity}: {last_lines(output, 1)[-300:].rstrip('.')}."
    lacks_a_library = re.search("shared libraries|symbol lookup", output)
    lacks_the_program = exit_code in (126, 127) and not lacks_a_library
    lacks_the_script = exit_code == 2 and re.search(r"python[\d.]*: can't open file", output)
    if lacks_the_program or lacks_the_script:
        return violation("error", "not-run", message, "Check the command.")
    if re.search(_NEEDS_A_NETWORK, output):
        remedy = "It gets no network. Give it its files with --mount."
        return violation("error", "not-run", message, remedy)
    if "CUPTI" in output:
        remedy = "Turn its profiler off: CUPTI serves one tool at a time."
        return violation("error", "not-watched", message, remedy)
    return None


def run_warnings(workload: Workload, run: Watched) -> Iterator[Violation]:
    """Yields the notes and warnings about a run that passed. They do not change the verdict."""
    name = workload.check_name
    refused = set()
    for refusal in run.refusals:
        if refusal.code in _NO_CODE_ERRORS and not is_prober(refusal.library):
            refused.add(refusal.library)
    if refused:
        message = (
            f"{name}: the driver refused a module of {some(sorted(refused))}, which went on "
            "without it."
        )
        yield note("module-refused", message, f"{NO_ACTION} if it has other code for that work.")

    mounted = _mounted_libraries(workload, run)
    if mounted:
        message = f"{name}: the kernels of {some(mounted)} came from a mount, not from the image."
        yield note("not-checked", message, f"{NO_ACTION} unless that code is to be deployed.")

    tuners = {refusal.library for refusal in _failed_launches(run)}
    if tuners:
        message = f"{name}: a launch by {some(sorted(tuners))} failed, as one may while it tunes."
        yield note("launch-failed", message, f"{NO_ACTION} if the program checks its errors.")

    if run.left_processes:
        message = f"{name}: it left processes running, whose further work was not seen."
        yield warning("not-checked", message, "Have it wait for what it starts.")
    if run.exercise and not run.exercise.launches:
        message = f"{name}: the server launched no kernel while its second command ran."
        yield warning("not-checked", message, "Give a command that makes it compute.")


def _mounted_libraries(workload: Workload, run: Watched) -> list[str]:
    """Returns the libraries that launched kernels from one of the workload's mounts."""
    folders = tuple(f"{place}/" for place in workload.mounts)
    libraries = []
    for launches in run.launches:
        if f"{launches.library}/".startswith(folders):
            libraries.append(launches.library)
    return libraries
