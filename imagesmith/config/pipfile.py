"""Reads what `pipenv sync` installs from Pipfile.lock, or `pipenv install` from a bare Pipfile."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from packaging.markers import default_environment
from packaging.utils import canonicalize_name

from imagesmith._util.text_files import read_text
from imagesmith.config.lock_entries import (
    LockEntry,
    direct_requirements,
    out_of_date,
    standard_git_address,
)
from imagesmith.config.named_indexes import pipenv_indexes, with_variables
from imagesmith.config.packages import Packages
from imagesmith.config.pyproject import find_key
from imagesmith.config.requirements_file import RequirementsReader, with_marker
from imagesmith.config.toml_file import MAX_BYTES, TomlFile, read_toml
from imagesmith.config.tool_settings import flag_for_each, refuse_other_keys
from imagesmith.model.errors import InputError
from imagesmith.model.versions import series

_SETTINGS = ("source", "requires", "pipenv", "scripts", "pipfile", "build-system", "_meta")
_FOLLOWED = ("allow_prereleases", "cool-down-period", "install_search_all_sources")
_WITHOUT_EFFECT = """
    audit_ignore compile_bytecode disable_pip_input keep_outdated package_name_case
    prefetch_index_manifests pylock_name resolver resolver_backend resolver_timeout_seconds
    sort_pipfile use_default_constraints use_pylock venv_in_project venv_redirect
"""
_PACKAGE_KEYS = "editable extras file git hashes index markers no_binary path ref subdirectory"
_NAMES_IN_LOCK = {"packages": "default", "dev-packages": "develop"}
_USUAL_SOURCE = {"name": "pypi", "url": "https://pypi.org/simple", "verify_ssl": True}


def read_pipfile(
    path: Path, groups: Sequence[str], reader: RequirementsReader, machine: str
) -> Packages:
    """Returns the requirements of a Pipfile. `groups` are categories beside [packages]."""
    file = read_toml(path)
    with file.well_formed():
        indexes = pipenv_indexes(file, file.data.get("source", []), _searches_all(file))
        packages = indexes.searched + _python_of(file.table("requires")) + Packages(files=(path,))
        if file.table("pipenv").get("allow_prereleases"):
            packages += Packages(uv_flags=("--prerelease=allow",))
        if period := file.table("pipenv").get("cool-down-period"):
            packages += Packages(uv_flags=(f"--exclude-newer=P{int(period.rstrip('d'))}D",))
        known_keys = (*_PACKAGE_KEYS.split(), "version", *default_environment())
        for name, table in _chosen_entries(file, groups):
            entry = _entry_of(name, table, file)
            if not entry.is_ever_needed(machine):
                continue
            refuse_other_keys(file, table, known_keys, "Pipenv")
            packages += _kind_of_file(name, table)
            line = _with_extras(name, table)
            if entry.location:
                line += f" @ {standard_git_address(entry.location)}"
                line += f"#subdirectory={entry.subdirectory}" if entry.subdirectory else ""
            elif table.get("version", "*") != "*":
                line += table["version"]
            required = reader.lines([(file.place_of(f"{name} ="), line)], path.parent)
            packages += with_marker(required, entry.marker)
            if "index" in table:
                packages += indexes.tie(name, table["index"])
        return packages


def read_pipfile_lock(path: Path, groups: Sequence[str], machine: str) -> Packages:
    """Returns the packages of a Pipfile.lock, which must agree with any Pipfile beside it."""
    text = read_text(path, "Run `pipenv lock`.", MAX_BYTES)
    try:
        lock = TomlFile(path, text, json.loads(text))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not JSON: {error}.", "Run `pipenv lock`.") from None
    pipfile = read_toml(path.with_name("Pipfile")) if path.with_name("Pipfile").is_file() else None
    searches_all = pipfile is not None and _searches_all(pipfile)
    with lock.well_formed():
        indexes = pipenv_indexes(lock, lock.table("_meta").get("sources", []), searches_all)
        packages = indexes.searched + _python_of(lock.table("_meta", "requires"))
        packages += Packages(files=(path,))
        entries: dict[str, Any] = {}
        for name, table in _chosen_entries(lock, groups):
            entries.setdefault(canonicalize_name(name), table)  # `default` comes first, and wins
        for name, table in entries.items():
            entry = _entry_of(name, table, lock)
            if entry.is_ever_needed(machine):
                packages += entry.pin(path) + _kind_of_file(name, table)
                if "index" in table and not entry.location:
                    packages += indexes.tie(name, table["index"])
        recorded_hash = lock.table("_meta", "hash").get("sha256")
    if pipfile is None:
        return packages
    with pipfile.well_formed():
        if recorded_hash not in _content_hashes(pipfile):
            raise out_of_date(path, pipfile.path, "pipenv lock")
        names = []
        for name, table in _chosen_entries(pipfile, ()):
            names.append(_with_extras(name, table))
    return packages + direct_requirements(names, packages) + Packages(files=(pipfile.path,))


def _searches_all(pipfile: TomlFile) -> bool:
    """Checks the keys under [pipenv], and returns True if any source may serve any package."""
    with pipfile.well_formed():
        settings = pipfile.table("pipenv")
        refuse_other_keys(pipfile, settings, (*_FOLLOWED, *_WITHOUT_EFFECT.split()), "Pipenv")
        return bool(settings.get("install_search_all_sources"))


def _kind_of_file(name: str, table: Any) -> Packages:
    """Returns the flag that has a package built from source, if its table asks for that."""
    return flag_for_each("no-binary", [name] if table.get("no_binary") else [])


def _content_hashes(pipfile: TomlFile) -> set[str]:
    """Returns the hashes that Pipenv would record. Later releases normalise the names first."""
    sources = pipfile.data.get("source", [_USUAL_SOURCE])
    meta = {"_meta": {"sources": sources, "requires": pipfile.table("requires")}}
    as_typed: dict[str, Any] = {"default": {}, "develop": {}}
    for category, table in pipfile.data.items():
        if category not in _SETTINGS:
            as_typed[_NAMES_IN_LOCK.get(category, category)] = table
    normalised = {}
    for category, table in as_typed.items():
        normalised[category] = {canonicalize_name(name): value for name, value in table.items()}
    hashes = set()
    for categories in (as_typed, normalised):
        text = json.dumps(meta | categories, sort_keys=True, separators=(",", ":"))
        hashes.add(hashlib.sha256(text.encode()).hexdigest())
    return hashes


def _chosen_entries(file: TomlFile, groups: Sequence[str]) -> list[tuple[str, Any]]:
    """Returns each package's name and table, from the main category and from `groups`."""
    categories = {}
    for key, table in file.data.items():
        if key in ("dev-packages", "develop"):
            categories["dev"] = table
        elif key in ("packages", "default"):
            categories["default"] = table
        elif key not in _SETTINGS:
            categories[key] = table
    tables = [categories.get("default", {})]
    for group in groups:
        tables.append(categories[find_key(file, group, list(categories), "group")])
    entries = []
    for table in tables:
        for name, value in table.items():
            entries.append((name, {"version": value} if isinstance(value, str) else value))
    return entries


