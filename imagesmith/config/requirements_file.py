"""Reads the lines of pip's requirements format, in a file or in a list of a matrix."""

import itertools
import os
import re
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import parse_wheel_filename

from imagesmith._util import paths
from imagesmith._util.addresses import masked
from imagesmith._util.text_files import read_text
from imagesmith.config.hash_options import HashCheck, checked_hashes, hashes_of
from imagesmith.config.indexes import index_at
from imagesmith.config.packages import PYTHONS, Packages, applies, hash_in_address, name_in
from imagesmith.model.errors import InputError, Problems

_MAX_BYTES = 10_000_000  # a file with hashes can be long
_MAX_FILES = 100
_ARCHIVES = (".whl", ".tar.gz", ".zip", ".tgz", ".tar.bz2")
_NAME = r"[A-Za-z0-9][\w.-]*"
_EXTRAS = r"\[[\w.,\s-]*\]"
# [NAME[EXTRAS] @] PATH_OR_ADDRESS[EXTRAS] [; MARKER]
_WITH_LOCATION = re.compile(
    rf"(?:(?P<name>{_NAME})\s*(?P<extras>{_EXTRAS})?\s*@\s*)?"
    rf"(?P<location>.+?)(?P<last_extras>{_EXTRAS})?(?:\s*(?P<marker>(?<=\s);.*|;\s.*))?"
)
_EGG = re.compile(rf"[#&]egg=({_NAME})({_EXTRAS})?[^&]*")
_IGNORED_OPTIONS = {"features_enabled"}  # it changes how pip works, and no package
_RELEASE_CONTROL = re.compile(r"(?:^|\s)--(all-releases|only-final)[=\s]\s*(\S+)")
_NO_ISOLATION = re.compile(r"(^|\s)--no-build-isolation\b")
_CONFIG_SETTING = re.compile(
    r"""\s(?:--config-settings?[=\s]|-C)\s*((?:"[^"]*"|'[^']*'|[^\s"'])+)"""
)

ReadFolder = Callable[[Path, tuple[str, ...]], Packages]  # a package's source, and its extras


@dataclass(frozen=True, repr=False)  # the address may hold credentials
class _DirectRequirement:
    """A requirement that is given by a path or an address. A part that it lacks is empty."""

    location: str
    name: str
    extras: str  # with their brackets
    marker: str  # with its semicolon


