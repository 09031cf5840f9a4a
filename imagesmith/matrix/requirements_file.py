"""Reads a pip requirements file."""

import re
from collections.abc import Iterator
from pathlib import Path

from imagesmith.errors import InputError
from imagesmith.matrix import values
from imagesmith.text_files import read_text

_MAX_BYTES, _MAX_FILES = 10_000_000, 100  # one with hashes can be long
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[ =]*(.+)")
_INDEX = re.compile(r"-[if]|--(extra-index-url|index-url|find-links|trusted-host|no-index)")


def read_requirements(path: Path) -> tuple[list[str], list[str]]:
    """The requirements and the constraints, with those of the files that it includes."""
    found: dict[bool, list[str]] = {False: [], True: []}
    for is_constraint, text in _entries(path, False, (), set()):
        found[is_constraint].append(text)
    return found[False], found[True]


def _entries(
    path: Path, constraint: bool, within: tuple[Path, ...], seen: set[tuple[Path, bool]]
) -> Iterator[tuple[bool, str]]:
    if path.resolve() in within:
        raise InputError(f"{path} includes itself.", "Remove that line.")
    if (path.resolve(), constraint) in seen:
        return
    seen.add((path.resolve(), constraint))
    if len(seen) > _MAX_FILES:
        raise InputError(f"{within[0]} includes more than {_MAX_FILES} files.", "Join some.")
    for number, line in _lines(path):
        place = f"{path}:{number}"
        if include := _INCLUDE.fullmatch(line):
            if "://" in include[2]:
                raise InputError(f"{place}: it includes an address.", "Keep a copy beside it.")
            inner = path.parent / include[2].strip("'\"")
            constrains = constraint or "-c" in include[1]
            yield from _entries(inner, constrains, (*within, path.resolve()), seen)
        elif re.match(r"--(require-hashes|only-binary|prefer-binary)\b", line):
            continue  # the lock has hashes, and takes a wheel wherever there is one
        elif _INDEX.match(line):  # the address may hold a password, so it is not repeated
            raise InputError(
                f"{place}: an index cannot be set here, since a lock holds no addresses.",
                "Remove the line, and set IMAGESMITH_INDEX_URL or IMAGESMITH_EXTRA_INDEX_URL.",
            )
        elif line.startswith(("-", ".", "/")) or "://" in line:
            raise InputError(
                f"{place}: only packages from an index can be locked.",
                "Remove the line. A folder of source goes under `extensions` in the matrix.",
            )
        else:
            try:  # the lock holds the hashes
                yield constraint, values.requirement(re.sub(r"\s--hash[ =]\S+", "", line))
            except ValueError as error:
                raise InputError(f"{place}: {error}.", "Correct that line.") from None


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    text = read_text(path, "Name a requirements file.", _MAX_BYTES)
    pending = ""
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        pending += " " + line.removesuffix("\\")
        if not line.endswith("\\"):
            if pending.strip():
                yield number, pending.strip()
            pending = ""
