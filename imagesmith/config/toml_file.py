"""Reads a TOML file, and finds the line of a value for errors."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imagesmith._util.addresses import masked
from imagesmith._util.text_files import read_text
from imagesmith.model.errors import InputError

MAX_BYTES = 50_000_000  # a lock can be long
_ODD_SPACE_OUTSIDE_QUOTES = re.compile("[^#\"']*[\u00a0\u2007\u202f\u200b]")


@dataclass(frozen=True)
class TomlFile:
    """A parsed TOML or JSON file, with its text."""

    path: Path
    text: str
    data: dict[str, Any]

    def table(self, *keys: str) -> Any:
        """Returns the table under the nested `keys`, or an empty table if there is none."""
        table = self.data
        for key in keys:
            table = table.get(key, {})
        return table

    def place_of(self, value: str) -> str:
        """Returns PATH:LINE for the first line that has `value`, or only the path if none has."""
        position = self.text.find(value)
        if position < 0:
            return str(self.path)
        line = self.text.count("\n", 0, position) + 1
        return f"{self.path}:{line}"

    def place_of_key(self, key: str) -> str:
        """Returns PATH:LINE for the first line that sets `key`, or starts a table of that name."""
        match = re.search(rf"(?<![\w-]){re.escape(key)}[\"']?[ \t]*[=\].]", self.text)
        return self.place_of(match[0] if match else key)

    @contextmanager
    def well_formed(self) -> Iterator[None]:
        """Turns the errors that a missing key or a wrong value causes into an InputError."""
        try:
            yield
        except (TypeError, AttributeError, KeyError, ValueError) as error:
            problem = f"the key {error} is missing" if isinstance(error, KeyError) else error
            message = masked(f"{self.path} has a value of the wrong kind: {problem}.")
            raise InputError(message, "Correct that file.") from None


def read_toml(path: Path) -> TomlFile:
    """Reads a TOML file, or raises InputError."""
    text = read_text(path, "Name a TOML file.", MAX_BYTES)
    try:
        return TomlFile(path, text, tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML: {error}.", _remedy_for(text)) from None


def _remedy_for(text: str) -> str:
    """Names what pasting has left in a file that is not TOML. Its own tool refuses that too."""
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith("```"):
            return f"Remove the Markdown fence in line {number}."
        if _ODD_SPACE_OUTSIDE_QUOTES.match(line):
            return f"Line {number} has a no-break or invisible space. Type a plain space there."
    return "Correct that file."