class RequirementsReader:
    """Reads requirements. A relative path starts from the file that has it, or else from `root`."""

    def __init__(self, root: Path, problems: Problems, read_folder: ReadFolder) -> None:
        self._root = root
        self._problems = problems
        self._read_folder = read_folder
        self._read_files: set[tuple[Path, bool]] = set()
        self._open_files: list[Path] = []  # each includes the next
        self._hash_check: HashCheck | None = None  # for the outermost lines that are being read

    def file(self, path: Path, constrains: bool = False) -> Packages:
        """Reads a requirements file, or with `constrains` a constraints file, with its includes.

        A file that was read before adds nothing.
        """
        import pip_requirements_parser as pip  # slow to import

        if path.resolve() in self._open_files:
            raise InputError(f"{path} includes itself.", "Remove that line.")
        if (path.resolve(), constrains) in self._read_files:
            return Packages()
        self._read_files.add((path.resolve(), constrains))
        if len(self._read_files) > _MAX_FILES:
            outermost = self._open_files[0] if self._open_files else path
            raise InputError(f"{outermost} includes more than {_MAX_FILES} files.", "Join some.")
        text = read_text(path, "Name a requirements file.", _MAX_BYTES)
        lines = []
        for line in pip.preprocess("\n".join(map(str.rstrip, text.splitlines()))):
            if not isinstance(line, pip.CommentLine):
                lines.append((f"{path}:{line.line_number}", line.line))
        self._open_files.append(path.resolve())
        packages = self.lines(lines, path.parent, constrains)
        self._open_files.pop()
        return packages + Packages(files=(path,))

    def lines(
        self, lines: Iterable[tuple[str, str]], folder: Path, constrains: bool = False
    ) -> Packages:
        """Reads lines in pip's format, each given as its place (for errors) and its text.

        A bad line is added to the problems, without any password that it holds.
        """
        outer_check = self._hash_check
        check = self._hash_check = outer_check or HashCheck()
        packages = Packages()
        for place, line in lines:
            with self._problems.gathering():
                try:
                    packages += self._read_line(place, line, folder, constrains, check)
                except ValueError as error:
                    message = masked(f"{place}: {error}.")
                    raise InputError(message, "Correct the lines that are named.") from None
        self._hash_check = outer_check
        if outer_check is None and check.is_on:
            check.report(packages, self._problems)
            packages += Packages(fully_hashed=(*packages.requirements, *packages.unnamed))
        return packages

    def _read_line(
        self, place: str, line: str, folder: Path, constrains: bool, check: HashCheck
    ) -> Packages:
        """Reads the requirement and the options of one line, or raises ValueError."""
        line = re.sub(r"\$\{(\w+)\}", _variable_value, line)
        settings = [shlex.split(word)[0] for word in _CONFIG_SETTING.findall(line)]
        line = _CONFIG_SETTING.sub("", line)
        release_flags = _release_flags(line)
        line = _RELEASE_CONTROL.sub("", line)
        text, options = _split_options(_NO_ISOLATION.sub("", line).strip())
        hashes = checked_hashes(options.pop("hashes", ()))
        if options.pop("require_hashes", False) or hashes:
            check.is_on = True
        prefers_wheels = options.pop("prefer_binary", False)
        packages = Packages()
        for requirement_text in filter(None, [text, *options.pop("editables", ())]):
            required, is_folder = self._read_requirement(requirement_text, folder)
            if required.is_empty and not is_folder:  # it is for another system
                return Packages()
            packages += required + _config_settings(required, is_folder, settings)
            if is_folder and hashes:
                raise ValueError("a folder has no hash")
            if not is_folder:
                (requirement,) = required.requirements or required.unnamed
                packages += hashes_of(requirement, hashes, place)
                if not constrains:
                    check.lines.append((place, requirement))
        if settings and not packages.config_settings:
            raise ValueError("--config-settings needs a package's name, as in NAME @ ADDRESS")
        if constrains:
            packages = Packages(
                constraints=packages.requirements, listed_hashes=packages.listed_hashes
            )
        packages += self._take_includes(options, folder, constrains)
        if text and options.keys() & {"index_url", "extra_index_urls", "find_links"}:
            notice = f"{place}: pip would pass over an index after a requirement. It is used."
            packages += Packages(notices=(notice,), keeps_pypi=True)
        packages += self._take_indexes(options, folder)
        flags = (*_uv_flags(options), *release_flags)
        return packages + Packages(uv_flags=flags, prefers_wheels=prefers_wheels)

    def _take_includes(self, options: dict[str, Any], folder: Path, constrains: bool) -> Packages:
        """Removes -r and -c from `options`, and reads the files that they name."""
        packages = Packages()
        for kind in ("requirements", "constraints"):
            for name in options.pop(kind, ()):
                if "://" in name:
                    raise ValueError("it includes an address; keep a copy of that file beside it")
                packages += self.file(folder / name, constrains or kind == "constraints")
        return packages

    def _take_indexes(self, options: dict[str, Any], folder: Path) -> Packages:
        """Removes -i, --extra-index-url and -f from `options`, and returns those indexes."""
        packages = Packages()
        for kind in ("index_url", "extra_index_urls", "find_links"):
            locations = options.pop(kind, [])
            if isinstance(locations, str):
                locations = [locations]
            for location in locations:
                is_from_folder = "://" in location or (folder / location).exists()
                start = folder if is_from_folder else self._root
                is_default, is_flat = kind == "index_url", kind == "find_links"
                packages += index_at(location, start, default=is_default, flat=is_flat)
        return packages

    def _read_requirement(self, text: str, folder: Path) -> tuple[Packages, bool]:
        """Reads a name, an address or a path. The second result is True for a package's folder."""
        if by_name := _requirement_by_name(text):
            return Packages(requirements=(by_name,)), False
        direct = _parse_direct(text, folder)
        location = direct.location
        if "://" in location and not location.startswith("file:"):
            _require_known_scheme(location)
            return _at_address(location, direct), False
        fragment = ""
        if location.startswith("file:") and hash_in_address(location):
            location, separator, fragment = location.partition("#")
            fragment = separator + fragment
        path = self._find_path(location, folder)
        if path.is_dir():
            return self._read_package_folder(path, direct), True
        return _at_address(path.as_uri() + fragment, direct), False

    def _read_package_folder(self, path: Path, direct: _DirectRequirement) -> Packages:
        """Returns a folder that is to be installed, and what it needs, under the line's marker."""
        outer_check = self._hash_check
        self._hash_check = None  # the folder's own files are not part of this one
        try:
            packages = self._read_folder(path, tuple(re.findall(r"[\w.-]+", direct.extras)))
        finally:
            self._hash_check = outer_check
        return with_marker(packages, direct.marker.lstrip("; "))

    def _find_path(self, location: str, folder: Path) -> Path:
        """Returns the file or the package's folder that a path or a file: address names."""
        if location.startswith("file:"):
            location = unquote(location.removeprefix("file:").removeprefix("//"))
        relative = paths.expanded(location.replace("\\", "/"))
        for path in (folder / relative, self._root / relative):
            if path.is_file() or is_package_folder(path):
                return path.resolve()
        message = f"{location} is neither a file, nor a folder with pyproject.toml or setup.py"
        raise ValueError(message)


