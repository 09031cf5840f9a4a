"""Turns judged files into findings: one finding for each package and cause. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from posixpath import basename

from imagesmith._util.text import some
from imagesmith.model.finding import NO_ACTION, Finding
from imagesmith.model.packages import JIT_WAIVER, PACKAGE_WAIVER
from imagesmith.model.verdict import Role, ScanVerdict
from imagesmith.scan.inventory import File
from imagesmith.scan.judge_file import Assessment
from imagesmith.scan.names import is_nvidia
from imagesmith.scan.roles import SkipReason

_REMEDIES = {
    "arch-not-built": "Use a release with code for sm_{arch}. If you compile it, add that arch.",
    "ptx-jit": "Use a release with machine code for sm_{arch}. If you compile it, add that arch.",
    "runtime-ptx": f"{NO_ACTION}: it does so on every GPU.",
    "jit-waived": "Each new container compiles that code again.",
    "driver-too-old": "Upgrade the driver, or use a build from an older CUDA.",
    "new-format": "Pass --driver to judge it for yours, or rebuild it without --concat.",
    "partial-code": "If those kernels are used on sm_{arch}, rebuild them for it.",
    "unreadable": "Replace it with an intact copy, or test it on a GPU.",
}


@dataclass(frozen=True)
class Judged:
    """One file, as judged for one arch."""

    file: File
    role: Role
    assessment: Assessment  # of its GPU code
    skip_reason: SkipReason | None  # why it does not count, if it is optional
    faults: Sequence[Finding]  # what keeps it from loading
    may_use_jit: bool = False  # a waiver lets the driver compile its PTX

    @property
    def code_verdict(self) -> ScanVerdict:
        """Returns the verdict on the file's code. Code that may use the JIT counts as native."""
        if self.may_use_jit and self.assessment.verdict == "jit-only":
            return "native"
        return self.assessment.verdict

    @property
    def verdict(self) -> ScanVerdict:
        """Returns the verdict on the file's code, or `unsupported` if the file cannot load."""
        return "unsupported" if self.faults else self.code_verdict

    @property
    def note(self) -> str:
        """Returns the reason why the file does not count in the verdict, or '' if it counts."""
        return self.skip_reason.why if self.skip_reason else ""

    @property
    def has_blocking_code(self) -> bool:
        """Returns True if the code is not native, or is unreadable and in a required file."""
        if self.assessment.verdict == "unknown":
            return self.role == "required"
        return self.code_verdict in ("unsupported", "jit-only")


def load_findings(files: Sequence[Judged], suggests_waivers: bool) -> list[Finding]:
    """Returns the findings about files that cannot load, merged by package and cause."""
    groups: dict[tuple[str, str, tuple[str, ...]], list[tuple[File, Finding]]] = {}
    for judged in files:
        for fault in judged.faults:
            cause = (judged.file.package, fault.code, fault.missing)
            groups.setdefault(cause, []).append((judged.file, fault))

    findings = []
    for (file, fault), *others in groups.values():
        finding = _with_likewise(fault, [other_file for other_file, _ in others])
        if suggests_waivers and _can_be_waived(file):
            finding = with_waiver(finding, file.package)
        findings.append(finding)
    return findings


def code_findings(files: Sequence[Judged], arch: int, suggests_waivers: bool) -> list[Finding]:
    """Returns the findings about the files' GPU code, merged by package and cause.

    NVIDIA's libraries come last, and count as one package.
    """
    groups: dict[tuple[str, str, bool], list[Judged]] = {}
    for judged in sorted(files, key=lambda judged: is_nvidia(judged.file.library)):
        package = "nvidia" if is_nvidia(judged.file.library) else judged.file.package
        cause = (package, judged.assessment.code, bool(judged.skip_reason))
        groups.setdefault(cause, []).append(judged)

    findings = []
    for first, *others in groups.values():
        finding = _with_likewise(_code_finding(first, arch), [other.file for other in others])
        if suggests_waivers and not first.skip_reason and _can_be_waived(first.file):
            finding = with_waiver(finding, first.file.package)
        if suggests_waivers and finding.code == "ptx-jit":
            finding = _with_jit_waiver(finding, first.file)
        findings.append(finding)
    return findings


def _code_finding(judged: Judged, arch: int) -> Finding:
    """Returns the finding about one file's GPU code. For an optional file it is only a note."""
    if judged.skip_reason:
        statement = f"{judged.assessment.why}."
        remedy = f"{NO_ACTION} unless you use it on sm_{arch}: {judged.note}."
        return replace(judged.file.finding("optional-library", statement, remedy), severity="note")
    return own_code_finding(judged, arch)


def own_code_finding(judged: Judged, arch: int) -> Finding:
    """Returns the finding about one file's GPU code, as it reads for a file that counts."""
    code = judged.assessment.code
    if judged.may_use_jit and code == "ptx-jit":
        code = "jit-waived"
    statement = f"{judged.assessment.why}."
    finding = judged.file.finding(code, statement, _REMEDIES[code].format(arch=arch))
    if code in ("runtime-ptx", "jit-waived"):
        return replace(finding, severity="note")
    return finding


def _with_likewise(finding: Finding, other_files: Sequence[File]) -> Finding:
    """Adds the names of other files with the same fault to a finding's message."""
    if not other_files:
        return finding
    names = some(basename(file.path) for file in other_files)
    return replace(finding, message=f"{finding.message} Likewise {names}.")


def _can_be_waived(file: File) -> bool:
    """Returns True if a file has a package that is neither a framework nor one of NVIDIA's."""
    return bool(file.package) and not file.framework and not is_nvidia(file.library)


def _with_jit_waiver(finding: Finding, file: File) -> Finding:
    """Adds to a finding's remedy how to let the file's package use the driver's JIT."""
    name = file.framework or file.package
    if not name:
        return finding
    waiver = f"To accept the JIT, pass --waive {JIT_WAIVER}{name}."
    return replace(finding, remedy=f"{finding.remedy} {waiver}")


def with_waiver(finding: Finding, package: str) -> Finding:
    """Adds to a finding's remedy how to leave the package out of the verdict with --waive."""
    waiver = f"If you do not use it, pass --waive {PACKAGE_WAIVER}{package}."
    return replace(finding, remedy=f"{finding.remedy} {waiver}")
