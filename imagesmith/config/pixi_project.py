"""Reads a pixi project: its manifest, and its lock if it has one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith._util.text import some
from imagesmith.config import pylock
from imagesmith.config.packages import Packages, name_in
from imagesmith.config.pixi_lock import read_pixi_lock
from imagesmith.config.pixi_manifest import PixiManifest, has_pixi_tables
from imagesmith.config.requirements_file import RequirementsReader
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.frameworks.registry import recipes
from imagesmith.model.errors import InputError

# Returns what a pyproject.toml's standard tables ask for, with these extras and groups.
ReadPyproject = Callable[[TomlFile, Sequence[str], Sequence[str]], Packages]


def manifest_in(folder: Path) -> Path | None:
    """Returns the folder's pixi.toml, or its pyproject.toml if that has pixi's tables."""
    if (folder / "pixi.toml").is_file():
        return folder / "pixi.toml"
    pyproject = folder / "pyproject.toml"
    if pyproject.is_file():
        file = read_toml(pyproject)
        with file.well_formed():
            if has_pixi_tables(file):
                return pyproject
    return None


def read_pixi(
    path: Path,
    chosen: Sequence[str],
    machine: str,
    reader: RequirementsReader,
    read_pyproject: ReadPyproject,
) -> Packages:
    """Returns what `pixi install` would install. `path` is a manifest, or the lock beside it."""
    manifest_path = manifest_in(path.parent) if path.name == "pixi.lock" else path
    if manifest_path is None:
        raise InputError(f"{path} has no pixi.toml beside it.", "Put the project's manifest there.")
    lock = path.with_name("pixi.lock")
    file = read_toml(manifest_path)
    with file.well_formed():
        manifest = PixiManifest(file, chosen, machine)
        request = manifest.request(lock.is_file())
        declared = manifest.from_pypi(reader) + _standard_tables(manifest, read_pyproject)
    packages = Packages(files=(manifest_path,), notices=manifest.notices())
    if not lock.is_file():
        return packages + Packages(conda=(request,)) + declared

    locked = read_pixi_lock(lock, manifest.name, request, machine)
    # pixi leaves a PyPI dependency to conda where it can, so only the locked ones can be compared.
    names = set(map(name_in, locked.locked)) - set(map(name_in, declared.overrides))
    binding = [text for text in declared.requirements if name_in(text) in names]
    if unmet := pylock.unmet(binding, locked, machine):
        message = f"{lock} is out of date: it does not satisfy {some(unmet)}."
        raise InputError(message, "Run `pixi lock`.")
    named = tuple(text for text in binding if "@" not in text and not _may_be_for_cpu(text))
    return packages + replace(locked, requirements=named)


def _may_be_for_cpu(requirement: str) -> bool:
    """Returns True for a framework such as jax, which would get CUDA added if it were asked for."""
    name = name_in(requirement)
    return any(r.gpu_is_optional and r.is_package(name) for r in recipes().values())


def _standard_tables(manifest: PixiManifest, read_pyproject: ReadPyproject) -> Packages:
    """Returns the dependencies under [project], with the extras and groups that are features."""
    file = manifest.file
    if file.path.name != "pyproject.toml":
        return Packages()
    project = dict(file.table("project"))
    extras = [n for n in manifest.feature_names if n in project.get("optional-dependencies", {})]
    groups = [n for n in manifest.feature_names if n in file.table("dependency-groups")]
    if not manifest.has_default_feature:
        project["dependencies"] = []
    project["dynamic"] = []  # pixi reads only what the file itself lists
    standard = replace(file, data=file.data | {"project": project})
    return replace(read_pyproject(standard, extras, groups), python=())
