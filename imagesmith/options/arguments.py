"""Converts the values that a program passes into the strings and paths that flags would give.

In each function, `name` is the name of the argument, for the error message.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.text import suggest
from imagesmith.model.errors import InputError

Word = str | int
Words = Word | Iterable[Word] | None
File = str | os.PathLike[str]
Files = File | Iterable[File] | None


def word(name: str, value: object) -> str:
    """Converts a string, a whole number or a path to a string. Refuses any other value."""
    if isinstance(value, float):
        remedy = "Give it as a string: as a number, 3.10 is 3.1."
        raise InputError(f"{name}: {value} is a float.", remedy)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if not isinstance(value, str | int) or isinstance(value, bool) or "\0" in str(value):
        raise InputError(
            f"{name}: {value!r} is not a word or a number.",
            "Give it as the flag takes it, such as 'torch==2.9.1'.",
        )
    return str(value)


def optional_word(name: str, value: object) -> str | None:
    """Converts a value to a string as `word` does, but lets None through."""
    if value is None:
        return None
    return word(name, value)


def words(name: str, value: object) -> tuple[str, ...]:
    """Converts one value, or a list of values, to a tuple of strings. None gives an empty tuple."""
    if value is None:
        return ()
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping):
        return tuple(word(name, item) for item in value)
    return (word(name, value),)


def file(name: str, value: object) -> Path:
    """Converts a value to an absolute path, with `~` expanded."""
    return paths.expanded(word(name, value)).absolute()


def optional_file(name: str, value: object) -> Path | None:
    """Converts a value to an absolute path as `file` does, but lets None through."""
    if value is None:
        return None
    return file(name, value)


def files(name: str, value: object) -> tuple[Path, ...]:
    """Converts one value, or a list of values, to a tuple of absolute paths."""
    return tuple(file(name, text) for text in words(name, value))


def positive(name: str, value: object) -> int:
    """Returns the value if it is a whole number above 0. Raises an InputError otherwise."""
    if type(value) is not int or value < 1:
        raise InputError(f"{name}: {value!r} is not a whole number above 0.", "Give one.")
    return value


def one_of(name: str, value: str, choices: Sequence[str]) -> str:
    """Returns the value if it is among `choices`. Otherwise the error suggests the nearest."""
    if value not in choices:
        raise InputError(f"{name}: there is no '{value}'.", suggest(value, choices))
    return value


def command_line(name: str, line: str) -> list[str]:
    """Splits a command line into words, as a shell would."""
    from imagesmith.config import values  # slow to import

    try:
        return values.command_line(line)
    except ValueError as error:
        raise InputError(f"{name}: {error}.", "Quote it as a shell would take it.") from None


def engine_name(engine: str | None) -> str:
    """Returns the name of the engine to use: the argument, else IMAGESMITH_ENGINE, else `auto`."""
    return word("engine", engine or os.environ.get("IMAGESMITH_ENGINE") or "auto")
