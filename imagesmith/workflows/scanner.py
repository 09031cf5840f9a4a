"""Reads one target, and judges it on each of its GPUs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from imagesmith._util.text import size
from imagesmith.model.answers import scanning as answers
from imagesmith.model.driver_floor import THE_DRIVER
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.packages import UNUSABLE, jit_waived_packages, waived_packages
from imagesmith.model.verdict import ScanVerdict
from imagesmith.model.versions import numbers
from imagesmith.scan.binary import count_targets
from imagesmith.scan.file_findings import Judged
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge import ArchReport, ScanJudge, worst
from imagesmith.scan.listing import Report
from imagesmith.scan.slow_paths import VERBS_LIBRARY
from imagesmith.scan.targets import Opened
from imagesmith.workflows.subjects import Subject

# The key under which an answer has each GPU, such as "80" or "80@535".
GpuKeys = Mapping[FleetGpu, str]


def keys_of(gpus: Sequence[FleetGpu]) -> GpuKeys:
    """Returns each GPU's key in an answer: its arch, with its driver if several share the arch."""
    archs = [gpu.arch for gpu in gpus]
    keys = {}
    for gpu in gpus:
        if archs.count(gpu.arch) > 1:
            keys[gpu] = str(gpu)
        else:
            keys[gpu] = str(gpu.arch)
    return keys


def counting(show: Callable[[str], None]) -> Report:
    """Returns a callback for a scan, which passes the bytes read so far and the path to `show`."""
    total = 0

    def report(path: str, count: int) -> None:
        """Shows the total so far with the path, and then adds `count` bytes to the total."""
        nonlocal total
        show(f"{size(total)} read; {path}")
        total += count

    return report


@dataclass(frozen=True)
class Scanner:
    """The settings of a scan that hold for every target."""

    platform: str | None
    extensions: Sequence[str]
    waive: Sequence[str]

    def scan(
        self, subject: Subject, opened: Opened, keys: GpuKeys, report: Report
    ) -> answers.AuditedTarget:
        """Reads the opened target's files, and returns its verdict on each of its GPUs."""
        inventory = Inventory(opened.read(report), self.platform)
        waivers = [*self.waive, *subject.waive]
        extensions = inventory.extensions(self.extensions)
        judge = ScanJudge(
            inventory,
            extensions,
            waived_packages(waivers),
            jit_waived=jit_waived_packages(waivers),
        )
        reports = {}
        for gpu in subject.gpus:
            reports[keys[gpu]] = judge.on(gpu.arch, gpu.driver, gpu.is_data_centre)

        cells = {}
        findings: list[Finding] = []
        other_warnings: list[Finding] = []
        driver_floors = []
        for key, arch_report in reports.items():
            cells[key] = _audit_cell(arch_report, subject)
            findings += arch_report.blockers
            findings += [warning for warning in arch_report.warnings if warning.code == UNUSABLE]
            other_warnings += arch_report.warnings
            driver_floors += [floor.driver for floor in arch_report.floors]
        if waivers:
            strict_judge = ScanJudge(inventory, extensions, suggests_waivers=False)
            for gpu in subject.gpus:
                unwaived = strict_judge.on(gpu.arch, gpu.driver, gpu.is_data_centre)
                cells[keys[gpu]] = _with_waived_faults(cells[keys[gpu]], unwaived)
        findings += other_warnings
        findings += subject.unread
        for warning in judge.warnings:
            is_added_by_the_build = subject.kind and warning.subject == VERBS_LIBRARY
            if not is_added_by_the_build:
                findings.append(warning)
        verdicts = {key: cell.verdict for key, cell in cells.items()}
        return answers.AuditedTarget(
            target=subject.name,
            kind=subject.kind or inventory.tree.kind,
            verdict=worst(verdicts.values()),
            archs=verdicts,
            files=_scanned_files(reports),
            findings=tuple(dict.fromkeys(findings)),
            driver_floor=max(driver_floors, key=numbers, default=None),
            cells=cells,
        )


