"""Reads the files in which a project says what it needs, each by its kind."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagesmith._util.addresses import masked
from imagesmith._util.text import some
from imagesmith._util.text_files import read_text
from imagesmith.config import project_files, pylock
from imagesmith.config.conda_file import is_conda_list, read_conda_list, read_environment
from imagesmith.config.conda_lock import CONDA_LOCK, read_conda_lock
from imagesmith.config.indexes import with_indexes_settled
from imagesmith.config.packages import Packages, name_in
from imagesmith.config.pdm_settings import pdm_settings
from imagesmith.config.pipfile import read_pipfile, read_pipfile_lock
from imagesmith.config.pixi_project import read_pixi
from imagesmith.config.poetry_lock import read_poetry_lock
from imagesmith.config.poetry_project import PoetryProject, has_poetry_tables
from imagesmith.config.poetry_settings import poetry_settings
from imagesmith.config.pyproject import (
    Images,
    Pyproject,
    declares_dependencies,
    find_key,
    is_bare_workspace,
    is_installable,
    local_package,
    member_files,
    workspace_of,
)
from imagesmith.config.requirements_file import RequirementsReader
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.config.uv_lock import export_uv_lock
from imagesmith.config.uv_settings import UvSettings
from imagesmith.model.errors import InputError, Problems

_PACKAGE_FILES = ("pyproject.toml", "setup.py")


class ProjectReader:
    """Reads the packages of projects and of single files.

    `root` is the matrix's folder, `machine` is the CPU of the images, and `pythons` are those
    that the matrix names.
    """

    def __init__(
        self, root: Path, machine: str, problems: Problems, pythons: Sequence[str] = ()
    ) -> None:
        self._machine = machine
        self._images = Images(machine, tuple(pythons))
        self._problems = problems
        self.requirements = RequirementsReader(root, problems, self._read_package_folder)
        self._read_folders: set[tuple[Path, tuple[str, ...]]] = set()

    def project(self, folder: Path, extras: Sequence[str], groups: Sequence[str]) -> Packages:
        """Returns what the project in `folder` needs, and the project itself if it is a package."""
        if not folder.is_dir():
            raise InputError(f"The project {folder} is not a folder.", "Name the project's folder.")
        path = project_files.main_file(folder, self._machine)
        if path is None:
            raise project_files.nothing_to_read(folder)
        packages = python_version_file(folder)
        if packages.usual_python:
            self._images = replace(self._images, preferred_python=packages.usual_python)
        listing = project_files.list_file(folder, self._machine)
        package_file = project_files.package_file(folder)
        read_files = [path]
        if project_files.uses_pixi(folder):
            packages += self._read_pixi(path, extras, groups)
        elif path.name in _PACKAGE_FILES:
            packages += self._read_package(path, extras, groups)
            if listing and not (packages.requirements or packages.locked):
                packages += self._read_list(listing, (), ())
        elif path == listing and package_file and path.name != "Pipfile":
            # As after `pip install -r requirements.txt .`
            packages += self._read_list(path, (), ())
            packages += self._read_package(package_file, extras, groups)
            read_files.append(package_file)
        elif path.name == "Pipfile.lock" and package_file and _static_pyproject(folder):
            # As after `pipenv sync` and `pip install .`. A Pipfile may hold only tools.
            packages += self._read_list(path, (), groups)
            packages += self._read_package(package_file, extras, ())
        else:
            packages += self._read_list(path, extras, groups)
            if packages.is_empty and path.name.startswith("Pipfile") and package_file:
                packages += self._read_package(package_file, (), ())
                read_files.append(package_file)
        notices = project_files.files_notice(folder, [*read_files, *packages.files])
        return packages + Packages(notices=notices)

    def file(self, path: Path, extras: Sequence[str] = (), groups: Sequence[str] = ()) -> Packages:
        """Returns what one file asks for. The package that the file describes is not installed."""
        if path.name in ("pdm.lock", "cog.yaml", "setup.py"):
            remedy = "Name its folder as `project`, or export it as a requirements file."
            raise InputError(f"{path} is of a kind that imagesmith does not read.", remedy)
        if path.name in ("pixi.toml", "pixi.lock"):
            return self._read_pixi(path, extras, groups)
        if path.name.endswith(("-lock.yml", "-lock.yaml")):
            return read_conda_lock(path, [*extras, *groups], self._machine, self.requirements)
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
        if path.name == "poetry.lock":
            return self._read_poetry(
                read_toml(path.with_name("pyproject.toml")), (), (), path, False
            )
        if path.suffix == ".toml":
            file = read_toml(path)
            if self._is_for_poetry(file):
                return self._read_poetry(file, extras, groups, None, False)
            return self._read_pyproject(_require_dependencies(path), extras, groups, None)
        if path.name == "Pipfile.lock":
            return read_pipfile_lock(path, groups, self._machine)
        if path.name == "Pipfile":
            return read_pipfile(path, groups, self.requirements, self._machine)
        if is_conda_list(path):
            return read_conda_list(path, self._machine, self.requirements, self._problems)
        return self.requirements.file(path)

    def _read_pixi(self, path: Path, extras: Sequence[str], groups: Sequence[str]) -> Packages:
        """Returns what pixi would install. The one extra, if there is any, names an environment."""

        def read_tables(file: TomlFile, extras: Sequence[str], groups: Sequence[str]) -> Packages:
            return Pyproject(file, self.requirements, self._images).requirements(extras, groups)

        return read_pixi(path, [*extras, *groups], self._machine, self.requirements, read_tables)

    def settle(self, packages: Packages) -> Packages:
        """Returns all that was read, with the choices that depend on several files."""
        locked_names = set(map(name_in, packages.locked))
        overridden = set(map(name_in, packages.overrides))
        # A lock has settled what an override allows.
        overrides = [text for text in packages.overrides if name_in(text) not in locked_names]
        overrides += [text for text in packages.locked if name_in(text) in overridden]
        return with_indexes_settled(replace(packages, overrides=tuple(overrides)), self._machine)

    def _read_list(self, path: Path, extras: Sequence[str], groups: Sequence[str]) -> Packages:
        """Returns what a project's list of packages, or a lock with no pyproject.toml, asks for."""
        if path.name in ("pylock.toml", CONDA_LOCK):
            return self.file(path, extras, groups)
        if path.name.startswith("Pipfile"):
            if extras:
                raise InputError(f"{path} has no extras.", "Leave them out.")
            return self.file(path, (), groups)
        if extras or groups:
            raise InputError(f"{path} has no extras or groups.", "Leave them out.")
        return self.file(path) + self._settings_of_uv_pip(path.parent)

    def _settings_of_uv_pip(self, folder: Path) -> Packages:
        """Returns the settings with which `uv pip install` would run in the folder."""
        settings = UvSettings(folder, None, for_pip=True)

        def read(texts: list[str]) -> Packages:
            """Reads the requirements in a setting."""
            return self.requirements.lines([("uv's settings", text) for text in texts], folder)

        return settings.for_resolving(read) + settings.for_installing()

    def _read_package(self, path: Path, extras: Sequence[str], groups: Sequence[str]) -> Packages:
        """Returns what the project with this pyproject.toml or setup.py needs, and the project."""
        folder = path.parent
        lock = project_files.lock_of(folder)
        if path.name == "pyproject.toml":
            file = read_toml(path)
            if not lock and (folder / "poetry.lock").is_file():
                return self._read_poetry(file, extras, groups, folder / "poetry.lock", True)
            if not lock and (folder / "pdm.lock").is_file():
                raise InputError(
                    f"imagesmith does not read {folder / 'pdm.lock'}, so it cannot keep it.",
                    "Run `pdm export --format pylock --output pylock.toml`, which is kept exactly.",
                )
            if self._is_for_poetry(file):
                return self._read_poetry(file, extras, groups, None, True)
            with file.well_formed():
                if is_bare_workspace(file):
                    return self._read_pyproject(file, extras, groups, lock)
        return self._read_standard_package(path, extras, groups)

    def _read_standard_package(
        self, path: Path, extras: Sequence[str], groups: Sequence[str]
    ) -> Packages:
        """Returns the same as `_read_package`, for a project that pip or uv would install."""
        folder = path.parent
        file = _static_pyproject(folder)
        if file is None:
            if groups:
                raise InputError(f"{path} has no groups.", "Leave them out.")
            packages = self._read_package_folder(folder.resolve(), tuple(extras))
            packages += self._other_settings(folder, packages)
            return packages + self._settings_of_uv_pip(folder)
        packages = self._read_pyproject(file, extras, groups, project_files.lock_of(folder))
        with file.well_formed():
            if is_installable(file):
                packages += Packages(folders=(local_package(file),))
        return packages

    def _is_for_poetry(self, file: TomlFile) -> bool:
        """Returns True if a pyproject.toml has Poetry's tables, and has not moved on to uv."""
        with file.well_formed():
            has_uv_sources = bool(file.table("tool", "uv", "sources"))
            uses_uv = has_uv_sources or project_files.lock_of(file.path.parent)
            return has_poetry_tables(file) and not (uses_uv and declares_dependencies(file))

    def _read_poetry(
        self,
        file: TomlFile,
        extras: Sequence[str],
        groups: Sequence[str],
        lock: Path | None,
        installs_project: bool,
    ) -> Packages:
        """Returns what Poetry would install, from the `lock` if there is one."""
        with file.well_formed():
            project = PoetryProject(file, extras, groups)
            itself = project.itself() + poetry_settings(file, is_locked=lock is not None)
            if not installs_project:
                itself = replace(itself, folders=())
            if lock:
                return read_poetry_lock(lock, project, self._machine) + itself
            return project.requirements(self.requirements, self._machine) + itself

    def _read_pyproject(
        self, file: TomlFile, extras: Sequence[str], groups: Sequence[str], lock: Path | None
    ) -> Packages:
        """Returns what a pyproject.toml needs. With a `lock`, that is exactly the lock's pins."""
        with file.well_formed():
            images = replace(self._images, is_locked=lock is not None)
            settings = self._uv_settings(file)
            project = Pyproject(file, self.requirements, images, settings)
            all_groups = [*groups, *self._default_groups(file)]
            if is_bare_workspace(file):
                declared = self._read_members(file, extras, images)
                declared += project.requirements((), all_groups)
            else:
                declared = project.requirements(extras, all_groups)
            if lock is None:
                declared += settings.for_resolving(project.with_sources) + settings.for_installing()
                return declared + self._other_settings(file.path.parent, declared)
            overrides = settings.overrides(project.with_sources).overrides
            uv = project.workspace.table("tool", "uv")
            indexes = uv.get("index", [])
            excluded = [
                name for name in uv.get("exclude-dependencies", []) if isinstance(name, str)
            ]
            if lock.name == "uv.lock":
                exported = export_uv_lock(lock, file.path.parent.resolve(), extras, all_groups)
                locked = pylock.read_pylock(exported, (), (), self._machine, indexes)
            else:
                lock_file = read_toml(lock)
                with lock_file.well_formed():
                    locked = pylock.read_pylock(
                        lock_file, extras, all_groups, self._machine, indexes
                    )
            excluded_names = set(map(canonicalize_name, excluded))
        wanted = [text for text in declared.requirements if name_in(text) not in excluded_names]
        binding = Packages(requirements=tuple(wanted), overrides=overrides)
        self._require_up_to_date(lock, locked, binding)
        locked += settings.for_installing()
        return locked + Packages(
            requirements=tuple(text for text in wanted if not Requirement(text).url),
            python=declared.python,
            overrides=overrides,
            files=declared.files,
        )

    def _uv_settings(self, file: TomlFile) -> UvSettings:
        """Returns the settings with which `uv sync` would run for a pyproject.toml."""
        return UvSettings(file.path.parent, workspace_of(file), for_pip=False)

    def _default_groups(self, file: TomlFile) -> list[str]:
        """Returns the groups that uv installs by default. `dev` has no place in an image."""
        groups = file.table("tool", "uv").get("default-groups", [])
        if groups == "all":
            groups = list(file.table("dependency-groups"))
        if not isinstance(groups, list):
            raise TypeError("default-groups is neither a list nor 'all'")
        return [name for name in groups if name != "dev"]

    def _other_settings(self, folder: Path, declared: Packages) -> Packages:
        """Returns the settings that the folder's pyproject.toml has for PDM."""
        if not (folder / "pyproject.toml").is_file():
            return Packages()
        file = read_toml(folder / "pyproject.toml")
        with file.well_formed():
            return pdm_settings(file, list(map(name_in, declared.requirements)))

    def _read_members(self, root: TomlFile, extras: Sequence[str], images: Images) -> Packages:
        """Returns all members of a workspace and what they need, with the extras that each has."""
        packages = Packages()
        all_extras: list[str] = []
        for file in member_files(root):
            with file.well_formed():
                member = Pyproject(file, self.requirements, images)
                all_extras += member.extras
                offered = set(map(canonicalize_name, member.extras))
                chosen = [extra for extra in extras if canonicalize_name(extra) in offered]
                if not declares_dependencies(file):
                    packages += self._read_package_folder(file.path.parent.resolve(), tuple(chosen))
                    continue
                packages += member.requirements(chosen, ())
                if is_installable(file):
                    packages += Packages(folders=(local_package(file),))
        for extra in extras:
            find_key(root, extra, all_extras, "extra")
        return packages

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
            packages = Pyproject(file, self.requirements, self._images).requirements(extras, ())
            return packages + Packages(folders=(local_package(file),))


def python_version_file(folder: Path) -> Packages:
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
        if not (declares_dependencies(file) or is_bare_workspace(file)):
            message = f"{file.path} does not list its dependencies under [project]."
            raise InputError(message, "Name its folder as `project`.")
    return file
