"""The certificate: a verdict with all of its evidence, and where it is kept."""

from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from imagesmith import paths
from imagesmith.certify.record import Record, Versions
from imagesmith.certify.scanning import Scan
from imagesmith.certify.verdicts import CheckResult, Declared, OwnChecks, Policy, Question, Verdict
from imagesmith.engine.gpus import Gpu
from imagesmith.findings import Finding


class Subject(BaseModel):
    config_digest: str
    platform: str
    reference: str  # how it was named; the image was run by id
    matrix: str | None = None
    declared: Declared | None = None
    id: str | None = None  # the engine's, which is not the config digest in every store
    name: str | None = None  # without an arch
    cell: str | None = None  # set for a cell's own image, not for one that inherits its labels


class TestedOn(BaseModel):
    name: str
    uuid: str
    driver: str

    @classmethod
    def of(cls, gpu: Gpu) -> Self:
        return cls(name=gpu.name, uuid=gpu.uuid, driver=gpu.driver)


class Place(BaseModel):
    """Where a run took place, if not on the host that judged it."""

    kind: str  # slurm, kubernetes, engines or export
    node: str
    job: str
    converted: str | None = None  # the hash of the file that Apptainer or Pyxis made, and ran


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
    gpu: TestedOn | None
    ran_on: Place | None = None
    policy: Policy
    own_checks: tuple[OwnChecks, ...] = ()
    verdict: Verdict
    findings: list[Finding]
    driver_floor: str | None
    loaded: dict[str, Versions]
    runtime_ptx: list[str]
    checks: list[CheckResult]
    scan: Scan
    record: Record

    @property
    def shows_a_fault(self) -> bool:
        """One that was seen on a GPU, and not just by `--strict`."""
        needs_jit = any(finding.code == "ptx-jit" for finding in self.findings)
        return bool(self.gpu) and (
            self.verdict == "failed" or (self.verdict == "jit-only" and needs_jit)
        )

    def question(self) -> Question:
        """With `record` and `scan`, all that it takes to judge again."""
        uuid = self.gpu.uuid if self.gpu else None
        return Question(int(self.arch), uuid, self.image.declared, self.policy, self.own_checks)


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
