"""Reads what a pyproject.toml asks Poetry to install."""

from collections.abc import Sequence
from typing import Any

from packaging.utils import canonicalize_name

from imagesmith.config.named_indexes import NamedIndexes, poetry_indexes
from imagesmith.config.packages import PYTHONS, LocalPackage, Packages
from imagesmith.config.poetry_syntax import (
    Dependency,
    alternatives,
    dependencies_in,
    from_standard,
    python_specifier,
)
from imagesmith.config.pyproject import find_key, location_of
from imagesmith.config.requirements_file import RequirementsReader, with_marker
from imagesmith.config.toml_file import TomlFile
from imagesmith.config.tool_settings import refuse_other_keys
from imagesmith.model.errors import InputError

_ENTRY_KEYS = """
    allow-prereleases allows-prereleases branch develop extras file git markers optional path
    platform python rev source subdirectory tag url version
"""


def has_poetry_tables(file: TomlFile) -> bool:
    """Returns True if a pyproject.toml has dependencies or sources that only Poetry reads."""
    poetry, project = file.table("tool", "poetry"), file.table("project")
    if "dependencies" in poetry:
        return True
    if "dependencies" in project.get("dynamic", ()):  # another build backend supplies them
        return False
    has_settings = any(key in poetry for key in ("dev-dependencies", "group", "source"))
    return has_settings and bool(project or not poetry.get("package-mode", True))


