"""Finds many patterns in a log, in time that grows only with its length.

A pattern is a regular expression in lower case. A space stands for any white space or none, and
` ~ ` for a short stretch of the same line. So a message is found however it was wrapped.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    """A short piece of a log, with the number of its line."""

    line: int
    text: str


@dataclass(frozen=True)
class Sighting:
    """One match of a pattern in a log."""

    values: tuple[str, ...]  # of the pattern's groups
    quote: Quote


Sightings = Mapping[str, list[Sighting]]  # by pattern


def find(patterns: Sequence[str], pieces: Iterable[Piece]) -> Sightings:
    """Searches a log, and returns the first few sightings of each pattern that occurs.

    Of the matches of a pattern that have the same values, only the first is kept.
    """
    sieve, segments = _sieve(tuple(patterns))
    by_pattern: dict[str, dict[tuple[str, ...], Sighting]] = {}
    for piece in pieces:
        for view in (_Lines(piece), _Unwrapped(piece)):
            present = {segments[index] for index in sieve.Match(view.text) or ()}
            for pattern in patterns:
                if present.issuperset(pattern.split(_GAP)):
                    _add_sightings(view, pattern, by_pattern.setdefault(pattern, {}))
    return {pattern: list(seen.values()) for pattern, seen in by_pattern.items() if seen}


def sightings_of(patterns: Iterable[str], sightings: Sightings) -> list[Sighting]:
    """Returns the sightings of all these patterns as one list, in the order of the patterns."""
    selected: list[Sighting] = []
    for pattern in patterns:
        selected += sightings.get(pattern, ())
    return selected


def _add_sightings(
    view: "_Lines | _Unwrapped", pattern: str, seen: dict[tuple[str, ...], Sighting]
) -> None:
    """Searches a view for a pattern, and adds each match with new values to `seen`."""
    # Once a value has been read within one line, joined lines are not searched for more: there
    # the same value would have the start of the next line attached.
    wants_more = _compiled(pattern).groups and isinstance(view, _Lines)
    if len(seen) >= _DISTINCT or (seen and not wants_more):
        return
    for match in view.matches(pattern):
        values = tuple(_value_of(group) for group in match.groups())
        if values not in seen and len(seen) < _DISTINCT:
            seen[values] = Sighting(values, view.quote(*match.span()))


def _value_of(group: bytes | None) -> str:
    """Returns what a group matched as text, without white space and cut to a bounded length."""
    without_spaces = b"".join((group or b"").split())
    return without_spaces[:_LONGEST].decode(errors="replace")


class _Lines:
    """A piece of a log, to be searched with its line breaks as they are."""

    def __init__(self, piece: Piece) -> None:
        self._piece = piece
        self.text = piece.text.lower()

    def matches(self, pattern: str) -> Iterator[Any]:
        """Yields the first matches of the pattern."""
        return islice(_compiled(pattern).finditer(self.text), _EXAMINED)

    def quote(self, start: int, end: int) -> Quote:
        """Returns the quote for the match from offset `start` to `end` of `text`."""
        line = self._piece.first_line + self.text.count(b"\n", 0, start)
        return Quote(line, _excerpt(self._piece.text, start, end))


class _Unwrapped:
    """A piece of a log joined into one line, to find messages that a terminal has wrapped.

    Frames and line prefixes are removed. Lines are joined with no space between them, because a
    terminal also wraps in the middle of a word.
    """

    def __init__(self, piece: Piece) -> None:
        self._piece = piece
        unframed = b"\n".join(part.rstrip(b" ") for part in piece.text.split(b" |\n"))
        self._bare = _PREFIX.sub(b"\n", b"\n" + unframed)[1:]
        self.text = self._bare.replace(b"\n", b"").lower()

    def matches(self, pattern: str) -> Iterator[Any]:
        """Yields the matches of the pattern that run over the end of a line.

        A pattern with groups or gaps could match unrelated lines, so for such a pattern the lines
        must also look wrapped: all but the last must be long, and about equally long.
        """
        regex = _compiled(pattern)
        is_fixed_text = not regex.groups and _GAP not in pattern
        for match in islice(regex.finditer(self.text), _EXAMINED):
            end = match.end()
            if regex.groups and match.end(regex.groups) == end - 1:
                end -= 1  # the last byte only marks the end of the value
            widths = self._widths[self._line(match.start()) : self._line(end - 1) + 1]
            if len(widths) < 2:
                continue
            looks_wrapped = min(widths[:-1]) >= max(max(widths) - _WORD, _WORD)
            if looks_wrapped or is_fixed_text:
                yield match

    def quote(self, start: int, end: int) -> Quote:
        """Returns the quote for the match from offset `start` to `end` of `text`."""
        first, last = self._line(start), self._line(end - 1)
        text = _excerpt(self._bare, start + first, end + last)
        return Quote(self._piece.first_line + first, text)

    def _line(self, offset: int) -> int:
        """Returns the index of the original line that holds this offset of `text`."""
        return bisect_right(self._ends, offset)

    @cached_property
    def _ends(self) -> list[int]:
        """Returns the offset in `text` at which each original line ends."""
        return list(accumulate(map(len, self._bare.split(b"\n"))))

    @cached_property
    def _widths(self) -> list[int]:
        """Returns the length of each line as the log has it, with its prefix."""
        return list(map(len, self._piece.text.split(b"\n")))


def _excerpt(text: bytes, start: int, end: int) -> str:
    """Returns the text from `start` to `end`, with what surrounds it on its line, as one line."""
    match = text[start:end]
    end = start + len(match.rstrip())
    start += len(match) - len(match.lstrip())
    # Cut at a space, so that no part of a password is left without the address that marks it.
    *earlier, before = re.split(rb"[\r\n]", text[max(start - _AROUND, 0) : start])
    if not earlier and start > _AROUND:
        before = b"... " + before.partition(b" ")[2]
    after, *later = re.split(rb"[\r\n]", text[end : end + _AROUND])
    if not later and end + _AROUND < len(text):
        after = after.rpartition(b" ")[0] + b" ..."
    excerpt = _PREFIX.sub(b"\n", b"\n" + before) + text[start:end][: 4 * _AROUND] + after
    return " ".join(excerpt.decode(errors="replace").split())


def _to_regex(pattern: str) -> bytes:
    """Returns the ordinary regular expression for a pattern, with its spaces and gaps expanded."""
    segments = [segment.replace(" ", r"\s*") for segment in pattern.split(_GAP)]
    return r"[^\n]{0,160}?".join(segments).encode()


def _options(memory: int) -> Any:
    """Returns the options for RE2 to match bytes, quietly, with at most `memory` bytes."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    options.max_mem = memory
    options.log_errors = False
    return options


@cache
def _compiled(pattern: str) -> Any:
    """Returns the pattern as a compiled RE2 expression."""
    return re2.compile(_to_regex(pattern), _options(1 << 20))


@cache
def _sieve(patterns: tuple[str, ...]) -> tuple[Any, list[str]]:
    """Returns an RE2 set that tells in one pass which segments occur, and those segments.

    A segment is a part of a pattern between its gaps. With the gaps, the set would grow too large.
    """
    segments = []
    for pattern in patterns:
        segments += pattern.split(_GAP)
    segments = list(dict.fromkeys(segments))
    sieve = re2.Set.SearchSet(_options(48 << 20))
    for segment in segments:
        sieve.Add(_to_regex(segment))
    sieve.Compile()
    return sieve, segments
