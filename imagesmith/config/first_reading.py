"""Reads a project as release 0.1.0 did, so that `--locked` still builds what its locks pin.

That release read one file of a folder, and none of Poetry's, PDM's or Pipenv's settings.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith.config import pylock
from imagesmith.config.packages import Packages
from imagesmith.config.project import ProjectReader, python_version_file
from imagesmith.config.project_files import LISTS
from imagesmith.config.pyproject import declares_dependencies
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.model.errors import InputError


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
        return python_version_file(folder) + replace(packages, uv_settings=())

    def _default_groups(self, file: TomlFile) -> list[str]:
        """Returns the default groups only if they are listed by name."""
        if file.table("tool", "uv").get("default-groups") == "all":
            return []
        return super()._default_groups(file)

    def _other_indexes(self, folder: Path, declared: Packages) -> Packages:
        """Returns no index of PDM's."""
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
