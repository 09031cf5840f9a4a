"""Reads the indexes that Poetry, PDM and Pipenv list by name as a project's sources."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

from packaging.utils import canonicalize_name

from imagesmith._util.index_settings import PYPI_ADDRESS, read_index_settings, with_login
from imagesmith._util.network import PYPI, checked_address
from imagesmith.config.indexes import index_at
from imagesmith.config.packages import Index, Packages, Priority
from imagesmith.config.toml_file import TomlFile
from imagesmith.model.errors import InputError

_VARIABLE = re.compile(r"\$\{(\w+)\}|\$([A-Z_][A-Z0-9_]*)")


class NamedIndexes:
    """The addresses of a project's sources, by name in lower case."""

    def __init__(self, file: TomlFile, addresses: dict[str, str], searched: Packages) -> None:
        self._file = file
        self._addresses = addresses
        self.searched = searched  # the indexes for packages that name no source

    def tie(self, package: str, source: str) -> Packages:
        """Returns the settings that make a package come only from the source of this name."""
        if source.lower() not in self._addresses:
            message = f"{self._file.place_of(package)}: no source is named '{source}'."
            raise InputError(message, "Add that source.")
        address = self._addresses[source.lower()]
        name = canonicalize_name(package)
        if not PYPI_ADDRESS.fullmatch(address):
            if self.searched.index_url == address.rstrip("/") and not self.searched.keeps_pypi:
                return Packages()
            return index_at(address, self._file.path.parent, packages=(name,), explicit=True)
        if not (self.searched.index_url or self.searched.indexes or self.searched.torch_folders):
            return Packages()
        hosts_main_index = checked_address(read_index_settings(None).main or PYPI)
        return Packages(indexes=(Index(hosts_main_index, (name,), explicit=True),))


def poetry_indexes(file: TomlFile, is_locked: bool, uses_pypi: bool = False) -> NamedIndexes:
    """Reads [[tool.poetry.source]]. A primary source replaces PyPI, unless PyPI is listed too.

    A lock names the source of every package, so with `is_locked` no extra index is searched.
    `uses_pypi` says that the lock has packages from PyPI, which older Poetry always searched.
    """
    addresses = {"pypi": PYPI}
    primary, supplemental = [], []
    for source in file.table("tool", "poetry").get("source", []):
        name = source["name"].lower()
        if name != "pypi":
            prefix = "POETRY_HTTP_BASIC_" + re.sub(r"\W", "_", name).upper()
            user = os.environ.get(f"{prefix}_USERNAME", "")
            password = os.environ.get(f"{prefix}_PASSWORD", "")
            addresses[name] = with_login(source["url"], user, password)
        priority = source.get("priority", "secondary" if source.get("secondary") else "primary")
        if priority in ("primary", "default"):
            primary.append(addresses[name])
        elif priority in ("supplemental", "secondary"):
            supplemental.append(addresses[name])
        elif priority != "explicit":
            raise ValueError(f"'{priority}' is not the priority of a source")

    folder = file.path.parent
    searched = Packages()
    keeps_pypi = uses_pypi or any(map(PYPI_ADDRESS.fullmatch, [*primary, *supplemental]))
    if primary and not keeps_pypi:
        searched = index_at(primary.pop(), folder, default=True)
    if is_locked:
        return NamedIndexes(file, addresses, Packages(index_url=searched.index_url))
    for address in primary:
        searched += index_at(address, folder)
    for address in supplemental:
        searched += index_at(address, folder, priority="low")
    return NamedIndexes(file, addresses, searched)


def pipenv_indexes(file: TomlFile, sources: Sequence[Any], searches_all: bool) -> NamedIndexes:
    """Reads a Pipfile's [[source]] entries.

    Only the first serves packages that name no index, unless `searches_all` is set.
    """
    addresses = {}
    for source in sources:
        addresses[source.get("name", "").lower()] = with_variables(source["url"], file)
    searched = Packages()
    if sources:
        searched = index_at(with_variables(sources[0]["url"], file), file.path.parent, default=True)
    if searches_all:
        for address in list(addresses.values())[1:]:
            searched += index_at(address, file.path.parent, priority="low")
    return NamedIndexes(file, {"pypi": PYPI} | addresses, searched)


def pdm_indexes(file: TomlFile, required: Sequence[str]) -> Packages:
    """Reads [[tool.pdm.source]]. `required` names the packages that the project asks for."""
    folder = file.path.parent
    packages = Packages()
    for source in file.table("tool", "pdm").get("source", []):
        url = source["url"].replace("${PROJECT_ROOT}", folder.resolve().as_posix().lstrip("/"))
        user = with_variables(source.get("username", ""), file)
        password = with_variables(source.get("password", ""), file)
        address = with_login(with_variables(url, file), user, password)
        is_flat = source.get("type") == "find_links"
        is_explicit = _excludes_all_others(source, file)
        tied = _included_names(source.get("include_packages", []), required)
        if tied:
            packages += index_at(address, folder, packages=tied, explicit=True, flat=is_flat)
        if not is_explicit:
            is_main = source["name"] == "pypi"
            priority: Priority = "high" if is_flat else "normal"
            packages += index_at(address, folder, default=is_main, flat=is_flat, priority=priority)
    return replace(packages, indexes=tuple(dict.fromkeys(packages.indexes)))


def _excludes_all_others(source: Any, file: TomlFile) -> bool:
    """Returns True if a source of PDM's serves only the packages that it includes.

    Raises InputError for patterns that depend on which indirect dependencies there will be.
    """
    excluded = source.get("exclude_packages", [])
    if not excluded:
        return False
    if excluded != ["*"] or any(map(_is_pattern, source.get("include_packages", []))):
        raise InputError(
            f"{file.place_of('exclude_packages')}: imagesmith cannot follow this exclude_packages.",
            'Set it to ["*"], and list whole names under include_packages.',
        )
    return True


def _included_names(patterns: Sequence[str], required: Sequence[str]) -> tuple[str, ...]:
    """Returns the whole names among `patterns`, and the `required` names that match a pattern."""
    names: list[str] = []
    for pattern in patterns:
        if _is_pattern(pattern):
            names += [name for name in required if fnmatchcase(name, pattern)]
        else:
            names.append(canonicalize_name(pattern))
    return tuple(names)


def _is_pattern(text: str) -> bool:
    """Returns True if `text` has a wildcard."""
    return bool(re.search(r"[*?\[]", text))


def with_variables(text: str, file: TomlFile) -> str:
    """Fills in ${NAME} and $NAME from the environment. Raises InputError if ${NAME} is not set."""

    def value(match: re.Match[str]) -> str:
        """Returns a variable's value. A bare $NAME that is not set may be part of a password."""
        if match[1] and match[1] not in os.environ:
            message = f"{file.place_of(match[0])}: the variable {match[1]} is not set."
            raise InputError(message, "Set it.")
        return os.environ.get(match[1] or match[2], match[0])

    return _VARIABLE.sub(value, text)
