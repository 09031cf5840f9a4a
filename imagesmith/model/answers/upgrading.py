"""The answers of `diff`, `bisect` and `outdated`."""

from dataclasses import dataclass
from typing import Literal

from imagesmith.model.answers.testing import Result
from imagesmith.model.finding import Finding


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
