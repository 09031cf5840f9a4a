"""From a program's arguments to the words that a flag would have."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from imagesmith import paths
from imagesmith.errors import InputError

Word = str | int
Words = Word | Iterable[Word] | None
File = str | os.PathLike[str]
Files = File | Iterable[File] | None


def words(name: str, given: Words | Files) -> tuple[str, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping):
        return tuple(_word(name, each) for each in given)
    return () if given is None else (_word(name, given),)


def word(name: str, given: Word | File | None) -> str | None:
    return None if given is None else _word(name, given)


def required(name: str, given: File) -> str:
    return _word(name, given)


def files(name: str, given: Files) -> tuple[Path, ...]:
    return tuple(paths.expanded(text).absolute() for text in words(name, given))


def file(name: str, given: File | None) -> Path | None:
    return next(iter(files(name, word(name, given))), None)


def positive(name: str, given: int) -> int:
    if type(given) is not int or given < 1:
        raise InputError(f"{name}: {given!r} is not a whole number above 0.", "Give one.")
    return given


def _word(name: str, given: object) -> str:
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
