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


def against_scan(
    scan: ScanSummary, question: Question, frameworks: Sequence[str]
) -> Iterator[Violation]:
    """Missing code bars any image. Code that cannot be read bars only one that no GPU has run."""
    unread: Verdict | None = None if question.gpu_uuid else "error"
    weights: dict[str, Verdict | None] = {"ptx-jit": "jit-only", "unreadable": unread}
    for finding in scan.blockers:
        yield Violation(weights.get(finding.code, "failed"), finding)
    scanned = set(frameworks) - set(waived_packages(question.policy.waive))
    no_code_is_fine = all(scan_rows().get(name, {}).get("may_lack_code") for name in scanned)
    accepted = ("native", "no-gpu-code") if no_code_is_fine else ("native",)
    if scan.required not in accepted and not scan.blockers:
        message = "The scan could not find or read all of the framework's GPU code."
        remedy = "Run `imagesmith scan` on the image to see what it holds."
        yield Violation(unread, Finding("unreadable", message, remedy))
    for finding in scan.warnings:
        yield Violation(None, finding)


def against_floors(scan: ScanSummary, record: Record, question: Question) -> Iterator[Violation]:
    """Holds the drivers that the image needs against the one asked for, and the one at hand."""
    asked = driver_in_effect(scan.compat_driver, question.policy.driver, [question.arch])
    gpu = record.probe.gpu if record.probe else None
    for floor in scan.floors:
        if asked and not at_least(asked, floor.driver):
            yield Violation("failed", floor.against(asked))
        elif gpu and floor.cuda and major(floor.cuda) > major(gpu.driver_cuda):
            message = f"{floor.why}; this driver goes up to {gpu.driver_cuda}."
            remedy = "Certify it on a newer driver, or use a build from an older CUDA."
            yield violation("error", "driver-too-old", message, remedy)
