"""Reads poetry.lock, whose versions, sources and hashes are kept exactly."""

import hashlib
import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from imagesmith.config.lock_entries import LockEntry, direct_requirements, out_of_date
from imagesmith.config.named_indexes import NamedIndexes, poetry_indexes
from imagesmith.config.packages import PYTHONS, Packages, python_versions_marker
from imagesmith.config.poetry_project import PoetryProject
from imagesmith.config.poetry_syntax import (
    Dependency,
    allows,
    dependencies_in,
    with_extras_decided,
)
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.model.errors import InputError

_OLDEST_HASHED_KEYS = ("dependencies", "source", "extras", "dev-dependencies")


def read_poetry_lock(path: Path, project: PoetryProject, machine: str) -> Packages:
    """Returns the locked packages that Poetry would install for the project."""
    lock = read_toml(path)
    with lock.well_formed():
        tables = lock.data.get("package", [])
        uses_pypi = any("source" not in table for table in tables)
    with project.file.well_formed():
        indexes = poetry_indexes(project.file, is_locked=True, uses_pypi=uses_pypi)
        fresh_hashes = _content_hashes(project.file)
    with lock.well_formed():
        format_version = Version(lock.table("metadata").get("lock-version", "0"))
        if format_version.major not in (1, 2):
            message = f"{path} is not in lock format 1 or 2, which imagesmith reads."
            raise InputError(message, "Lock it again with Poetry 2.")
        if lock.table("metadata").get("content-hash") not in fresh_hashes:
            raise out_of_date(path, project.file.path, "poetry lock")
        if format_version >= Version("2.1"):
            markers = _stated_markers(tables, project)
        else:
            markers = _markers_from_the_graph(tables, project, machine)
        packages = indexes.searched + Packages(files=(path,))
        for number, marker in markers.items():
            entry = _entry_of(tables[number], marker, lock)
            if entry.is_ever_needed(machine):
                packages += entry.pin(path) + _source_of(tables[number], indexes)
        names = [dependency.name_with_extras for dependency in project.dependencies]
        return packages + direct_requirements(names, packages)


def _content_hashes(file: TomlFile) -> set[str]:
    """Returns the hash that each release of Poetry would record for this pyproject.toml."""
    project, poetry = file.table("project"), file.table("tool", "poetry")
    oldest = {key: poetry.get(key) for key in _OLDEST_HASHED_KEYS}
    present = {key: poetry[key] for key in (*_OLDEST_HASHED_KEYS, "group") if key in poetry}
    project_keys = ("requires-python", "dependencies", "optional-dependencies")
    standard = {key: project[key] for key in project_keys if key in project}
    contents = []
    if standard:
        content = {"project": standard, "tool": {"poetry": present}}
        contents.append(content)
    else:
        content = {"tool": {"poetry": present}}
    if not standard or "dependencies" not in standard:  # Poetry 1 does not read [project]
        contents.append(oldest | present)
    if groups := file.table("dependency-groups"):  # these count from Poetry 2.3
        contents.append(content | {"dependency-groups": groups})
    texts = [json.dumps(content, sort_keys=True) for content in contents]
    return {hashlib.sha256(text.encode()).hexdigest() for text in texts}


def _stated_markers(tables: Sequence[Any], project: PoetryProject) -> dict[int, str]:
    """Returns the marker of each package in the chosen groups, by its position in the lock."""
    markers = {}
    for number, table in enumerate(tables):
        stated = table.get("markers", {})
        by_group = []
        for group in table["groups"]:
            if canonicalize_name(group) in project.groups:
                by_group.append(stated if isinstance(stated, str) else stated.get(group, ""))
        if not by_group:
            continue
        marker = ""
        if all(by_group):
            marker = " or ".join(f"({text})" for text in dict.fromkeys(by_group))
        markers[number] = with_extras_decided(marker, project.extras)
    return markers


def _markers_from_the_graph(
    tables: Sequence[Any], project: PoetryProject, machine: str
) -> dict[int, str]:
    """Returns the same as `_stated_markers` for an older lock, which has only dependencies."""
    pythons: dict[int, list[str]] = {}
    for python in PYTHONS:
        # The patch release is not known yet, so what any of them needs is installed.
        needed = _Graph(tables, machine, f"{python}.0").walk(project)
        needed |= _Graph(tables, machine, f"{python}.99").walk(project)
        for number in needed.values():
            pythons.setdefault(number, []).append(python)
    return {number: python_versions_marker(pythons[number]) for number in sorted(pythons)}


