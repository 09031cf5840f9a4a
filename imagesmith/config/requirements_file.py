"""Reads the lines of pip's requirements format, in a file or in a list of a matrix."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from imagesmith._util import paths
from imagesmith._util.addresses import masked
from imagesmith._util.text_files import read_text
from imagesmith.config.indexes import index_at
from imagesmith.config.packages import ListedHashes, Packages, hash_in_address, name_in
from imagesmith.model.errors import InputError, Problems

_MAX_BYTES, _MAX_FILES = 10_000_000, 100  # one with hashes can be long
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tgz", ".tar.bz2")
_NAME, _EXTRAS = r"[A-Za-z0-9][\w.-]*", r"\[[\w.,\s-]*\]"
_LOCATED = re.compile(
    rf"(?:(?P<name>{_NAME})\s*(?P<extras>{_EXTRAS})?\s*@\s*)?"
    rf"(?P<place>.+?)(?P<last>{_EXTRAS})?(?:\s*(?P<marker>(?<=\s);.*|;\s.*))?"
)
_INDEX_OPTIONS = ("index_url", "extra_index_urls", "find_links")
# The lock takes a wheel wherever there is one, and builds as it must.
_PASSED_OVER = {"prefer_binary", "features_enabled"}
_HASH = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_GIT_COMMIT = re.compile(r"git\+\S+@[0-9a-f]{40}\b")
_NO_ISOLATION = re.compile(r"(^|\s)--no-build-isolation\b")

ReadFolder = Callable[[Path, tuple[str, ...]], Packages]  # a package's source, and its extras


class RequirementsReader:
    """A relative path starts from the file that has it, or else from `root`."""

    def __init__(self, root: Path, problems: Problems, read_folder: ReadFolder) -> None:
        self._root, self._problems, self._read_folder = root, problems, read_folder
        self._seen: set[tuple[Path, bool]] = set()
        self._within: list[Path] = []
        self._hash_check: _HashCheck | None = None  # for the list of lines that is being read

    def file(self, path: Path, constrains: bool = False) -> Packages:
        import pip_requirements_parser as pip  # slow to import

        if path.resolve() in self._within:
            raise InputError(f"{path} includes itself.", "Remove that line.")
        if (path.resolve(), constrains) in self._seen:
            return Packages()
        self._seen.add((path.resolve(), constrains))
        if len(self._seen) > _MAX_FILES:
            message = f"{(self._within or [path])[0]} includes more than {_MAX_FILES} files."
            raise InputError(message, "Join some.")
        text = read_text(path, "Name a requirements file.", _MAX_BYTES)
        lines = pip.preprocess("\n".join(map(str.rstrip, text.splitlines())))
        self._within.append(path.resolve())
        found = self.lines(
            (
                (f"{path}:{line.line_number}", line.line)
                for line in lines
                if not isinstance(line, pip.CommentLine)
            ),
            path.parent,
            constrains,
        )
        self._within.pop()
        return found + Packages(files=(path,))

    def lines(
        self, lines: Iterable[tuple[str, str]], folder: Path, constrains: bool = False
    ) -> Packages:
        """Each line comes with its place, for errors. No error repeats a line's password."""
        outer_check = self._hash_check
        check = self._hash_check = outer_check or _HashCheck()
        found = Packages()
        for place, line in lines:
            with self._problems.gathering():
                try:
                    found += self._line(place, line, folder, constrains, check)
                except ValueError as error:
                    message = masked(f"{place}: {error}.")
                    raise InputError(message, "Correct the lines that are named.") from None
        self._hash_check = outer_check
        if outer_check is None and check.is_on:
            check.report(found, self._problems)
            found += Packages(fully_hashed=(*found.requirements, *found.unnamed))
        return found

    def _line(
        self, place: str, line: str, folder: Path, constrains: bool, check: "_HashCheck"
    ) -> Packages:
        line = _NO_ISOLATION.sub("", re.sub(r"\$\{(\w+)\}", _variable, line)).strip()
        text, options = _split(line)
        hashes = _checked_hashes(options.pop("hashes", ()))
        if options.pop("require_hashes", False) or hashes:
            check.is_on = True
        found = Packages()
        for each in filter(None, [text, *options.pop("editables", ())]):
            packages, is_folder = self._requirement(each, folder)
            if is_folder and hashes:
                raise ValueError("a folder has no hash")
            if not is_folder:
                (requirement,) = packages.requirements or packages.unnamed
                packages += _hashes_of(requirement, hashes, place)
                if not constrains:
                    check.lines.append((place, requirement))
            found += packages
        if constrains:
            found = Packages(constraints=found.requirements, listed_hashes=found.listed_hashes)
        for kind in ("requirements", "constraints"):
            for name in options.pop(kind, ()):
                if "://" in name:
                    raise ValueError("it includes an address; keep a copy of that file beside it")
                found += self.file(folder / name, constrains or kind == "constraints")
        for kind in _INDEX_OPTIONS:
            given = options.pop(kind, [])
            for address in [given] if isinstance(given, str) else given:
                start = folder if "://" in address or (folder / address).exists() else self._root
                is_default, is_flat = kind == "index_url", kind == "find_links"
                found += index_at(address, start, default=is_default, flat=is_flat)
        return found + Packages(uv_flags=_uv_flags(options))

    def _requirement(self, text: str, folder: Path) -> tuple[Packages, bool]:
        try:
            parsed = Requirement(text)
            if not (parsed.url or parsed.name.endswith(_ARCHIVES)):
                return Packages(requirements=(str(parsed),)), False
        except InvalidRequirement:
            pass
        parts = _LOCATED.fullmatch(text)
        place = parts["place"] if parts else ""
        if not parts or not (re.search(r"[/\\]|^\.|^file:", place) or place.endswith(_ARCHIVES)):
            if not (folder / place).is_dir():
                raise ValueError(f"{text!r} is not a requirement such as 'pillow>=10'")
            assert parts
        egg = re.search(rf"[#&]egg=({_NAME})({_EXTRAS})?[^&]*", place)
        name = parts["name"] or (egg[1] if egg else "")
        extras = parts["extras"] or parts["last"] or (egg and egg[2]) or ""
        place = re.sub(r"egg=[^&]*&?", "", place).rstrip("#&") if egg else place
        fragment = ""
        if place.startswith("file:") and hash_in_address(place):
            place, _, fragment = place.partition("#")
        if "://" in place and not place.startswith("file:"):
            address = _checked(place)
        elif (path := self._path(place, folder)).is_dir():
            outer_check, self._hash_check = self._hash_check, None  # its files are not this one
            try:
                found = self._read_folder(path, tuple(re.findall(r"[\w.-]+", extras)))
            finally:
                self._hash_check = outer_check
            return with_marker(found, (parts["marker"] or "").lstrip("; ")), True
        else:
            address = path.as_uri() + (f"#{fragment}" if fragment else "")
        if (file := unquote(urlsplit(address).path).rpartition("/")[2]).endswith(".whl"):
            name = name or parse_wheel_filename(file)[0]
        if not name:
            return Packages(unnamed=(f"{address}{extras}",)), False
        named = Requirement(f"{name}{extras} @ {address} {parts['marker'] or ''}".strip())
        return Packages(requirements=(str(named),)), False

    def _path(self, place: str, folder: Path) -> Path:
        if place.startswith("file:"):
            place = unquote(place.removeprefix("file:").removeprefix("//"))
        relative = paths.expanded(place.replace("\\", "/"))
        for path in (folder / relative, self._root / relative):
            if path.is_file() or is_package_folder(path):
                return path.resolve()
        raise ValueError(f"{place} is neither a file, nor a folder with pyproject.toml or setup.py")


