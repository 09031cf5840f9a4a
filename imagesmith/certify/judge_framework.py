"""Judges the checks that ran on one framework: its own, its libraries' and the user's. Pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from imagesmith._util.text import some
from imagesmith.certify.causes import cause_of, describe
from imagesmith.certify.judge_checks import judge_check
from imagesmith.certify.judge_versions import driver_too_old, judge_versions
from imagesmith.compat import plugins
from imagesmith.compat.tables import runtime_ptx, table
from imagesmith.model.packages import jit_waived_packages, waived_packages
from imagesmith.model.record import Attempt, Process, Record
from imagesmith.model.verdict import (
    PASSED_STATUSES,
    CheckResult,
    CheckStatus,
    Question,
    Sweep,
    Violation,
    note,
    violation,
    warning,
)
from imagesmith.runners.suite_files import has_sweep, user_checks_entry
from imagesmith.suite.catalog import NO_FRAMEWORK, CheckSpec
from imagesmith.suite.user_checks import user_checks


def judged_frameworks(record: Record, question: Question) -> list[str]:
    """Lists the frameworks that count in the verdict.

    All frameworks count, except a CPU build that lies beside what the image declares.
    """
    declared = question.declared
    if not declared or (declared.own_dockerfile and not declared.frameworks):
        return list(record.frameworks)
    frameworks = []
    for name in record.frameworks:
        loaded = record.versions(name)
        is_cpu_build = loaded is not None and not loaded.cuda
        if name in declared.frameworks or not is_cpu_build:
            frameworks.append(name)
    return frameworks


def swept_frameworks(record: Record, question: Question) -> list[str]:
    """Lists the frameworks whose operators --deep compares with the CPU; none without --deep."""
    if not question.policy.deep:
        return []
    return [name for name in judged_frameworks(record, question) if has_sweep(name)]


def required_checks(record: Record, framework: str, question: Question) -> list[CheckSpec]:
    """Lists the checks that must pass on a framework. A waived library's checks are left out."""
    waived = waived_packages(question.policy.waive)
    specs = []
    for spec in record.checks_on(framework):
        owner = spec.name.partition(".")[0]
        if owner == framework or not plugins.is_among(owner, waived):
            specs.append(spec)
    check_files = [user_checks_entry(file) for file in question.own_checks]
    for check in user_checks(check_files, framework):
        specs.append(check.spec)
    return specs


def judge_framework(
    record: Record, framework: str, question: Question
) -> tuple[list[CheckResult], list[Violation]]:
    """Judges a framework's start, versions and required checks. Returns a result for each check."""
    processes = _processes_by_id(record, framework, sweep=False)
    specs = required_checks(record, framework, question)
    results, violations = _judge_checks(specs, record, processes, question)

    failed_start = _failed_start(framework, processes.values(), results, question)
    if failed_start:  # it explains why the checks were not run
        violations = [entry for entry in violations if entry.finding.code != "not-run"]
        violations.append(failed_start)

    loaded = record.versions(framework)
    gpu = record.seen_gpu
    if loaded and gpu and any(entry.verdict for entry in violations):
        too_old = driver_too_old(framework, loaded, gpu.driver_cuda)
        if too_old:  # then the faults say nothing about the image
            results = [replace(result, status="error") for result in results]
            return results, [Violation("error", too_old)]

    for process in processes.values():
        if process.versions:
            violations += judge_versions(framework, process.versions, question)
    if framework != NO_FRAMEWORK:
        violations += _slow_first_result(record, framework)
    components = check_jit_components(record.checks_on(framework), results)
    violations += judge_runtime_ptx(components, question)
    return results, violations


def _processes_by_id(record: Record, framework: str, sweep: bool) -> dict[int, Process]:
    """Returns a framework's processes by id: either those of the sweep, or all the others."""
    processes = {}
    for process in record.processes:
        if process.framework == framework and process.sweep == sweep:
            processes[process.id] = process
    return processes


def _failed_start(
    framework: str, processes: Iterable[Process], results: Sequence[CheckResult], question: Question
) -> Violation | None:
    """Explains why a framework's process did not start, unless it only needed JIT to start."""
    unstarted = [process for process in processes if process.status != "passed"]
    if not unstarted:
        return None
    failed_with_jit_on = any(process.jit for process in unstarted)
    may_use_jit = framework in jit_waived_packages(question.policy.waive)
    status_with_jit = "runtime-ptx" if may_use_jit else "jit-only"
    if not failed_with_jit_on and any(result.status == status_with_jit for result in results):
        return None
    name = "CUDA" if framework == NO_FRAMEWORK else framework
    return cause_of(unstarted[-1], f"Starting {name}", "import-failed")


def _judge_checks(
    specs: Iterable[CheckSpec], record: Record, processes: Mapping[int, Process], question: Question
) -> tuple[list[CheckResult], list[Violation]]:
    """Judges each check by its attempts in those of `processes` that started properly."""
    attempts_by_check: dict[str, list[Attempt]] = {}
    for attempt in record.attempts:
        process = processes.get(attempt.process)
        if process and _has_started(process):
            attempts_by_check.setdefault(attempt.check, []).append(attempt)

    results = []
    violations = []
    for spec in specs:
        attempts = attempts_by_check.get(spec.name, [])
        result, failure = judge_check(spec, attempts, processes, question)
        results.append(result)
        if failure:
            violations.append(failure)
    return results, _merge_by_cause(violations)