class _Graph:
    """Follows the dependencies in a lock, for one CPU and Python."""

    def __init__(self, tables: Sequence[Any], machine: str, python: str) -> None:
        self._tables = tables
        self._machine = machine
        self._python = python
        self._candidates: dict[str, list[int]] = {}  # positions in the lock, the best first
        for number in sorted(range(len(tables)), key=self._fitness, reverse=True):
            name = canonicalize_name(tables[number]["name"])
            self._candidates.setdefault(name, []).append(number)

    def walk(self, project: PoetryProject) -> dict[str, int]:
        """Returns the position in the lock of each package that the project needs, by name."""
        needed: dict[str, int] = {}
        visited = set()
        pending = self._holding(project.dependencies, project.extras)
        while pending:
            dependency = pending.pop(0)
            candidates = self._candidates.get(dependency.name)
            if not candidates:  # the lock leaves out what no allowed Python needs
                continue
            number = self._narrow(dependency, candidates)
            if needed.setdefault(dependency.name, number) != number:
                return self.walk(project)  # an earlier choice does not fit, and is now ruled out
            if (number, dependency.name_with_extras) not in visited:
                visited.add((number, dependency.name_with_extras))
                pending += self._dependencies_of(self._tables[number], dependency.extras)
        return needed

    def _fitness(self, number: int) -> tuple[bool, Version]:
        """Ranks a locked release: first by whether it supports the Python, then by version."""
        table = self._tables[number]
        return allows(table.get("python-versions", "*"), self._python), Version(table["version"])

    def _narrow(self, dependency: Dependency, candidates: list[int]) -> int:
        """Rules out the locked releases that a dependency does not allow, and returns the best."""
        if len(candidates) > 1:
            fitting = [number for number in candidates if _fits(self._tables[number], dependency)]
            candidates[:] = fitting or candidates
        return candidates[0]

    def _dependencies_of(self, table: Any, extras: Collection[str]) -> list[Dependency]:
        """Returns what a locked package needs with these extras."""
        of_extras: set[str] = set()
        for extra, texts in table.get("extras", {}).items():
            if canonicalize_name(extra) in extras:
                of_extras.update(map(_name_at_start, texts))
        wanted = []
        for dependency in dependencies_in(table.get("dependencies", {})):
            if dependency.name in of_extras or not dependency.table.get("optional"):
                wanted.append(dependency)
        return self._holding(wanted, extras)

    def _holding(self, dependencies: list[Dependency], extras: Collection[str]) -> list[Dependency]:
        """Returns the dependencies whose markers hold."""
        return [entry for entry in dependencies if entry.holds(extras, self._machine, self._python)]


def _name_at_start(text: str) -> str:
    """Returns the name in text such as `Pillow[xmp] (>=10)`, whose rest may not be standard."""
    return canonicalize_name(Requirement(text.partition("(")[0].partition(";")[0]).name)


def _fits(table: Any, dependency: Dependency) -> bool:
    """Returns True if a locked release has the version and the source that a dependency names."""
    source, wanted = table.get("source", {}), dependency.table
    for key in ("url", "git", "path"):
        if key in wanted:
            return bool(source.get("url") == wanted[key])
    if "source" in wanted and wanted["source"].lower() != source.get("reference", "pypi").lower():
        return False
    return allows(wanted.get("version", "*"), table["version"])


def _entry_of(table: Any, marker: str, lock: TomlFile) -> LockEntry:
    """Converts one [[package]] of the lock."""
    source = table.get("source", {})
    kind, location = source.get("type", "legacy"), ""
    if kind == "git":
        commit = source.get("resolved_reference") or source["reference"]
        location = f"git+{source['url']}@{commit}"
    elif kind in ("url", "file", "directory"):
        location = source["url"]
    elif kind != "legacy":
        raise ValueError(f"{table['name']} has a source of the type '{kind}'")
    files = table.get("files")
    if files is None:  # format 1 keeps them apart
        by_name = lock.table("metadata", "files")
        files = by_name.get(table["name"]) or by_name.get(canonicalize_name(table["name"]), [])
    hashes = [file["hash"] for file in files if file.get("hash")]
    subdirectory = source.get("subdirectory", "")
    return LockEntry(table["name"], table["version"], marker, hashes, location, subdirectory)


def _source_of(table: Any, indexes: NamedIndexes) -> Packages:
    """Ties a locked package to its index. A package with no source is from PyPI."""
    source = table.get("source", {"type": "legacy", "reference": "pypi"})
    if source["type"] != "legacy":
        return Packages()
    return indexes.tie(table["name"], source["reference"])
