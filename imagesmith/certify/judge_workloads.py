"""Judges the user's workloads from what the watcher saw. Pure."""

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
from imagesmith.model.record import Outcome, Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import CheckResult, CheckStatus, Question, Violation, note, violation
from imagesmith.model.versions import major
from imagesmith.model.watched import Refusal, Watched
from imagesmith.model.workload import Workload, WorkloadResult
from imagesmith.scan.kernels import demangled

# CUDA's errors. The driver and the runtime number these alike.
_NO_CODE = (98, 200, 209, 218, 222, JIT_DISABLED)
_KERNEL_FAULTS = (700, 710, 714, 715, 716, 717, 718, 719)
_OF_THE_HOST = {2: "gpu-memory", 214: "gpu-trouble", 702: "gpu-trouble", 999: "gpu-trouble"}
_STOPPED_CLEANLY = (0, -signal.SIGTERM, 128 + signal.SIGTERM)
_NEEDS_A_NETWORK = (
    r"name resolution|Could not resolve host|Network is unreachable|NameResolutionError"
)
_STATUSES: dict[str | None, CheckStatus] = {
    "jit-only": "jit-only",
    "failed": "failed",
    "error": "error",
}
_BUSY = 5  # seconds; one that launched, printed or computed so lately is at work


def judge_workloads(
    record: Record, scan: ScanSummary, question: Question
) -> tuple[list[CheckResult], list[Violation]]:
    results, violations = [], []
    unproven = _watcher_unproven(record, question) if question.workloads else None
    for workload in question.workloads:
        run, with_jit = _runs_of(record, workload)
        found = (
            unproven or _hidden_files(workload, scan) or _against(workload, run, with_jit, question)
        )
        status: CheckStatus = "runtime-ptx" if run and run.compiled else "native"
        if found:
            status = _STATUSES[found.verdict]
            violations.append(found)
        elif run:
            violations += _warnings(workload, run)
        detail = found.finding.message.removeprefix(f"{workload.check_name}: ") if found else ""
        results.append(CheckResult(workload.check_name, status, run.seconds if run else 0, detail))
    return results, violations


def components_of(record: Record, results: Sequence[CheckResult]) -> set[str]:
    """Names what used the driver's JIT by design, in the workloads that passed."""
    passed = {result.name for result in results if result.status == "runtime-ptx"}
    files = [
        file
        for run in record.workloads
        if f"workload.{run.name}" in passed
        for file in run.compiled
    ]
    by_design = bundled("watcher")["by_design"]
    return {
        name for name, glob in by_design.items() if any(_is_one_of(file, [glob]) for file in files)
    }


def workload_results(
    record: Record, question: Question, checks: Sequence[CheckResult]
) -> Iterator[WorkloadResult]:
    statuses = {check.name: check.status for check in checks}
    for workload in question.workloads:
        run, _ = _runs_of(record, workload)
        if run and workload.check_name in statuses:
            launches = sorted(run.launches, key=lambda each: -each.count)
            yield WorkloadResult(
                workload.name,
                tuple(run.command),
                workload.exercise,
                workload.variables,
                workload.mounts,
                statuses[workload.check_name],
                run.seconds,
                min((each.first_seconds for each in launches), default=None),
                {each.library or "unknown": each.count for each in launches},
            )


def _runs_of(record: Record, workload: Workload) -> tuple[Watched | None, Watched | None]:
    """Returns the run with JIT off, and the one with it on."""
    runs = {run.jit: run for run in record.workloads if run.name == workload.name}
    return runs.get(False), runs.get(True)


def _is_one_of(library: str, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(basename(library), glob) for glob in globs)


def _probes(library: str) -> bool:
    return _is_one_of(library, bundled("watcher")["probers"])