def _has_started(process: Process) -> bool:
    """Returns True if a process started, and reported the versions of its framework, if any."""
    return process.status == "passed" and (
        process.versions is not None or process.framework == NO_FRAMEWORK
    )


def _merge_by_cause(violations: Sequence[Violation]) -> list[Violation]:
    """Keeps the first violation of each verdict and code, and names the other checks in it."""
    groups: dict[tuple[str | None, str], list[Violation]] = {}
    for entry in violations:
        groups.setdefault((entry.verdict, entry.finding.code), []).append(entry)
    merged = []
    for first, *others in groups.values():
        finding = first.finding
        if others:
            other_checks = some(other.finding.subject for other in others)
            finding = replace(finding, message=f"{finding.message} Likewise {other_checks}.")
        merged.append(Violation(first.verdict, finding))
    return merged


def judge_sweep(
    record: Record, framework: str, question: Question
) -> tuple[list[CheckResult], list[Violation], Sweep]:
    """Judges the sweep of --deep, which compares a framework's operators with the CPU.

    The first result sums up the sweep. Each faulty operator has a result of its own.
    """
    processes = _processes_by_id(record, framework, sweep=True)
    specs = _operator_checks(processes.values())
    results, violations = _judge_checks(specs, record, processes, question)
    sweep = _sweep_coverage(framework, results)
    faulty = []
    for result in results:
        if result.status not in PASSED_STATUSES and result.status != "not-applicable":
            faulty.append(result)

    name = f"{framework}.operators"
    compared = len(sweep.covered)
    if compared <= len(sweep.left_out):
        why = _why_sweep_fell_short(processes.values(), compared)
        too_few = violation("error", "not-run", f"{name}: {why}.", "Certify it without --deep.")
        return [CheckResult(name, "error", 0, why), *faulty], [too_few, *violations], sweep

    status: CheckStatus = faulty[0].status if faulty else "native"
    seconds = round(sum(result.seconds for result in results), 3)
    detail = f"{compared - len(faulty)} of {compared} agree with the CPU"
    return [CheckResult(name, status, seconds, detail), *faulty], violations, sweep


def _operator_checks(processes: Iterable[Process]) -> list[CheckSpec]:
    """Returns a check for each operator, from the first process that listed the operators."""
    for process in processes:
        if process.operators:
            operators = process.operators.items()
            return [CheckSpec(name, component=component) for name, component in operators]
    return []


def _sweep_coverage(framework: str, results: Sequence[CheckResult]) -> Sweep:
    """Sorts a sweep's operators into those that were compared, and those that were left out."""
    covered = []
    left_out = []
    for result in results:
        operator = result.name.removeprefix(f"{framework}.op.")
        if result.status == "not-applicable":
            left_out.append((operator, result.detail))
        else:
            covered.append(operator)
    return Sweep(framework, tuple(covered), tuple(left_out))


def _why_sweep_fell_short(processes: Iterable[Process], compared: int) -> str:
    """Returns the reason why a sweep compared too few operators, for use in a message."""
    for process in processes:
        if process.status != "passed":
            return describe(process)
    return f"only {compared} operators could be compared"


def _slow_first_result(record: Record, framework: str) -> Iterator[Violation]:
    """Warns if a framework took longer than its limit to give its first result."""
    limit = table(framework).get("first_result_seconds")
    seconds = _seconds_to_first_result(record, framework)
    if limit and seconds is not None and seconds > limit:
        yield warning(
            "cold-cache",
            f"{framework} took {seconds:.0f} s to a first result, as it will in any new container.",
            "Build it on a host with this GPU, or pass --warm to `imagesmith certify`.",
        )


def _seconds_to_first_result(record: Record, framework: str) -> float | None:
    """Returns the time of a framework's start plus its first check, or None if that did not run."""
    first_check = record.checks_of(framework)[0].name
    attempts = [attempt for attempt in record.attempts if attempt.check == first_check]
    if not attempts:
        return None
    for process in record.processes:
        if process.id == attempts[0].process:
            return process.seconds + attempts[0].seconds
    return None


def check_jit_components(specs: Sequence[CheckSpec], results: Sequence[CheckResult]) -> list[str]:
    """Names the components that used the driver's JIT by design, in the checks that passed."""
    passed = {result.name for result in results if result.status == "runtime-ptx"}
    components = set()
    for spec in specs:
        if spec.component and spec.name in passed:
            components.add(spec.component)
    return sorted(components)


def judge_runtime_ptx(components: Iterable[str], question: Question) -> Iterator[Violation]:
    """Reports each component that uses the driver's JIT by design. --strict refuses these."""
    for component in sorted(components):
        message = runtime_ptx()[component]
        if question.policy.strict:
            remedy = "Leave out --strict to accept that."
            entry = violation("jit-only", "runtime-ptx", message, remedy)
        else:
            entry = note("runtime-ptx", message, "None needed; --strict refuses it.", "info")
        yield entry.about(component)
