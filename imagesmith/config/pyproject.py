"""Reads what a pyproject.toml asks for, with its extras, groups and uv's sources."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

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
    """Whether they can be read from it, or from the files that it names."""
    project = file.table("project")
    if "dependencies" in project.get("dynamic", ()):
        return "dependencies" in file.table("tool", "setuptools", "dynamic")
    is_poetry = bool(file.table("tool", "poetry", "dependencies"))
    return "name" in project and ("dependencies" in project or not is_poetry)


def is_installable(file: TomlFile) -> bool:
    """As for uv, a project with no build system is only a list of what it needs."""
    has_build = "build-system" in file.data or file.path.with_name("setup.py").is_file()
    return bool(file.table("tool", "uv").get("package", has_build))


def local_package(file: TomlFile) -> LocalPackage:
    project = file.table("project")
    name = canonicalize_name(project["name"], validate=True)
    return LocalPackage(name, file.path.parent.resolve(), str(project.get("version", "")))


class Pyproject:
    def __init__(self, file: TomlFile, reader: RequirementsReader, machine: str) -> None:
        self._file, self._reader, self._machine = file, reader, machine
        self._name = local_package(file).name
        self.workspace = _workspace_of(file)
        self._extras: set[str] = set()
        self._groups: set[str] = set()

    def default_groups(self) -> list[str]:
        """Those that uv installs unasked, but for `dev`, which has no place in an image."""
        groups = self._file.table("tool", "uv").get("default-groups", [])
        return [name for name in groups if name != "dev"] if isinstance(groups, list) else []

    def requirements(self, extras: Iterable[str], groups: Iterable[str]) -> Packages:
        project = self._file.table("project")
        texts = self._listed(project.get("dependencies", []), "dependencies")
        for extra in extras:
            texts += self._extra(extra)
        for group in groups:
            texts += self._group(group)
        found = Packages(files=(self._file.path,))
        for text in texts:  # it grows, where the project asks for its own extras
            try:
                parsed = Requirement(text)
            except InvalidRequirement:
                found += self._lines([text])
                continue
            if canonicalize_name(parsed.name) == self._name:
                texts += [each for extra in parsed.extras for each in self._extra(extra)]
            else:
                found += self._from_its_source(parsed, text)
        python = str(SpecifierSet(project.get("requires-python", "")))
        return found + Packages(python=(python,) if python else ())

    def settings(self) -> Packages:
        """Those that hold for the whole environment, which the root of a workspace has."""
        uv = self.workspace.table("tool", "uv")
        found = Packages(
            constraints=self._lines(uv.get("constraint-dependencies", [])).requirements,
            overrides=self._lines(uv.get("override-dependencies", [])).requirements,
        )
        found += uv_indexes(self.workspace.path.parent)
        flags = [f"--{key}={uv[key]}" for key in ("prerelease", "exclude-newer") if key in uv]
        flags += [f"--no-binary={name}" for name in uv.get("no-binary-package", [])]
        return found + Packages(uv_flags=tuple(flags))

    def _listed(self, texts: list[str], *dynamic: str) -> list[str]:
        """Adds the lines of the files from which setuptools would take them."""
        names = self._file.table("tool", "setuptools", "dynamic", *dynamic).get("file", [])
        names = [names] if isinstance(names, str) else names
        if not isinstance(texts, list):
            raise TypeError(f"{dynamic[0]} is not a list")
        files = (self._reader.file(self._file.path.parent / name) for name in names)
        return [*texts, *(text for found in files for text in found.requirements)]

    def _extra(self, name: str) -> list[str]:
        known = self._file.table("tool", "setuptools", "dynamic", "optional-dependencies")
        static = self._file.table("project", "optional-dependencies")
        key = self._key(name, [*static, *known], "extra", self._extras)
        return self._listed(static.get(key, []), "optional-dependencies", key) if key else []

    def _group(self, name: str) -> list[str]:
        known = self._file.table("dependency-groups")
        key = self._key(name, list(known), "group", self._groups)
        texts: list[str] = []
        for entry in known[key] if key else ():
            texts += [entry] if isinstance(entry, str) else self._group(entry["include-group"])
        return texts

    def _key(self, name: str, keys: list[str], kind: str, taken: set[str]) -> str | None:
        """Returns the key that `name` stands for, unless it was taken before."""
        wanted = canonicalize_name(name)
        key = next((key for key in keys if canonicalize_name(key) == wanted), None)
        if key is None:
            remedy = suggest(name, keys) if keys else f"Leave it out: it has no {kind}s."
            raise InputError(f"{self._file.path} has no {kind} '{name}'.", remedy)
        is_new = wanted not in taken
        taken.add(wanted)
        return key if is_new else None

    def _from_its_source(self, parsed: Requirement, text: str) -> Packages:
        name = canonicalize_name(parsed.name)
        owner, source = next(self._sources(name), (self._file, None))
        if source is None:
            return self._lines([text])
        if "index" in source:
            index = self._named_index(source["index"])
            return self._lines([text]) + _index_entry(index, self.workspace.path.parent, (name,))
        if "git" in source:
            revision = next((source[key] for key in ("rev", "tag", "branch") if key in source), "")
            place = f"git+{source['git'].removeprefix('git+')}@{revision}".rstrip("@")
        elif source.get("workspace"):
            place = str(self._member(name))
        else:
            place = source.get("url") or str(owner.path.parent.resolve() / source["path"])
        if "subdirectory" in source:
            place += f"#subdirectory={source['subdirectory']}"
        extras = f"[{','.join(sorted(parsed.extras))}]" if parsed.extras else ""
        line = (owner.place_of(parsed.name), f"{name}{extras} @ {place}")
        found = self._reader.lines([line], owner.path.parent)
        return with_marker(found, str(parsed.marker or ""))

    def _sources(self, name: str) -> Iterator[tuple[TomlFile, Any]]:
        """Yields those that hold in an image, with the extras and groups that were chosen."""
        for owner in (self._file, self.workspace):
            for key, listed in owner.table("tool", "uv", "sources").items():
                for source in [listed] if isinstance(listed, dict) else listed:
                    if canonicalize_name(key) == name and self._holds(source):
                        yield owner, source

    def _holds(self, source: Any) -> bool:
        for kind, chosen in (("extra", self._extras), ("group", self._groups)):
            if kind in source and canonicalize_name(source[kind]) not in chosen:
                return False
        marked = Requirement(f"any ; {source['marker']}") if "marker" in source else None
        return marked is None or applies(marked, self._machine, "3.12")

    def _named_index(self, name: str) -> Any:
        for owner in (self._file, self.workspace):
            for index in owner.table("tool", "uv").get("index", []):
                if index.get("name") == name:
                    return index
        message = f"{self._file.place_of(name)}: no [[tool.uv.index]] is named '{name}'."
        raise InputError(message, "Add it.")

    def _member(self, name: str) -> Path:
        root = self.workspace.path.parent
        for pattern in [".", *self.workspace.table("tool", "uv", "workspace").get("members", [])]:
            for path in root.glob(f"{pattern}/pyproject.toml"):
                if canonicalize_name(read_toml(path).table("project").get("name", "")) == name:
                    return path.parent.resolve()
        message = f"{self._file.place_of(name)}: {name} is not a member of the workspace."
        raise InputError(message, "Correct its source.")

    def _lines(self, texts: list[str]) -> Packages:
        lines = [(self._file.place_of(text), text) for text in texts]
        return self._reader.lines(lines, self._file.path.parent)


def _workspace_of(file: TomlFile) -> TomlFile:
    """Returns the root of the uv workspace that has this project, or else the project itself."""
    folder = file.path.parent.resolve()
    root = workspace_root(folder)
    return file if root == folder else read_toml(root / "pyproject.toml")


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
