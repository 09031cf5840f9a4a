"""The rules of a bisection: what counts as bad, and which release to try next. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Outcome = Literal["good", "bad", "skipped"]
_FAULTS = ("failed", "jit-only")
_PASSES = ("native", "runtime-ptx")


@dataclass(frozen=True)
class Seen:
    """What testing one release gave."""

    verdict: str
    checks: Mapping[str, str]  # the status of each, also of workloads
    codes: Sequence[str]  # of its findings, the gravest first


@dataclass(frozen=True)
class Symptom:
    """How the bad release fails. A release that fails in another way says nothing about this."""

    checks: tuple[str, ...]
    code: str  # counts only if no check failed

    def __str__(self) -> str:
        return ", ".join(self.checks) or self.code

    def outcome_of(self, seen: Seen) -> Outcome:
        statuses = [seen.checks.get(name) for name in self.checks]
        is_fault = seen.verdict in _FAULTS
        if not self.checks:
            if is_fault:
                return "bad" if self.code in seen.codes else "skipped"
            was_asked = seen.verdict in ("certified", "inspected")
            return "good" if was_asked else "skipped"
        if is_fault and any(status in _FAULTS for status in statuses):
            return "bad"
        has_passed = all(status in _PASSES for status in statuses)
        return "good" if has_passed and seen.verdict != "error" else "skipped"


def symptom_of(seen: Seen, own: Sequence[str]) -> Symptom | None:
    """Returns None unless it is at fault. `own` are how the names of the user's checks start."""
    if seen.verdict not in _FAULTS:
        return None
    failed = [name for name, status in seen.checks.items() if status in _FAULTS]
    users = [name for name in failed if name.startswith(tuple(own))]
    return Symptom(tuple(users or failed), seen.codes[0])


def narrowed(releases: Sequence[str], outcomes: Mapping[str, Outcome]) -> Sequence[str]:
    """Returns those from the last good one to the first bad one."""
    bad = next(n for n, each in enumerate(releases) if outcomes.get(each) == "bad")
    good = max(n for n, each in enumerate(releases[:bad]) if outcomes.get(each) == "good")
    return releases[good : bad + 1]


def next_release(releases: Sequence[str], outcomes: Mapping[str, Outcome]) -> str | None:
    untried = [each for each in narrowed(releases, outcomes) if each not in outcomes]
    return untried[len(untried) // 2] if untried else None
