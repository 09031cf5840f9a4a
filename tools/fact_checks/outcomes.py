"""Compares one fact in the data with what the index shows."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import eq
from typing import Any, Literal

from tools.fact_checks.published import UncheckedError

Status = Literal["agrees", "MISMATCH", "could not check", "no row"]


@dataclass(frozen=True)
class Outcome:
    """Says whether one fact in the data agrees with the index."""

    fact: str
    status: Status
    detail: str = ""


def compare(
    fact: str, stated: Any, read: Callable[[], Any], fits: Callable[[Any, Any], bool] = eq
) -> Outcome:
    """Compares the `stated` value of a fact with the value that `read` gets from the index.

    `fits` decides whether the two agree. If `read` raises UncheckedError, the fact is unchecked.
    """
    try:
        published = read()
    except UncheckedError as error:
        return unchecked(fact, str(error))
    if fits(stated, published):
        return Outcome(fact, "agrees", _words(stated))
    return Outcome(fact, "MISMATCH", f"the facts say {_words(stated)}; found {_words(published)}")


def unchecked(fact: str, why: str) -> Outcome:
    """Returns the outcome for a fact that could not be checked."""
    return Outcome(fact, "could not check", why)


def _words(value: Any) -> str:
    """Formats a value for the report, as in "yes", "80 90" or "none"."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return " ".join(map(str, value)) or "none"
    return str(value or "none")