def _entry_of(name: str, table: Any, file: TomlFile) -> LockEntry:
    """Converts a package's table. The result has a version only if the table pins one."""
    markers = [table["markers"]] if table.get("markers") else []
    for variable in default_environment():
        if variable in table:  # such as sys_platform = "== 'linux'"
            markers.append(f"{variable} {table[variable]}")
    marker = " and ".join(f"({text})" for text in markers)
    if table.keys() & {"hg", "svn", "bzr"}:
        message = f"{file.place_of(name)}: {name} is in a repository that is not git."
        raise InputError(message, "Take it from git, or from an index.")
    location = table.get("file") or table.get("path") or ""
    if "git" in table:
        location = "git+" + table["git"].removeprefix("git+")
        if "ref" in table:
            location += f"@{table['ref']}"
    version = table.get("version", "")
    version = version.lstrip("=") if version.startswith("==") else ""
    hashes, subdirectory = table.get("hashes", []), table.get("subdirectory", "")
    return LockEntry(name, version, marker, hashes, with_variables(location, file), subdirectory)


def _with_extras(name: str, table: Any) -> str:
    """Returns NAME, or NAME[EXTRAS] if the package's table asks for extras."""
    if table.get("extras"):
        return f"{name}[{','.join(table['extras'])}]"
    return name


def _python_of(requires: Any) -> Packages:
    """Returns the Python that [requires] names. The lock of an image fixes its patch release."""
    version = requires.get("python_full_version") or requires.get("python_version")
    if not version:
        return Packages()
    if not version[0].isdigit():  # such as >=3.10
        return Packages(python=(version,))
    return Packages(python=(f"=={series(version)}.*",))
