"""Weighs what the scan of an image found. Pure."""

from collections.abc import Iterator, Sequence

from imagesmith.compat.forward import driver_in_effect
from imagesmith.compat.tables import scan_rows
from imagesmith.model.finding import Finding
from imagesmith.model.packages import waived_packages
from imagesmith.model.record import Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import Question, Verdict, Violation, violation
from imagesmith.model.versions import at_least, major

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
        yield Violation(None, finding)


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
    requested = driver_in_effect(scan.compat_driver, question.policy.driver, [question.arch])
    gpu = record.seen_gpu
    for floor in scan.floors:
        if requested and not at_least(requested, floor.driver):
            yield Violation("failed", floor.against(requested))
        elif gpu and floor.cuda and major(floor.cuda) > major(gpu.driver_cuda):
            message = f"{floor.why}; this driver goes up to {gpu.driver_cuda}."
            remedy = "Certify it on a newer driver, or use a build from an older CUDA."
            yield violation("error", "driver-too-old", message, remedy)
