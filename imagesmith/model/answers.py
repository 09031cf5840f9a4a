"""What the API returns. A command's --json prints the same fields.

They are a promise: add to them, with a default, and change none.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from imagesmith.model.driver_floor import THE_DRIVER
from imagesmith.model.finding import Finding
from imagesmith.model.verdict import Covers, Role, ScanVerdict, Verdict
from imagesmith.model.workload import WorkloadResult


@dataclass(frozen=True, kw_only=True)
class _Axes:
    id: str
    framework: str | None  # an image may have none
    framework_version: str | None
    cuda: str
    cudnn: str | None
    python: str
    arch: str
    platform: str
    frameworks: Mapping[str, str] = field(default_factory=dict, hash=False)
    image_archs: tuple[str, ...] = ()
    jetpack: str | None = None


@dataclass(frozen=True, kw_only=True)
class ChosenPackage:
    name: str
    version: str
    newest: str | None = None  # a newer release that was passed over
    why: str | None = None


@dataclass(frozen=True, kw_only=True)
class Cell(_Axes):
    driver_floor: str | None
    warnings: tuple[Finding, ...]
    driver_for_ptx: str | None = None
    l4t: str | None = None
    image: str = ""  # the tag that `build` gives it
    folder: str = ""  # the name of the folder that `render` writes
    chosen: tuple[ChosenPackage, ...] = ()  # for each package that the user named
    args: Mapping[str, str] = field(default_factory=dict, hash=False)  # for the user's Dockerfile
    target: str | None = None  # the stage of that Dockerfile
    contexts: Mapping[str, str] = field(default_factory=dict, hash=False)  # folders and addresses
    secrets: tuple[str, ...] = ()  # each as --secret takes it, and so without its value
    ssh: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Alternative(_Axes):
    flags: str


@dataclass(frozen=True, kw_only=True)
class Excluded(_Axes):
    reasons: tuple[Finding, ...]
    alternative: Alternative | None = None


@dataclass(frozen=True, kw_only=True)
class CellError:
    id: str
    findings: tuple[Finding, ...]
    exit_code: int


@dataclass(frozen=True, kw_only=True)
class PlannedModel:
    path: str  # in the image
    source: str
    commit: str | None
    files: tuple[str, ...]  # empty if it is not locked, and the hub did not answer
    bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Plan:
    matrix: str
    cells: tuple[Cell, ...]
    excluded: tuple[Excluded, ...]
    errors: tuple[CellError, ...] = ()  # the cells whose packages cannot be installed together
    models: tuple[PlannedModel, ...] = ()  # every image has them all


@dataclass(frozen=True, kw_only=True)
class LockedCell:
    id: str
    packages: int


@dataclass(frozen=True, kw_only=True)
class RenderedCell:
    id: str
    folder: Path


@dataclass(frozen=True, kw_only=True)
class DownloadedCell:
    id: str
    folder: Path
    downloaded: int


_Done = TypeVar("_Done", covariant=True)


@dataclass(frozen=True, kw_only=True)
class Locked(Generic[_Done]):
    lock: Path
    cells: tuple[_Done, ...]
    errors: tuple[CellError, ...]
    excluded: tuple[Excluded, ...]
    chosen: Mapping[str, tuple[ChosenPackage, ...]] = field(
        default_factory=dict, hash=False
    )  # by cell
    warnings: Mapping[str, tuple[Finding, ...]] = field(default_factory=dict, hash=False)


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
class LoadedFramework:
    version: str
    cuda: str


@dataclass(frozen=True, kw_only=True)
class Certificate:
    name: str
    arch: str
    created: datetime
    config_digest: str
    driver_floor: str | None
    gpu: str | None
    driver: str | None
    verdict: str = "certified"
    platform: str = ""
    l4t: str | None = None
    matrix: str | None = None
    frameworks: Mapping[str, LoadedFramework] = field(default_factory=dict, hash=False)
    python: str | None = None
    waived: tuple[str, ...] = ()
    certificate: Path | None = None
    environment: bool = False
    own_driver: str | None = None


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


@dataclass(frozen=True, kw_only=True)
class Change:
    kind: str
    name: str
    before: str | None  # None if it was not there
    after: str | None
    suspect: bool  # it could explain a failure of the new one
    note: str


@dataclass(frozen=True, kw_only=True)
class Diff:
    old: str
    new: str
    changes: tuple[Change, ...]
    tested_on: tuple[str, ...]  # the archs on which the checks of both are known
    findings: tuple[Finding, ...]  # about what was not compared


@dataclass(frozen=True, kw_only=True)
class BisectStep:
    version: str
    outcome: Literal["good", "bad", "skipped"]
    result: Result


@dataclass(frozen=True, kw_only=True)
class Bisection:
    """With no `first_bad`, `findings` say why the search could not begin."""

    name: str
    symptom: str | None  # the checks that fail in the bad release, or else its first finding
    steps: tuple[BisectStep, ...]
    findings: tuple[Finding, ...]
    exit_code: int
    first_bad: str | None = None
    last_good: str | None = None
    untested: tuple[str, ...] = ()  # between those two
    diff: Diff | None = None


@dataclass(frozen=True, kw_only=True)
class LostGpu:
    gpu: str  # such as V100@535
    arch: str
    reasons: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class NewRelease:
    version: str
    fits: Literal["yes", "no", "conflict", "unconfirmed"]
    loses: tuple[LostGpu, ...]
    driver_floor: str | None  # on the GPU that needs the least
    findings: tuple[Finding, ...]  # the conflict, or why it is unconfirmed


@dataclass(frozen=True, kw_only=True)
class OutdatedPackage:
    name: str
    current: tuple[str, ...]  # images may have different ones
    newer: tuple[NewRelease, ...]  # the newest first
    error: Finding | None


@dataclass(frozen=True, kw_only=True)
class Outdated:
    packages: tuple[OutdatedPackage, ...]


@dataclass(frozen=True, kw_only=True)
class AdmissionPolicy:
    policy: Mapping[str, Any]
    text: str  # the same, as YAML
    cannot_see: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Quote:
    line: int
    text: str


@dataclass(frozen=True, kw_only=True)
class Cause:
    code: str
    message: str
    remedy: str
    confidence: str
    evidence: tuple[Quote, ...]
    command: str | None  # builds an image without the fault


@dataclass(frozen=True, kw_only=True)
class Explanation:
    findings: tuple[Cause, ...]  # the likeliest first
    facts: Mapping[str, Any]
    collect: tuple[str, ...]  # what would tell more


@dataclass(frozen=True, kw_only=True)
class HostCheck:
    name: str
    status: str
    detail: str
    finding: Finding | None


@dataclass(frozen=True, kw_only=True)
class HostReport:
    checks: tuple[HostCheck, ...]
    findings: tuple[Finding, ...]
    host: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class KeyPair:
    key: Path
    public_key: Path
    has_password: bool


@dataclass(frozen=True, kw_only=True)
class PublishedImage:
    image: str
    arch: str
    name: str  # its most exact moving tag
    reference: str | None  # unknown in a dry run, until the image has been pushed
    tags: tuple[str, ...]
    steps: tuple[str, ...]  # none if all was in place
    findings: tuple[Finding, ...] = ()  # what the registry did not let change


@dataclass(frozen=True, kw_only=True)
class RefusedImage:
    image: str
    arch: str | None
    findings: tuple[Finding, ...]
    exit_code: int


@dataclass(frozen=True, kw_only=True)
class Publication:
    dry_run: bool
    published: tuple[PublishedImage, ...]
    refused: tuple[RefusedImage, ...]


@dataclass(frozen=True, kw_only=True)
class VerifiedCertificate(Certificate):
    predicate_type: str
    tags: tuple[str, ...]
    runtime_ptx: tuple[str, ...]
    findings: tuple[Finding, ...]
    checks: tuple[Check, ...]
    covers: Covers | None = None
    workloads: tuple[WorkloadResult, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Verification:
    verified: bool
    reference: str | None  # pinned by digest
    certificates: tuple[VerifiedCertificate, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class Withdrawal:
    """With `findings`, the certificate is not yet withdrawn everywhere."""

    dry_run: bool
    config_digest: str
    archs: tuple[str, ...]
    steps: tuple[str, ...]
    findings: tuple[Finding, ...]
    exit_code: int


@dataclass(frozen=True, kw_only=True)
class Rejected:
    name: str
    config_digest: str | None
    reasons: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class Placement:
    """One image, with the nodes of a fleet that get it."""

    name: str  # such as sm80-90; it may be a part of a name in Kubernetes
    reference: str
    gpus: tuple[str, ...]
    nodes: tuple[str, ...]
    affinity: Mapping[str, Any]  # as in a pod's spec; it selects exactly `nodes`
    certificates: tuple[Certificate, ...]
    findings: tuple[Finding, ...]


@dataclass(frozen=True, kw_only=True)
class Unplaced:
    """Nodes that no certified image fits. `build` may be a command that makes an image for them."""

    nodes: tuple[str, ...]
    gpus: tuple[str, ...]
    reason: str
    findings: tuple[Finding, ...]  # the reason with its remedy, then what stands against `build`
    build: str | None


@dataclass(frozen=True, kw_only=True)
class Pick:
    """If nothing fits, `reference` is None, and `build` may be a command that makes an image.

    For a fleet, the answer is in `placements` and `unplaced`. It has a `reference` only if one
    image serves every node.
    """

    reference: str | None
    certificates: tuple[Certificate, ...]
    findings: tuple[Finding, ...]
    build: str | None
    rejected: tuple[Rejected, ...] = ()
    placements: tuple[Placement, ...] = ()
    unplaced: tuple[Unplaced, ...] = ()
    text: str | None = None  # the placements as Helm values or Kustomize files, if asked for
    tags: tuple[str, ...] = ()  # the publisher's own, which point to `reference` and are signed


@dataclass(frozen=True, kw_only=True)
class Run(Pick):
    command: tuple[str, ...] | None = None  # None if nothing fits
    exit_code: int | None = None  # None in a dry run


@dataclass(frozen=True, kw_only=True)
class StoredCertificate(Certificate):
    published: tuple[str, ...]
    behind: tuple[str, ...]  # the checks that are new or changed since its run


@dataclass(frozen=True, kw_only=True)
class Listing:
    images: tuple[StoredCertificate, ...]


@dataclass(frozen=True, kw_only=True)
class Report:
    page: Path
    summary: Path
    counts: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class NewMatrix:
    matrix: Path
    archs: tuple[str, ...]
    is_guess: bool  # no arch was given, and this host shows no GPU


@dataclass(frozen=True, kw_only=True)
class CleanedImage:
    engine: str
    id: str
    name: str
    kept: str | None  # why


@dataclass(frozen=True, kw_only=True)
class CleanedFolder:
    path: Path
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Cleaned:
    dry_run: bool
    images: tuple[CleanedImage, ...]
    folders: tuple[CleanedFolder, ...]
