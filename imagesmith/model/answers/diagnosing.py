"""The answers of `explain` and `doctor`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from imagesmith.model.finding import Finding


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
