"""Keeps the start and the end of a log, for the questions that come up after it has been read."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property

from imagesmith.diagnose.explain.log_file import Piece
from imagesmith.diagnose.explain.matching import Quote, find, sightings_of

_TRACEBACK = b"Traceback (most recent call last)"
_LAST_LINES = 30
_LINES_TO_GUESS_FROM = 80
_LONGEST_LINE = 400
_MOST_BYTES = 1 << 16  # of the ending
_PACKAGE_FOLDER = re.compile(rb"(?:site|dist)-packages[/\\]+([A-Za-z]\w*)[/\\]")


class LogEnds:
    """The first and the last piece of a log. For all but a very long log, they are the whole."""

    def __init__(self) -> None:
        self._pieces: list[Piece] = []

    def keep_from(self, pieces: Iterable[Piece]) -> Iterator[Piece]:
        """Yields all the pieces, and keeps the first and the last."""
        for piece in pieces:
            self._pieces[1:] = [piece]
            yield piece

    @cached_property
    def ending(self) -> Piece:
        """Returns the part that tells how the program ended: its tracebacks, or its last lines."""
        if not self._pieces:
            return Piece(b"", 1)
        text = self._pieces[-1].text
        earliest = max(len(text) - _MOST_BYTES, 0)
        start = text.find(_TRACEBACK, earliest)
        if start < 0:
            last_lines = text[earliest:].split(b"\n")[-_LAST_LINES:]
            start = len(text) - len(b"\n".join(last_lines))
        return Piece(text[start:], self._pieces[-1].first_line + text.count(b"\n", 0, start))

    def last_lines(self) -> list[Quote]:
        """Returns the log's last lines, each cut to a length that can be quoted."""
        if not self._pieces:
            return []
        piece = self._pieces[-1]
        lines = piece.text.rsplit(b"\n", _LINES_TO_GUESS_FROM)[-_LINES_TO_GUESS_FROM:]
        first_number = piece.first_line + piece.text.count(b"\n") + 1 - len(lines)
        quotes = []
        for number, line in enumerate(lines, first_number):
            if len(line) > _LONGEST_LINE:  # cut at a space, so that no part of a password is left
                line = line[:_LONGEST_LINE].rpartition(b" ")[0]
            quotes.append(Quote(number, " ".join(line.decode(errors="replace").split())))
        return quotes

    def packages_in_traceback(self) -> list[str]:
        """Lists the Python packages that the last error passes through, the innermost first."""
        folders = _PACKAGE_FOLDER.findall(self.ending.text)
        names = [folder.decode().lower().replace("_", "-") for folder in reversed(folders)]
        return list(dict.fromkeys(names))

    def version_of(self, package: str) -> tuple[str, Quote] | None:
        """Returns the version that the log gives for a package, with its line, or None.

        The name may have a suffix for its build, as in cupy-cuda12x or faiss-gpu.
        """
        name = re.escape(package).replace(r"\-", "[-_]")
        suffixes = r"(?:[-_](?:gpu|lang|cu\d+|cuda\w*))*"
        separator = r"(?:\sversion|\.__version__)?(?:==|[\t\x20:=-]+)v?"
        pattern = rf"(?:^|[^\w-]){name}{suffixes}{separator}(\d+\.\d+(?:\.\w+)*(?:\+[\w.]+)?)"
        for sighting in sightings_of([pattern], find([pattern], self._pieces)):
            return sighting.values[0].removesuffix(".dist"), sighting.quote
        return None
