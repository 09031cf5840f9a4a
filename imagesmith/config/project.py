"""Finds the files in which a project says what it needs, and reads each by its kind."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement

from imagesmith._util.addresses import masked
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
    """`root` is the matrix's folder, and `machine` the CPU of the images."""

    def __init__(self, root: Path, machine: str, problems: Problems) -> None:
        self._machine, self._problems = machine, problems
        self.requirements = RequirementsReader(root, problems, self._dependency)
        self._seen: set[tuple[Path, tuple[str, ...]]] = set()

    def project(self, folder: Path, extras: Sequence[str], groups: Sequence[str]) -> Packages:
        """Returns what it needs, and its own package if it has one."""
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
        found = self._usual_python(folder)
        if path.name in _LISTS and (folder / "uv.toml").is_file():
            return found + self.file(path) + uv_indexes(folder)
        if path.name not in ("pyproject.toml", "setup.py"):
            return found + self.file(path, extras, groups)
        if not (file := _static(folder)):
            if groups:
                raise InputError(f"{path} has no groups.", "Leave them out.")
            return found + self._dependency(folder.resolve(), tuple(extras))
        found += self._pyproject(file, extras, groups, _lock_of)
        with file.well_formed():
            return found + Packages(folders=(local_package(file),) if is_installable(file) else ())

    def file(self, path: Path, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> Packages:
        """Returns what one file asks for. The package that it describes is not installed."""
        if path.suffix in (".yml", ".yaml"):
            return read_environment(path, self.requirements, self._problems)
        if path.suffix == ".toml" and "pylock" in path.name:
            return self._pylock(path, extras, groups)
        if path.suffix != ".toml" and path.name != "uv.lock":
            if path.name in ("poetry.lock", "Pipfile", "Pipfile.lock", "pdm.lock", "setup.py"):
                remedy = "Name its folder as `project`, or export it as a requirements file."
                raise InputError(f"{path} is of a kind that imagesmith does not read.", remedy)
            return self.requirements.file(path)
        file = read_toml(path.with_name("pyproject.toml") if path.name == "uv.lock" else path)
        with file.well_formed():
            if not declares_dependencies(file):
                message = f"{file.path} does not list its dependencies under [project]."
                raise InputError(message, "Name its folder as `project`.")
        lock = path if path.name == "uv.lock" else None
        return self._pyproject(file, extras, groups, lambda *_: lock)

    def _pyproject(
        self,
        file: TomlFile,
        extras: Sequence[str],
        groups: Sequence[str],
        find_lock: Callable[[Path, Path], Path | None],
    ) -> Packages:
        with file.well_formed():
            project = Pyproject(file, self.requirements, self._machine)
            chosen = [*groups, *project.default_groups()]
            asked, settings = project.requirements(extras, chosen), project.settings()
            lock = find_lock(file.path.parent, project.workspace.path.parent)
            indexes = project.workspace.table("tool", "uv").get("index", [])
            if lock is None:
                if file.path.with_name("poetry.lock").exists():
                    notice = "poetry.lock is not read, so its versions are not kept."
                    return asked + settings + Packages(notices=(notice,))
                return asked + settings
            if lock.name == "uv.lock":
                exported = pylock.export_uv_lock(lock, file.path.parent.resolve(), extras, chosen)
                locked = pylock.read_pylock(exported, (), (), self._machine, indexes)
            else:
                with (exported := read_toml(lock)).well_formed():
                    locked = pylock.read_pylock(exported, extras, chosen, self._machine, indexes)
        overridden = set(map(name_in, settings.overrides))
        binding = [text for text in asked.requirements if name_in(text) not in overridden]
        if unmet := pylock.unmet(binding, locked, self._machine):
            message = f"{lock} is out of date: it does not satisfy {masked(some(unmet))}."
            raise InputError(message, "Lock the project again, with the tool that wrote that file.")
        kept = Packages(
            tuple(text for text in asked.requirements if not Requirement(text).url),
            python=asked.python,
            overrides=settings.overrides,
            files=asked.files,
        )
        return locked + kept

    def _pylock(self, path: Path, extras: Sequence[str], groups: Sequence[str]) -> Packages:
        with (file := read_toml(path)).well_formed():
            pylock.require_choices(file, extras, groups)
            return pylock.read_pylock(file, extras, groups, self._machine)

    def _dependency(self, folder: Path, extras: tuple[str, ...]) -> Packages:
        """A folder that is to be installed, as in `-e .`."""
        if (folder, extras) in self._seen:
            return Packages()
        self._seen.add((folder, extras))
        if not (file := _static(folder)):
            return Packages(
                unnamed=(folder.as_uri() + (f"[{','.join(extras)}]" if extras else ""),)
            )
        with file.well_formed():
            found = Pyproject(file, self.requirements, self._machine).requirements(extras, ())
            return found + Packages(folders=(local_package(file),))

    def _usual_python(self, folder: Path) -> Packages:
        path = folder / ".python-version"
        text = read_text(path, "Remove it.") if path.is_file() else ""
        found = re.search(r"^[^#\n]*?\b(3\.\d+)", text, re.MULTILINE)
        return Packages(usual_python=found[1] if found else "")


def _static(folder: Path) -> TomlFile | None:
    """Returns its pyproject.toml, unless only its build can tell what it needs."""
    if not (folder / "pyproject.toml").is_file():
        return None
    with (file := read_toml(folder / "pyproject.toml")).well_formed():
        return file if declares_dependencies(file) else None


def _lock_of(folder: Path, workspace: Path) -> Path | None:
    """Returns the lock that the project's own tool wrote. An export of imagesmith's is none."""
    if (workspace / "uv.lock").is_file():
        return workspace / "uv.lock"
    lock = folder / "pylock.toml"
    return lock if lock.is_file() and not pylock.is_our_export(lock) else None
