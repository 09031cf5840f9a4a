"""Reads the settings of uv that steer which packages a project gets, and how they are built."""

import json
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from imagesmith._util.index_settings import uv_reads_project_settings, with_uv_login
from imagesmith.config.indexes import index_at
from imagesmith.config.packages import Packages
from imagesmith.config.requirements_file import RequirementsReader
from imagesmith.config.toml_file import TomlFile, read_toml

_LEFT_TO_UV = ("exclude-dependencies", "exclude-newer-package", "resolution")


def workspace_settings(root: TomlFile, reader: RequirementsReader) -> Packages:
    """Returns the constraints, overrides, indexes and options of a workspace's root."""
    uv = root.table("tool", "uv")

    def read(texts: list[str]) -> tuple[str, ...]:
        """Reads requirements, so that an error names their line."""
        lines = [(root.place_of(text), text) for text in texts]
        return reader.lines(lines, root.path.parent).requirements

    overrides = uv.get("override-dependencies", [])
    for_uv = {key: uv[key] for key in _LEFT_TO_UV if key in uv}
    if scoped := [entry for entry in overrides if isinstance(entry, dict)]:
        for_uv["override-dependencies"] = scoped
    flags = [f"--{key}={uv[key]}" for key in ("prerelease", "exclude-newer") if key in uv]
    flags += [f"--no-binary={name}" for name in uv.get("no-binary-package", [])]
    return folder_settings(root.path.parent) + Packages(
        constraints=read(uv.get("constraint-dependencies", [])),
        overrides=read([entry for entry in overrides if not isinstance(entry, dict)]),
        uv_flags=tuple(flags),
        uv_settings=tuple(f"{key} = {_as_toml(value)}" for key, value in for_uv.items()),
    )


def folder_settings(folder: Path) -> Packages:
    """Returns the indexes and build settings in the folder's uv.toml, or else pyproject.toml."""
    if not uv_reads_project_settings():
        return Packages()
    if (folder / "uv.toml").is_file():
        file = read_toml(folder / "uv.toml")
        settings, packages = file.data, Packages(files=(file.path,))
    elif (folder / "pyproject.toml").is_file():
        file = read_toml(folder / "pyproject.toml")
        settings, packages = file.table("tool", "uv"), Packages()
    else:
        return Packages()
    with file.well_formed():
        for index in settings.get("index", []):
            if not index.get("explicit"):
                packages += index_entry(index, folder, ())
        for address in settings.get("extra-index-url", []):
            packages += index_at(address, folder)
        for address in settings.get("find-links", []):
            packages += index_at(address, folder, flat=True)
        if "index-url" in settings:
            packages += index_at(settings["index-url"], folder, default=True)
        packages += _config_settings("", settings.get("config-settings", {}))
        for name, table in settings.get("config-settings-package", {}).items():
            packages += _config_settings(canonicalize_name(name), table)
    return packages


def index_entry(index: Any, folder: Path, packages: tuple[str, ...]) -> Packages:
    """Reads one [[index]] entry. If `packages` are given, the index serves only those."""
    return index_at(
        with_uv_login(index),
        folder,
        packages=packages,
        default=bool(index.get("default")),
        explicit=bool(packages),
        flat=index.get("format") == "flat",
        priority="high",
    )


def _config_settings(package: str, table: Any) -> Packages:
    """Returns the settings for a package's build backend. A list repeats its key."""
    settings = []
    for key, values in table.items():
        for value in values if isinstance(values, list) else [values]:
            if not isinstance(value, str) or not f"{key}{value}".isprintable():
                raise TypeError(f"the config setting '{key}' is not one line of text")
            settings.append((package, f"{key}={value}"))
    return Packages(config_settings=tuple(settings))


def _as_toml(value: Any) -> str:
    """Returns a value as TOML on one line."""
    if isinstance(value, dict):
        pairs = [f"{_as_toml(key)} = {_as_toml(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
