"""The certificate: a verdict with all of its evidence, and where it is kept."""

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


def _read_declared(value: Any) -> Any:
    try:
        return value if isinstance(value, Contents) else from_stored_form(value)
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"what the image declares is malformed: {error}") from None


Declared = Annotated[Contents, BeforeValidator(_read_declared), PlainSerializer(stored_form)]


class Subject(BaseModel):
    config_digest: str
    platform: str
    reference: str  # how it was named; the image was run by id
    matrix: str | None = None
    declared: Declared | None = None
    id: str | None = None  # the engine's, which is not the config digest in every store
    name: str | None = None  # without an arch
    cell: str | None = None  # set for a cell's own image, not for one that inherits its labels
    environment: bool = False  # it is no image: `config_digest` is the hash of its files


class Terms(BaseModel):
    """What else the evidence depends on, so that a later run can tell whether it would differ."""

    interpreter: str | None
    scanner: str  # a hash of the scan's code and facts, and of the extensions asked for


class Certificate(BaseModel):
    model_config = ConfigDict(populate_by_name=True)

    format_version: Literal[1] = Field(default=1, alias="schema")
    created: datetime
    judged: datetime | None = None  # if the record is from an earlier certificate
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
    compat_driver: CompatDriver | None = None  # that the image has
    own_driver: str | None = None  # the version of libcuda that ran, if it was not the host's
    covers: Covers | None = None  # an earlier release judged the frameworks alone
    loaded: dict[str, Versions]
    runtime_ptx: list[str]
    checks: list[CheckResult]
    workloads: list[WorkloadResult] = []
    sweeps: list[Sweep] = []
    scan: ScanSummary
    record: Record

    @property
    def shows_a_fault(self) -> bool:
        """One that was seen on a GPU, and not just by `--strict`."""
        only_strict = is_only_strict(self.verdict, [finding.code for finding in self.findings])
        return bool(self.gpu) and self.verdict in ("failed", "jit-only") and not only_strict

    def question(self) -> Question:
        """With `record` and `scan`, all that it takes to judge again."""
        uuid, driver = (self.gpu.uuid, self.gpu.driver) if self.gpu else (None, None)
        asked = (self.policy, self.own_checks, self.own_workloads)
        environment = self.image.config_digest if self.image.environment else None
        return Question(int(self.arch), uuid, self.image.declared, *asked, environment, driver)


def store(certificate: Certificate) -> Path:
    """Every run gets a file of its own, so none overwrites another."""
    digest = certificate.image.config_digest.removeprefix("sha256:")
    name = (
        f"sm{certificate.arch}-{certificate.created:%Y%m%dT%H%M%S.%fZ}-{certificate.verdict}.json"
    )
    path = paths.state_dir() / "certificates" / digest / name
    try:
        paths.write_atomically(path, certificate.model_dump_json(by_alias=True, indent=1) + "\n")
    except OSError:
        if certificate.shows_a_fault:
            path.touch()  # a full disk has room for a name, and bad news counts by that alone
        raise
    return path


def read_certificate(path: Path | None) -> Certificate | None:
    """Returns None for a file that is missing, damaged or not a certificate."""
    try:
        return Certificate.model_validate_json(path.read_bytes()) if path else None
    except (OSError, ValueError):
        return None


def latest_certificate(digest: str, arch: int) -> tuple[Certificate, Path] | None:
    """Returns None after a withdrawal, so that no older pass outlives one."""
    _, path = latest_file(digest, arch) or (None, None)
    found = read_certificate(path)
    if path and found and (found.image.config_digest, found.arch) == (digest, str(arch)):
        return found, path
    return None
