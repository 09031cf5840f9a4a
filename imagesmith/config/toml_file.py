"""Reads a TOML file, and finds the line of a value for errors."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from imagesmith._util.addresses import masked
from imagesmith._util.text_files import read_text
from imagesmith.model.errors import InputError

_MAX_BYTES = 50_000_000  # a lock can be long


@dataclass(frozen=True)
class TomlFile:
    path: Path
    text: str
    data: dict[str, Any]

    def table(self, *keys: str) -> Any:
        """Returns an empty one if it is absent."""
        found = self.data
        for key in keys:
            found = found.get(key, {})
        return found

    def place_of(self, value: str) -> str:
        """Names the file, and the first line that has the value."""
        at = self.text.find(value)
        return f"{self.path}:{self.text.count(chr(10), 0, at) + 1}" if at >= 0 else str(self.path)

    @contextmanager
    def well_formed(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, AttributeError, KeyError, ValueError) as error:
            problem = f"the key {error} is missing" if isinstance(error, KeyError) else error
            message = masked(f"{self.path} has a value of the wrong kind: {problem}.")
            raise InputError(message, "Correct that file.") from None


def read_toml(path: Path) -> TomlFile:
    text = read_text(path, "Name a TOML file.", _MAX_BYTES)
    try:
        return TomlFile(path, text, tomllib.loads(text))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not TOML: {error}.", "Correct that file.") from None