def is_package_folder(path: Path) -> bool:
    """Returns True if `path` is a folder with a pyproject.toml or a setup.py."""
    return (path / "pyproject.toml").is_file() or (path / "setup.py").is_file()


def with_marker(packages: Packages, marker: str) -> Packages:
    """Adds a marker to each requirement, so that it holds only where the marker does."""
    if not marker:
        return packages
    if (packages.folders or packages.unnamed) and not _holds_on_linux(marker):
        packages = replace(packages, folders=(), unnamed=())  # these cannot carry a marker
    marked = []
    for requirement in map(Requirement, packages.requirements):
        both = f"({requirement.marker}) and ({marker})" if requirement.marker else marker
        requirement.marker = None
        marked.append(str(Requirement(f"{requirement} ; {both}")))
    return replace(packages, requirements=tuple(marked))


def _holds_on_linux(marker: str) -> bool:
    """Returns True if a marker holds in any image."""
    requirement = Requirement(f"any ; {marker}")
    systems = itertools.product(("x86_64", "aarch64"), PYTHONS)
    return any(applies(requirement, machine, python) for machine, python in systems)


def _config_settings(required: Packages, is_folder: bool, settings: list[str]) -> Packages:
    """Returns a line's --config-settings for its package, or nothing if the name is not known."""
    if not settings or required.unnamed:
        return Packages()
    if not all("=" in setting for setting in settings):
        raise ValueError("--config-settings takes KEY=VALUE")
    if is_folder:
        names = [package.name for package in required.folders[-1:]]  # after those that it needs
    else:
        names = [name_in(required.requirements[0])]
    return Packages(config_settings=tuple(itertools.product(names, settings)))


def _requirement_by_name(text: str) -> str | None:
    """Returns a requirement such as `pillow>=10` in normal form, or None for a path or address."""
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return None
    if requirement.url or requirement.name.endswith(_ARCHIVES):
        return None
    return str(requirement)


