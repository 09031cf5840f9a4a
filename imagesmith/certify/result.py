"""The outcome for one image on one arch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Literal

from imagesmith.certify.causes import setup_of
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.model.errors import ImagesmithError, as_error
from imagesmith.model.finding import Finding
from imagesmith.model.record import Place, TestedGpu
from imagesmith.model.verdict import CheckResult, Covers, Verdict
from imagesmith.model.workload import WorkloadResult
from imagesmith.oci.image import Image
from imagesmith.store.ledger import read_ledger
from imagesmith.store.save import Saved


@dataclass(frozen=True)
class Result:
    """The verdict for one image on one arch. A cell that could not be built has no image."""

    arch: int
    verdict: Verdict | Literal["built"]
    findings: tuple[Finding, ...]
    cell: str | None = None
    image: str | None = None
    image_id: str | None = None
    checks: tuple[CheckResult, ...] = ()
    certified_tags: tuple[str, ...] = ()
    driver_floor: str | None = None
    gpu: TestedGpu | None = None
    seconds: float | None = None
    certificate: Path | None = None
    log: Path | None = None
    setup: Setup | None = None  # of the first framework, as it ran
    ran_at: datetime | None = None  # of an earlier run, if that was judged again
    ran_on: Place | None = None
    covers: Covers | None = None
    workloads: tuple[WorkloadResult, ...] = ()
    libraries: Mapping[str, str] = field(default_factory=dict)  # with checks, and their versions
    cuda_libraries: tuple[str, ...] = ()
    is_environment: bool = False
    own_driver: str | None = None
    pushed: str | None = None
    tags: tuple[str, ...] = ()  # the team's own, each with its repository


def error_result(arch: int, error: ImagesmithError | OSError, image: str | None = None) -> Result:
    """Returns an `error` result for trouble that says nothing about the image."""
    return Result(arch, "error", (as_error(error).finding,), image=image)


def result_of(saved: Saved, image: Image) -> Result:
    """Returns the result of a saved certificate. Warns if a refused image is still published."""
    certificate = saved.certificate
    subject = certificate.image
    arch = int(certificate.arch)
    findings = list(certificate.findings)
    if certificate.verdict in ("failed", "jit-only"):
        findings += read_ledger().still_published(subject.config_digest, arch)
    started = [process for process in certificate.record.processes if process.versions]
    return Result(
        arch,
        certificate.verdict,
        tuple(findings),
        cell=subject.cell,
        image=subject.reference,
        image_id=image.id,
        checks=tuple(certificate.checks),
        certified_tags=saved.tags,
        driver_floor=certificate.driver_floor,
        gpu=certificate.gpu,
        own_driver=certificate.own_driver,
        seconds=certificate.record.seconds,
        certificate=saved.path,
        ran_on=certificate.ran_on,
        covers=certificate.covers,
        workloads=tuple(certificate.workloads),
        libraries=certificate.record.checked_libraries,
        cuda_libraries=tuple(certificate.record.cuda_libraries),
        is_environment=subject.environment,
        setup=setup_of(started[0]) if started else None,
    )
