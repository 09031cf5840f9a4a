"""Reads a project as release 0.1.0 did, so that `--locked` still builds what its locks pin.

That release read one file of a folder, and none of Poetry's, PDM's or Pipenv's settings.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith._util.network import TORCH_INDEX
from imagesmith.config import pylock
from imagesmith.config.indexes import with_torch_build
from imagesmith.config.packages import Index, Packages
from imagesmith.config.project import ProjectReader, python_version_file
from imagesmith.config.project_files import LISTS, lock_of
from imagesmith.config.pyproject import declares_dependencies, workspace_of
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.config.uv_settings import UvSettings
from imagesmith.model.errors import InputError

_INDEXES = ("index", "index-url", "extra-index-url", "find-links")
_WITHOUT_A_LOCK = ("constraint-dependencies", "prerelease", "exclude-newer", "no-binary-package")


class FirstReader(ProjectReader):
    """Reads projects by the rules of release 0.1.0."""

    def project(self, folder: Path, extras: Sequence[str], groups: Sequence[str]) -> Packages:
        """Returns what the folder's one main file asks for."""
        self._images = replace(self._images, is_locked=True)  # sources go by Python 3.12
        path = _main_file(folder)
        if path.name in ("pyproject.toml", "setup.py"):
            packages = self._read_standard_package(path, extras, groups)
        else:
            packages = self._read_list(path, extras, groups)
        return python_version_file(folder) + packages

    def settle(self, packages: Packages) -> Packages:
        """Takes only torch's build from PyTorch's index. Its nightlies are an ordinary index."""
        indexes = []
        for index in packages.indexes:
            indexes.append(replace(index, priority="high") if index.priority == "low" else index)
        for folder in packages.torch_folders:
            address = f"{packages.torch_index or TORCH_INDEX}/{folder.name}"
            if folder.has_prereleases and folder.serves == "main":
                packages = replace(packages, index_url=address)
            elif folder.has_prereleases:
                indexes.append(Index(address, folder.packages, explicit=bool(folder.packages)))
        packages = replace(packages, indexes=tuple(indexes), torch_folders=(), uv_settings=())
        return with_torch_build(replace(packages, prefers_wheels=False), self._machine)

    def _uv_settings(self, file: TomlFile) -> UvSettings:
        """Returns the few settings of uv that were read for a pyproject.toml."""
        keys = ["override-dependencies"]
        if not lock_of(file.path.parent):
            keys += [*_INDEXES, *_WITHOUT_A_LOCK]
        root = workspace_of(file)
        return super()._uv_settings(file).only(keys, root.path.parent)

    def _settings_of_uv_pip(self, folder: Path) -> Packages:
        """Returns only the indexes in the folder's own uv.toml."""
        if not (folder / "uv.toml").is_file():
            return Packages()
        settings = UvSettings(folder, None, for_pip=False).only(_INDEXES, folder)
        return settings.for_resolving(lambda texts: Packages())

    def _default_groups(self, file: TomlFile) -> list[str]:
        """Returns the default groups only if they are listed by name."""
        if file.table("tool", "uv").get("default-groups") == "all":
            return []
        return super()._default_groups(file)

    def _other_settings(self, folder: Path, declared: Packages) -> Packages:
        """Returns no setting of PDM's."""
        return Packages()


def _main_file(folder: Path) -> Path:
    """Returns the file that release 0.1.0 read, or raises InputError if there is none."""
    pyproject = folder / "pyproject.toml"
    if pyproject.is_file():
        file = read_toml(pyproject)
        with file.well_formed():
            keys = {*file.table("project"), *file.table("project").get("dynamic", ())}
            if declares_dependencies(file) and "dependencies" in keys:
                return pyproject
    for name in ("pylock.toml", *LISTS, "pyproject.toml", "setup.py"):
        path = folder / name
        if path.is_file() and not (name == "pylock.toml" and pylock.is_our_export(path)):
            return path
    raise InputError(f"{folder} has no file that lists packages.", "Name another folder.")
