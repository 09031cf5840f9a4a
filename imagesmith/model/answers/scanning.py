"""The answers of `scan`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from imagesmith.model.driver_floor import THE_DRIVER
from imagesmith.model.finding import Finding
from imagesmith.model.verdict import Role, ScanVerdict


@dataclass(frozen=True, kw_only=True)
class FileOnArch:
    verdict: ScanVerdict
    via: str | None
    role: Role
    note: str


@dataclass(frozen=True, kw_only=True)
class ScannedFile:
    path: str
    package: str
    verdict: ScanVerdict
    sass: Mapping[str, int]
    ptx: Mapping[str, int]
    format: str = ""
    size: int = 0
    lto: Mapping[str, int] = field(default_factory=dict)
    extra: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    needs: tuple[str, ...] | None = ()
    archs: Mapping[str, FileOnArch] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Scan:
    verdict: ScanVerdict
    archs: Mapping[str, ScanVerdict]
    files: tuple[ScannedFile, ...]
    findings: tuple[Finding, ...]
    target: str = ""
    kind: str = ""
    driver_floor: str | None = None  # by its binaries and variables


@dataclass(frozen=True, kw_only=True)
class AuditGpu:
    key: str  # under which `archs` and `cells` have it
    arch: str
    driver: str | None
    label: str  # such as A100@535


@dataclass(frozen=True, kw_only=True)
class AuditCell:
    verdict: ScanVerdict
    at_fault: tuple[str, ...]  # packages
    findings: tuple[Finding, ...]  # why it is not native
    waived: tuple[str, ...] = ()  # the packages with a fault on this GPU that a waiver leaves out
    waived_findings: tuple[Finding, ...] = ()  # those faults

    @property
    def blame(self) -> str:
        """In a few words: the packages at fault, and the driver if that is the trouble."""
        codes = [finding.code for finding in self.findings]
        predates_gpu = any(finding.subject == THE_DRIVER for finding in self.findings)
        if predates_gpu and not self.at_fault:
            return "driver"
        if not self.at_fault:
            return codes[0] if codes else ""
        first, *others = self.at_fault
        names = f"{first} +{len(others)}" if others else first
        if predates_gpu:
            return f"driver, {names}"
        return f"{names} (driver)" if set(codes) == {"driver-too-old"} else names


@dataclass(frozen=True, kw_only=True)
class AuditedTarget(Scan):
    cells: Mapping[str, AuditCell]
    error: Finding | None = None  # why it could not be read


@dataclass(frozen=True, kw_only=True)
class Audit(Scan):
    """`verdict` and `archs` have the worst among the targets, and `findings` their errors."""

    gpus: tuple[AuditGpu, ...]
    targets: tuple[AuditedTarget, ...]
    page: Path | None = None
