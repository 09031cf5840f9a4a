"""Reads one target, and judges it on each of its GPUs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from imagesmith._util.text import size
from imagesmith.model import answers
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.packages import waived_packages
from imagesmith.model.verdict import ScanVerdict
from imagesmith.model.versions import numbers
from imagesmith.scan.binary import count_targets
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge import ArchReport, Judged, ScanJudge, worst
from imagesmith.scan.listing import Report
from imagesmith.scan.targets import Opened
from imagesmith.workflows.subjects import Subject

Keys = Mapping[FleetGpu, str]


def keys_of(gpus: Sequence[FleetGpu]) -> Keys:
    """A GPU goes by its arch, and by its driver too only if that arch is there with several."""
    archs = [gpu.arch for gpu in gpus]
    return {gpu: str(gpu if archs.count(gpu.arch) > 1 else gpu.arch) for gpu in gpus}


def counting(show: Callable[[str], None]) -> Report:
    """Returns a report that shows how much has been read."""
    total = 0

    def report(path: str, count: int) -> None:
        nonlocal total
        show(f"{size(total)} read; {path}")
        total += count

    return report


@dataclass(frozen=True)
class Scanner:
    platform: str | None
    extensions: Sequence[str]
    waive: Sequence[str]

    def scan(
        self, subject: Subject, opened: Opened, keys: Keys, report: Report
    ) -> answers.AuditedTarget:
        inventory = Inventory(opened.read(report), self.platform)
        waived = waived_packages([*self.waive, *subject.waive])
        judge = ScanJudge(inventory, inventory.extensions(self.extensions), waived)
        reports = {keys[gpu]: judge.on(gpu.arch, gpu.driver) for gpu in subject.gpus}
        cells = {key: _cell(each, subject) for key, each in reports.items()}
        findings = [f for each in reports.values() for f in (*each.blockers, *each.warnings)]
        warnings = judge.warnings
        if subject.kind:  # a build has apt add that
            warnings = [each for each in warnings if "libibverbs" not in each.message]
        floors = [floor.driver for each in reports.values() for floor in each.floors]
        rows = zip(*(each.files for each in reports.values()), strict=True)
        return answers.AuditedTarget(
            target=subject.name,
            kind=subject.kind or inventory.tree.kind,
            verdict=worst(cell.verdict for cell in cells.values()),
            archs={key: cell.verdict for key, cell in cells.items()},
            files=tuple(_file(dict(zip(reports, row, strict=True))) for row in rows),
            findings=tuple(dict.fromkeys([*findings, *subject.unread, *warnings])),
            driver_floor=max(floors, key=numbers, default=None),
            cells=cells,
        )


def refused(subject: Subject, keys: Keys) -> answers.AuditedTarget:
    """The answer for an image that cannot be built."""
    row = unscanned(subject, keys, "unsupported", subject.refusals)
    return replace(row, kind=subject.kind)


def unscanned(
    subject: Subject, keys: Keys, verdict: ScanVerdict, findings: tuple[Finding, ...]
) -> answers.AuditedTarget:
    """Gives a target that was not read the same answer on each of its GPUs."""
    cell = answers.AuditCell(verdict=verdict, at_fault=(), findings=findings)
    return answers.AuditedTarget(
        target=subject.name,
        verdict=verdict,
        archs={keys[gpu]: verdict for gpu in subject.gpus},
        files=(),
        findings=findings,
        cells={keys[gpu]: cell for gpu in subject.gpus},
    )


def _cell(report: ArchReport, subject: Subject) -> answers.AuditCell:
    verdict: ScanVerdict = worst([report.verdict, "unknown"]) if subject.unread else report.verdict
    # What no newer driver would mend comes first.
    blockers = sorted(report.blockers, key=lambda finding: finding.code == "driver-too-old")
    findings = () if verdict == "native" else (*blockers, *subject.unread)
    return answers.AuditCell(verdict=verdict, at_fault=report.at_fault, findings=findings)


def _file(row: Mapping[str, Judged]) -> answers.ScannedFile:
    """`row` has one file, as judged for each GPU."""
    file = next(iter(row.values())).file
    binary = file.binary
    return answers.ScannedFile(
        path=file.path,
        package=file.package,
        format=binary.format,
        size=binary.size,
        verdict=worst(judged.verdict for judged in row.values()),
        sass=count_targets(binary.modules, "sass"),
        ptx=count_targets(binary.modules, "ptx"),
        lto=count_targets(binary.modules, "lto"),
        extra={kind: count_targets(binary.extra, kind) for kind in ("sass", "ptx", "lto")},
        needs=binary.needs,
        archs={
            key: answers.FileOnArch(
                verdict=each.verdict, via=each.assessment.via, role=each.role, note=each.note
            )
            for key, each in row.items()
        },
    )