def _watcher_unproven(record: Record, question: Question) -> Violation | None:
    """It must have seen the driver refuse a canary with JIT off, and launch one with it on."""
    if not (record.canaries and record.probe and record.probe.gpu):
        return _not_watched("it did not start")
    last = record.canaries[-1]
    canaries = {each.jit: each for each in record.canaries if each.cupti == last.cupti}
    off, on = canaries.get(False), canaries.get(True)
    if not off or off.launch_count:
        message = (
            "PTX JIT could not be shown to be off: the driver ran a test kernel that is PTX alone."
        )
        return violation("error", "jit-not-disabled", message, "Upgrade the driver.")
    if not (on and on.launch_count == 1 and any(r.code == JIT_DISABLED for r in off.refusals)):
        troubles = [each.trouble or last_lines(each.output, 1) for each in record.canaries]
        return _not_watched(next(filter(None, troubles), "it did not see its test kernel"))
    if on.gpus != [question.gpu_uuid]:
        return _not_watched(f"its test kernel ran on {some(on.gpus) or 'an unknown GPU'}")
    if last.cupti.startswith("libcupti-11") and major(record.probe.gpu.driver_cuda) > 11:
        return _not_watched("only CUPTI 11 started, and that misses the launches of newer programs")
    if any(run.cupti != last.cupti for run in record.workloads):
        return _not_watched("a workload had another CUPTI than the test kernel")
    return None


def _not_watched(why: str) -> Violation:
    message = f"The watcher, which records the GPU calls, did not work: {why.rstrip('.')}."
    remedy = "Stop any profiler on this GPU, and check that the image has glibc 2.17 or later."
    return violation("error", "not-watched", message, remedy)


def _hidden_files(workload: Workload, scan: ScanSummary) -> Violation | None:
    for place in workload.mounts:
        for file in (f for f in scan.files if f"/{f.path}/".startswith(f"{place}/")):
            message = (
                f"{workload.check_name}: the mount at {place} hides /{file.path} of the image."
            )
            return violation("error", "not-run", message, "Mount it at another place.")
    return None


def _against(
    workload: Workload, run: Watched | None, with_jit: Watched | None, question: Question
) -> Violation | None:
    name = workload.check_name
    if run is None:
        return violation("error", "not-run", f"{name}: it was not run.", "Certify again.")
    fault = _fault(workload, run, question)
    refused = [each for each in run.refusals if each.code == JIT_DISABLED]
    if with_jit is None:
        if not fault and any(not _probes(each.library) for each in refused):
            return violation(
                "error", "not-run", f"{name}: it was not run with JIT on.", "Certify again."
            )
        return fault
    other = _fault(workload, with_jit, question)
    if not fault:  # it may have left out the work that the PTX was for
        refused = [each for each in refused if not _probes(each.library)]
        if refused and _kernels(with_jit) > _kernels(run):
            return _needs_jit(name, refused)
        if refused and (other or _kernels(with_jit) < _kernels(run)):
            message = (
                f"{name}: it went without the PTX of {_named(refused)}, and a second run with JIT "
                "on did not do the same work."
            )
            return violation("error", "not-run", message, "Give a command that can be repeated.")
        return None
    # With JIT on, a fault shows its real cause, unless the first run's files have spoiled it.
    has_lost_kernels = any(each.kernel for each in refused)
    if other and (_failed_calls(name, with_jit, question.arch) or not has_lost_kernels):
        return other
    by_design = list(bundled("watcher")["by_design"].values())
    refused = [each for each in refused if each.kernel or not _probes(each.library)] or refused
    if refused and all(_is_one_of(each.library, by_design) for each in refused):
        message = (
            f"{name}: the PTX of {basename(refused[0].library)} could not be let through alone."
        )
        return violation(
            "error", "jit-not-disabled", message, "Use a GPU that several processes may share."
        )
    return _needs_jit(name, refused) if refused and fault.verdict == "failed" else fault


def _kernels(run: Watched) -> int:
    return sum(each.kernels for each in run.launches if not _probes(each.library))


def _needs_jit(name: str, refused: Sequence[Refusal]) -> Violation:
    message = f"{name}: it needs the driver to compile the PTX of {_named(refused)}."
    return violation(
        "jit-only", "ptx-jit", message, "Build that code with machine code for this arch."
    )


