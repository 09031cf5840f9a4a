"""Prints text, tables and JSON. Ids and tags are never cut or wrapped."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path

from imagesmith._util.addresses import masked
from imagesmith._util.text import one_line, printable

VERDICT_STYLES = {
    "certified": "bold green",
    "inspected": "cyan",
    "built": "cyan",
    "jit-only": "bold yellow",
    "failed": "bold red",
    "withdrawn": "red",
    "error": "bold magenta",
}
SCAN_STYLES = {
    "native": "green",
    "jit-only": "yellow",
    "unsupported": "red",
    "unknown": "magenta",
    "error": "magenta",
}

_MOST_ITEMS_TO_INDENT = 500  # indenting takes many times as long, and nobody reads so much
_MOST_PIECES_TO_STYLE = 2000  # more take seconds


def show_json(answer: object) -> None:
    """Prints an answer of the API, or a dict, as the one object of --json."""
    fields = answer if isinstance(answer, dict) else vars(answer)
    indent: int | None = 2
    for value in fields.values():
        if isinstance(value, tuple) and len(value) > _MOST_ITEMS_TO_INDENT:
            indent = None
    print(masked(json.dumps({"schema": 1, **fields}, default=_to_json, indent=indent)))


def _to_json(value: object) -> object:
    """Converts a time, a path or a dataclass to a value that `json` can write."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Path):
        return str(value)
    return vars(value)


def say(text: str = "", style: str = "") -> None:
    """Prints the text on stdout. The style, such as "bold red", applies only in a terminal."""
    say_pieces([(text, style)])


def say_lines(lines: Sequence[str]) -> None:
    """Prints each of the lines on stdout, with no style."""
    say("\n".join(lines))


def say_pieces(pieces: Sequence[tuple[str, str]]) -> None:
    """Prints pieces of text one after another, each with its style, and then a line break."""
    from rich.console import Console  # slow to import
    from rich.text import Text

    console = Console(highlight=False)
    if console.is_terminal and len(pieces) < _MOST_PIECES_TO_STYLE:
        safe_pieces = [(printable(text), style) for text, style in pieces]
        console.print(Text.assemble(*safe_pieces), soft_wrap=True)
    else:
        print(printable("".join(text for text, _style in pieces)))


def show_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    styles: Mapping[str, str] = VERDICT_STYLES,
) -> None:
    """Prints the rows in aligned columns. `styles` gives the style of a cell by the cell's text."""
    rows = [list(map(one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    pieces = [(text, "bold") for text in _pad_cells(header, widths)]
    for row in rows:
        pieces.append(("\n", ""))
        for text, padded_text in zip(row, _pad_cells(row, widths), strict=True):
            pieces.append((padded_text, styles.get(text, "")))
    say_pieces(pieces)


def _pad_cells(row: Sequence[str], widths: Sequence[int]) -> list[str]:
    """Pads each cell to its column's width and a gap, but leaves no spaces at the row's end."""
    cells = []
    for index, text in enumerate(row):
        if any(row[index + 1 :]):
            text = text.ljust(widths[index] + 2)
        cells.append(text)
    return cells
