"""The rows of symptoms.toml that a log shows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from imagesmith.compat.tables import table
from imagesmith.diagnose.explain.cause import Cause, cause
from imagesmith.diagnose.explain.matching import Quote, Sighting
from imagesmith.diagnose.explain.setup import Setup

_CALL = r"\bcu(?:da|init|ctx|device|launch|link|mem|module)\w*"
_END = r"(?:[^\d.]|\.\s|$)"
_NUMBERED = (
    rf"{_CALL}[():]* (?:runtime |driver )?(?:error|failure|failed|returned)(?: with)?"
    rf"(?: error| status)?(?: code| number)?[\s:=(#]*(\d{{1,3}}){_END}",
    rf"{_CALL}\(\) ~ \b(?:error|code|status)[\s:=(]+(\d{{2,3}}){_END}",
    r"\bcode=(\d{2,3})\(cuda",
)


@dataclass(frozen=True)
class Symptom:
    name: str
    row: Mapping[str, Any]
    values: tuple[str, ...]
    quote: Quote
    by_number: bool = False  # a bare number may be some other library's

    def as_stated(self) -> Cause:
        """What it means when no fact says more."""
        message = self.row["message"].format(*map(self.as_typed, self.values))
        found = cause(
            self.row["code"], self.row["sure"], message, remedy=self.row.get("remedy", "")
        )
        return replace(found, image_helps=self.row.get("image"))

    def as_typed(self, value: str) -> str:
        """Patterns see only lower case."""
        start = self.quote.text.lower().find(value)
        return (self.quote.text[start : start + len(value)] if start >= 0 else value)[:80]


@dataclass(frozen=True)
class Case:
    setup: Setup
    symptoms: tuple[Symptom, ...]  # in the order of their rows

    def shows(self, name: str) -> Symptom | None:
        return next((symptom for symptom in self.symptoms if symptom.name == name), None)


def symptom_patterns() -> list[str]:
    return [*_NUMBERED, *(p for row in table("symptoms").values() for p in row["patterns"])]


def read_symptoms(found: Mapping[str, list[Sighting]]) -> tuple[Symptom, ...]:
    numbered = [each for pattern in _NUMBERED for each in found.get(pattern, ())]
    symptoms: list[Symptom] = []
    for name, row in table("symptoms").items():
        seen = [each for pattern in row["patterns"] for each in found.get(pattern, ())]
        seen.sort(key=lambda sighting: sighting.quote.line)
        symptoms += [Symptom(name, row, each.values, each.quote) for each in seen]
        symptoms += [
            Symptom(name, row, (), each.quote, by_number=True)
            for each in numbered
            if not seen and int(each.values[0]) in row.get("errors", ())
        ]
    return tuple(symptoms)
