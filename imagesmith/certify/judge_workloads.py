"""Judges the user's workloads from what the watcher saw. Pure.

A workload runs with JIT off. If the driver refused PTX in that run, the workload runs again with
JIT on. This module compares the two runs, and `judge_run` finds the fault of a single run.
"""

from collections.abc import Iterator, Sequence
from posixpath import basename

from imagesmith._util.text import last_lines, some
from imagesmith.certify.failed_calls import (
    failed_cuda_call,
    is_one_of,
    name_kernels,
    needed_ptx,
    refused_ptx,
)
from imagesmith.certify.judge_run import fault_of_run, run_warnings
from imagesmith.compat.tables import bundled
from imagesmith.model.record import Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import CheckResult, CheckStatus, Question, Violation, violation
from imagesmith.model.versions import major
from imagesmith.model.watched import Refusal, Watched
from imagesmith.model.workload import Workload, WorkloadResult

_STATUS_OF_VERDICT: dict[str | None, CheckStatus] = {
    "jit-only": "jit-only",
    "failed": "failed",
    "error": "error",
}

# Where CUPTI does not work, and what to do about it, by its error in cupti_result.h.
_ON_VGPU = ("on this virtual GPU", "Have profilers enabled for this vGPU in the hypervisor.")
_CUPTI_LIMITS = {
    33: _ON_VGPU,
    35: ("for this user", "Have the host's admin let all users profile the GPU."),
    39: ("beside another profiler", "Stop the profiler or debugger on this GPU."),
    40: _ON_VGPU,
    41: ("with confidential computing", "Certify on a GPU that has that mode off, or in devtools."),
    42: ("on a CMP mining card", "Certify on another GPU of this arch."),
    43: ("on this MIG instance", "Certify on a whole GPU."),
    44: ("on GPUs that are joined by SLI", "Turn SLI off."),
    45: ("under WSL with this driver", "Upgrade the driver on Windows."),
}


def judge_workloads(
    record: Record, scan: ScanSummary, question: Question
) -> tuple[list[CheckResult], list[Violation]]:
    """Returns a result for each workload, and the violations and warnings of them all."""
    if not question.workloads:
        return [], []
    results = []
    violations = []
    watcher_error = _watcher_not_proven(record, question)
    for workload in question.workloads:
        name = workload.check_name
        run, run_with_jit = _runs_of(record, scan, question, workload)
        seconds = run.seconds if run else 0
        failure = (
            watcher_error
            or _mount_hides_file(workload, scan)
            or _judge_workload(workload, run, run_with_jit, question)
        )
        if failure:
            violations.append(failure if watcher_error else failure.about(name))
            detail = failure.finding.message.removeprefix(f"{name}: ")
            results.append(CheckResult(name, _STATUS_OF_VERDICT[failure.verdict], seconds, detail))
        elif run:
            for remark in run_warnings(workload, run):
                violations.append(remark.about(name))
            status: CheckStatus = "runtime-ptx" if run.compiled or run.jit else "native"
            results.append(CheckResult(name, status, seconds))
    return results, violations


def workload_jit_components(record: Record, results: Sequence[CheckResult]) -> set[str]:
    """Names the components that used the driver's JIT by design, in the workloads that passed."""
    passed = {result.name for result in results if result.status == "runtime-ptx"}
    libraries = []
    for run in record.workloads:
        if f"workload.{run.name}" in passed:
            libraries += run.compiled
            libraries += [source.file for source in run.jitted or ()]
    components = set()
    for component, glob in bundled("watcher")["by_design"].items():
        if any(is_one_of(library, [glob]) for library in libraries):
            components.add(component)
    return components


def workload_results(
    record: Record, scan: ScanSummary, question: Question, checks: Sequence[CheckResult]
) -> Iterator[WorkloadResult]:
    """Yields the certificate's summary of each workload that ran and was judged."""
    statuses = {check.name: check.status for check in checks}
    for workload in question.workloads:
        run, _ = _runs_of(record, scan, question, workload)
        if run is None or workload.check_name not in statuses:
            continue
        busiest_first = sorted(run.launches, key=lambda launches: -launches.count)
        counts = {launches.library or "unknown": launches.count for launches in busiest_first}
        health_check = run.exercise.health_check if run.exercise else None
        yield WorkloadResult(
            name=workload.name,
            command=tuple(run.command),
            exercise=tuple(health_check or workload.exercise),
            variables=workload.variables,
            mounts=workload.mounts,
            status=statuses[workload.check_name],
            seconds=run.seconds,
            first_kernel_seconds=run.first_kernel_seconds,
            launches=counts,
            gpu_busy_seconds=run.busy_seconds,
            peak_gpu_memory=run.peak_memory,
        )


