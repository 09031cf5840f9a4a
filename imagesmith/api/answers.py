"""What the API returns. Each field means what it does in the --json of that command."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal

from imagesmith.findings import Finding

Verdict = Literal["certified", "inspected", "jit-only", "failed", "error"]
ScanVerdict = Literal["native", "jit-only", "unsupported", "no-gpu-code", "unknown"]


@dataclass(frozen=True, kw_only=True)
class _Axes:
    id: str
    framework: str
    framework_version: str
    cuda: str
    cudnn: str | None
    python: str
    arch: str
    platform: str


@dataclass(frozen=True, kw_only=True)
class Cell(_Axes):
    driver_floor: str | None
    warnings: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class Excluded(_Axes):
    reasons: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class Plan:
    matrix: str
    cells: tuple[Cell, ...]
    excluded: tuple[Excluded, ...]


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    status: str
    seconds: float
    detail: str


@dataclass(frozen=True, kw_only=True)
class Gpu:
    name: str
    uuid: str
    driver: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """Of one image on one arch. A cell that could not be built has no image."""

    cell: str | None
    image: str | None
    image_id: str | None
    arch: str
    verdict: Verdict
    findings: tuple[Finding, ...]
    checks: tuple[Check, ...]
    certified_tags: tuple[str, ...]
    driver_floor: str | None
    gpu: Gpu | None
    certificate: Path | None
    log: Path | None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    results: tuple[Result, ...]
    excluded: tuple[Excluded, ...] = ()

    @property
    def certified(self) -> bool:
        """Whether there are results, and every one is `certified`."""
        return {result.verdict for result in self.results} == {"certified"}


@dataclass(frozen=True, kw_only=True)
class ScannedFile:
    path: str
    package: str
    verdict: ScanVerdict
    sass: Mapping[str, int]
    ptx: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class Scan:
    verdict: ScanVerdict
    archs: Mapping[str, ScanVerdict]
    files: tuple[ScannedFile, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class Certificate:
    name: str
    arch: str
    created: datetime
    config_digest: str
    driver_floor: str | None
    gpu: str | None
    driver: str | None


@dataclass(frozen=True, kw_only=True)
class Pick:
    """If nothing fits, `reference` is None, and `build` may be a command that makes an image."""

    reference: str | None
    certificates: tuple[Certificate, ...]
    findings: tuple[Finding, ...]
    build: str | None
