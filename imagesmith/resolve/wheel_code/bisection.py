"""Finds the nearest release that fits, and reads few wheels to do so. Pure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

# further, nearer: the release does not fit, and any release that does lies on that side of it.
Outcome = Literal["fits", "further", "nearer"]
_Release = TypeVar("_Release")


@dataclass(frozen=True)
class Nearest(Generic[_Release]):
    """The outcome of a search among releases."""

    release: _Release | None  # the nearest release that is known to fit
    unread: Sequence[_Release] = ()  # nearer releases that may fit too, the nearest first


def nearest_fitting(
    releases: Sequence[_Release],
    judge: Callable[[_Release], Outcome | None],
    read: Callable[[_Release], None] | None,
) -> Nearest[_Release]:
    """Searches `releases`, which are in order of their distance from a release that does not fit.

    `judge` returns None for a release that has not been read. Releases that have been read cost
    nothing, so all of those are judged. The gap that they leave is bisected with `read`, if given.
    That assumes that a package gains a GPU once, and drops it once.
    """
    outcomes = []
    for release in releases:
        outcomes.append(judge(release))
        if outcomes[-1] == "fits":
            break
    best = releases[len(outcomes) - 1] if "fits" in outcomes else None
    start, end = _gap(outcomes)
    while read and start < end:
        middle = (start + end) // 2
        read(releases[middle])
        outcome = judge(releases[middle])
        if outcome is None:
            break
        if outcome == "fits":
            best = releases[middle]
        if outcome == "further":
            start = middle + 1
        else:
            end = middle
    return Nearest(best, releases[start:end])


def _gap(outcomes: Sequence[Outcome | None]) -> tuple[int, int]:
    """Returns the start and the end of the unread releases among which a nearer fit may lie."""
    end = len(outcomes)
    if "fits" in outcomes:
        end = outcomes.index("fits")
    elif "nearer" in outcomes:
        end = outcomes.index("nearer")
    start = end
    while start > 0 and outcomes[start - 1] is None:
        start -= 1
    return start, end
