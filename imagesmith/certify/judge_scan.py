"""Weighs what the scan of an image found. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from imagesmith.compat.forward import driver_in_effect, meets_floor
from imagesmith.compat.tables import scan_rows
from imagesmith.model.finding import Finding
from imagesmith.model.packages import UNUSABLE, waived_packages
from imagesmith.model.record import Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import Question, Verdict, Violation, violation
from imagesmith.model.versions import major

# A blocker with any other code fails the image.
_CODES_THAT_DO_NOT_FAIL = ("ptx-jit", "unreadable")


def failing_blockers(scan: ScanSummary) -> list[Finding]:
    """Returns the findings of the scan that make the verdict `failed`."""
    return [finding for finding in scan.blockers if finding.code not in _CODES_THAT_DO_NOT_FAIL]


def judge_scan(
    scan: ScanSummary, question: Question, frameworks: Sequence[str]
) -> Iterator[Violation]:
    """Gives each finding of the scan its effect on the verdict.

    Missing code bars any image. Code that cannot be read bars an image only if no GPU has run it.
    """
    if_unreadable: Verdict | None = None if question.gpu_uuid else "error"
    for finding in scan.blockers:
        if finding.code not in _CODES_THAT_DO_NOT_FAIL:
            yield Violation("failed", finding)
        elif finding.code == "ptx-jit":
            yield Violation("jit-only", finding)
        else:
            yield Violation(if_unreadable, finding)
    if not scan.blockers and not _saw_all_framework_code(scan, question, frameworks):
        message = "The scan could not find or read all of the framework's GPU code."
        remedy = "Run `imagesmith scan` on the image to see what it holds."
        yield violation(if_unreadable, "unreadable", message, remedy)
    for finding in scan.warnings:
        if finding.code != UNUSABLE:  # see `judge_unused_code`
            yield Violation(None, finding)


def judge_unused_code(scan: ScanSummary, record: Record) -> Iterator[Violation]:
    """Judges the code that does not fit the GPU, and that the scan took to be unused.

    Such code bars the image if a program has loaded it. A package that cannot use the GPU, and that
    no program has loaded, gets a warning.
    """
    reported: list[str] = []
    paths_by_program = _loaded_paths(record)
    for fault in scan.if_loaded:
        for program, paths in paths_by_program.items():
            loaded = paths.intersection(fault.files)
            if not loaded or paths.intersection(fault.unless) or fault.finding.file in reported:
                continue
            reported += fault.files
            message = f"{fault.finding.message} {program} loaded {min(loaded)}."
            finding = replace(fault.finding, message=message)
            if fault.verdict == "jit-only":
                yield Violation("jit-only", replace(finding, code="ptx-jit"))
            else:
                yield Violation("failed", finding)
    for finding in scan.warnings:
        if finding.code == UNUSABLE and finding.file not in reported:
            yield Violation(None, finding)


def _loaded_paths(record: Record) -> dict[str, set[str]]:
    """Returns the binaries that each of the user's programs loaded, by the scan's paths."""
    paths_by_program: dict[str, list[str]] = {}
    if record.start:
        paths_by_program["The image's command"] = record.start.mapped
    for run in record.workloads:
        paths = paths_by_program.setdefault(f"The workload {run.name}", [])
        paths += run.loaded + run.mapped
        paths += [launches.library for launches in run.launches]
        paths += [refusal.library for refusal in run.refusals]

    root = f"{record.prefix or ''}/"
    loaded = {}
    for program, paths in paths_by_program.items():
        loaded[program] = {path.removeprefix(root) for path in paths}
    return loaded


def _saw_all_framework_code(
    scan: ScanSummary, question: Question, frameworks: Sequence[str]
) -> bool:
    """Returns True if the required files are native, or have no GPU code and are not meant to."""
    if scan.required != "no-gpu-code":
        return scan.required == "native"
    scanned = set(frameworks) - set(waived_packages(question.policy.waive))
    return all(scan_rows().get(name, {}).get("may_lack_code") for name in scanned)


def judge_driver_floors(
    scan: ScanSummary, record: Record, question: Question
) -> Iterator[Violation]:
    """Compares the drivers that the image needs with --driver, and with the driver that ran."""
    arch, policy = question.arch, question.policy
    data_centre = [arch] if policy.data_centre else []
    requested = driver_in_effect(scan.compat_driver, policy.driver, [arch], data_centre)
    gpu = record.seen_gpu
    for floor in scan.floors:
        if requested and not meets_floor(floor, requested, arch, policy.data_centre):
            yield Violation("failed", floor.against(requested))
        elif gpu and floor.cuda and major(floor.cuda) > major(gpu.driver_cuda):
            message = f"{floor.why}; this driver goes up to {gpu.driver_cuda}."
            remedy = "Certify it on a newer driver, or use a build from an older CUDA."
            yield violation("error", "driver-too-old", message, remedy)