@dataclass
class _HashCheck:
    """pip's rule for a file and the files that it includes: if one line has a hash, all need one.

    The user's own folders and git commits need none, since they have no file to hash.
    """

    is_on: bool = False
    lines: list[tuple[str, str]] = field(default_factory=list)  # each place, with its requirement

    def report(self, packages: Packages, problems: Problems) -> None:
        """Adds a problem for each line that has no hash, or that pins no version."""
        hashed = {_subject(listed.requirement) for listed in packages.listed_hashes}
        pinned = set()
        for text in (*packages.requirements, *packages.constraints):
            if re.match(r"[^;]*(==[^;*]*($|[;,])|@)", text):
                pinned.add(name_in(text))
        remedy = "Pin and hash every line, as `uv pip compile --generate-hashes` does."
        for place, text in self.lines:
            if hash_in_address(text) or _GIT_COMMIT.search(text):
                continue
            if ";" in text and text not in packages.unnamed:
                continue  # whether its marker holds shows only when an image is locked
            subject = _subject(text)
            if subject not in hashed:
                message = f"{place}: {subject} has no --hash, and this file requires hashes."
                problems.add(masked(message), remedy)
            elif subject not in pinned and text not in packages.unnamed:
                problems.add(f"{place}: {subject} has a hash, but is not pinned with ==.", remedy)


