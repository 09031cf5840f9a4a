"""Reads what an extension's source says about itself. None of it is run on the host."""

import configparser
import tomllib
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from imagesmith._util import paths
from imagesmith._util.addresses import masked
from imagesmith.config import values
from imagesmith.config.extras import Extension
from imagesmith.config.matrix_entries import ExtensionEntry
from imagesmith.config.packages import name_in
from imagesmith.config.requirements_file import is_package_folder
from imagesmith.config.setup_script import setup_arguments
from imagesmith.model.errors import InputError


def read_extension(entry: ExtensionEntry, matrix_folder: Path) -> Extension:
    """Reads an entry of `extensions`, which names a folder or a package on the index."""
    if "://" in entry.source or entry.source.startswith("-"):
        message = masked(f"extensions: {entry.source} is neither a folder nor a package's name.")
        raise InputError(message, "List it under `pip`: CUDA source is compiled there too.")
    extension = Extension(
        name=entry.name or "",
        folder=None,
        frameworks=entry.framework,
        build_requires=entry.build_requires,
        env=tuple(entry.env.items()),
    )
    folder = matrix_folder / paths.expanded(entry.source)
    looks_like_a_path = entry.source.startswith((".", "~")) or "/" in entry.source
    if looks_like_a_path or folder.is_dir():
        return _with_folder(extension, folder, entry.source)
    try:
        requirement = values.requirement(entry.source)
    except ValueError as error:
        raise InputError(f"extensions: {error}.", "Name a package, or a folder.") from None
    return replace(extension, name=name_in(requirement), requirement=requirement)


def _with_folder(extension: Extension, folder: Path, as_typed: str) -> Extension:
    """Adds the name, the dependencies and the build tools that the folder's files state."""
    if not is_package_folder(folder):
        raise InputError(
            f"The extension {folder} has no pyproject.toml or setup.py.",
            "Name a folder that pip could install.",
        )
    pyproject, settings = folder / "pyproject.toml", {}
    try:
        if pyproject.is_file():
            settings = tomllib.loads(pyproject.read_text("utf-8-sig"))
        project = settings.get("project", {})
        dependencies = tuple(map(values.requirement, project.get("dependencies", ())))
        tools = tuple(map(values.requirement, settings.get("build-system", {}).get("requires", ())))
        name = extension.name or project.get("name") or _name_for_setuptools(folder)
        if name:
            name = canonicalize_name(name, validate=True)
    except (ValueError, SyntaxError, TypeError, AttributeError, configparser.Error) as error:
        raise InputError(f"Cannot read the extension {folder}: {error}.", "Correct it.") from None
    if not name:
        raise InputError(
            f"The extension {folder} does not state its name.",
            f"Give it in the matrix: {{source: {as_typed}, name: PACKAGE}}.",
        )
    build_requires = (*tools, *extension.build_requires)
    return replace(
        extension,
        name=name,
        folder=folder,
        dependencies=dependencies,
        build_requires=build_requires,
    )


def _name_for_setuptools(folder: Path) -> str | None:
    """Returns the package's name as setup.py spells it out, or else as setup.cfg gives it."""
    config = configparser.ConfigParser(interpolation=None)
    config.read(folder / "setup.cfg", "utf-8")
    if (folder / "setup.py").is_file():
        arguments = setup_arguments((folder / "setup.py").read_bytes()) or {}
        if isinstance(arguments.get("name"), str):
            return str(arguments["name"])
    return config.get("metadata", "name", fallback=None)
