"""Finds the symptoms in a log. Each symptom is a row of a file in compat/data/symptoms."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from imagesmith.compat.archs import generation_pattern
from imagesmith.compat.tables import bundled
from imagesmith.diagnose.explain.cause import Cause, cause
from imagesmith.diagnose.explain.matching import Quote, Sightings, sightings_of
from imagesmith.diagnose.explain.setup import Setup

_CALL = r"\bcu(?:da|init|ctx|device|launch|link|mem|module)\w*"
_END = r"(?:[^\d.]|\.\s|$)"
# The ways in which programs print one of CUDA's error numbers.
_NUMBERED = (
    rf"{_CALL}[():]* (?:runtime |driver )?(?:error|failure|failed|returned)(?: with)?"
    rf"(?: error| status)?(?: code| number)?[\s:=(#]*(\d{{1,3}}){_END}",
    rf"{_CALL}\(\) ~ \b(?:error|code|status)[\s:=(]+(\d{{2,3}}){_END}",
    r"\bcode=(\d{2,3})\(cuda",
    rf"cuda initialization failure with error:? (\d{{1,3}}){_END}",
)


@dataclass(frozen=True)
class Symptom:
    """One place where a log matches a row of the table of symptoms."""

    name: str
    row: Mapping[str, Any]
    values: tuple[str, ...]  # what the pattern's groups matched
    quote: Quote
    by_number: bool = False  # only an error number shows it, which may be another library's

    def default_cause(self) -> Cause:
        """Returns the cause that the symptom's row states, without weighing any fact."""
        row = self.row
        values = [self.original_spelling(value) for value in self.values]
        return cause(
            row["code"],
            row["sure"],
            row["message"].format(*values),
            remedy=row.get("remedy", ""),
            image_helps=row.get("image"),
        )

    def original_spelling(self, value: str) -> str:
        """Returns a matched value as the log spells it, cut to 80 characters.

        Patterns see the log in lower case, so a matched value has lost its capitals.
        """
        start = self.quote.text.lower().find(value)
        if start >= 0:
            value = self.quote.text[start : start + len(value)]
        return value[:80]


@dataclass(frozen=True)
class Case:
    """Everything that the rules know about a log: its setup and its symptoms."""

    setup: Setup
    symptoms: tuple[Symptom, ...]  # in the order of their rows

    def shows(self, name: str) -> Symptom | None:
        """Returns the first symptom with this name, or None if the log does not show it."""
        for symptom in self.symptoms:
            if symptom.name == name:
                return symptom
        return None


@cache
def symptom_rows() -> dict[str, Any]:
    """Returns every row of the table of symptoms by name. An earlier row outranks a later one."""
    rows: dict[str, Any] = {}
    for name in ("libraries", "cuda", "program"):
        rows |= bundled(f"symptoms/{name}")
    generations = generation_pattern("logs")
    for name, row in rows.items():
        patterns = [pattern.replace("<generation>", generations) for pattern in row["patterns"]]
        rows[name] = row | {"patterns": patterns}
    return rows


def symptom_patterns() -> list[str]:
    """Returns every pattern that must be searched for to find the symptoms in a log."""
    patterns = list(_NUMBERED)
    for row in symptom_rows().values():
        patterns += row["patterns"]
    return patterns


def read_symptoms(sightings: Sightings) -> tuple[Symptom, ...]:
    """Returns the symptoms that the matched patterns show, in the order of their rows.

    A bare error number counts for a row only if none of that row's own patterns matched.
    """
    error_numbers = sightings_of(_NUMBERED, sightings)
    symptoms = []
    for name, row in symptom_rows().items():
        matches = sightings_of(row["patterns"], sightings)
        for sighting in sorted(matches, key=lambda sighting: sighting.quote.line):
            symptoms.append(Symptom(name, row, sighting.values, sighting.quote))
        if matches:
            continue
        for sighting in error_numbers:
            if int(sighting.values[0]) in row.get("errors", ()):
                symptoms.append(Symptom(name, row, (), sighting.quote, by_number=True))
    return tuple(symptoms)
