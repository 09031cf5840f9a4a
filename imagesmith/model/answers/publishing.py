"""The answers of `keygen`, `publish`, `verify`, `withdraw` and `policy`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imagesmith.model.answers.certificates import Certificate, Check
from imagesmith.model.finding import Finding
from imagesmith.model.verdict import Covers
from imagesmith.model.workload import WorkloadResult


@dataclass(frozen=True, kw_only=True)
class AdmissionPolicy:
    policy: Mapping[str, Any]
    text: str  # the same, as YAML
    cannot_see: tuple[str, ...]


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
