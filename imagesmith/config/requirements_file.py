"""Reads a pip requirements file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imagesmith._util.text_files import read_text
from imagesmith.config import values
from imagesmith.model.errors import InputError

_MAX_BYTES, _MAX_FILES = 10_000_000, 100  # one with hashes can be long
_INDEX_OPTIONS = {"index_url", "extra_index_urls", "find_links", "trusted_hosts", "no_index"}
# The lock has hashes, and takes a wheel wherever there is one.
_KNOWN_OPTIONS = {
    "requirements",
    "constraints",
    "hashes",
    "require_hashes",
    "only_binary",
    "prefer_binary",
}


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
    for place, requirement, options in _lines(path):
        if requirement:
            try:
                yield constraint, values.requirement(requirement)
            except ValueError as error:
                raise InputError(f"{place}: {error}.", "Correct that line.") from None
        for kind in ("requirements", "constraints"):
            for name in options.get(kind, ()):
                if "://" in name:
                    raise InputError(f"{place}: it includes an address.", "Keep a copy beside it.")
                constrains = constraint or kind == "constraints"
                yield from _entries(path.parent / name, constrains, (*within, path.resolve()), seen)


def _lines(path: Path) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yields each line's place, requirement and options. No error repeats a line's password."""
    import pip_requirements_parser as pip  # slow to import

    parse = pip.get_line_parser()
    text = read_text(path, "Name a requirements file.", _MAX_BYTES)
    for line in pip.preprocess("\n".join(map(str.rstrip, text.splitlines()))):
        if isinstance(line, pip.CommentLine):
            continue
        place = f"{path}:{line.line_number}"
        try:
            requirement, parsed, rest = parse(line.line)
        except (pip.OptionParsingError, ValueError):
            raise InputError(f"{place}: pip has no such option.", "Correct that line.") from None
        options = {name: value for name, value in vars(parsed).items() if value}
        if options.keys() & _INDEX_OPTIONS:
            raise InputError(
                f"{place}: an index cannot be set here, since a lock holds no addresses.",
                "Remove the line, and set IMAGESMITH_INDEX_URL or IMAGESMITH_EXTRA_INDEX_URL.",
            )
        if options.keys() - _KNOWN_OPTIONS or requirement[:1] in (".", "/") or "://" in requirement:
            raise InputError(
                f"{place}: only packages from an index can be locked.",
                "Remove the line. A folder of source goes under `extensions` in the matrix.",
            )
        for kind in options.keys() & {"requirements", "constraints"}:
            options[kind][-1] = " ".join([options[kind][-1], *rest])  # a name may have spaces
        yield place, requirement, options
