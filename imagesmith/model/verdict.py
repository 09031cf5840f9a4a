"""What is asked of an image, and the shape of the answer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from imagesmith.model.contents import Contents
from imagesmith.model.finding import Finding, Severity
from imagesmith.model.workload import Workload

Verdict = Literal["certified", "inspected", "jit-only", "failed", "error"]
CheckStatus = Literal["native", "runtime-ptx", "jit-only", "failed", "error", "not-applicable"]
PASSED_STATUSES: tuple[CheckStatus, ...] = ("native", "runtime-ptx")

ScanVerdict = Literal["native", "jit-only", "unsupported", "no-gpu-code", "unknown"]
# required: a framework's own file, a declared extension, or a library that these link to.
# extension: any other file that counts.
# optional: meant for another arch, never loaded, or waived; at most a warning.
Role = Literal["required", "extension", "optional"]

# This finding of `--strict` is always the last of the findings that fail an image. So if it is
# the first finding, nothing else fails the image.
WAIVER_REFUSED = "waiver-refused"

# `failed` outranks `error`: a fault that was seen counts, even if other checks could not run.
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
    """The user's choices about what an image must meet."""

    strict: bool = False  # refuse components that use the driver's JIT by design
    waive: tuple[str, ...] = ()  # ids of known bugs, package:NAME, jit:NAME and file:PATH
    frameworks: tuple[str, ...] = ()  # test these alone
    driver: str | None = None  # the oldest driver that must run the image
    data_centre: bool = False  # the GPUs with that driver are named as data-centre models
    deep: bool = False  # also sweep the framework's operators
    user: str | None = None  # run as this user, and not as the image's own
    read_only: bool = False  # run with a read-only root and a writable /tmp


@dataclass(frozen=True)
class Question:
    """What the judge is asked: whether an image runs on this GPU, under this policy."""

    arch: int
    gpu_uuid: str | None  # None when no GPU of that arch is at hand
    declared: Contents | None = None
    policy: Policy = Policy()
    own_checks: tuple[UserChecks, ...] = ()
    workloads: tuple[Workload, ...] = ()
    environment: str | None = None  # the hash of the environment, if the subject is not an image
    host_driver: str | None = None


@dataclass(frozen=True)
class Violation:
    """A finding, together with its effect on the verdict."""

    verdict: Verdict | None  # the best verdict that the image can still get; None for a warning
    finding: Finding

    def about(self, subject: str) -> "Violation":
        """Returns this violation with `subject` as the subject of its finding."""
        return Violation(self.verdict, replace(self.finding, subject=subject))


@dataclass(frozen=True)
class CheckResult:
    """The judge's conclusion about one check or workload."""

    name: str
    status: CheckStatus
    seconds: float
    detail: str = ""


@dataclass(frozen=True)
class LeftOut:
    """A package that the verdict says nothing about, and the reason."""

    package: str
    why: str


@dataclass(frozen=True)
class Covers:
    """What a verdict rests on, by package."""

    tested: tuple[str, ...] = ()  # by values, on the GPU
    loaded: tuple[str, ...] = ()  # imported and scanned
    scanned: tuple[str, ...] = ()  # scanned, but not imported
    left_out: tuple[LeftOut, ...] = ()
    workloads: tuple[str, ...] = ()  # the names of the workloads that passed
    start: str = ""  # how far the image's own command got, if the run tried it
    compiles: tuple[str, ...] = ()  # the caches that the workloads fill in each new container


@dataclass(frozen=True)
class Sweep:
    """Which of a framework's operators `--deep` compared with the CPU."""

    framework: str
    covered: tuple[str, ...]
    left_out: tuple[tuple[str, str], ...]  # each with the reason


@dataclass(frozen=True)
class Judgement:
    """The judge's answer. The gravest findings come first."""

    verdict: Verdict
    findings: tuple[Finding, ...]
    checks: tuple[CheckResult, ...] = ()


def violation(verdict: Verdict | None, code: str, message: str, remedy: str) -> Violation:
    """Returns a new finding that limits the image to `verdict`."""
    return Violation(verdict, Finding(code, message, remedy))


def warning(code: str, message: str, remedy: str) -> Violation:
    """Returns a new finding that the user should act on, and that leaves the verdict as it is."""
    return Violation(None, Finding(code, message, remedy))


def note(code: str, message: str, remedy: str, severity: Severity = "note") -> Violation:
    """Returns a new finding that needs no action, and that leaves the verdict as it is."""
    return Violation(None, Finding(code, message, remedy, severity=severity))


def conclude(
    best: Verdict, violations: Iterable[Violation], checks: Iterable[CheckResult] = ()
) -> Judgement:
    """Returns a judgement with the verdict of the gravest violation, or else with `best`.

    The findings are sorted with the gravest first, and repeats are dropped.
    """
    order = (*_GRAVEST_FIRST, None)
    ranked = sorted(dict.fromkeys(violations), key=lambda entry: order.index(entry.verdict))
    verdict = best
    if ranked and ranked[0].verdict:
        verdict = ranked[0].verdict
    findings = tuple(entry.finding for entry in ranked)
    return Judgement(verdict, findings, tuple(checks))


def is_only_strict(verdict: str, codes: Sequence[str]) -> bool:
    """Returns True if an image was refused only because of `--strict`, by its findings' codes."""
    is_waiver = verdict == "failed" and list(codes[:1]) == [WAIVER_REFUSED]
    return (verdict == "jit-only" or is_waiver) and "ptx-jit" not in codes
