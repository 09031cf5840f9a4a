"""Finds the symptoms in a log. Each symptom is a row of a file in compat/data/symptoms."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from imagesmith.compat.archs import generation_pattern
from imagesmith.compat.tables import bundled
from imagesmith.diagnose.explain.cause import Cause, cause
from imagesmith.diagnose.explain.error_codes import ErrorCode, error_patterns, reported_errors
from imagesmith.diagnose.explain.matching import Quote, Sightings, sightings_of
from imagesmith.diagnose.explain.setup import Setup

_FILES = ("libraries", "cuda", "program", "general", "errors", "last_resort")


@dataclass(frozen=True)
class Symptom:
    """One place where a log matches a row of the table of symptoms."""

    name: str
    row: Mapping[str, Any]
    values: tuple[str, ...]  # what the pattern's groups matched
    quote: Quote
    error: ErrorCode | None = None  # the error code that shows it, if one does
    by_number: bool = False  # only an error number shows it, which may be another library's

    @property
    def is_general(self) -> bool:
        """Returns True if it is only a kind of sentence, and not a known message."""
        return self.name in bundled("symptoms/general")

    @property
    def is_last_resort(self) -> bool:
        """Returns True if it is only the type of a Python exception."""
        return self.name in bundled("symptoms/last_resort")

    @property
    def is_known_message(self) -> bool:
        """Returns True if it is a listed error, or a message whose words alone lead to a cause."""
        if self.error:
            return True
        if self.row.get("is_vague") or self.is_last_resort:
            return False
        return "code" in self.row or "rule" in self.row

    def default_cause(self) -> Cause:
        """Returns the cause that the symptom's row states, without weighing any fact."""
        row = self.row
        values = [self.original_spelling(value) for value in self.values]
        message = row["message"]
        if self.error:
            message = message.replace("{error}", self.error.names[0])
        return cause(
            row["code"],
            row["sure"],
            message.replace(" ({error})", "").format(*values),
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
    at_the_end: frozenset[str]  # the names of the symptoms that the log's ending shows

    def shows(self, *names: str) -> Symptom | None:
        """Returns the first symptom with one of these names, or None if the log shows none."""
        for symptom in self.symptoms:
            if symptom.name in names:
                return symptom
        return None

    @property
    def vague_error(self) -> Symptom | None:
        """Returns the first error of the GPU or its libraries that does not name its cause."""
        for symptom in self.symptoms:
            if symptom.row.get("is_vague"):
                return symptom
        return None


@cache
def symptom_rows() -> dict[str, Any]:
    """Returns every row of the table of symptoms by name. An earlier row outranks a later one."""
    rows: dict[str, Any] = {}
    for name in _FILES:
        rows |= bundled(f"symptoms/{name}")
    generations = generation_pattern("logs")
    for name, row in rows.items():
        patterns = []
        for pattern in row.get("patterns", ()):
            pattern = pattern.replace("<generation>", generations)
            patterns.append(pattern.replace("<gpu>", "(?:cuda|gpu|nvidia)"))
        rows[name] = row | {"patterns": patterns, "loose_patterns": row.get("loose_patterns", [])}
    return rows


def symptom_patterns() -> list[str]:
    """Returns every pattern that must be searched for to find the symptoms in a log."""
    patterns = error_patterns()
    for row in symptom_rows().values():
        patterns += row["patterns"] + row["loose_patterns"]
    return patterns


def read_symptoms(sightings: Sightings) -> tuple[Symptom, ...]:
    """Returns the symptoms that the matched patterns show, in the order of their rows.

    A bare error number or a general kind of sentence counts only on a line with no known message.
    """
    symptoms = list(_all_symptoms(sightings))
    known_lines = set()
    for symptom in symptoms:
        if symptom.is_known_message and not _is_weak(symptom):
            known_lines.add(symptom.quote.line)
    return tuple(s for s in symptoms if not (_is_weak(s) and s.quote.line in known_lines))


def _is_weak(symptom: Symptom) -> bool:
    """Returns True for a bare error number, and for a general kind of sentence."""
    return symptom.by_number or symptom.is_general


def _all_symptoms(sightings: Sightings) -> Iterator[Symptom]:
    """Yields a symptom for each match of a row's patterns, and for each of its error codes."""
    errors = list(reported_errors(sightings))
    for name, row in symptom_rows().items():
        matches = sightings_of(row["patterns"], sightings)
        for sighting in sorted(matches, key=lambda sighting: sighting.quote.line):
            yield Symptom(name, row, sighting.values, sighting.quote)
        for sighting in sightings_of(row["loose_patterns"], sightings):
            yield Symptom(name, row | {"sure": "likely"}, sighting.values, sighting.quote)
        for error in errors:
            if error.code.symptom == name and not (matches and error.by_number):
                yield Symptom(name, row, (), error.quote, error.code, error.by_number)
