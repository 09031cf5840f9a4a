"""Reads the files that people write, however their editor or shell has saved them."""

import codecs
from pathlib import Path

from imagesmith.errors import InputError

MAX_BYTES = 1_000_000

_MARKS = {  # UTF-32's start with UTF-16's
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def wide_encoding(head: bytes) -> str | None:
    """That of UTF-16 or UTF-32 text, by its mark or else by its zeros."""
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
        return marked
    even, odd = head[:200:2], head[1:200:2]
    if odd.count(0) > len(odd) * 0.8 and 0 not in even:
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) * 0.8 and 0 not in odd else None


def read_bytes(path: Path, remedy: str, most: int = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(most + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", remedy) from None
    if len(data) > most:
        message = f"{path} is larger than {most / 1e6:g} MB."
        raise InputError(message, "Check that it is the right file.")
    return data


def read_text(path: Path, remedy: str, most: int = MAX_BYTES) -> str:
    """Lines end in LF. Another encoding passes in comments alone, so no guess changes a value."""
    data = read_bytes(path, remedy, most)
    text = data.decode(wide_encoding(data) or "utf-8", errors="replace")
    # Files that were joined have a mark each, and DOS ends one with Ctrl-Z.
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")
    if "\0" in text or "\ufffd" in text:
        for number, line in enumerate(text.split("\n"), 1):
            if "\0" in line or "\ufffd" in _without_comment(line):
                message = f"{path}:{number}: this is not UTF-8 or UTF-16 text."
                raise InputError(message, "Save the file as UTF-8.")
    return text


def _without_comment(line: str) -> str:
    """A line with a quote before its `#` is kept whole."""
    before = f" {line}".partition(" #")[0]
    return line if "'" in before or '"' in before else before
