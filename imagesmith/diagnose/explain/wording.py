"""Guesses at an error that no pattern knows, from the kinds of word in the log's last lines."""

import re
from collections.abc import Iterable, Iterator
from functools import cache

from imagesmith.compat.tables import bundled
from imagesmith.diagnose.explain.matching import Quote
from imagesmith.diagnose.explain.symptoms import Symptom

_PATH = re.compile(r"\S*[/\\]\S*[/\\]\S*")
_INSIDE_IDENTIFIER = re.compile(r"[_-]|(?<=[a-z])(?=[A-Z][a-z])")
# A line of information, and a place in a traceback or its source code, say nothing of a cause.
_NOT_A_COMPLAINT = re.compile(
    r"\b(INFO|DEBUG|LOG)\b|^(I\d{4} |-- |File \"|(raise|if|assert|return|def|import|from) |#|>>>)"
)


def guessed_symptoms(lines: Iterable[Quote]) -> Iterator[Symptom]:
    """Yields a symptom for each line that fits a guess in wording.toml, in the guesses' order."""
    complaints = [line for line in lines if not _NOT_A_COMPLAINT.search(line.text)]
    unexplained = {line: _kinds_of_word_in(line.text) for line in complaints}
    for name, row in bundled("wording")["guesses"].items():
        for line, kinds in list(unexplained.items()):
            if kinds.issuperset(row["has"]):
                del unexplained[line]
                yield Symptom(name, row | {"sure": "possible", "image": False}, (), line)


def _kinds_of_word_in(line: str) -> set[str]:
    """Returns the kinds of word that a line has, such as "driver" and "old"."""
    words = _INSIDE_IDENTIFIER.sub(" ", _PATH.sub(" ", line)).lower()
    return {kind for kind, pattern in _patterns().items() if pattern.search(words)}


@cache
def _patterns() -> dict[str, re.Pattern[str]]:
    """Returns the expression for each kind of word, which matches only whole words."""
    patterns = {}
    for kind, words in bundled("wording")["words"].items():
        patterns[kind] = re.compile(rf"(?:\b|(?=n't))(?:{words})(?!\w)")
    return patterns
