"""What is asked of an image, and the shape of the answer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from imagesmith.model.contents import Contents
from imagesmith.model.finding import Finding, Severity
from imagesmith.model.workload import Workload

Verdict = Literal["certified", "inspected", "jit-only", "failed", "error"]
CheckStatus = Literal["native", "runtime-ptx", "jit-only", "failed", "error", "not-applicable"]

ScanVerdict = Literal["native", "jit-only", "unsupported", "no-gpu-code", "unknown"]
# required: a framework's own file, a declared extension, or one that they link to.
# extension: any other that counts.
# optional: meant for another arch, never loaded, or waived; at most a warning.
Role = Literal["required", "extension", "optional"]

# `--strict` gives this finding last among those that fail an image. If it comes first, it is alone.
WAIVER_REFUSED = "waiver-refused"

# A fault that was seen stands, whatever else could not be asked.
_GRAVEST_FIRST: tuple[Verdict, ...] = ("failed", "error", "jit-only")


@dataclass(frozen=True)
class UserChecks:
    """A file of the user's checks, every one of which is required."""

    name: str
    framework: str
    functions: tuple[str, ...]
    sha256: str


@dataclass(frozen=True)
class Policy:
    strict: bool = False  # refuse components that use the driver's JIT by design
    waive: tuple[str, ...] = ()  # ids of known bugs, and package:NAME
    frameworks: tuple[str, ...] = ()  # test these alone
    driver: str | None = None  # the oldest that must run the image
    deep: bool = False  # also sweep the framework's operators


@dataclass(frozen=True)
class Question:
    arch: int
    gpu_uuid: str | None  # None when no GPU of that arch is at hand
    declared: Contents | None = None
    policy: Policy = Policy()
    own_checks: tuple[UserChecks, ...] = ()
    workloads: tuple[Workload, ...] = ()
    environment: str | None = None  # its hash, if it is no image
    host_driver: str | None = None


@dataclass(frozen=True)
class Violation:
    verdict: Verdict | None  # the best that the image can then get; None for a mere warning
    finding: Finding


@dataclass(frozen=True)
class CheckResult:
    name: str
    status: CheckStatus
    seconds: float
    detail: str = ""


@dataclass(frozen=True)
class LeftOut:
    package: str
    why: str


@dataclass(frozen=True)
class Covers:
    """What a verdict rests on, by package."""

    tested: tuple[str, ...] = ()  # by values, on the GPU
    loaded: tuple[str, ...] = ()  # imported and scanned
    scanned: tuple[str, ...] = ()  # only that
    left_out: tuple[LeftOut, ...] = ()
    workloads: tuple[str, ...] = ()  # that passed, by name


@dataclass(frozen=True)
class Sweep:
    """Which of a framework's operators `--deep` compared with the CPU."""

    framework: str
    covered: tuple[str, ...]
    left_out: tuple[tuple[str, str], ...]  # each with the reason


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    findings: tuple[Finding, ...]
    checks: tuple[CheckResult, ...] = ()


def violation(verdict: Verdict | None, code: str, message: str, remedy: str) -> Violation:
    return Violation(verdict, Finding(code, message, remedy))


def note(code: str, message: str, remedy: str, severity: Severity = "note") -> Violation:
    """Returns a remark that needs no action, and that leaves the verdict as it is."""
    return Violation(None, Finding(code, message, remedy, severity=severity))


def conclude(
    best: Verdict, violations: Iterable[Violation], checks: Iterable[CheckResult] = ()
) -> Judgement:
    """`best`, unless an objection stands against it. The gravest findings come first."""
    order = (*_GRAVEST_FIRST, None)
    ranked = sorted(dict.fromkeys(violations), key=lambda raised: order.index(raised.verdict))
    verdict = ranked[0].verdict if ranked else None
    return Judgement(verdict or best, tuple(raised.finding for raised in ranked), tuple(checks))


def is_only_strict(verdict: str, codes: Sequence[str]) -> bool:
    """Whether `--strict` alone stands against an image, given the codes of its findings."""
    is_waiver = verdict == "failed" and list(codes[:1]) == [WAIVER_REFUSED]
    return (verdict == "jit-only" or is_waiver) and "ptx-jit" not in codes