def _runs_of(
    record: Record, scan: ScanSummary, question: Question, workload: Workload
) -> tuple[Watched | None, Watched | None]:
    """Returns the run of a workload that is judged, and the run with JIT on to compare it with.

    The run with JIT off is judged, unless all the PTX that the workload needs has a waiver, or is
    made as the workload runs. Then the run with JIT on is judged alone. Either run may be None.
    """
    runs = {run.jit: run for run in record.workloads if run.name == workload.name}
    run, run_with_jit = runs.get(False), runs.get(True)
    allowed_paths = list(scan.jit_files)
    if not question.policy.strict:
        allowed_paths += scan.runtime_ptx_files
    allowed_files = [f"{record.prefix or ''}/{path}" for path in allowed_paths]
    if run and run_with_jit and _ran_only_allowed_ptx(run_with_jit, allowed_files):
        return run_with_jit, None
    return run, run_with_jit


def _ran_only_allowed_ptx(run_with_jit: Watched, allowed_files: Sequence[str]) -> bool:
    """Returns True if a run launched PTX of the allowed files, and no other PTX that is barred."""
    by_design = list(bundled("watcher")["by_design"].values())
    files = []
    for source in run_with_jit.jitted or ():
        if source.launched and not is_one_of(source.file, by_design):
            files.append(source.file)
    return bool(files) and all(file in allowed_files for file in files)


def _watcher_not_proven(record: Record, question: Question) -> Violation | None:
    """Returns an error unless the watcher is shown to work.

    The watcher must have seen the driver refuse a test kernel (the canary) with JIT off, and
    launch that kernel on the right GPU with JIT on.
    """
    gpu = record.seen_gpu
    if not record.canaries or gpu is None:
        return _watcher_error("it did not start")
    cupti = record.canaries[-1].cupti
    canaries = {canary.jit: canary for canary in record.canaries if canary.cupti == cupti}
    jit_off, jit_on = canaries.get(False), canaries.get(True)
    if not jit_off or jit_off.launch_count:
        message = (
            "PTX JIT could not be shown to be off: the driver ran a test kernel that is PTX alone."
        )
        return violation("error", "jit-not-disabled", message, "Upgrade the driver.")
    if not jit_on or jit_on.launch_count != 1 or not refused_ptx(jit_off):
        return _cupti_limit(record.canaries) or _watcher_error(_canary_trouble(record.canaries))
    if jit_on.gpus != [question.gpu_uuid]:
        return _watcher_error(f"its test kernel ran on {some(jit_on.gpus) or 'an unknown GPU'}")
    if cupti.startswith("libcupti-11") and major(gpu.driver_cuda) > 11:
        why = "only CUPTI 11 started, and that misses the launches of newer programs"
        return _watcher_error(why)
    if any(run.cupti != cupti for run in record.workloads):
        return _watcher_error("a workload had another CUPTI than the test kernel")
    return None


def _cupti_limit(canaries: Sequence[Watched]) -> Violation | None:
    """Returns an error that names the cause, if CUPTI said that it does not work on this host."""
    for canary in canaries:
        if canary.cupti_error in _CUPTI_LIMITS:
            where, remedy = _CUPTI_LIMITS[canary.cupti_error]
            message = (
                f"Workloads cannot be watched: NVIDIA's CUPTI does not work {where} (CUPTI error "
                f"{canary.cupti_error})."
            )
            return violation("error", "not-watched", message, remedy)
    return None


def _canary_trouble(canaries: Sequence[Watched]) -> str:
    """Returns the first trouble or last line of output that explains a missed test kernel."""
    for canary in canaries:
        trouble = canary.trouble or last_lines(canary.output, 1)
        if trouble:
            return trouble
    return "it did not see its test kernel"


