"""Finds the files in which a project says what it needs, and reads each by its kind."""

import re
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from imagesmith._util.addresses import masked
from imagesmith._util.index_settings import workspace_root
from imagesmith._util.text import some
from imagesmith._util.text_files import read_text
from imagesmith.config import pylock
from imagesmith.config.conda_file import read_environment
from imagesmith.config.packages import Packages, name_in
from imagesmith.config.pyproject import (
    Pyproject,
    declares_dependencies,
    is_installable,
    local_package,
    uv_indexes,
)
from imagesmith.config.requirements_file import RequirementsReader
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.model.errors import InputError, Problems

_LISTS = ("environment.yml", "environment.yaml", "conda.yaml", "conda.yml", "requirements.txt")


def main_file(folder: Path) -> Path | None:
    """Returns the file that says what a project needs.

    A pylock.toml that imagesmith exported counts only where no file is left that it could have
    been made from.
    """
    pyproject, lock = folder / "pyproject.toml", folder / "pylock.toml"
    is_package = False
    if pyproject.is_file():
        file = read_toml(pyproject)
        with file.well_formed():
            project = file.table("project")
            keys = {*project, *project.get("dynamic", ())}
            if declares_dependencies(file) and "dependencies" in keys:
                return pyproject
            is_package = bool(project or file.table("build-system") or file.table("tool", "poetry"))
    names = [*_LISTS, "pyproject.toml", "setup.py"]
    if not pylock.is_our_export(lock):
        names.insert(0, lock.name)
    elif is_package or (folder / "setup.py").is_file():
        names.append(lock.name)
    else:  # a pyproject.toml can only hold the settings of tools
        names.insert(len(_LISTS), lock.name)
    for name in names:
        if (folder / name).is_file():
            return folder / name
    return None