def _named(refusals: Sequence[Refusal]) -> str:
    """One lost kernel can fail several calls, of which only some know its name."""
    kernels: dict[str, dict[str, None]] = {}
    for each in refusals:
        names = kernels.setdefault(each.library or "an unknown library", {})
        names.update({demangled(each.kernel): None} if each.kernel else {})
    parts = []
    for library, names in kernels.items():
        what = f"the kernel{'s' * (len(names) > 1)} {some(names, 3)}" if names else "a kernel"
        parts.append(f"{what} in {library}")
    return some(parts, 3)


def _fault(workload: Workload, run: Watched, question: Question) -> Violation | None:
    name = workload.check_name
    found = (
        _failed_calls(name, run, question.arch)
        or _unseen(name, run, question)
        or _bad_ending(workload, run)
    )
    if found or run.launch_count:
        return found
    why = "it started CUDA, and launched no kernel" if run.processes else "it never started CUDA"
    remedy = "If it fell back to the CPU, find out why. Otherwise give a command that uses the GPU."
    return violation("failed", "cpu-fallback", f"{name}: {why}.", remedy)


def _is_a_lost_module(refusal: Refusal) -> bool:
    """A program may try several. The runtime loads whole fatbins, and PTX gets a second run."""
    is_direct = refusal.call in ("cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx")
    is_lost = refusal.code != JIT_DISABLED and not refusal.replaced
    return is_direct and is_lost and not _probes(refusal.library)


def _tunes(library: str) -> bool:
    return _is_one_of(library, bundled("watcher")["tuners"])


def _failed_calls(name: str, run: Watched, arch: int) -> Violation | None:
    of_kernels = [r for r in run.refusals if r.kernel or "Launch" in r.call or "Func" in r.call]
    of_kernels += [r for r in run.refusals if _is_a_lost_module(r)]
    ignored = " The program ignored that, and exited with 0." if run.exit_code == 0 else ""
    if lost := [each for each in of_kernels if each.code in _NO_CODE]:
        message = (
            f"{name}: there is no code for sm_{arch} of {_named(lost)} (CUDA error "
            f"{lost[0].code}).{ignored}"
        )
        return violation("failed", "arch-not-built", message, f"Rebuild it for sm_{arch}.")
    for each in (each for each in run.refusals if each.code in _KERNEL_FAULTS):
        message = (
            f"{name}: a kernel faulted, as {each.call} in {each.library} reported (CUDA error "
            f"{each.code}).{ignored}"
        )
        return violation("failed", "crash", message, "Run it under compute-sanitizer.")
    launches = [each for each in run.refusals if "Launch" in each.call and not _tunes(each.library)]
    for each in (each for each in launches if each.code in _OF_THE_HOST):
        message = f"{name}: {each.call} gave CUDA error {each.code}."
        return violation(
            "error", _OF_THE_HOST[each.code], message, "Free or reset the GPU, and certify again."
        )
    if launches:
        message = (
            f"{name}: the launch of {_named(launches)} failed (CUDA error "
            f"{launches[0].code}).{ignored}"
        )
        return violation(
            "failed", "launch-failed", message, "Check the sizes of its grid and blocks."
        )
    return None


def _unseen(name: str, run: Watched, question: Question) -> Violation | None:
    if not run.intact:
        message = f"{name}: it changed CUDA_DISABLE_PTX_JIT or CUDA_CACHE_PATH."
        return violation(
            "error", "jit-not-disabled", message, "Have it leave those variables as they are."
        )
    if run.unwatched:
        message = f"{name}: {run.unwatched} used the GPU without being recorded."
        return violation(
            "error",
            "not-watched",
            message,
            "Have it pass its environment variables on to the processes that it starts.",
        )
    if run.trouble or run.overflowed:
        why = run.trouble or "it had more different kernels or failures than the watcher keeps"
        return violation(
            "error",
            "not-watched",
            f"{name}: {why}.",
            "Give a workload that is shorter, and uses no profiler.",
        )
    if run.launch_count and set(run.gpus) != {question.gpu_uuid}:
        message = (
            f"{name}: it ran on {some(run.gpus) or 'an unknown GPU'}, not on {question.gpu_uuid} "
            "alone."
        )
        return violation("error", "gpu-not-visible", message, "Have it keep CUDA_VISIBLE_DEVICES.")
    return None