def _parse_direct(text: str, folder: Path) -> _DirectRequirement:
    """Splits a requirement with a path or an address into its parts, or raises ValueError."""
    match = _WITH_LOCATION.fullmatch(text)
    if not (match and _is_location(match["location"], folder)):
        raise ValueError(f"{text!r} is not a requirement such as 'pillow>=10'")
    location = match["location"]
    name = match["name"] or ""
    extras = match["extras"] or match["last_extras"] or ""
    if egg := _EGG.search(location):
        name = name or egg[1]
        extras = extras or egg[2] or ""
        location = re.sub(r"egg=[^&]*&?", "", location).rstrip("#&")
    return _DirectRequirement(location, name, extras, match["marker"] or "")


def _is_location(text: str, folder: Path) -> bool:
    """Returns True if `text` looks like a path or an address, or names a folder in `folder`."""
    if re.search(r"[/\\]|^\.|^file:", text) or text.endswith(_ARCHIVES):
        return True
    return (folder / text).is_dir()


def _at_address(address: str, direct: _DirectRequirement) -> Packages:
    """Returns the requirement for an address. A wheel's file name gives a missing package name."""
    name = direct.name
    file_name = unquote(urlsplit(address).path).rpartition("/")[2]
    if not name and file_name.endswith(".whl"):
        name = parse_wheel_filename(file_name)[0]
    if not name:
        unnamed = Packages(unnamed=(f"{address}{direct.extras}",))
        return with_marker(unnamed, direct.marker.lstrip("; "))
    requirement = Requirement(f"{name}{direct.extras} @ {address} {direct.marker}".strip())
    return Packages(requirements=(str(requirement),))


def _variable_value(match: re.Match[str]) -> str:
    """Returns the value of the environment variable in a match of ${NAME}."""
    if match[1] not in os.environ:
        raise ValueError(f"the variable {match[1]} is not set")
    return os.environ[match[1]]


def _split_options(line: str) -> tuple[str, dict[str, Any]]:
    """Returns a line's requirement, and its options under the names that pip gives them."""
    if not re.search(r"(^|\s)-", line):
        return line, {}
    import pip_requirements_parser as pip  # slow to import

    try:
        text, parsed, other_words = pip.get_line_parser()(line)
    except (pip.OptionParsingError, ValueError):
        raise ValueError("it has an option that imagesmith cannot follow") from None
    options = {name: value for name, value in vars(parsed).items() if value}
    for kind in options.keys() & {"requirements", "constraints", "editables"}:
        options[kind][-1] = " ".join([options[kind][-1], *other_words])  # a path may have spaces
        other_words = []
    if other_words:
        raise ValueError("it has words after its options")
    return text, options


def _require_known_scheme(address: str) -> None:
    """Raises ValueError unless an address is of a kind that can be locked."""
    scheme = address.partition("://")[0]
    if scheme not in ("http", "https", "git+http", "git+https", "git+ssh", "git+file"):
        raise ValueError(f"{scheme} addresses cannot be locked; use https, git+https or git+ssh")


def _release_flags(line: str) -> list[str]:
    """Translates --all-releases and --only-final, which the parser lacks, to uv's flags."""
    flags = []
    for option, names in _RELEASE_CONTROL.findall(line):
        mode = "allow" if option == "all-releases" else "disallow"
        for name in names.split(","):
            if name == ":all:":
                flags.append(f"--prerelease={mode}")
            else:
                flags.append(f"--prerelease-package={name_in(name)}={mode}")
    return flags


def _uv_flags(options: dict[str, Any]) -> tuple[str, ...]:
    """Translates pip's remaining options to uv's flags. Raises ValueError for any that has none."""
    flags = []
    if options.pop("pre", None):
        flags.append("--prerelease=allow")
    if options.pop("no_index", None):
        flags.append("--no-index")
    for host in options.pop("trusted_hosts", ()):
        flags.append(f"--allow-insecure-host={host}")
    for kind in ("no_binary", "only_binary"):
        for name in re.findall(r"[^,\s]+", ",".join(options.pop(kind, ()))):
            flags.append(f"--{kind.replace('_', '-')}={name}")
    if unknown := sorted(options.keys() - _IGNORED_OPTIONS):
        raise ValueError(f"--{unknown[0].replace('_', '-').rstrip('s')} cannot be locked")
    return tuple(flags)
