"""Turns a program's arguments into the words that flags would have, and OSError into ours."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from imagesmith._util import paths
from imagesmith._util.text import suggest
from imagesmith.model.errors import InputError, as_error

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")
Word = str | int
Words = Word | Iterable[Word] | None
File = str | os.PathLike[str]
Files = File | Iterable[File] | None
_MAY_BE_EMPTY = ("reason", "password", "image", "target", "old", "new", "reference")


def words(name: str, given: Words | Files) -> tuple[str, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
        return tuple(word(name, each) for each in given)
    return () if given is None else (word(name, given),)


def command_line(name: str, line: str) -> list[str]:
    from imagesmith.config import values  # slow to import

    try:
        return values.command_line(line)
    except ValueError as error:
        raise InputError(f"{name}: {error}.", "Quote it as a shell would take it.") from None


def files(name: str, given: Files) -> tuple[Path, ...]:
    return tuple(paths.expanded(text).absolute() for text in words(name, given))


def positive(name: str, given: int) -> int:
    if type(given) is not int or given < 1:
        raise InputError(f"{name}: {given!r} is not a whole number above 0.", "Give one.")
    return given


def word(name: str, given: object) -> str:
    if isinstance(given, float):
        remedy = "Give it as a string: as a number, 3.10 is 3.1."
        raise InputError(f"{name}: {given} is a float.", remedy)
    if isinstance(given, os.PathLike):
        return os.fsdecode(given)
    if not isinstance(given, str | int) or isinstance(given, bool) or "\0" in str(given):
        raise InputError(
            f"{name}: {given!r} is not a word or a number.",
            "Give it as the flag takes it, such as 'torch==2.9.1'.",
        )
    return str(given)


def file(name: str, given: File) -> Path:
    return paths.expanded(word(name, given)).absolute()


def engine_name(given: str | None) -> str:
    return word("engine", given or os.environ.get("IMAGESMITH_ENGINE") or "auto")


def one_of(name: str, given: str, choices: Sequence[str]) -> str:
    if given not in choices:
        raise InputError(f"{name}: there is no '{given}'.", suggest(str(given), choices))
    return given


def command(function: Callable[_Arguments, _Answer]) -> Callable[_Arguments, _Answer]:
    """Refuses an empty value, which an unset variable gives, and would switch a check off."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Answer:
        for name, value in keywords.items():
            if isinstance(value, str) and not value.strip() and name not in _MAY_BE_EMPTY:
                flag = f"--{name.replace('_', '-')}"
                raise InputError(f"{flag} is empty.", "Give it a value, or leave it out.")
        return function(*arguments, **keywords)

    return with_host_errors(call)


def with_host_errors(function: Callable[_Arguments, _Answer]) -> Callable[_Arguments, _Answer]:
    """Makes what the system refuses a HostError."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Answer:
        try:
            return function(*arguments, **keywords)
        except OSError as error:
            raise as_error(error) from error

    return call
