"""Turns a record and a scan into a verdict. Pure, so a stored record can be judged again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from imagesmith.certify.causes import cause_of, describe
from imagesmith.certify.judge_evidence import (
    driver_lacks_jit_switch,
    frameworks_without_python,
    unusable_record,
)
from imagesmith.certify.judge_framework import (
    judge_framework,
    judge_runtime_ptx,
    judge_sweep,
    judged_frameworks,
    required_checks,
    swept_frameworks,
)
from imagesmith.certify.judge_loading import judge_packages, judge_programs
from imagesmith.certify.judge_scan import judge_driver_floors, judge_scan, judge_unused_code
from imagesmith.certify.judge_setup import (
    driver_warnings,
    judge_environment,
    judge_image_setup,
    judge_waivers,
    slow_path_warnings,
)
from imagesmith.certify.judge_start import judge_loose_libraries, judge_start, judge_start_waiver
from imagesmith.certify.judge_versions import judge_built_archs, judge_versions
from imagesmith.certify.judge_workloads import judge_workloads, workload_jit_components
from imagesmith.compat.toolkits import JIT_SWITCH_SINCE
from imagesmith.model.packages import jit_waived_packages
from imagesmith.model.record import Process, Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import (
    CheckResult,
    Judgement,
    Question,
    Violation,
    conclude,
    violation,
    warning,
)
from imagesmith.suite.catalog import NO_FRAMEWORK


def judge(record: Record, scan: ScanSummary, question: Question) -> Judgement:
    """Returns the verdict on an image, from the record of its run and from its scan."""
    unusable = unusable_record(record, scan, question)
    if unusable:
        return conclude("error", [unusable, *judge_start(record)])

    violations = list(judge_unused_code(scan, record))  # its warnings are to be read first
    violations += judge_image_setup(record, question)
    for name in frameworks_without_python(record, scan):
        message = f"The image holds {name}, but no Python was found that has it, so it was not run."
        violations.append(warning("not-checked", message, "Name one with --interpreter."))

    frameworks = judged_frameworks(record, question)
    other_violations = _judge_rest_of_image(record, scan, question, frameworks)
    to_test = list(frameworks)
    if required_checks(record, NO_FRAMEWORK, question):
        to_test.append(NO_FRAMEWORK)

    if not to_test and not question.workloads:
        violations.append(_no_checks_warning())
        return conclude("inspected", violations + other_violations)
    if question.gpu_uuid is None:
        for framework in frameworks:
            violations += _judge_without_gpu(record, framework, question)
        return conclude("inspected", violations + other_violations)

    results, gpu_violations = _judge_gpu_run(record, scan, to_test, question)
    violations += gpu_violations
    if driver_lacks_jit_switch(record):  # a fault still counts, but a pass proves too little
        results = [_doubt_native_pass(result) for result in results]
        message = f"A driver from before CUDA {JIT_SWITCH_SINCE} cannot turn PTX JIT off."
        remedy = "Nothing can be certified on it; the checks show faults all the same."
        violations.append(violation("error", "jit-not-disabled", message, remedy))
    violations += other_violations
    if all(result.status == "not-applicable" for result in results):
        return conclude("inspected", [_no_checks_warning(), *violations], results)
    return conclude("certified", violations, results)


def _judge_rest_of_image(
    record: Record, scan: ScanSummary, question: Question, frameworks: Sequence[str]
) -> list[Violation]:
    """Judges everything apart from the checks and the workloads, such as imports and the scan."""
    violations: list[Violation] = []
    violations += judge_start(record)
    violations += judge_loose_libraries(record, scan)
    violations += judge_packages(record, scan, question)
    violations += judge_programs(record, scan)
    violations += judge_scan(scan, question, frameworks)
    violations += judge_driver_floors(scan, record, question)
    violations += driver_warnings(record, scan, question)
    violations += judge_environment(record, scan, question)
    violations += slow_path_warnings(record)
    violations += judge_waivers(question)  # these two stay last: see WAIVER_REFUSED
    violations += judge_start_waiver(record, question.policy)
    return violations


def _judge_gpu_run(
    record: Record, scan: ScanSummary, frameworks: Sequence[str], question: Question
) -> tuple[list[CheckResult], list[Violation]]:
    """Judges all that ran on the GPU: the frameworks' checks, the sweeps and the workloads."""
    results: list[CheckResult] = []
    violations: list[Violation] = []
    for framework in frameworks:
        framework_results, framework_violations = judge_framework(record, framework, question)
        results += framework_results
        violations += framework_violations

    swept = swept_frameworks(record, question)
    for framework in swept:
        sweep_results, sweep_violations, _ = judge_sweep(record, framework, question)
        results += sweep_results
        violations += sweep_violations

    workload_results, workload_violations = judge_workloads(record, scan, question)
    results += workload_results
    violations += workload_violations
    violations += judge_runtime_ptx(workload_jit_components(record, results), question)

    if question.policy.deep and not swept:
        message = "--deep checks the operators of torch, which was not tested here."
        violations.append(warning("not-checked", message, "Leave out --deep."))
    return results, violations


def _judge_without_gpu(record: Record, framework: str, question: Question) -> Iterator[Violation]:
    """Judges a framework by its import and its versions, which is all that needs no GPU."""
    process = _first_process(record, framework)
    if process is None or (process.status == "passed" and process.versions is None):
        yield violation("error", "not-run", f"{framework} was not imported.", "Try again.")
    elif process.status != "passed" and _lacks_a_driver(process):
        message = f"{framework} cannot be imported without a driver: {describe(process)}."
        yield violation("error", "gpu-not-visible", message, "Certify it on a host with the GPU.")
    elif process.status != "passed":
        yield cause_of(process, f"Importing {framework}", "import-failed")
    elif process.versions:
        yield from judge_versions(framework, process.versions, question)
        may_use_jit = framework in jit_waived_packages(question.policy.waive)
        for lack in judge_built_archs(framework, process.versions, question.arch):
            if lack.verdict != "jit-only" or not may_use_jit:
                yield lack


def _first_process(record: Record, framework: str) -> Process | None:
    """Returns the first process that was started for a framework, if there is any."""
    for process in record.processes:
        if process.framework == framework:
            return process
    return None


def _lacks_a_driver(process: Process) -> bool:
    """Returns True if the error of a failed process shows that it found no NVIDIA driver."""
    return "libcuda.so" in process.detail or "cudaErrorInsufficientDriver" in process.output


def _doubt_native_pass(result: CheckResult) -> CheckResult:
    """Turns a `native` result into an `error`, for a run in which JIT could not be turned off."""
    if result.status != "native":
        return result
    return replace(result, status="error", detail="it passed, but perhaps through the driver's JIT")


def _no_checks_warning() -> Violation:
    """Returns the warning that no kernel was run, because no check applies to the image."""
    return warning(
        "no-checks",
        "It has no framework or library that imagesmith has checks for, so no kernel was run.",
        "Name a command that uses the GPU: `imagesmith certify IMAGE -- COMMAND`, or `workloads` "
        "in the matrix.",
    )