def _bad_ending(workload: Workload, run: Watched) -> Violation | None:
    name, second = workload.check_name, run.exercise
    if not workload.exercise:
        return _exited(name, run, run.exit_code, run.output)
    if second and second.stopped_server:
        if run.exit_code in _STOPPED_CLEANLY:
            return None
        how = "did not end" if run.exit_code is None else f"ended with status {run.exit_code}"
        message = f"{name}: asked to stop with SIGTERM, the server {how}."
        return violation("failed", "unclean-stop", message, "Have it end within 30 s, with 0.")
    if run.exit_code == 0:
        message = f"{name}: the server ended before it was asked to."
        return violation("failed", "workload-failed", message, "Have it stay in the foreground.")
    if (
        run.exit_code is not None
        or not second
        or second.exit_code is None
        or is_starved(run.starved, run.seconds)
    ):
        return _exited(name, run, run.exit_code, run.output)
    subject = f"{name}: its second command never passed in {run.seconds:.0f} s"
    return _exited(subject, run, second.exit_code, second.output)


def _exited(subject: str, run: Watched, code: int | None, output: str) -> Violation | None:
    if code == 0:
        return None
    if (
        code is None
        and run.idle is not None
        and run.idle < min(_BUSY, run.seconds / 2)
        and not is_starved(run.starved, run.seconds)
    ):
        message = f"{subject}: it was still running after {run.seconds:.0f} s."
        return violation("error", "deadline", message, "Give a shorter run, or raise --timeout.")
    said = f"{subject}: {last_lines(output, 1)[-300:].rstrip('.')}."
    is_unfound = code in (126, 127) and not re.search("shared libraries|symbol lookup", output)
    if is_unfound or (code == 2 and re.search(r"python[\d.]*: can't open file", output)):
        return violation("error", "not-run", said, "Check the command.")
    if code and re.search(_NEEDS_A_NETWORK, output):
        return violation(
            "error", "not-run", said, "It gets no network. Give it its files with --mount."
        )
    if code and "CUPTI" in output:
        return violation(
            "error", "not-watched", said, "Turn its profiler off: CUPTI serves one tool at a time."
        )
    outcome = Outcome(
        status="hung" if code is None else "crashed",
        seconds=run.seconds,
        starved=run.starved,
        output=output,
        exit_code=code,
    )
    found = cause_of(outcome, subject)
    if found.finding.code == "crash" and code and code > 0:
        remedy = "Its last output is in the certificate."
        return Violation("failed", replace(found.finding, code="workload-failed", remedy=remedy))
    return found


def _warnings(workload: Workload, run: Watched) -> Iterator[Violation]:
    name = workload.check_name
    if refused := {
        r.library for r in run.refusals if r.code in _NO_CODE and not _probes(r.library)
    }:
        message = (
            f"{name}: the driver refused a module of {some(sorted(refused))}, which went on "
            "without it."
        )
        yield note("module-refused", message, f"{NO_ACTION} if it has other code for that work.")
    mounted = [
        e.library
        for e in run.launches
        if f"{e.library}/".startswith(tuple(f"{m}/" for m in workload.mounts))
    ]
    if mounted:
        message = f"{name}: the kernels of {some(mounted)} came from a mount, not from the image."
        yield note("not-checked", message, f"{NO_ACTION} unless that code is to be deployed.")
    if tried := {r.library for r in run.refusals if "Launch" in r.call}:
        message = f"{name}: a launch by {some(sorted(tried))} failed, as one may while it tunes."
        yield note("launch-failed", message, f"{NO_ACTION} if the program checks its errors.")
    if run.left_processes:
        message = f"{name}: it left processes running, whose further work was not seen."
        yield violation(None, "not-checked", message, "Have it wait for what it starts.")
    if run.exercise and not run.exercise.launches:
        message = f"{name}: the server launched no kernel while its second command ran."
        yield violation(None, "not-checked", message, "Give a command that makes it compute.")
