"""Reads a log as it was saved or pasted, in pieces of bounded size."""

import codecs
import gzip
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedReader

from imagesmith.model.errors import InputError

_PIECE = 1 << 20
_OVERLAP = 1 << 12  # no message that is looked for is longer
# Colour codes whose escape character was spelled out, or replaced, when the log was copied.
_ESCAPES = re.compile(
    rb"(?:\x1b|\\u001b|\\x1b|\\033|\^\[|\xef\xbf\xbd|\xe2\x90\x9b)\[[0-9;?]*[A-Za-z]"
)
_COLOURS = re.compile(rb"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\(B)")
_ESCAPE_FORMS = (b"\\u001b[", b"\\x1b[", b"\\033[", b"^[[", "\ufffd[".encode(), "␛[".encode())
_ARCHIVES = {  # by first bytes: the format, and the command that unpacks it
    rb"PK\x03\x04": ("zip", "unzip -p"),
    rb"\xfd7zXZ\x00": ("xz", "xzcat"),
    rb"BZh[1-9]1AY&SY": ("bzip2", "bzcat"),
    rb"\x28\xb5\x2f\xfd": ("zstd", "zstdcat"),
    rb"\x04\x22\x4d\x18": ("lz4", "lz4cat"),
    rb"7z\xbc\xaf\x27\x1c": ("7z", "7z e -so"),
}
# What editors, web pages and frames in a terminal put in place of plain characters.
_LOOKALIKES = {
    "\u00a0": " ",
    "\u2018": "'",
    "\u2019": "'",
    "\u201c": '"',
    "\u201d": '"',
    "│": "|",
}


@dataclass(frozen=True)
class Piece:
    """A part of a log, with the number of its first line."""

    text: bytes  # UTF-8, with no colour codes
    first_line: int


def pieces(file: BufferedReader) -> Iterator[Piece]:
    """Yields a log file as cleaned pieces of about 1 MB. Raises InputError if it is damaged.

    Each piece begins with the end of the piece before, so that no message is cut in two.
    """
    tail = b""
    line = 1
    try:
        for block in _blocks(file):
            text = _cleaned(tail + block)
            yield Piece(text, line)
            start = max(len(text) - 2 * _OVERLAP, 0)
            newline = text.find(b"\n", start, len(text) - _OVERLAP)
            if newline >= 0:  # the next piece starts with a whole line, where that is possible
                start = newline + 1
            tail = text[start:]
            line += text.count(b"\n", 0, start)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"The log is damaged: {error}.", "Unpack what is left of it.") from None


def piece_of(text: str) -> Piece:
    """Returns a log that is already in memory as one cleaned piece."""
    return Piece(_cleaned(text.encode(errors="replace")), 1)


def _blocks(file: BufferedReader) -> Iterator[bytes]:
    """Yields the file's text in blocks: unpacked if it is gzip, as UTF-8, and with LF line ends."""
    is_gzip = file.peek(2)[:2] == b"\x1f\x8b"
    source = gzip.GzipFile(fileobj=file) if is_gzip else file
    block = source.read(_PIECE)
    _refuse_archive(block)
    # A log that was rotated in place starts with zeros, which say nothing of its encoding.
    encoding = json.detect_encoding(block) if any(block[:4]) else "utf-8"
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    line_end = None
    while block:
        block = decoder.decode(block).encode()
        if line_end is None:
            line_end = _line_end_of(block)
        yield block.replace(line_end, b"\n")
        block = source.read(_PIECE)


def _refuse_archive(first_block: bytes) -> None:
    """Raises InputError if the log is compressed in a format other than gzip."""
    for magic, (kind, command) in _ARCHIVES.items():
        if re.match(magic, first_block):
            message = f"The log is compressed, as {kind}."
            raise InputError(message, f"Unpack it first: `{command} FILE | imagesmith explain`.")


def _line_end_of(first_block: bytes) -> bytes:
    """Returns the byte that ends the log's lines: CR only if the block has CR and no inner LF.

    In a log that has LF, a lone CR is a progress bar that redraws its line.
    """
    if b"\r" in first_block and b"\n" not in first_block[:-1]:
        return b"\r"
    return b"\n"


def _cleaned(text: bytes) -> bytes:
    """Returns the text without colour codes, and with plain quotes, spaces and line ends."""
    text = _COLOURS.sub(b"", text).replace(b"\r\n", b"\n")
    if any(form in text for form in _ESCAPE_FORMS):
        text = _ESCAPES.sub(b"", text)
    if not text.isascii():
        for fancy, plain in _LOOKALIKES.items():
            text = text.replace(fancy.encode(), plain.encode())
    return text
