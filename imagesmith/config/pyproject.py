"""Reads what a pyproject.toml asks for, with its extras, groups and uv's sources."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from packaging.dependency_groups import DependencyGroupResolver
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from imagesmith._util.index_settings import uv_reads_project_settings, with_uv_login, workspace_root
from imagesmith._util.text import suggest
from imagesmith.config.indexes import index_at
from imagesmith.config.packages import LocalPackage, Packages, applies
from imagesmith.config.requirements_file import RequirementsReader, with_marker
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.model.errors import InputError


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


class Pyproject:
    """Reads the requirements and uv's settings of one project, for images of one CPU."""

    def __init__(self, file: TomlFile, reader: RequirementsReader, machine: str) -> None:
        self._file = file
        self._reader = reader
        self._machine = machine
        self._name = local_package(file).name
        self.workspace = _workspace_of(file)
        self._taken_extras: set[str] = set()
        self._taken_groups: set[str] = set()

    def default_groups(self) -> list[str]:
        """Returns the groups that uv installs by default. `dev` has no place in an image."""
        groups = self._file.table("tool", "uv").get("default-groups", [])
        if not isinstance(groups, list):
            return []
        return [name for name in groups if name != "dev"]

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
                packages += self._with_source(requirement, text)
        if python := str(SpecifierSet(project.get("requires-python", ""))):
            packages += Packages(python=(python,))
        return packages

    def settings(self) -> Packages:
        """Returns uv's constraints, overrides, indexes and options, from the workspace's root."""
        uv = self.workspace.table("tool", "uv")
        packages = Packages(
            constraints=self._read_lines(uv.get("constraint-dependencies", [])).requirements,
            overrides=self._read_lines(uv.get("override-dependencies", [])).requirements,
        )
        packages += uv_indexes(self.workspace.path.parent)
        flags = [f"--{key}={uv[key]}" for key in ("prerelease", "exclude-newer") if key in uv]
        flags += [f"--no-binary={name}" for name in uv.get("no-binary-package", [])]
        return packages + Packages(uv_flags=tuple(flags))

    def _with_dynamic(self, texts: list[str], *keys: str) -> list[str]:
        """Returns `texts`, plus the lines of the files under tool.setuptools.dynamic.KEYS."""
        file_names = self._file.table("tool", "setuptools", "dynamic", *keys).get("file", [])
        if isinstance(file_names, str):
            file_names = [file_names]
        if not isinstance(texts, list):
            raise TypeError(f"{keys[0]} is not a list")
        requirements = list(texts)
        for name in file_names:
            requirements += self._reader.file(self._file.path.parent / name).requirements
        return requirements

    def _take_extra(self, name: str) -> list[str]:
        """Marks an extra as chosen, and returns its requirements. A second call returns none."""
        dynamic = self._file.table("tool", "setuptools", "dynamic", "optional-dependencies")
        static = self._file.table("project", "optional-dependencies")
        key = self._find_key(name, [*static, *dynamic], "extra")
        if canonicalize_name(name) in self._taken_extras:
            return []
        self._taken_extras.add(canonicalize_name(name))
        return self._with_dynamic(static.get(key, []), "optional-dependencies", key)

    def _take_group(self, name: str) -> list[str]:
        """Marks a group and the groups that it includes as chosen, and returns their requirements.

        A group that was chosen before adds nothing.
        """
        groups = self._file.table("dependency-groups")
        self._find_key(name, list(groups), "group")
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

    def _find_key(self, name: str, keys: list[str], kind: str) -> str:
        """Returns the spelling that an extra or a group has among `keys`, or raises InputError."""
        for key in keys:
            if canonicalize_name(key) == canonicalize_name(name):
                return key
        remedy = suggest(name, keys) if keys else f"Leave it out: it has no {kind}s."
        raise InputError(f"{self._file.path} has no {kind} '{name}'.", remedy)

    def _with_source(self, requirement: Requirement, text: str) -> Packages:
        """Reads a requirement, with the index, repository or path that [tool.uv.sources] gives."""
        name = canonicalize_name(requirement.name)
        declaring_file, source = self._source_of(name)
        if source is None:
            return self._read_lines([text])
        if "index" in source:
            packages = self._read_lines([text])
            index = self._named_index(source["index"])
            return packages + _index_entry(index, self.workspace.path.parent, (name,))
        folder = declaring_file.path.parent
        extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
        line = f"{name}{extras} @ {self._location_of(name, source, folder)}"
        packages = self._reader.lines([(declaring_file.place_of(requirement.name), line)], folder)
        return with_marker(packages, str(requirement.marker or ""))

    def _location_of(self, name: str, source: Any, folder: Path) -> str:
        """Returns the address or the path that a source names. A path starts from `folder`."""
        if "git" in source:
            revision = source.get("rev") or source.get("tag") or source.get("branch") or ""
            location = f"git+{source['git'].removeprefix('git+')}@{revision}".rstrip("@")
        elif source.get("workspace"):
            location = str(self._member_folder(name))
        else:
            location = source.get("url") or str(folder.resolve() / source["path"])
        if "subdirectory" in source:
            location += f"#subdirectory={source['subdirectory']}"
        return location

    def _source_of(self, name: str) -> tuple[TomlFile, Any]:
        """Returns the file with a package's first source that applies, and that source or None."""
        for file in (self._file, self.workspace):
            for key, sources in file.table("tool", "uv", "sources").items():
                if canonicalize_name(key) != name:
                    continue
                for source in [sources] if isinstance(sources, dict) else sources:
                    if self._source_applies(source):
                        return file, source
        return self._file, None

    def _source_applies(self, source: Any) -> bool:
        """Returns True if a source's extra and group were chosen, and its marker holds."""
        for kind, taken in (("extra", self._taken_extras), ("group", self._taken_groups)):
            if kind in source and canonicalize_name(source[kind]) not in taken:
                return False
        if "marker" not in source:
            return True
        return applies(Requirement(f"any ; {source['marker']}"), self._machine, "3.12")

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
        root = self.workspace.path.parent
        for pattern in [".", *self.workspace.table("tool", "uv", "workspace").get("members", [])]:
            for path in root.glob(f"{pattern}/pyproject.toml"):
                if canonicalize_name(read_toml(path).table("project").get("name", "")) == name:
                    return path.parent.resolve()
        message = f"{self._file.place_of(name)}: {name} is not a member of the workspace."
        raise InputError(message, "Correct its source.")

    def _read_lines(self, texts: list[str]) -> Packages:
        """Reads requirements of this pyproject.toml, so that an error names their line in it."""
        lines = [(self._file.place_of(text), text) for text in texts]
        return self._reader.lines(lines, self._file.path.parent)


def uv_indexes(folder: Path) -> Packages:
    """Returns the indexes in the folder's uv.toml, or else in its pyproject.toml, as uv does."""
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
                packages += _index_entry(index, folder, ())
        for address in settings.get("extra-index-url", []):
            packages += index_at(address, folder)
        for address in settings.get("find-links", []):
            packages += index_at(address, folder, flat=True)
        if "index-url" in settings:
            packages += index_at(settings["index-url"], folder, default=True)
    return packages


def _index_entry(index: Any, folder: Path, packages: tuple[str, ...]) -> Packages:
    """Reads one [[index]] entry. If `packages` are given, the index serves only those."""
    return index_at(
        with_uv_login(index),
        folder,
        packages=packages,
        default=bool(index.get("default")),
        explicit=bool(packages),
        flat=index.get("format") == "flat",
    )


def _workspace_of(file: TomlFile) -> TomlFile:
    """Returns the pyproject.toml at the root of the project's uv workspace, or else `file`."""
    folder = file.path.parent.resolve()
    root = workspace_root(folder)
    if root == folder:
        return file
    return read_toml(root / "pyproject.toml")
