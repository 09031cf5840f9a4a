"""Finds many patterns in a log, in time that grows only with its length.

A pattern is a regular expression in lower case. A space stands for any white space or none, and
` ~ ` for a short stretch of the same line. So a message is found however it was wrapped.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, islice
from typing import Any

import re2

from imagesmith.diagnose.explain.log_file import Piece

_GAP = " ~ "
_DISTINCT = 8  # sightings that are kept of each pattern
_EXAMINED = 64  # matches of one pattern that are looked at in each piece
_LONGEST = 300  # bytes of a value
_AROUND = 150  # bytes that are quoted on each side
_WORD = 30  # a wrapped line falls short of the width by a word at most
# What build tools, schedulers and test runners put before each line of a program's own output.
_PREFIX = re.compile(
    rb"\n(?:(?:\#\d+ (?:\d+\.\d+)?|\d+\.\d{1,3} |\[?\d{4}-\d\d-\d\d[T ][\d:.,]++(?! [IWEF] )Z?\]?"
    rb"|\[[\d:. ]+\]|\[rank\d+\]:|\([\w ]+pid=\d+\)|[\w.-]{1,40}-\d+ +\||E {3}|\d{1,4}: |[|>]) *)+"
)


@dataclass(frozen=True)
class Quote:
    line: int
    text: str


@dataclass(frozen=True)
class Sighting:
    values: tuple[str, ...]  # of the pattern's groups
    quote: Quote


def find(patterns: Sequence[str], pieces: Iterable[Piece]) -> dict[str, list[Sighting]]:
    """For each pattern that occurs, its first sightings that differ in their values."""
    sieve, segments = _sieve(tuple(patterns))
    found: dict[str, dict[tuple[str, ...], Sighting]] = {}
    for piece in pieces:
        for view in (_Lines(piece), _Unwrapped(piece)):
            present = {segments[index] for index in sieve.Match(view.text) or ()}
            for pattern in (p for p in patterns if present.issuperset(p.split(_GAP))):
                known = found.setdefault(pattern, {})
                # A value that was read in one line is not to be glued to the next line's start.
                wants_more = _compiled(pattern).groups and isinstance(view, _Lines)
                if len(known) < (_DISTINCT if wants_more else 1):
                    for match in view.matches(pattern):
                        values = tuple(
                            _text(b"".join((v or b"").split())[:_LONGEST]) for v in match.groups()
                        )
                        if values not in known and len(known) < _DISTINCT:
                            known[values] = Sighting(values, view.quote(*match.span()))
    return {pattern: list(seen.values()) for pattern, seen in found.items() if seen}


class _Lines:
    def __init__(self, piece: Piece) -> None:
        self._piece, self.text = piece, piece.text.lower()

    def matches(self, pattern: str) -> Iterator[Any]:
        return islice(_compiled(pattern).finditer(self.text), _EXAMINED)

    def quote(self, start: int, end: int) -> Quote:
        line = self._piece.first_line + self.text.count(b"\n", 0, start)
        return Quote(line, _excerpt(self._piece.text, start, end))


class _Unwrapped:
    """The piece as one line, without prefixes: a terminal wraps in the middle of a word, too."""

    def __init__(self, piece: Piece) -> None:
        self._piece = piece
        unframed = b"\n".join(part.rstrip(b" ") for part in piece.text.split(b" |\n"))
        self._bare = _PREFIX.sub(b"\n", b"\n" + unframed)[1:]
        self.text = self._bare.replace(b"\n", b"").lower()

    def matches(self, pattern: str) -> Iterator[Any]:
        """Only those that cross the end of a line, and only where that line looks wrapped."""
        regex = _compiled(pattern)
        for match in islice(regex.finditer(self.text), _EXAMINED):
            end = match.end()
            if regex.groups and match.end(regex.groups) == end - 1:  # it only ends the value
                end -= 1
            widths = self._widths[self._line(match.start()) : self._line(end - 1) + 1]
            is_wrapped = min(widths[:-1], default=0) >= max(max(widths) - _WORD, _WORD)
            if is_wrapped or (len(widths) > 1 and not (regex.groups or _GAP in pattern)):
                yield match

    def quote(self, start: int, end: int) -> Quote:
        first, last = self._line(start), self._line(end - 1)
        text = _excerpt(self._bare, start + first, end + last)
        return Quote(self._piece.first_line + first, text)

    def _line(self, offset: int) -> int:
        return bisect_right(self._ends, offset)

    @cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(map(len, self._bare.split(b"\n"))))

    @cached_property
    def _widths(self) -> list[int]:
        return list(map(len, self._piece.text.split(b"\n")))


def _excerpt(text: bytes, start: int, end: int) -> str:
    match = text[start:end]
    start, end = start + len(match) - len(match.lstrip()), start + len(match.rstrip())
    # Cut at a space, so that no part of a password is left without the address that marks it.
    *earlier, before = re.split(rb"[\r\n]", text[max(start - _AROUND, 0) : start])
    if not earlier and start > _AROUND:
        before = b"... " + before.partition(b" ")[2]
    after, *later = re.split(rb"[\r\n]", text[end : end + _AROUND])
    if not later and end + _AROUND < len(text):
        after = after.rpartition(b" ")[0] + b" ..."
    whole = _PREFIX.sub(b"\n", b"\n" + before) + text[start:end][: 4 * _AROUND] + after
    return " ".join(_text(whole).split())


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _expanded(pattern: str) -> bytes:
    return r"[^\n]{0,160}?".join(p.replace(" ", r"\s*") for p in pattern.split(_GAP)).encode()


def _options(memory: int) -> Any:
    options = re2.Options()
    options.encoding, options.max_mem = re2.Options.Encoding.LATIN1, memory
    options.log_errors = False
    return options


@cache
def _compiled(pattern: str) -> Any:
    return re2.compile(_expanded(pattern), _options(1 << 20))


@cache
def _sieve(patterns: tuple[str, ...]) -> tuple[Any, list[str]]:
    """One automaton for the parts between all gaps. With the gaps, it would grow too large."""
    segments = list(dict.fromkeys(part for pattern in patterns for part in pattern.split(_GAP)))
    sieve = re2.Set.SearchSet(_options(48 << 20))
    for segment in segments:
        sieve.Add(_expanded(segment))
    sieve.Compile()
    return sieve, segments
