"""The answers of the commands that test images, and of `export`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from imagesmith.model.answers.certificates import Certificate, Check
from imagesmith.model.answers.planning import Excluded
from imagesmith.model.finding import Finding
from imagesmith.model.verdict import Covers, Verdict
from imagesmith.model.workload import WorkloadResult


@dataclass(frozen=True, kw_only=True)
class Gpu:
    name: str
    uuid: str
    driver: str


@dataclass(frozen=True, kw_only=True)
class Place:
    kind: str
    node: str
    job: str
    converted: str | None


@dataclass(frozen=True, kw_only=True)
class Result:
    """Of one image on one arch. A cell that could not be built has no image."""

    cell: str | None
    image: str | None
    image_id: str | None
    arch: str
    verdict: Verdict | Literal["built"]  # that is for `no_certify`
    findings: tuple[Finding, ...]
    checks: tuple[Check, ...]
    certified_tags: tuple[str, ...]
    driver_floor: str | None
    gpu: Gpu | None
    certificate: Path | None
    log: Path | None
    seconds: float | None = None
    build: str | None = None  # a command for an image without the fault
    ran_on: Place | None = None
    reused: bool = False
    ran_at: datetime | None = None  # of the run that was reused
    covers: Covers | None = None
    workloads: tuple[WorkloadResult, ...] = ()
    libraries: Mapping[str, str] = field(default_factory=dict, hash=False)  # checked, by version
    cuda_libraries: tuple[str, ...] = ()  # the files that were really loaded
    environment: bool = False  # `image` is its folder, and `image_id` its hash
    own_driver: str | None = None  # the libcuda that ran, if the image's and not the host's
    pushed: str | None = None  # the reference by digest
    tags: tuple[str, ...] = ()  # your own that were set, each as NAME:TAG


@dataclass(frozen=True, kw_only=True)
class Outcome:
    results: tuple[Result, ...]
    excluded: tuple[Excluded, ...] = ()

    @property
    def certified(self) -> bool:
        """Whether there are results, and every one is `certified`."""
        return {result.verdict for result in self.results} == {"certified"}


@dataclass(frozen=True, kw_only=True)
class Recertified(Outcome):
    images: tuple[Certificate, ...]  # those that were due


@dataclass(frozen=True, kw_only=True)
class Imported(Outcome):
    unreadable: tuple[Finding, ...]  # about the files that are no results


@dataclass(frozen=True, kw_only=True)
class ExportedScript:
    image: str
    arch: str
    script: Path


@dataclass(frozen=True, kw_only=True)
class Exported:
    exported: tuple[ExportedScript, ...]
