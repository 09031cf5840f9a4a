"""Reads the files that people write, however their editor or shell has saved them."""

import io
import json
import re
from pathlib import Path

from imagesmith.model.errors import InputError

MAX_BYTES = 1_000_000
NOT_TEXT = "\ufffd"
# Format 1 allows a byte order mark on any line, as joined files have, and DOS's final Ctrl-Z.
_MARKS = re.compile(r"^\ufeff|\x1a+\Z", re.MULTILINE)
_NOT_TEXT_BEFORE_COMMENT = re.compile(f"^[^#\n]*{NOT_TEXT}", re.MULTILINE)


def read_bytes(path: Path, remedy: str, most: int = MAX_BYTES) -> bytes:
    """Returns a file's bytes. Raises InputError if it is unreadable or has more than `most`."""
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
    """Returns a UTF-8 or UTF-16 file as text with LF line ends, or raises InputError.

    A byte that is not text becomes NOT_TEXT, which is allowed only in a # comment.
    """
    data = read_bytes(path, remedy, most)
    text = io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "replace").read()
    if match := _NOT_TEXT_BEFORE_COMMENT.search(text):
        line = text.count("\n", 0, match.end()) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 or UTF-16 text.", "Save it as UTF-8.")
    return _MARKS.sub("", text)
