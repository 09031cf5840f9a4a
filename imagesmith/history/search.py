"""The rules of a bisection: what counts as bad, and which release to try next. Pure."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Outcome = Literal["good", "bad", "skipped"]
_FAULTS = ("failed", "jit-only")
_PASSES = ("native", "runtime-ptx")


@dataclass(frozen=True)
class Observation:
    """What testing one release gave."""

    verdict: str
    checks: Mapping[str, str]  # the status of each check and workload, by name
    codes: Sequence[str]  # of its findings, the gravest first


@dataclass(frozen=True)
class Symptom:
    """How the bad release fails. A release that fails in another way says nothing about this."""

    checks: tuple[str, ...]  # the names of the checks that fail
    code: str  # of the first finding; it counts only if no check failed

    def __str__(self) -> str:
        """Returns the names of the failing checks, or else the finding's code."""
        return ", ".join(self.checks) or self.code

    def outcome_of(self, observation: Observation) -> Outcome:
        """Returns `bad` if a release shows this symptom, `good` if it does not, else `skipped`."""
        if self.checks:
            return self._outcome_by_checks(observation)
        return self._outcome_by_code(observation)

    def _outcome_by_checks(self, observation: Observation) -> Outcome:
        """Judges a release by the symptom's checks: `bad` if any fails, `good` if all pass."""
        statuses = [observation.checks.get(name) for name in self.checks]
        if observation.verdict in _FAULTS and any(status in _FAULTS for status in statuses):
            return "bad"
        if observation.verdict != "error" and all(status in _PASSES for status in statuses):
            return "good"
        return "skipped"

    def _outcome_by_code(self, observation: Observation) -> Outcome:
        """Judges a release by its findings: `bad` if it fails with the symptom's code."""
        if observation.verdict in _FAULTS and self.code in observation.codes:
            return "bad"
        if observation.verdict in ("certified", "inspected"):
            return "good"
        return "skipped"


def symptom_of(observation: Observation, user_prefixes: Sequence[str]) -> Symptom | None:
    """Returns how a release fails, or None if its verdict is not a failure.

    If any of the user's own checks fail, only they count. Their names start with `user_prefixes`.
    """
    if observation.verdict not in _FAULTS:
        return None
    failed = [name for name, status in observation.checks.items() if status in _FAULTS]
    users_failed = [name for name in failed if name.startswith(tuple(user_prefixes))]
    return Symptom(tuple(users_failed or failed), observation.codes[0])


def remaining_range(releases: Sequence[str], outcomes: Mapping[str, Outcome]) -> Sequence[str]:
    """Returns the releases from the last good release to the first bad release, with both."""
    known = [outcomes.get(release) for release in releases]
    first_bad = known.index("bad")
    last_good = max(index for index in range(first_bad) if known[index] == "good")
    return releases[last_good : first_bad + 1]


def next_release(releases: Sequence[str], outcomes: Mapping[str, Outcome]) -> str | None:
    """Returns the middle of the untried releases between good and bad. None if all are tried."""
    remaining = remaining_range(releases, outcomes)
    untried = [release for release in remaining if release not in outcomes]
    if not untried:
        return None
    return untried[len(untried) // 2]
