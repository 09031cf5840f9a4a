"""Turns a record and a scan into a verdict. Pure, so a stored record can be judged again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from imagesmith._util.text import some
from imagesmith.certify.causes import cause_of, describe
from imagesmith.certify.judge_checks import judge_check
from imagesmith.certify.judge_packages import about_waivers, against_packages
from imagesmith.certify.judge_scan import against_floors, against_scan
from imagesmith.certify.judge_slow_paths import slow_paths
from imagesmith.certify.judge_versions import against_arch, against_versions, driver_too_old
from imagesmith.compat import plugins
from imagesmith.compat.tables import runtime_ptx, table
from imagesmith.compat.toolkits import JIT_SWITCH_SINCE
from imagesmith.model.finding import Finding
from imagesmith.model.record import Process, Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import (
    CheckResult,
    Judgement,
    Question,
    Violation,
    conclude,
    violation,
)
from imagesmith.model.versions import at_least
from imagesmith.runners.suite_files import user_checks_entry
from imagesmith.suite.catalog import CheckSpec
from imagesmith.suite.user_checks import user_checks

JIT_DISABLED = 223
STUB_LIBRARY = 34


def judge(record: Record, scan: ScanSummary, question: Question) -> Judgement:
    if fatal := _cannot_judge(record, question):
        return conclude("error", [fatal])
    violations = list(_about_image(record, question))
    frameworks = judged_frameworks(record, question)
    of_rest = [
        *against_packages(record, scan, question),
        *against_scan(scan, question, frameworks),
        *against_floors(scan, record, question),
        *slow_paths(record),
        *about_waivers(question),
    ]
    if not frameworks:
        message = "The image has no framework, so its packages were only scanned and loaded."
        violations.append(
            violation(None, "no-checks", message, "Add one if you want kernels run in it.")
        )
    if question.gpu_uuid is None or not frameworks:
        for framework in frameworks:
            violations += _inspect(record, framework, question)
        return conclude("inspected", [*violations, *of_rest])

    results: list[CheckResult] = []
    for framework in frameworks:
        checks, found = _test(record, framework, question)
        results += checks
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
    return conclude("certified", [*violations, *of_rest], results)


def judged_frameworks(record: Record, question: Question) -> list[str]:
    """Lists all that were found, except a CPU build beside those that the image declares."""

    def is_aside(name: str) -> bool:
        loaded, declared = record.versions(name), question.declared
        if not declared or (declared.own_dockerfile and not declared.frameworks):
            return False
        return bool(loaded and not loaded.cuda and name not in declared.frameworks)

    return [name for name in record.frameworks if not is_aside(name)]


def _cannot_judge(record: Record, question: Question) -> Violation | None:
    """Returns the reason, if the whole record is worthless as evidence."""
    if record.trouble:
        return Violation("error", record.trouble)
    known = {process.id for process in record.processes}
    if not record.complete or any(attempt.process not in known for attempt in record.attempts):
        return violation("error", "not-run", "The suite did not finish.", "Certify again.")
    if not record.python_runs:
        message = f"{record.python} did not run as Python 3.6 or later."
        return violation("error", "not-run", message, "Check --interpreter, or certify again.")
    has_gpu_code = record.loads and not question.policy.frameworks
    if not (record.frameworks or question.declared or has_gpu_code):
        wanted = some(question.policy.frameworks or plugins.frameworks(), 9)
        return violation(
            "error",
            "no-framework",
            f"Found no Python with {wanted} in the image.",
            "If it has one, give its path with --interpreter.",
        )
    if unchecked := [name for name in record.frameworks if not record.checks_of(name)]:
        message = f"The suite has no checks for {unchecked[0]}."
        return violation("error", "not-run", message, "Add some to its plugin.")
    if question.gpu_uuid is None or not (record.frameworks or record.probe):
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
        problem = f"a canary of PTX got the answer {process.canary}, not error {JIT_DISABLED}"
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
        required[file.framework] = f"{file.name}.py checks {file.framework}"
    for name in question.declared.frameworks if question.declared else ():
        required[name] = f"The image declares {name}"
    for why in (why for name, why in required.items() if name not in judged):
        message = f"{why}, which {record.python} lacks."
        yield violation("error", "no-framework", message, "Check --interpreter, or rebuild it.")
    for name in (name for name in record.frameworks if name not in judged):
        message = f"The image also has {name}, built for the CPU alone; it was not tested."
        yield violation(None, "not-checked", message, "None needed, unless you want it on the GPU.")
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
    if record.entrypoint_skipped:
        yield violation(
            None,
            "entrypoint-skipped",
            "The entrypoint did not run the command it was given, so the suite ran without it.",
            'If it sets up the environment, end it with exec "$@".',
        )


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


def _test(
    record: Record, framework: str, question: Question
) -> tuple[list[CheckResult], list[Violation]]:
    processes = {p.id: p for p in record.processes if p.framework == framework}
    started = {number for number, p in processes.items() if p.status == "passed" and p.versions}
    results, of_checks = [], []
    users = user_checks(list(map(user_checks_entry, question.own_checks)), framework)
    for check in [*record.checks_on(framework), *(each.spec for each in users)]:
        attempts = [a for a in record.attempts if a.check == check.name and a.process in started]
        result, found = judge_check(check, attempts, processes, question)
        results.append(result)
        of_checks += [found] if found else []
    violations = _merge(of_checks)

    loaded = record.versions(framework)
    unstarted = [process for process in processes.values() if process.status != "passed"]
    needs_jit_to_start = all(not p.jit for p in unstarted) and any(
        result.status == "jit-only" for result in results
    )
    if unstarted and not needs_jit_to_start:
        violations = [found for found in violations if found.finding.code != "not-run"]
        violations.append(cause_of(unstarted[-1], f"Starting {framework}", "import-failed"))
    if loaded and record.probe and record.probe.gpu:
        too_old = driver_too_old(framework, loaded, record.probe.gpu.driver_cuda)
        if too_old and any(found.verdict for found in violations):
            return [replace(r, status="error") for r in results], [Violation("error", too_old)]
    for versions in (process.versions for process in processes.values() if process.versions):
        violations += against_versions(framework, versions, question)
    violations += _cold_start(record, framework)
    return results, [*violations, *_runtime_ptx(record.checks_on(framework), results, question)]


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


def _runtime_ptx(
    specs: Sequence[CheckSpec], results: Sequence[CheckResult], question: Question
) -> Iterator[Violation]:
    for component in components_used(specs, results):
        strict = question.policy.strict
        remedy = (
            "Leave out --strict to accept that." if strict else "None needed; --strict refuses it."
        )
        message = runtime_ptx()[component]
        yield violation("jit-only" if strict else None, "runtime-ptx", message, remedy)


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