def _subject(text: str) -> str:
    """Returns the name in a requirement. An address that names no package is returned as it is."""
    return text if re.match(r"[\w+]+://", text) else name_in(text)


def _checked_hashes(texts: Iterable[str]) -> tuple[str, ...]:
    """Returns the values of a line's --hash options in lower case, or raises ValueError."""
    hashes = tuple(text.lower() for text in texts)
    if not all(map(_HASH.fullmatch, hashes)):
        raise ValueError("--hash takes sha256, sha384 or sha512, a colon, and the whole digest")
    return hashes


def _hashes_of(requirement: str, hashes: tuple[str, ...], place: str) -> Packages:
    """Returns the hashes that a line lists for its requirement."""
    if not hashes:
        return Packages()
    if re.search(r"(^|@ )git\+", requirement):
        raise ValueError("a git repository has no hash; pin its commit instead")
    return Packages(listed_hashes=(ListedHashes(requirement, hashes, place),))


def is_package_folder(path: Path) -> bool:
    return any((path / name).is_file() for name in ("pyproject.toml", "setup.py"))


def with_marker(found: Packages, marker: str) -> Packages:
    """Makes each requirement hold only where the marker does."""

    def marked(text: str) -> str:
        parsed = Requirement(text)
        both = f"({parsed.marker}) and ({marker})" if parsed.marker else marker
        parsed.marker = None
        return str(Requirement(f"{parsed} ; {both}"))

    return replace(found, requirements=tuple(map(marked, found.requirements))) if marker else found


def _variable(found: re.Match[str]) -> str:
    if found[1] not in os.environ:
        raise ValueError(f"the variable {found[1]} is not set")
    return os.environ[found[1]]


def _split(line: str) -> tuple[str, dict[str, Any]]:
    """Returns a line's requirement, and its options."""
    if not re.search(r"(^|\s)-", line):
        return line, {}
    import pip_requirements_parser as pip

    try:
        text, parsed, rest = pip.get_line_parser()(line)
    except (pip.OptionParsingError, ValueError):
        raise ValueError("pip has no such option") from None
    options = {name: value for name, value in vars(parsed).items() if value}
    for kind in options.keys() & {"requirements", "constraints", "editables"}:
        options[kind][-1] = " ".join([options[kind][-1], *rest])  # a name may have spaces
        rest = []
    if rest:
        raise ValueError("it has words after its options")
    return text, options


def _checked(address: str) -> str:
    scheme = address.partition("://")[0]
    if scheme not in ("http", "https", "git+http", "git+https", "git+ssh", "git+file"):
        raise ValueError(f"{scheme} addresses cannot be locked; use https, git+https or git+ssh")
    return address


def _uv_flags(options: dict[str, Any]) -> tuple[str, ...]:
    flags = ["--prerelease=allow"] if options.pop("pre", None) else []
    flags += ["--no-index"] if options.pop("no_index", None) else []
    flags += [f"--allow-insecure-host={host}" for host in options.pop("trusted_hosts", ())]
    for kind in ("no_binary", "only_binary"):
        for name in re.findall(r"[^,\s]+", ",".join(options.pop(kind, ()))):
            flags.append(f"--{kind.replace('_', '-')}={name}")
    if others := sorted(options.keys() - _PASSED_OVER):
        raise ValueError(f"--{others[0].replace('_', '-').rstrip('s')} cannot be locked")
    return tuple(flags)
