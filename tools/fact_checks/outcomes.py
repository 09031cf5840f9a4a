"""How one fact fares against the index."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import eq
from typing import Any, Literal

from tools.fact_checks.published import UncheckedError

Status = Literal["agrees", "MISMATCH", "could not check", "no row"]


@dataclass(frozen=True)
class Outcome:
    fact: str
    status: Status
    detail: str = ""


def compare(
    fact: str, stated: Any, read: Callable[[], Any], fits: Callable[[Any, Any], bool] = eq
) -> Outcome:
    try:
        found = read()
    except UncheckedError as error:
        return unchecked(fact, str(error))
    if fits(stated, found):
        return Outcome(fact, "agrees", _words(stated))
    return Outcome(fact, "MISMATCH", f"the facts say {_words(stated)}; found {_words(found)}")


def unchecked(fact: str, why: str) -> Outcome:
    return Outcome(fact, "could not check", why)


def _words(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return " ".join(map(str, value)) or "none"
    return str(value or "none")