def _watcher_error(why: str) -> Violation:
    """Returns the error that says that the watcher did not work, and why."""
    message = f"The watcher, which records the GPU calls, did not work: {why.rstrip('.')}."
    remedy = "Stop any profiler on this GPU, and check that the image has glibc 2.17 or later."
    return violation("error", "not-watched", message, remedy)


def _mount_hides_file(workload: Workload, scan: ScanSummary) -> Violation | None:
    """Returns an error if one of the workload's mounts covers a binary that was scanned."""
    for place in workload.mounts:
        for file in scan.files:
            if f"/{file.path}/".startswith(f"{place}/"):
                message = (
                    f"{workload.check_name}: the mount at {place} hides /{file.path} of the image."
                )
                return violation("error", "not-run", message, "Mount it at another place.")
    return None


def _judge_workload(
    workload: Workload, run: Watched | None, run_with_jit: Watched | None, question: Question
) -> Violation | None:
    """Returns the violation of one workload from its runs, or None if the workload passed."""
    name = workload.check_name
    if run is None:
        return violation("error", "not-run", f"{name}: it was not run.", "Certify again.")
    fault = fault_of_run(workload, run, question)
    if run_with_jit is None:
        if not fault and needed_ptx(run):
            message = f"{name}: it was not run with JIT on."
            return violation("error", "not-run", message, "Certify again.")
        return fault

    fault_with_jit = fault_of_run(workload, run_with_jit, question)
    if not fault:
        return _judge_pass_without_ptx(name, run, run_with_jit, fault_with_jit is not None)
    if fault_with_jit:
        # With JIT on, a fault shows its real cause, unless the first run's files have spoiled it.
        has_lost_kernels = any(refusal.kernel for refusal in refused_ptx(run))
        if failed_cuda_call(name, run_with_jit, question.arch) or not has_lost_kernels:
            return fault_with_jit
    return _blame_refused_ptx(name, run, fault)


def _judge_pass_without_ptx(
    name: str, run: Watched, run_with_jit: Watched, second_run_failed: bool
) -> Violation | None:
    """Judges a workload that passed with JIT off, by comparing its work with the run with JIT on.

    The workload may have passed only because it left out the work that the refused PTX was for.
    """
    refused = needed_ptx(run)
    if not refused:
        return None
    if _kernel_count(run_with_jit) > _kernel_count(run) and _launched_ptx(run_with_jit):
        return _needs_jit(name, refused)
    if second_run_failed or _kernel_count(run_with_jit) < _kernel_count(run):
        message = (
            f"{name}: it went without the PTX of {name_kernels(refused)}, and a second run with "
            "JIT on did not do the same work."
        )
        return violation("error", "not-run", message, "Give a command that can be repeated.")
    return None


def _blame_refused_ptx(name: str, run: Watched, fault: Violation) -> Violation:
    """Returns the violation for a run that failed with JIT off.

    That is `jit-only` if refused PTX explains the failure, and `error` if only libraries that use
    JIT by design were refused. Otherwise it is `fault`.
    """
    refused = needed_ptx(run) or refused_ptx(run)
    if not refused:
        return fault

    by_design = list(bundled("watcher")["by_design"].values())
    if all(is_one_of(refusal.library, by_design) for refusal in refused):
        library = basename(refused[0].library)
        message = f"{name}: the PTX of {library} could not be let through alone."
        remedy = "Use a GPU that several processes may share."
        return violation("error", "jit-not-disabled", message, remedy)
    if fault.verdict == "failed":
        return _needs_jit(name, refused)
    return fault


def _launched_ptx(run_with_jit: Watched) -> bool:
    """Returns True unless the watcher saw that the run launched no kernel that came from PTX."""
    if run_with_jit.jitted is None:
        return True
    return any(source.launched for source in run_with_jit.jitted)


def _kernel_count(run: Watched) -> int:
    """Counts the different kernels that a run launched."""
    return sum(launches.kernels for launches in run.launches)


def _needs_jit(name: str, refused: Sequence[Refusal]) -> Violation:
    """Returns the `jit-only` violation for a workload that needs the refused PTX."""
    message = f"{name}: it needs the driver to compile the PTX of {name_kernels(refused)}."
    remedy = "Build that code with machine code for this arch."
    return violation("jit-only", "ptx-jit", message, remedy)