class PoetryProject:
    """A project as `poetry install --without dev` sees it, with more extras and groups."""

    def __init__(self, file: TomlFile, extras: Sequence[str], groups: Sequence[str]) -> None:
        self.file = file
        self._project = file.table("project")
        self._poetry = file.table("tool", "poetry")
        name = self._project.get("name") or self._poetry.get("name", "")
        self._name = canonicalize_name(name)
        self.extras: set[str] = set()
        self.groups = {"main"}
        self._texts: list[str] = []  # the chosen requirements in the standard tables
        self._entries: list[Dependency] = []  # the chosen entries in Poetry's own tables
        self._add_texts(self._project.get("dependencies", []))
        for extra in extras:
            self._take_extra(extra)
        self._take_main_entries()
        for group in [*groups, *self._default_groups()]:
            self._take_group(group)

    @property
    def dependencies(self) -> list[Dependency]:
        """Returns all that the project itself asks for."""
        return [*map(from_standard, self._texts), *self._entries]

    def itself(self) -> Packages:
        """Returns the project's Pythons, and its folder if Poetry would install that."""
        own_python = self._poetry.get("dependencies", {}).get("python", "*")
        pythons = [self._project.get("requires-python", ""), python_specifier(own_python)]
        packages = Packages(python=tuple(filter(None, pythons)), files=(self.file.path,))
        if not self._is_installable():
            return packages
        version = self._project.get("version") or self._poetry.get("version", "")
        package = LocalPackage(self._name, self.file.path.parent.resolve(), str(version))
        return packages + Packages(folders=(package,))

    def requirements(self, reader: RequirementsReader, machine: str) -> Packages:
        """Returns the requirements and the indexes of a project that has no lock."""
        indexes = poetry_indexes(self.file, is_locked=False)
        lines = [(self.file.place_of(text), text) for text in self._texts]
        packages = reader.lines(lines, self.file.path.parent) + indexes.searched
        sources: dict[str, str | None] = {}
        for entry in self._entries:
            if not any(entry.holds(self.extras, machine, python) for python in PYTHONS):
                continue
            source = entry.table.get("source")
            if sources.setdefault(entry.name, source) != source:
                message = f"{self._place_of(entry)}: the source of {entry.name} depends on Python."
                raise InputError(message, "Run `poetry lock`, or give it one source.")
            packages += self._read_entry(entry, reader, indexes)
        return packages

    def _read_entry(
        self, entry: Dependency, reader: RequirementsReader, indexes: NamedIndexes
    ) -> Packages:
        """Reads one entry of Poetry's own tables as a requirement, with its source."""
        folder, place, table = self.file.path.parent, self._place_of(entry), entry.table
        refuse_other_keys(self.file, table, _ENTRY_KEYS.split(), "Poetry")
        if table.keys() & {"git", "url", "path", "file"}:
            line = f"{entry.name_with_extras} @ {location_of(table, folder)}"
        else:
            specifiers = alternatives(table.get("version", "*"))
            if len(specifiers) > 1:
                message = f"{place}: imagesmith cannot follow the || in {entry.name}'s versions."
                raise InputError(message, "Run `poetry lock`, or give one range.")
            line = f"{entry.name_with_extras}{specifiers[0]}"
        packages = with_marker(reader.lines([(place, line)], folder), entry.marker(self.extras))
        if table.get("allow-prereleases") or table.get("allows-prereleases"):
            packages += Packages(uv_flags=(f"--prerelease-package={entry.name}=allow",))
        if "source" in table:
            packages += indexes.tie(entry.name, table["source"])
        return packages

    def _place_of(self, entry: Dependency) -> str:
        """Returns PATH:LINE of an entry, for errors."""
        return self.file.place_of(f"{entry.name} =")

    def _add_texts(self, texts: list[str]) -> None:
        """Adds standard requirements. One for the project itself chooses its extras instead."""
        for text in texts:
            dependency = from_standard(text)
            if dependency.name != self._name:
                self._texts.append(text)
                continue
            for extra in dependency.extras:
                self._take_extra(extra)

    def _take_extra(self, name: str) -> None:
        """Marks an extra as chosen, and adds its standard requirements."""
        standard = self._project.get("optional-dependencies", {})
        key = find_key(self.file, name, [*standard, *self._poetry.get("extras", {})], "extra")
        if canonicalize_name(name) not in self.extras:
            self.extras.add(canonicalize_name(name))
            self._add_texts(standard.get(key, []))

    def _take_main_entries(self) -> None:
        """Adds the entries of [tool.poetry.dependencies] that are wanted.

        Beside dependencies in [project], they only say more about those same packages.
        """
        required = {from_standard(text).name for text in self._texts}
        for extra, names in self._poetry.get("extras", {}).items():
            if canonicalize_name(extra) in self.extras:
                required.update(canonicalize_name(name.partition("[")[0]) for name in names)
        only_says_more = bool(self._project.get("dependencies"))
        for entry in dependencies_in(self._poetry.get("dependencies", {})):
            is_optional = only_says_more or entry.table.get("optional")
            if entry.name in required or not is_optional:
                self._entries.append(entry)

    def _own_groups(self) -> dict[str, Any]:
        """Returns the table of each of Poetry's own groups, by its normalised name."""
        groups: dict[str, Any] = {}
        if "dev-dependencies" in self._poetry:
            groups["dev"] = {"dependencies": self._poetry["dev-dependencies"]}
        for name, table in self._poetry.get("group", {}).items():
            groups[canonicalize_name(name)] = table
        return groups

    def _default_groups(self) -> list[str]:
        """Returns the groups that are not optional. `dev` has no place in an image."""
        own_groups = self._own_groups()
        defaults: list[str] = []
        for name in map(canonicalize_name, [*self.file.table("dependency-groups"), *own_groups]):
            if name != "dev" and not own_groups.get(name, {}).get("optional"):
                defaults.append(name)
        return defaults

    def _take_group(self, name: str) -> None:
        """Marks a group and the groups that it includes as chosen, and adds their requirements."""
        if canonicalize_name(name) in self.groups:
            return
        standard, own_groups = self.file.table("dependency-groups"), self._own_groups()
        key = find_key(self.file, name, [*standard, *own_groups], "group")
        self.groups.add(canonicalize_name(name))
        for entry in standard.get(key, []):
            if isinstance(entry, str):
                self._add_texts([entry])
            else:
                self._take_group(entry["include-group"])
        table = own_groups.get(canonicalize_name(name), {})
        self._entries += dependencies_in(table.get("dependencies", {}))
        for included in table.get("include-groups", []):
            self._take_group(included)

    def _is_installable(self) -> bool:
        """Returns True if the project is a package with a build system, and has code to install."""
        if not self._poetry.get("package-mode", True) or "build-system" not in self.file.data:
            return False
        backend = self.file.table("build-system").get("build-backend", "")
        if not backend.startswith("poetry") or self._poetry.get("packages"):
            return True
        folder, module = self.file.path.parent, self._name.replace("-", "_")
        candidates = (module, f"{module}.py", f"src/{module}", f"src/{module}.py")
        return any((folder / candidate).exists() for candidate in candidates)
