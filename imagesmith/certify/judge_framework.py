"""Judges the checks that ran on one framework: its own, its libraries' and the user's. Pure."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from imagesmith._util.text import some
from imagesmith.certify.causes import cause_of, describe
from imagesmith.certify.judge_checks import judge_check
from imagesmith.certify.judge_versions import against_versions, driver_too_old
from imagesmith.compat import plugins
from imagesmith.compat.tables import runtime_ptx, table
from imagesmith.model.finding import Finding
from imagesmith.model.packages import waived_packages
from imagesmith.model.record import Process, Record
from imagesmith.model.verdict import CheckResult, Question, Sweep, Violation, note, violation
from imagesmith.runners.suite_files import user_checks_entry
from imagesmith.suite.catalog import NO_FRAMEWORK, CheckSpec
from imagesmith.suite.user_checks import user_checks


def required_checks(record: Record, framework: str, question: Question) -> list[CheckSpec]:
    waived = waived_packages(question.policy.waive)
    specs = [s for s in record.checks_on(framework) if not _is_waived(s, framework, waived)]
    users = user_checks(list(map(user_checks_entry, question.own_checks)), framework)
    return [*specs, *(each.spec for each in users)]


def _is_waived(spec: CheckSpec, framework: str, waived: Sequence[str]) -> bool:
    library = spec.name.partition(".")[0]
    return library != framework and plugins.is_among(library, waived)


def _judge_each(
    specs: Iterable[CheckSpec], record: Record, processes: Mapping[int, Process], question: Question
) -> tuple[list[CheckResult], list[Violation]]:
    started = {
        number
        for number, process in processes.items()
        if process.status == "passed" and (process.versions or process.framework == NO_FRAMEWORK)
    }
    results, violations = [], []
    for spec in specs:
        attempts = [a for a in record.attempts if a.check == spec.name and a.process in started]
        result, found = judge_check(spec, attempts, processes, question)
        results.append(result)
        violations += [found] if found else []
    return results, _merge(violations)


def judge_framework(
    record: Record, framework: str, question: Question
) -> tuple[list[CheckResult], list[Violation]]:
    processes = {p.id: p for p in record.processes if p.framework == framework and not p.sweep}
    specs = required_checks(record, framework, question)
    results, violations = _judge_each(specs, record, processes, question)

    loaded = record.versions(framework)
    unstarted = [process for process in processes.values() if process.status != "passed"]
    needs_jit_to_start = all(not p.jit for p in unstarted) and any(
        result.status == "jit-only" for result in results
    )
    if unstarted and not needs_jit_to_start:
        violations = [found for found in violations if found.finding.code != "not-run"]
        what = "CUDA" if framework == NO_FRAMEWORK else framework
        violations.append(cause_of(unstarted[-1], f"Starting {what}", "import-failed"))
    if loaded and record.probe and record.probe.gpu:
        too_old = driver_too_old(framework, loaded, record.probe.gpu.driver_cuda)
        if too_old and any(found.verdict for found in violations):
            return [replace(r, status="error") for r in results], [Violation("error", too_old)]
    for versions in (process.versions for process in processes.values() if process.versions):
        violations += against_versions(framework, versions, question)
    if framework != NO_FRAMEWORK:
        violations += _cold_start(record, framework)
    components = components_used(record.checks_on(framework), results)
    return results, [*violations, *about_runtime_ptx(components, question)]


def judge_sweep(
    record: Record, framework: str, question: Question
) -> tuple[list[CheckResult], list[Violation], Sweep]:
    """One result stands for all the operators that agree, and each other has its own."""
    processes = {p.id: p for p in record.processes if p.framework == framework and p.sweep}
    listed = next((p.operators for p in processes.values() if p.operators), {})
    specs = [CheckSpec(name, component=component) for name, component in listed.items()]
    results, violations = _judge_each(specs, record, processes, question)
    prefix, name = f"{framework}.op.", f"{framework}.operators"
    left_out = [r for r in results if r.status == "not-applicable"]
    compared = [r for r in results if r.status != "not-applicable"]
    faulty = [r for r in compared if r.status not in ("native", "runtime-ptx")]
    sweep = Sweep(
        framework,
        tuple(r.name.removeprefix(prefix) for r in compared),
        tuple((r.name.removeprefix(prefix), r.detail) for r in left_out),
    )
    if len(compared) <= len(left_out):
        broken = [describe(p) for p in processes.values() if p.status != "passed"]
        why = broken[0] if broken else f"only {len(compared)} operators could be compared"
        found = violation("error", "not-run", f"{name}: {why}.", "Certify it without --deep.")
        return [CheckResult(name, "error", 0, why), *faulty], [found, *violations], sweep
    detail = f"{len(compared) - len(faulty)} of {len(compared)} agree with the CPU"
    seconds = round(sum(result.seconds for result in results), 3)
    summary = CheckResult(name, faulty[0].status if faulty else "native", seconds, detail)
    return [summary, *faulty], violations, sweep


def _cold_start(record: Record, framework: str) -> Iterator[Violation]:
    limit = table(framework).get("first_result_seconds")
    first_check = record.checks_of(framework)[0].name
    first = next((attempt for attempt in record.attempts if attempt.check == first_check), None)
    start = next((p for p in record.processes if first and p.id == first.process), None)
    if limit and first and start and (seconds := start.seconds + first.seconds) > limit:
        yield violation(
            None,
            "cold-cache",
            f"{framework} took {seconds:.0f} s to a first result, as it will in any new container.",
            "Build it on a host with this GPU, or pass --warm to `imagesmith certify`.",
        )


def components_used(specs: Sequence[CheckSpec], results: Sequence[CheckResult]) -> list[str]:
    passed = {result.name for result in results if result.status == "runtime-ptx"}
    return sorted({c.component for c in specs if c.component and c.name in passed})


def about_runtime_ptx(components: Iterable[str], question: Question) -> Iterator[Violation]:
    for component in sorted(components):
        message = runtime_ptx()[component]
        if question.policy.strict:
            yield violation(
                "jit-only", "runtime-ptx", message, "Leave out --strict to accept that."
            )
        else:
            yield note("runtime-ptx", message, "None needed; --strict refuses it.", "info")


def _merge(violations: Sequence[Violation]) -> list[Violation]:
    """One finding for each cause: the first check's story, and the names of the others."""
    groups: dict[tuple[str | None, str], list[Finding]] = {}
    for found in violations:
        groups.setdefault((found.verdict, found.finding.code), []).append(found.finding)
    merged = []
    for found in violations:
        first, *others = groups[found.verdict, found.finding.code]
        if found.finding is first:
            names = some(other.message.partition(":")[0] for other in others)
            message = first.message + (f" Likewise {names}." if others else "")
            merged.append(Violation(found.verdict, replace(first, message=message)))
    return merged
