"""Turns a record and a scan into a verdict. Pure, so a stored record can be judged again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from imagesmith._util.text import some
from imagesmith.certify.causes import JIT_DISABLED, cause_of, describe
from imagesmith.certify.judge_driver import about_driver
from imagesmith.certify.judge_environment import against_environment
from imagesmith.certify.judge_framework import (
    about_runtime_ptx,
    judge_framework,
    judge_sweep,
    required_checks,
)
from imagesmith.certify.judge_packages import about_waivers, against_packages
from imagesmith.certify.judge_programs import against_programs
from imagesmith.certify.judge_scan import against_floors, against_scan
from imagesmith.certify.judge_slow_paths import slow_paths
from imagesmith.certify.judge_versions import against_arch, against_versions
from imagesmith.certify.judge_workloads import components_of, judge_workloads
from imagesmith.compat import plugins
from imagesmith.compat.toolkits import JIT_SWITCH_SINCE
from imagesmith.model.finding import NO_ACTION
from imagesmith.model.record import Process, Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import (
    CheckResult,
    Judgement,
    Question,
    Violation,
    conclude,
    note,
    violation,
)
from imagesmith.model.versions import at_least
from imagesmith.runners.suite_files import has_sweep
from imagesmith.suite.catalog import NO_FRAMEWORK

STUB_LIBRARY = 34
_NO_CHECKS = violation(
    None,
    "no-checks",
    "It has no framework or library that imagesmith has checks for, so no kernel was run.",
    "Name a command that uses the GPU: `imagesmith certify IMAGE -- COMMAND`, or `workloads` in "
    "the matrix.",
)


def judge(record: Record, scan: ScanSummary, question: Question) -> Judgement:
    if fatal := _cannot_judge(record, scan, question):
        return conclude("error", [fatal])
    violations = list(_about_image(record, question))
    for name in _unfound_frameworks(record, scan):
        message = f"The image holds {name}, but no Python was found that has it, so it was not run."
        violations.append(violation(None, "not-checked", message, "Name one with --interpreter."))
    frameworks = judged_frameworks(record, question)
    of_rest = [
        *against_packages(record, scan, question),
        *against_programs(record, scan),
        *against_scan(scan, question, frameworks),
        *against_floors(scan, record, question),
        *about_driver(record, scan, question),
        *against_environment(record, scan, question),
        *slow_paths(record),
        *about_waivers(question),
    ]
    plain = [NO_FRAMEWORK] if required_checks(record, NO_FRAMEWORK, question) else []
    if question.gpu_uuid is None or not (frameworks or plain or question.workloads):
        for framework in frameworks:
            violations += _inspect(record, framework, question)
        violations += [] if frameworks or plain or question.workloads else [_NO_CHECKS]
        return conclude("inspected", [*violations, *of_rest])

    results, found = _test_all(record, scan, [*frameworks, *plain], question)
    violations += found
    if _lacks_the_switch(record):  # a fault still stands, and a pass proves too little
        unproven = "it passed, but perhaps through the driver's JIT"
        results = [
            replace(r, status="error", detail=unproven) if r.status == "native" else r
            for r in results
        ]
        message = f"A driver from before CUDA {JIT_SWITCH_SINCE} cannot turn PTX JIT off."
        remedy = "Nothing can be certified on it; the checks show faults all the same."
        violations.append(violation("error", "jit-not-disabled", message, remedy))
    if all(result.status == "not-applicable" for result in results):
        return conclude("inspected", [_NO_CHECKS, *violations, *of_rest], results)
    return conclude("certified", [*violations, *of_rest], results)


def _test_all(
    record: Record, scan: ScanSummary, frameworks: Sequence[str], question: Question
) -> tuple[list[CheckResult], list[Violation]]:
    parts = [judge_framework(record, framework, question) for framework in frameworks]
    parts += [
        judge_sweep(record, name, question)[:2] for name in swept_frameworks(record, question)
    ]
    parts.append(judge_workloads(record, scan, question))
    results = [result for checks, _ in parts for result in checks]
    violations = [each for _, found in parts for each in found]
    violations += about_runtime_ptx(components_of(record, results), question)
    if question.policy.deep and not swept_frameworks(record, question):
        message = "--deep checks the operators of torch, which was not tested here."
        violations.append(violation(None, "not-checked", message, "Leave out --deep."))
    return results, violations


def swept_frameworks(record: Record, question: Question) -> list[str]:
    return (
        list(filter(has_sweep, judged_frameworks(record, question))) if question.policy.deep else []
    )


def judged_frameworks(record: Record, question: Question) -> list[str]:
    """Lists all that were found, except a CPU build beside those that the image declares."""

    def is_aside(name: str) -> bool:
        loaded, declared = record.versions(name), question.declared
        if not declared or (declared.own_dockerfile and not declared.frameworks):
            return False
        return bool(loaded and not loaded.cuda and name not in declared.frameworks)

    return [name for name in record.frameworks if not is_aside(name)]


def _cannot_judge(record: Record, scan: ScanSummary, question: Question) -> Violation | None:
    """Returns the reason, if the whole record is worthless as evidence."""
    if record.trouble:
        return Violation("error", record.trouble)
    known = {process.id for process in record.processes}
    if not record.complete or any(attempt.process not in known for attempt in record.attempts):
        return violation("error", "not-run", "The checks did not finish.", "Certify again.")
    if question.environment and record.environment != question.environment:
        message = (
            "The environment's files are not those that were scanned: they changed during the "
            "run, or differ on that host."
        )
        return violation(
            "error", "wrong-digest", message, "Let any installer finish, and certify again."
        )
    if record.has_python and not record.python_runs:
        message = f"{record.python} did not run as Python 3.6 or later."
        return violation("error", "not-run", message, "Check --interpreter, or certify again.")
    is_tested = record.frameworks or record.libraries or question.workloads or question.own_checks
    has_other_code = scan.files and not _unfound_frameworks(record, scan)
    is_plain = (is_tested or record.loads or has_other_code) and not question.policy.frameworks
    if not (record.frameworks or question.declared or is_plain):
        by_hand = (
            "" if question.environment else "If it has one, give its path with --interpreter. "
        )
        wanted = some(question.policy.frameworks or plugins.frameworks(), 9)
        return violation(
            "error",
            "no-framework",
            f"Found no Python with {wanted} in the "
            f"{'environment' if question.environment else 'image'}.",
            by_hand + "Name a command that uses the GPU: `imagesmith certify IMAGE -- COMMAND`.",
        )
    if unchecked := [name for name in record.frameworks if not record.checks_of(name)]:
        message = f"The suite has no checks for {unchecked[0]}."
        return violation("error", "not-run", message, "Add some to its plugin.")
    if question.gpu_uuid is None or not (is_tested or record.probe):
        return None
    if record.probe is None or record.probe.gpu is None:
        return _no_gpu(record.probe)
    started = [process for process in record.processes if process.status == "passed"]
    for process in started:
        gpu = process.gpu
        if not gpu or (gpu.uuid, gpu.arch, gpu.visible) != (question.gpu_uuid, question.arch, 1):
            seen = f"{gpu.visible} GPUs, the first {gpu.uuid} (sm_{gpu.arch})" if gpu else "no GPU"
            message = f"The suite saw {seen}, not just {question.gpu_uuid} (sm_{question.arch})."
            return violation("error", "gpu-not-visible", message, "Try another --gpu-access.")
    if _lacks_the_switch(record):
        return None
    unproven = (_jit_unproven(record, process) for process in started if process.framework)
    return next(filter(None, unproven), None)


def _unfound_frameworks(record: Record, scan: ScanSummary) -> list[str]:
    """Lists those that the scan sees, and no Python of the image was found to have.

    One that is there as a C++ library alone, as libtorch can be, is not among them.
    """
    seen = {
        file.package
        for file in scan.files
        if "-packages/" in file.path or (record.has_python and f"/{file.package}/" in file.path)
    }
    known = {*record.frameworks, *(name for names in record.untested.values() for name in names)}
    return sorted((seen & plugins.frameworks().keys()) - known)


def _lacks_the_switch(record: Record) -> bool:
    gpu = record.probe.gpu if record.probe else None
    off = (p for p in record.processes if p.framework and not p.jit and p.status == "passed")
    is_old = gpu and not at_least(gpu.driver_cuda, JIT_SWITCH_SINCE)
    return bool(is_old) and any(_jit_unproven(record, process) for process in off)


def _no_gpu(probe: Process | None) -> Violation:
    if probe and probe.cuda_error == STUB_LIBRARY:
        message = "The image loads the link-time stub of libcuda in place of the driver."
        return violation("failed", "library-mismatch", message, "Take the stubs off its path.")
    if probe and (cause := cause_of(probe, "Starting CUDA")).verdict == "error":
        return cause
    return violation(
        "error",
        "gpu-not-visible",
        f"The container cannot use the GPU: {describe(probe) if probe else 'it was not tried'}.",
        "Check that nvidia-smi works on the host, or try another --gpu-access.",
    )


def _jit_unproven(record: Record, process: Process) -> Violation | None:
    """A pass with JIT off proves nothing unless the switch was seen to bite."""
    passes = [a for a in record.attempts if a.process == process.id and a.status == "passed"]
    if process.jit:
        return None
    if process.canary != JIT_DISABLED:
        problem = (
            f"a test that hands the driver PTX got the answer {process.canary}, "
            f"not error {JIT_DISABLED}"
        )
    elif not process.cache_empty:
        problem = "the JIT cache was not empty"
    elif not (process.intact and all(attempt.intact for attempt in passes)):
        problem = "code in the image changed the JIT or cache variables"
    else:
        return None
    return violation(
        "error",
        "jit-not-disabled",
        f"PTX JIT could not be shown to be off: {problem}.",
        "Remove the code that sets CUDA's JIT or cache variables at import, or upgrade the driver.",
    )


def _about_image(record: Record, question: Question) -> Iterator[Violation]:
    judged = judged_frameworks(record, question)
    required = {name: f"--framework names {name}" for name in question.policy.frameworks}
    for file in question.own_checks:
        if file.framework != NO_FRAMEWORK:
            required[file.framework] = f"{file.name}.py checks {file.framework}"
        elif not record.has_python:
            message = f"{file.name}.py needs a Python, and the image has none."
            yield violation("error", "not-run", message, "Make it a workload, or leave it out.")
    for name in question.declared.frameworks if question.declared else ():
        required[name] = f"The image declares {name}"
    for why in (why for name, why in required.items() if name not in judged):
        message = f"{why}, which {record.python or 'the image'} lacks."
        yield violation("error", "no-framework", message, "Check --interpreter, or rebuild it.")
    for name in (name for name in record.frameworks if name not in judged):
        message = f"The image also has {name}, built for the CPU alone; it was not tested."
        yield note("not-checked", message, f"{NO_ACTION} unless you want it on the GPU.")
    for name, version in record.library_versions.items():
        if name not in record.libraries:
            message = (
                f"{name} {version} is older than its checks, so it was only scanned and loaded."
            )
            yield violation(None, "not-checked", message, "A workload can run it.")
    if record.hides_gpus:
        message = "The image sets CUDA_VISIBLE_DEVICES so that no GPU is used."
        yield violation("failed", "cpu-fallback", message, "Remove that variable from the image.")
    if record.forces_jit:
        message = "The image sets CUDA_FORCE_PTX_JIT, so in ordinary use it ignores machine code."
        yield violation("jit-only", "ptx-jit", message, "Remove that variable from the image.")
    for python, frameworks in record.untested.items():
        message = f"{python} has {' and '.join(frameworks)}, but {record.python} was tested."
        remedy = "To test it too, use --interpreter."
        if python == record.python:
            message = f"The image also has {' and '.join(frameworks)}, which was not tested."
            remedy = "To test it too, leave out --framework."
        yield violation(None, "not-checked", message, remedy)
    if record.entrypoint_skipped and not _went_through_it(record, question):
        yield violation(
            None,
            "entrypoint-skipped",
            "The entrypoint did not run the command it was given, so the suite ran without it.",
            'If it sets up the environment, end it with exec "$@".',
        )


def _went_through_it(record: Record, question: Question) -> bool:
    """Whether nothing ran but workloads that the entrypoint took as its arguments."""
    given = {each.name: list(each.command) for each in question.workloads}
    as_arguments = all(run.command != given.get(run.name) for run in record.workloads)
    return not record.has_python and as_arguments


def _inspect(record: Record, framework: str, question: Question) -> Iterator[Violation]:
    process = next((p for p in record.processes if p.framework == framework), None)
    if process is None or (process.status == "passed" and process.versions is None):
        yield violation("error", "not-run", f"{framework} was not imported.", "Try again.")
    elif process.status != "passed" and (
        "libcuda.so" in process.detail or "cudaErrorInsufficientDriver" in process.output
    ):
        message = f"{framework} cannot be imported without a driver: {describe(process)}."
        yield violation("error", "gpu-not-visible", message, "Certify it on a host with the GPU.")
    elif process.status != "passed":
        yield cause_of(process, f"Importing {framework}", "import-failed")
    elif process.versions:
        yield from against_versions(framework, process.versions, question)
        yield from against_arch(framework, process.versions, question.arch)
