"""Reads what a pyproject.toml asks for, with its extras, groups and uv's sources."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.dependency_groups import DependencyGroupResolver
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from imagesmith._util.index_settings import workspace_members, workspace_root
from imagesmith._util.text import suggest
from imagesmith.config.lock_entries import standard_git_address
from imagesmith.config.packages import (
    PYTHONS,
    LocalPackage,
    Packages,
    applies,
    python_versions_marker,
)
from imagesmith.config.requirements_file import RequirementsReader, with_marker
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.config.tool_settings import refuse_other_keys
from imagesmith.config.uv_settings import UvSettings, index_entry
from imagesmith.model.errors import InputError
from imagesmith.model.versions import numbers

_SOURCE_KEYS = """
    branch editable extra git group index marker package path rev subdirectory tag url workspace
"""


def declares_dependencies(file: TomlFile) -> bool:
    """Returns True if a pyproject.toml tells its dependencies without a build.

    They may be in the file itself, or in the files that it names for setuptools.
    """
    project = file.table("project")
    if "dependencies" in project.get("dynamic", ()):
        return "dependencies" in file.table("tool", "setuptools", "dynamic")
    is_poetry = bool(file.table("tool", "poetry", "dependencies"))
    return "name" in project and ("dependencies" in project or not is_poetry)


def is_installable(file: TomlFile) -> bool:
    """Returns True if the project is a package to install, and not only a list of dependencies.

    As in uv, that takes a build system, unless `tool.uv.package` decides.
    """
    has_build = "build-system" in file.data or file.path.with_name("setup.py").is_file()
    return bool(file.table("tool", "uv").get("package", has_build))


def local_package(file: TomlFile) -> LocalPackage:
    """Returns the name, folder and version of the package that a pyproject.toml describes."""
    project = file.table("project")
    name = canonicalize_name(project["name"], validate=True)
    return LocalPackage(name, file.path.parent.resolve(), str(project.get("version", "")))


def is_bare_workspace(file: TomlFile) -> bool:
    """Returns True for the root of a uv workspace that is not a project itself."""
    return "project" not in file.data and "workspace" in file.table("tool", "uv")


def member_files(root: TomlFile) -> list[TomlFile]:
    """Returns the pyproject.toml of each member of a uv workspace, without the root's."""
    files = []
    for folder in workspace_members(root.path.parent, root.table("tool", "uv", "workspace")):
        if folder != root.path.parent and (folder / "pyproject.toml").is_file():
            files.append(read_toml(folder / "pyproject.toml"))
    return files


def find_key(file: TomlFile, name: str, keys: list[str], kind: str) -> str:
    """Returns the spelling that an extra or a group has among `keys`, or raises InputError."""
    for key in keys:
        if canonicalize_name(key) == canonicalize_name(name):
            return key
    remedy = suggest(name, keys) if keys else f"Leave it out: it has no {kind}s."
    raise InputError(f"{file.path} has no {kind} '{name}'.", remedy)


def location_of(source: Any, folder: Path) -> str:
    """Returns the address or path in a source of uv's or Poetry's. Paths start from `folder`."""
    if "git" in source:
        revision = source.get("rev") or source.get("tag") or source.get("branch") or ""
        location = f"git+{source['git'].removeprefix('git+')}@{revision}".rstrip("@")
        location = standard_git_address(location)
    else:
        location = source.get("url") or str(
            folder.resolve() / (source.get("file") or source["path"])
        )
    if "subdirectory" in source:
        location += f"#subdirectory={source['subdirectory']}"
    return location


@dataclass(frozen=True)
class Images:
    """What is known of the images when a project's files are read."""

    machine: str
    pythons: tuple[str, ...] = ()  # those that the matrix names by number
    preferred_python: str = "3.12"
    is_locked: bool = False  # then the lock has each package's source for every Python


