"""Decides whether a record can serve as evidence at all, before any check is judged. Pure."""

from imagesmith._util.text import some
from imagesmith.certify.causes import JIT_DISABLED, cause_of, describe
from imagesmith.compat import plugins
from imagesmith.compat.toolkits import JIT_SWITCH_SINCE
from imagesmith.model.record import Process, Record, SeenGpu
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import Question, Violation, violation
from imagesmith.model.versions import at_least

_STUB_LIBRARY = 34  # CUDA's error code


def unusable_record(record: Record, scan: ScanSummary, question: Question) -> Violation | None:
    """Returns the reason why the whole record is worthless as evidence, or None if it is usable."""
    return (
        _incomplete_run(record, question)
        or _nothing_to_test(record, scan, question)
        or _framework_without_checks(record)
        or _unproven_gpu_run(record, question)
    )


def _incomplete_run(record: Record, question: Question) -> Violation | None:
    """Returns an error if the suite did not run to its end, or ran on other files than asked."""
    if record.trouble:
        return Violation("error", record.trouble)
    process_ids = {process.id for process in record.processes}
    has_stray_attempt = any(attempt.process not in process_ids for attempt in record.attempts)
    if not record.complete or has_stray_attempt:
        return violation("error", "not-run", "The checks did not finish.", "Certify again.")
    if question.environment and record.environment != question.environment:
        message = (
            "The environment's files are not those that were scanned: they changed during the "
            "run, or differ on that host."
        )
        remedy = "Let any installer finish, and certify again."
        return violation("error", "wrong-digest", message, remedy)
    if record.has_python and not record.python_runs:
        message = f"{record.python} did not run as Python 3.6 or later."
        return violation("error", "not-run", message, "Check --interpreter, or certify again.")
    return None


def _has_gpu_work(record: Record, question: Question) -> bool:
    """Returns True if there is a framework, library, workload or user's check to run on a GPU."""
    return bool(record.frameworks or record.libraries or question.workloads or question.own_checks)


def _nothing_to_test(record: Record, scan: ScanSummary, question: Question) -> Violation | None:
    """Returns an error if the image has no framework, and nothing else that could be judged."""
    if record.frameworks or question.declared:
        return None
    if not question.policy.frameworks:
        if _has_gpu_work(record, question) or record.loads:
            return None
        if scan.files and not frameworks_without_python(record, scan):
            return None

    wanted = some(question.policy.frameworks or plugins.frameworks(), 9)
    remedy = "Name a command that uses the GPU: `imagesmith certify IMAGE -- COMMAND`."
    if question.environment:
        message = f"Found no Python with {wanted} in the environment."
    else:
        message = f"Found no Python with {wanted} in the image."
        remedy = f"If it has one, give its path with --interpreter. {remedy}"
    return violation("error", "no-framework", message, remedy)


def _framework_without_checks(record: Record) -> Violation | None:
    """Returns an error if the run found a framework for which the suite had no checks."""
    for name in record.frameworks:
        if not record.checks_of(name):
            message = f"The suite has no checks for {name}."
            return violation("error", "not-run", message, "Add some to its plugin.")
    return None


def _unproven_gpu_run(record: Record, question: Question) -> Violation | None:
    """Returns an error unless the run is shown to have used the right GPU, with JIT really off.

    Returns None if no GPU was meant to be used.
    """
    if question.gpu_uuid is None:
        return None
    if not _has_gpu_work(record, question) and not record.probe:
        return None
    if record.seen_gpu is None:
        return _why_no_gpu(record.probe)
    for process in record.processes:
        if process.status == "passed" and (wrong_gpu := _wrong_gpu(process.gpu, question)):
            return wrong_gpu
    if driver_lacks_jit_switch(record):
        return None  # the checks are judged all the same, since they can still show faults
    return _jit_not_proven_off(record)


def _why_no_gpu(probe: Process | None) -> Violation:
    """Explains why the probe saw no GPU. The image is at fault only if it loads a stub driver."""
    reason = "it was not tried"
    if probe:
        if probe.cuda_error == _STUB_LIBRARY:
            message = "The image loads the link-time stub of libcuda in place of the driver."
            return violation("failed", "library-mismatch", message, "Take the stubs off its path.")
        cause = cause_of(probe, "Starting CUDA")
        if cause.verdict == "error":
            return cause
        reason = describe(probe)
    return violation(
        "error",
        "gpu-not-visible",
        f"The container cannot use the GPU: {reason}.",
        "Check that nvidia-smi works on the host, or try another --gpu-access.",
    )


def _wrong_gpu(gpu: SeenGpu | None, question: Question) -> Violation | None:
    """Returns an error unless a process saw exactly one GPU, and that is the GPU asked for."""
    if gpu is None:
        seen = "no GPU"
    elif (gpu.uuid, gpu.arch, gpu.visible) != (question.gpu_uuid, question.arch, 1):
        seen = f"{gpu.visible} GPUs, the first {gpu.uuid} (sm_{gpu.arch})"
    else:
        return None
    message = f"The suite saw {seen}, not just {question.gpu_uuid} (sm_{question.arch})."
    return violation("error", "gpu-not-visible", message, "Try another --gpu-access.")


def driver_lacks_jit_switch(record: Record) -> bool:
    """Returns True if JIT was not shown to be off, and the driver is too old to turn JIT off."""
    gpu = record.seen_gpu
    if gpu is None or at_least(gpu.driver_cuda, JIT_SWITCH_SINCE):
        return False
    return _jit_not_proven_off(record) is not None


def _jit_not_proven_off(record: Record) -> Violation | None:
    """Returns an error if a process that was to run with JIT off lacks the proof of that.

    A pass with JIT off proves nothing, unless the driver was seen to refuse PTX.
    """
    for process in record.processes:
        if not process.framework or process.jit or process.status != "passed":
            continue
        problem = _gap_in_jit_proof(record, process)
        if problem:
            return violation(
                "error",
                "jit-not-disabled",
                f"PTX JIT could not be shown to be off: {problem}.",
                "Remove the code that sets CUDA's JIT or cache variables at import, or upgrade the "
                "driver.",
            )
    return None


def _gap_in_jit_proof(record: Record, process: Process) -> str | None:
    """Returns the reason why JIT may have been on in a process, or None if JIT was surely off."""
    if process.canary != JIT_DISABLED:
        return (
            f"a test that hands the driver PTX got the answer {process.canary}, "
            f"not error {JIT_DISABLED}"
        )
    if not process.cache_empty:
        return "the JIT cache was not empty"
    is_intact = process.intact
    for attempt in record.attempts:
        if attempt.process == process.id and attempt.status == "passed" and not attempt.intact:
            is_intact = False
    if not is_intact:
        return "code in the image changed the JIT or cache variables"
    return None


def frameworks_without_python(record: Record, scan: ScanSummary) -> list[str]:
    """Lists the frameworks that the scan saw, but that the suite found in no Python of the image.

    A framework that is there only as a C++ library, as libtorch can be, is not listed.
    """
    scanned = set()
    for file in scan.files:
        is_in_own_folder = record.has_python and f"/{file.package}/" in file.path
        if "-packages/" in file.path or is_in_own_folder:
            scanned.add(file.package)
    found_by_suite = set(record.frameworks)
    for names in record.untested.values():
        found_by_suite.update(names)
    return sorted((scanned & plugins.frameworks().keys()) - found_by_suite)