class ProjectReader:
    """Reads the packages of projects and of single files.

    `root` is the matrix's folder, and `machine` is the CPU of the images.
    """

    def __init__(self, root: Path, machine: str, problems: Problems) -> None:
        self._machine = machine
        self._problems = problems
        self.requirements = RequirementsReader(root, problems, self._read_package_folder)
        self._read_folders: set[tuple[Path, tuple[str, ...]]] = set()

    def project(self, folder: Path, extras: Sequence[str], groups: Sequence[str]) -> Packages:
        """Returns what the project in `folder` needs, and the project itself if it is a package."""
        if not folder.is_dir():
            raise InputError(f"The project {folder} is not a folder.", "Name the project's folder.")
        path = main_file(folder)
        if path is None:
            raise InputError(
                f"{folder} has no pyproject.toml, environment.yml or requirements.txt.",
                "Name another folder, or use `requirements` and `copy`.",
            )
        if path.name in _LISTS and (extras or groups):
            raise InputError(f"{path} has no extras or groups.", "Leave them out.")
        packages = _python_version_file(folder)
        if path.name in _LISTS and (folder / "uv.toml").is_file():
            return packages + self.file(path) + uv_indexes(folder)
        if path.name not in ("pyproject.toml", "setup.py"):
            return packages + self.file(path, extras, groups)

        file = _static_pyproject(folder)
        if file is None:
            if groups:
                raise InputError(f"{path} has no groups.", "Leave them out.")
            return packages + self._read_package_folder(folder.resolve(), tuple(extras))
        packages += self._read_pyproject(file, extras, groups, _lock_of(folder))
        with file.well_formed():
            if is_installable(file):
                packages += Packages(folders=(local_package(file),))
        return packages

    def file(self, path: Path, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> Packages:
        """Returns what one file asks for. The package that the file describes is not installed."""
        if path.suffix in (".yml", ".yaml"):
            return read_environment(path, self.requirements, self._problems)
        if path.suffix == ".toml" and "pylock" in path.name:
            file = read_toml(path)
            with file.well_formed():
                pylock.require_choices(file, extras, groups)
                return pylock.read_pylock(file, extras, groups, self._machine)
        if path.name == "uv.lock":
            file = _require_dependencies(path.with_name("pyproject.toml"))
            return self._read_pyproject(file, extras, groups, path)
        if path.suffix == ".toml":
            return self._read_pyproject(_require_dependencies(path), extras, groups, None)
        if path.name in ("poetry.lock", "Pipfile", "Pipfile.lock", "pdm.lock", "setup.py"):
            remedy = "Name its folder as `project`, or export it as a requirements file."
            raise InputError(f"{path} is of a kind that imagesmith does not read.", remedy)
        return self.requirements.file(path)

    def _read_pyproject(
        self, file: TomlFile, extras: Sequence[str], groups: Sequence[str], lock: Path | None
    ) -> Packages:
        """Returns what a pyproject.toml needs. With a `lock`, that is exactly the lock's pins."""
        with file.well_formed():
            project = Pyproject(file, self.requirements, self._machine)
            all_groups = [*groups, *project.default_groups()]
            declared = project.requirements(extras, all_groups)
            settings = project.settings()
            if lock is None:
                if file.path.with_name("poetry.lock").exists():
                    notice = "poetry.lock is not read, so its versions are not kept."
                    settings += Packages(notices=(notice,))
                return declared + settings
            indexes = project.workspace.table("tool", "uv").get("index", [])
            if lock.name == "uv.lock":
                folder = file.path.parent.resolve()
                exported = pylock.export_uv_lock(lock, folder, extras, all_groups)
                locked = pylock.read_pylock(exported, (), (), self._machine, indexes)
            else:
                lock_file = read_toml(lock)
                with lock_file.well_formed():
                    locked = pylock.read_pylock(
                        lock_file, extras, all_groups, self._machine, indexes
                    )
        self._require_up_to_date(lock, locked, declared + Packages(overrides=settings.overrides))
        by_name = [text for text in declared.requirements if not Requirement(text).url]
        return locked + Packages(
            requirements=tuple(by_name),
            python=declared.python,
            overrides=settings.overrides,
            files=declared.files,
        )

    def _require_up_to_date(self, lock: Path, locked: Packages, declared: Packages) -> None:
        """Raises InputError if the lock does not satisfy a requirement that is not overridden."""
        overridden = set(map(name_in, declared.overrides))
        binding = [text for text in declared.requirements if name_in(text) not in overridden]
        if unmet := pylock.unmet(binding, locked, self._machine):
            message = f"{lock} is out of date: it does not satisfy {masked(some(unmet))}."
            raise InputError(message, "Lock the project again, with the tool that wrote that file.")

    def _read_package_folder(self, folder: Path, extras: tuple[str, ...]) -> Packages:
        """Returns a folder that is to be installed, as in `-e .`, and what the folder needs.

        If only its build can tell that, the folder is returned as an address with no name.
        """
        if (folder, extras) in self._read_folders:
            return Packages()
        self._read_folders.add((folder, extras))
        file = _static_pyproject(folder)
        if file is None:
            suffix = f"[{','.join(extras)}]" if extras else ""
            return Packages(unnamed=(folder.as_uri() + suffix,))
        with file.well_formed():
            packages = Pyproject(file, self.requirements, self._machine).requirements(extras, ())
            return packages + Packages(folders=(local_package(file),))


def _python_version_file(folder: Path) -> Packages:
    """Returns the Python that the folder's .python-version prefers, if there is such a file."""
    path = folder / ".python-version"
    if not path.is_file():
        return Packages()
    match = re.search(r"^[^#\n]*?\b(3\.\d+)", read_text(path, "Remove it."), re.MULTILINE)
    return Packages(usual_python=match[1] if match else "")


def _static_pyproject(folder: Path) -> TomlFile | None:
    """Returns the folder's pyproject.toml, or None if only a build can tell the dependencies."""
    if not (folder / "pyproject.toml").is_file():
        return None
    file = read_toml(folder / "pyproject.toml")
    with file.well_formed():
        if declares_dependencies(file):
            return file
        return None


def _require_dependencies(path: Path) -> TomlFile:
    """Reads a pyproject.toml, and raises InputError unless it lists its dependencies."""
    file = read_toml(path)
    with file.well_formed():
        if not declares_dependencies(file):
            message = f"{file.path} does not list its dependencies under [project]."
            raise InputError(message, "Name its folder as `project`.")
    return file


def _lock_of(folder: Path) -> Path | None:
    """Returns the lock that the project's own tool wrote. An export of imagesmith's is none."""
    workspace = workspace_root(folder.resolve())
    if workspace == folder.resolve():
        workspace = folder  # errors show the path as the user gave it
    if (workspace / "uv.lock").is_file():
        return workspace / "uv.lock"
    lock = folder / "pylock.toml"
    if lock.is_file() and not pylock.is_our_export(lock):
        return lock
    return None