def unbuildable_row(subject: Subject, keys: GpuKeys) -> answers.AuditedTarget:
    """Returns the audit's row for an image that cannot be built: unsupported on each GPU.

    If imagesmith only lacks a framework to plan the image around, nothing is known of its code.
    """
    if {refusal.code for refusal in subject.refusals} == {"no-framework"}:
        remedy = "Scan a matrix that names a framework, or scan the wheel or the image itself."
        findings = tuple(replace(refusal, remedy=remedy) for refusal in subject.refusals)
        row = unscanned_row(subject, keys, "unknown", findings)
    else:
        row = unscanned_row(subject, keys, "unsupported", subject.refusals)
    return replace(row, kind=subject.kind)


def unscanned_row(
    subject: Subject, keys: GpuKeys, verdict: ScanVerdict, findings: tuple[Finding, ...]
) -> answers.AuditedTarget:
    """Returns the audit's row for a target that was not read, with one verdict on all its GPUs."""
    cell = answers.AuditCell(verdict=verdict, at_fault=(), findings=findings)
    gpu_keys = [keys[gpu] for gpu in subject.gpus]
    return answers.AuditedTarget(
        target=subject.name,
        verdict=verdict,
        archs=dict.fromkeys(gpu_keys, verdict),
        files=(),
        findings=findings,
        cells=dict.fromkeys(gpu_keys, cell),
    )


def _audit_cell(report: ArchReport, subject: Subject) -> answers.AuditCell:
    """Returns the verdict and its reasons on one GPU. A subject with unread parts is not native."""
    verdict = report.verdict
    if subject.unread:
        verdict = worst([verdict, "unknown"])
    findings: tuple[Finding, ...] = ()
    if verdict != "native":
        blockers = sorted(report.blockers, key=_is_mended_by_either_change)
        findings = (*blockers, *subject.unread)
    return answers.AuditCell(verdict=verdict, at_fault=report.at_fault, findings=findings)


def _is_mended_by_either_change(finding: Finding) -> bool:
    """Returns True if a newer driver or an older build would do. Such findings come last."""
    return finding.code == "driver-too-old" and finding.subject != THE_DRIVER


def _with_waived_faults(cell: answers.AuditCell, unwaived: ArchReport) -> answers.AuditCell:
    """Adds to the cell the faults that its waivers leave out. `unwaived` was judged with none."""
    reported = {(finding.code, finding.message) for finding in cell.findings}
    findings = []
    for finding in unwaived.blockers:
        if (finding.code, finding.message) not in reported:
            findings.append(finding)
    packages = [package for package in unwaived.at_fault if package not in cell.at_fault]
    if not packages:
        return cell
    return replace(cell, waived=tuple(packages), waived_findings=tuple(findings))


def _scanned_files(reports: Mapping[str, ArchReport]) -> tuple[answers.ScannedFile, ...]:
    """Joins the reports of all GPUs into one entry for each file. Each has the same files."""
    file_lists = [report.files for report in reports.values()]
    files = []
    for judgements in zip(*file_lists, strict=True):
        files.append(_scanned_file(dict(zip(reports, judgements, strict=True))))
    return tuple(files)


def _scanned_file(judged_by_gpu: Mapping[str, Judged]) -> answers.ScannedFile:
    """Returns the answer for one file: the GPU code that it holds, and its verdict on each GPU."""
    file = next(iter(judged_by_gpu.values())).file
    binary = file.binary
    on_archs = {}
    for key, judged in judged_by_gpu.items():
        on_archs[key] = answers.FileOnArch(
            verdict=judged.verdict, via=judged.assessment.via, role=judged.role, note=judged.note
        )
    return answers.ScannedFile(
        path=file.path,
        package=file.package,
        format=binary.format,
        size=binary.size,
        verdict=worst(judged.verdict for judged in judged_by_gpu.values()),
        sass=count_targets(binary.modules, "sass"),
        ptx=count_targets(binary.modules, "ptx"),
        lto=count_targets(binary.modules, "lto"),
        extra={kind: count_targets(binary.extra, kind) for kind in ("sass", "ptx", "lto")},
        needs=binary.needs,
        archs=on_archs,
    )
