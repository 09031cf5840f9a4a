"""Finds the fault of one watched run of a workload. Pure."""

import signal
from collections.abc import Iterator

from imagesmith._util.text import duration, some
from imagesmith.certify.causes import is_starved
from imagesmith.certify.failed_calls import (
    failed_cuda_call,
    lacks_code,
    modules_done_without,
    name_kernels,
    tuned_out_launches,
    unanswered_questions,
)
from imagesmith.certify.judge_exit import judge_exit
from imagesmith.model.finding import NO_ACTION
from imagesmith.model.verdict import Question, Violation, note, violation, warning
from imagesmith.model.watched import Watched
from imagesmith.model.workload import Workload

_STOPPED_CLEANLY = (0, -signal.SIGTERM, 128 + signal.SIGTERM)
# The GPU did almost none of the work if it was busy for less than this share of a run. A short
# run is mostly start-up, so the run must last, in all or after its first kernel, for these seconds.
_LEAST_BUSY_SHARE = 0.001
_LONG_RUN_SECONDS = 10
_LONG_AFTER_FIRST_KERNEL = 5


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
    questions = unanswered_questions(run)
    if questions:  # the answers explain why nothing was launched
        return lacks_code(name, questions, question.arch)
    if run.exercise and run.exercise.health_check:  # a server may compute only on request
        message = f"{name}: its health check passed, but the server launched no kernel."
        remedy = "Give the workload an `exercise` that makes the server compute."
        return violation("error", "not-run", message, remedy)
    why = "it started CUDA, and launched no kernel" if run.processes else "it never started CUDA"
    remedy = "If it fell back to the CPU, find out why. Otherwise give a command that uses the GPU."
    return violation("failed", "cpu-fallback", f"{name}: {why}.", remedy)


def _gap_in_watching(name: str, run: Watched, question: Question) -> Violation | None:
    """Returns an error if the watcher may have missed GPU work, or if another GPU was used."""
    if not run.intact:
        message = f"{name}: it changed CUDA_DISABLE_PTX_JIT, or kept a CUDA_CACHE_PATH of its own."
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
    exercise = run.exercise
    if not workload.exercise and not exercise:
        return judge_exit(name, run, run.exit_code, run.output)

    if exercise and exercise.stopped_server:
        return _judge_server_stop(name, run.exit_code)
    if run.exit_code == 0:
        message = f"{name}: the server ended before it was asked to."
        return violation("failed", "workload-failed", message, "Have it stay in the foreground.")
    server_kept_running = run.exit_code is None and not is_starved(run.starved, run.seconds)
    if server_kept_running and exercise and exercise.exit_code is not None:
        activity = f"{name}: {_second_command(run)} never passed in {run.seconds:.0f} s"
        return judge_exit(activity, run, exercise.exit_code, exercise.output)
    return judge_exit(name, run, run.exit_code, run.output)


def _second_command(run: Watched) -> str:
    """Returns the words with which a message names the command that exercised a server."""
    if run.exercise and run.exercise.health_check:
        return "its health check"
    return "its second command"


def _judge_server_stop(name: str, exit_code: int | None) -> Violation | None:
    """Returns a violation unless a server ended cleanly after it got SIGTERM."""
    if exit_code in _STOPPED_CLEANLY:
        return None
    how = "did not end" if exit_code is None else f"ended with status {exit_code}"
    message = f"{name}: asked to stop with SIGTERM, the server {how}."
    return violation("failed", "unclean-stop", message, "Have it end within 30 s, with 0.")


def run_warnings(workload: Workload, run: Watched) -> Iterator[Violation]:
    """Yields the notes and warnings about a run that passed. They do not change the verdict."""
    name = workload.check_name
    yield from _failed_call_warnings(name, run)

    mounted = _mounted_libraries(workload, run)
    if mounted:
        message = f"{name}: the kernels of {some(mounted)} came from a mount, not from the image."
        yield note("not-checked", message, f"{NO_ACTION} unless that code is to be deployed.")

    if not run.exercise and _gpu_was_idle(run):  # a server mostly starts up and waits
        message = (
            f"{name}: the GPU did almost none of the work. It was busy for "
            f"{duration(run.busy_seconds or 0)} of {run.seconds:.0f} s."
        )
        remedy = "See whether a part fell back to the CPU, or give a command with more GPU work."
        yield warning("gpu-idle", message, remedy)
    if run.left_kernels:
        message = f"{name}: a process ended while its kernels ran, and their end was not seen."
        yield warning("not-checked", message, "Have it wait for its kernels.")
    if run.left_processes:
        message = f"{name}: it left processes running, whose further work was not seen."
        yield warning("not-checked", message, "Have it wait for what it starts.")
    if run.exercise and not run.exercise.launches:
        message = f"{name}: the server launched no kernel while {_second_command(run)} ran."
        yield warning("not-checked", message, "Give an `exercise` that makes it compute.")


def _failed_call_warnings(name: str, run: Watched) -> Iterator[Violation]:
    """Yields a note or a warning for each kind of failed call that lost no work."""
    libraries = {refusal.library for refusal in modules_done_without(run)}
    if libraries:
        message = (
            f"{name}: the driver refused a module of {some(sorted(libraries))}, which went on "
            "without it."
        )
        yield note("module-refused", message, f"{NO_ACTION} if it has other code for that work.")

    questions = unanswered_questions(run)
    if questions:
        message = (
            f"{name}: this GPU has no code of {name_kernels(questions)}. The program asked about "
            "that code, and did not try to launch it."
        )
        yield note("module-refused", message, f"{NO_ACTION} unless other inputs need that code.")

    launches = tuned_out_launches(run)
    if launches:
        message = (
            f"{name}: a launch of {name_kernels(launches)} failed while the program timed "
            "candidates, and it went on to the next."
        )
        yield note("launch-failed", message, f"{NO_ACTION} if the program tunes its kernels.")


def _gpu_was_idle(run: Watched) -> bool:
    """Returns True if a run was long, and its kernels took almost none of that time."""
    if run.busy_seconds is None or run.busy_seconds >= _LEAST_BUSY_SHARE * run.seconds:
        return False
    after_first_kernel = run.seconds - (run.first_kernel_seconds or 0)
    return run.seconds >= _LONG_RUN_SECONDS or after_first_kernel >= _LONG_AFTER_FIRST_KERNEL


def _mounted_libraries(workload: Workload, run: Watched) -> list[str]:
    """Returns the libraries that launched kernels from one of the workload's mounts."""
    folders = tuple(f"{place}/" for place in workload.mounts)
    libraries = []
    for launches in run.launches:
        if f"{launches.library}/".startswith(folders):
            libraries.append(launches.library)
    return libraries