class Pyproject:
    """Reads the requirements of one project, with uv's sources."""

    def __init__(
        self,
        file: TomlFile,
        reader: RequirementsReader,
        images: Images,
        settings: UvSettings | None = None,
    ) -> None:
        """`settings` are those of the project that is installed, which may turn sources off."""
        self._settings = settings
        self._file = file
        self._reader = reader
        self._images = images
        self._name = "" if is_bare_workspace(file) else local_package(file).name
        self.workspace = workspace_of(file)
        self._taken_extras: set[str] = set()
        self._taken_groups: set[str] = set()
        self._dynamic_files: list[Path] = []

    @property
    def extras(self) -> list[str]:
        """Returns the names of the project's extras, as they are typed."""
        dynamic = self._file.table("tool", "setuptools", "dynamic", "optional-dependencies")
        return [*self._file.table("project", "optional-dependencies"), *dynamic]

    def requirements(self, extras: Iterable[str], groups: Iterable[str]) -> Packages:
        """Returns the project's dependencies with these extras and groups, and its Pythons."""
        project = self._file.table("project")
        texts = self._with_dynamic(project.get("dependencies", []), "dependencies")
        for extra in extras:
            texts += self._take_extra(extra)
        for group in groups:
            texts += self._take_group(group)
        packages = Packages(files=(self._file.path,))
        for text in texts:  # the list grows where the project asks for its own extras
            try:
                requirement = Requirement(text)
            except InvalidRequirement:
                packages += self._read_lines([text])
                continue
            if canonicalize_name(requirement.name) == self._name:
                for extra in requirement.extras:
                    texts += self._take_extra(extra)
            else:
                packages += self._with_sources(requirement, text)
        if python := str(SpecifierSet(project.get("requires-python", ""))):
            packages += Packages(python=(python,))
        return packages + Packages(files=tuple(self._dynamic_files))

    def with_sources(self, texts: list[str]) -> Packages:
        """Reads more requirements, such as overrides, with the project's sources."""
        packages = Packages()
        for text in texts:
            packages += self._with_sources(Requirement(text), text)
        return packages

    def _with_dynamic(self, texts: list[str], *keys: str) -> list[str]:
        """Returns `texts`, plus the lines of the files under tool.setuptools.dynamic.KEYS."""
        file_names = self._file.table("tool", "setuptools", "dynamic", *keys).get("file", [])
        if isinstance(file_names, str):
            file_names = [file_names]
        if not isinstance(texts, list):
            raise TypeError(f"{keys[0]} is not a list")
        requirements = list(texts)
        for name in file_names:
            listed = self._reader.file(self._file.path.parent / name)
            requirements += listed.requirements
            self._dynamic_files += listed.files
        return requirements

    def _take_extra(self, name: str) -> list[str]:
        """Marks an extra as chosen, and returns its requirements. A second call returns none."""
        static = self._file.table("project", "optional-dependencies")
        key = find_key(self._file, name, self.extras, "extra")
        if canonicalize_name(name) in self._taken_extras:
            return []
        self._taken_extras.add(canonicalize_name(name))
        return self._with_dynamic(static.get(key, []), "optional-dependencies", key)

    def _take_group(self, name: str) -> list[str]:
        """Marks a group and the groups that it includes as chosen, and returns their requirements.

        A group that was chosen before adds nothing.
        """
        groups = self._file.table("dependency-groups")
        find_key(self._file, name, list(groups), "group")
        if canonicalize_name(name) in self._taken_groups:
            return []
        self._taken_groups.add(canonicalize_name(name))
        try:
            entries = DependencyGroupResolver(groups).lookup(name)
        except ExceptionGroup as errors:
            problem = str(errors.exceptions[0]).partition("\n")[0]
            raise ValueError(f"{problem}, in the group '{name}'") from None
        texts = []
        for entry in entries:
            if isinstance(entry, Requirement):
                texts.append(str(entry))
            else:
                texts += self._take_group(entry.include_group)
        return texts

    def _with_sources(self, requirement: Requirement, text: str) -> Packages:
        """Reads a requirement, with the index, repository or path that [tool.uv.sources] gives.

        Its source may depend on the Python. Addresses then get markers. An index or a folder
        cannot have a marker, so the images are held to the Pythons that share one source.
        """
        name = canonicalize_name(requirement.name)
        sources = {python: self._source_of(name, python) for python in self._pythons()}
        pythons_by_source: dict[str, list[str]] = {}
        for python, (_, source) in sources.items():
            pythons_by_source.setdefault(repr(source), []).append(python)
        groups = list(pythons_by_source.values())
        if len(groups) == 1:
            return self._with_source(requirement, text, *sources[groups[0][0]])

        if all(_can_have_a_marker(source) for _, source in sources.values()):
            packages = Packages()
            for pythons in groups:
                required = self._with_source(requirement, text, *sources[pythons[0]])
                packages += with_marker(required, python_versions_marker(pythons))
            return packages
        chosen = self._choose_pythons(name, groups)
        others = ",".join(f"!={python}.*" for python in sources if python not in chosen)
        return self._with_source(requirement, text, *sources[chosen[0]]) + Packages(
            python=(others,)
        )

    def _pythons(self) -> list[str]:
        """Returns the Pythons for which sources are looked up: all that the project allows."""
        if self._images.is_locked:
            return ["3.12"]  # a stored imagesmith.lock hashes the requirements that this gives
        allowed = SpecifierSet(self._file.table("project").get("requires-python", ""))
        pythons = []
        for python in PYTHONS:
            if allowed.contains(f"{python}.0") or allowed.contains(f"{python}.99"):
                pythons.append(python)
        return pythons or [self._images.preferred_python]

    def _choose_pythons(self, name: str, groups: list[list[str]]) -> list[str]:
        """Returns the group with the matrix's Pythons, or else the nearest to the preferred."""
        named = [pythons for pythons in groups if set(pythons) & set(self._images.pythons)]
        if len(named) > 1:
            raise InputError(
                f"{self._file.place_of(f'{name} =')}: {name} has different sources for the "
                "matrix's Pythons, which imagesmith cannot follow in one matrix.",
                "Run `uv lock`, or build those Pythons from separate matrices.",
            )
        preferred_minor = numbers(self._images.preferred_python)[1]

        def distance(pythons: list[str]) -> int:
            """Returns how many releases lie between the preferred Python and a group."""
            return min(abs(numbers(python)[1] - preferred_minor) for python in pythons)

        return min(named or groups, key=distance)

    def _with_source(
        self, requirement: Requirement, text: str, declaring_file: TomlFile, source: Any
    ) -> Packages:
        """Reads a requirement that has this one source, or None."""
        name = canonicalize_name(requirement.name)
        if source is None:
            return self._read_lines([text])
        if "index" in source:
            packages = self._read_lines([text])
            index = self._named_index(source["index"])
            return packages + index_entry(index, self.workspace.path.parent, (name,))
        folder = declaring_file.path.parent
        if source.get("workspace"):
            location = str(self._member_folder(name))
        else:
            location = location_of(source, folder)
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        line = f"{name}{extras} @ {location}"
        packages = self._reader.lines([(declaring_file.place_of(requirement.name), line)], folder)
        return with_marker(packages, str(requirement.marker or ""))

    def _source_of(self, name: str, python: str) -> tuple[TomlFile, Any]:
        """Returns the file with a package's first source that applies, and that source or None."""
        if self._settings and self._settings.ignores_sources_of(name):
            return self._file, None
        for file in (self._file, self.workspace):
            for key, sources in file.table("tool", "uv", "sources").items():
                if canonicalize_name(key) != name:
                    continue
                for source in [sources] if isinstance(sources, dict) else sources:
                    if self._source_applies(source, python):
                        keys = [key for key in source if source[key] is not False]
                        refuse_other_keys(file, keys, _SOURCE_KEYS.split(), "uv")
                        return file, source
        return self._file, None

    def _source_applies(self, source: Any, python: str) -> bool:
        """Returns True if a source's extra and group were chosen, and its marker holds."""
        for kind, taken in (("extra", self._taken_extras), ("group", self._taken_groups)):
            if kind in source and canonicalize_name(source[kind]) not in taken:
                return False
        if "marker" not in source:
            return True
        return applies(Requirement(f"any ; {source['marker']}"), self._images.machine, python)

    def _named_index(self, name: str) -> Any:
        """Returns the [[tool.uv.index]] entry of this name, from the project or its workspace."""
        for file in (self._file, self.workspace):
            for index in file.table("tool", "uv").get("index", []):
                if index.get("name") == name:
                    return index
        message = f"{self._file.place_of(name)}: no [[tool.uv.index]] is named '{name}'."
        raise InputError(message, "Add it.")

    def _member_folder(self, name: str) -> Path:
        """Returns the folder of the workspace's member that has this package name."""
        for file in [self.workspace, *member_files(self.workspace)]:
            if canonicalize_name(file.table("project").get("name", "")) == name:
                return file.path.parent.resolve()
        message = f"{self._file.place_of(name)}: {name} is not a member of the workspace."
        raise InputError(message, "Correct its source.")

    def _read_lines(self, texts: list[str]) -> Packages:
        """Reads requirements of this pyproject.toml, so that an error names their line in it."""
        lines = [(self._file.place_of(text), text) for text in texts]
        return self._reader.lines(lines, self._file.path.parent)


def _can_have_a_marker(source: Any) -> bool:
    """Returns True if a source is None, an address or a file, and so not an index or a folder."""
    if source is None or "url" in source or "git" in source:
        return True
    return str(source.get("path", "")).endswith((".whl", ".tar.gz", ".zip"))


def workspace_of(file: TomlFile) -> TomlFile:
    """Returns the pyproject.toml at the root of the project's uv workspace, or else `file`."""
    folder = file.path.parent.resolve()
    root = workspace_root(folder)
    if root == folder:
        return file
    return read_toml(root / "pyproject.toml")
