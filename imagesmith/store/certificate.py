"""Defines the certificate, a verdict with all of its evidence, and reads and writes its file."""

from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

from imagesmith._util import paths
from imagesmith.model.contents import Contents, from_stored_form, stored_form
from imagesmith.model.driver_floor import CompatDriver
from imagesmith.model.finding import Finding
from imagesmith.model.record import Place, Record, TestedGpu, Versions
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import (
    CheckResult,
    Covers,
    Policy,
    Question,
    Sweep,
    UserChecks,
    Verdict,
    is_only_strict,
)
from imagesmith.model.workload import Workload, WorkloadResult
from imagesmith.store.ledger import latest_file


def _parse_declared_contents(value: Any) -> Any:
    """Converts the stored form of an image's declared versions to `Contents`, for pydantic."""
    if isinstance(value, Contents):
        return value
    try:
        return from_stored_form(value)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"what the image declares is malformed: {error}") from None


Declared = Annotated[
    Contents, BeforeValidator(_parse_declared_contents), PlainSerializer(stored_form)
]


class Subject(BaseModel):
    """Identifies the image or environment that a certificate is about."""

    config_digest: str
    platform: str
    reference: str  # the name that the user gave; the image was run by its id
    matrix: str | None = None
    declared: Declared | None = None
    id: str | None = None  # the engine's id, which in some stores is not the config digest
    name: str | None = None  # the name of the image, without an arch
    cell: str | None = None  # None for an image that only inherits the labels of a cell
    environment: bool = False  # if True, `config_digest` is the hash of a folder's files


class Terms(BaseModel):
    """Holds the settings behind the evidence, so that a later run can tell whether to reuse it."""

    interpreter: str | None
    scanner: str  # a hash of the scan's code and facts, and of the extensions asked for


class Certificate(BaseModel):
    """Holds the verdict on one image and arch, with the run and the scan that it rests on."""

    model_config = ConfigDict(populate_by_name=True)

    format_version: Literal[1] = Field(default=1, alias="schema")
    created: datetime
    judged: datetime | None = None  # set if the record of an earlier run was judged again
    imagesmith: str
    terms: Terms | None = None
    engine: str
    image: Subject
    arch: str
    gpu: TestedGpu | None
    ran_on: Place | None = None
    policy: Policy
    own_checks: tuple[UserChecks, ...] = ()
    own_workloads: tuple[Workload, ...] = ()
    verdict: Verdict
    findings: list[Finding]
    driver_floor: str | None
    compat_driver: CompatDriver | None = None  # the forward-compatible libcuda in the image
    own_driver: str | None = None  # the version of the image's libcuda, if that library ran
    covers: Covers | None = None  # None from the first release, which judged only frameworks
    loaded: dict[str, Versions]
    runtime_ptx: list[str]
    checks: list[CheckResult]
    workloads: list[WorkloadResult] = []
    sweeps: list[Sweep] = []
    scan: ScanSummary
    record: Record

    @property
    def shows_a_fault(self) -> bool:
        """Returns whether the image is `failed` or `jit-only` on a GPU, even without `--strict`."""
        if not self.gpu or self.verdict not in ("failed", "jit-only"):
            return False
        codes = [finding.code for finding in self.findings]
        return not is_only_strict(self.verdict, codes)

    def question(self) -> Question:
        """Returns what was asked of the run. With `record` and `scan`, it can be judged again."""
        gpu_uuid, driver, environment_hash = None, None, None
        if self.gpu:
            gpu_uuid, driver = self.gpu.uuid, self.gpu.driver
        if self.image.environment:
            environment_hash = self.image.config_digest
        return Question(
            int(self.arch),
            gpu_uuid,
            self.image.declared,
            self.policy,
            self.own_checks,
            self.own_workloads,
            environment_hash,
            driver,
        )


def store(certificate: Certificate) -> Path:
    """Writes the certificate to a new file in the state folder, and returns the file's path.

    The name holds the time of the run, so no certificate overwrites another.
    """
    digest = certificate.image.config_digest.removeprefix("sha256:")
    time = f"{certificate.created:%Y%m%dT%H%M%S.%fZ}"
    name = f"sm{certificate.arch}-{time}-{certificate.verdict}.json"
    path = paths.state_dir() / "certificates" / digest / name
    try:
        paths.write_atomically(path, certificate.model_dump_json(by_alias=True, indent=1) + "\n")
    except OSError:
        if certificate.shows_a_fault:
            # A full disk still has room for an empty file, and a failure counts by its name alone.
            path.touch()
        raise
    return path


def read_certificate(path: Path | None) -> Certificate | None:
    """Reads a certificate. Returns None if the file is missing, damaged or not a certificate."""
    if path is None:
        return None
    try:
        return Certificate.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None


def latest_certificate(digest: str, arch: int) -> tuple[Certificate, Path] | None:
    """Returns the newest certificate of an image on an arch, with the path of its file.

    Returns None if a withdrawal is newer, so that no older pass outlives the withdrawal.
    """
    latest = latest_file(digest, arch)
    if latest is None:
        return None
    _, path = latest
    certificate = read_certificate(path)
    if certificate is None:
        return None
    if certificate.image.config_digest != digest or certificate.arch != str(arch):
        return None
    return certificate, path
