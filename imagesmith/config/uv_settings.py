"""Reads the settings of uv that steer which packages a project gets, and how they are built."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagesmith._util.addresses import without_login
from imagesmith._util.index_settings import (
    PYPI_ADDRESS,
    as_address,
    project_settings_file,
    uv_reads_project_settings,
    with_uv_login,
)
from imagesmith._util.network import TORCH_INDEX
from imagesmith.config.indexes import index_at
from imagesmith.config.packages import Packages
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.config.tool_settings import (
    as_toml,
    cannot_follow,
    config_settings,
    flag_for_each,
    refuse_other_keys,
    uv_setting,
)
from imagesmith.config.uv_keys import LEFT_TO_UV, check_keys

# uv takes these from a project's pyproject.toml, even if there is a uv.toml.
_OF_THE_PROJECT = (
    "constraint-dependencies",
    "override-dependencies",
    "exclude-dependencies",
    "build-constraint-dependencies",
)
_INDEX_KEYS = ("name", "url", "default", "explicit", "format", "exclude-newer", "authenticate")
_INDEX_KEYS_OF_THE_HOST = ("cache-control", "hash-algorithm", "ignore-error-codes", "publish-url")

ReadRequirements = Callable[[list[str]], Packages]


class UvSettings:
    """The settings that uv would use in a folder."""

    def __init__(self, folder: Path, root: TomlFile | None, for_pip: bool) -> None:
        """`root` is the workspace's pyproject.toml. With `for_pip`, the `pip` table counts too."""
        self._file, self._values = _settings_in(folder)
        of_pip = self._values.get("pip", {})
        self._keys_of_pip = set(of_pip) if for_pip else set()
        if for_pip:
            self._values |= of_pip
        elif "torch-backend" in of_pip:
            self._values["torch-backend"] = of_pip["torch-backend"]
        for key in _OF_THE_PROJECT:
            if root and key in root.table("tool", "uv"):
                self._values[key] = root.table("tool", "uv")[key]

    def only(self, keys: Collection[str], folder: Path) -> "UvSettings":
        """Drops all settings but `keys`. Those go too, if they are from above the folder."""
        if self._file.path.parent.resolve() != folder.resolve():
            keys = [key for key in keys if key in _OF_THE_PROJECT]
        self._values = {key: self._values[key] for key in keys if key in self._values}
        return self

    def ignores_sources_of(self, name: str) -> bool:
        """Returns True if [tool.uv.sources] does not count for this package."""
        names = set(map(canonicalize_name, self._values.get("no-sources-package", [])))
        return bool(self._values.get("no-sources")) or name in names

    def for_resolving(self, read: ReadRequirements) -> Packages:
        """Returns the settings that choose versions and indexes. Another lock has settled those."""
        values = self._values
        constraints = read(values.get("constraint-dependencies", []))
        packages = self._indexes() + replace(
            constraints, requirements=(), folders=(), constraints=constraints.requirements
        )
        packages += self.overrides(read)
        with self._file.well_formed():
            for key in ("prerelease", "exclude-newer"):
                if values.get(key):
                    packages += Packages(uv_flags=(f"--{key}={values[key]}",))
            if values.get("no-index"):
                packages += Packages(uv_flags=("--no-index",))
            for key in LEFT_TO_UV:
                if key in values:
                    packages += uv_setting(key, values[key])
            overrides = values.get("override-dependencies", [])
            if scoped := [entry for entry in overrides if isinstance(entry, dict)]:
                packages += uv_setting("override-dependencies", scoped)
        return packages + self._torch_backend()

    def overrides(self, read: ReadRequirements) -> Packages:
        """Returns the overrides that hold for every package, with their sources."""
        entries = self._values.get("override-dependencies", [])
        overrides = read([entry for entry in entries if not isinstance(entry, dict)])
        return replace(overrides, requirements=(), overrides=overrides.requirements)

    def for_installing(self) -> Packages:
        """Returns the settings that hold with a lock too: which file is taken, and its build."""
        values = self._values
        with self._file.well_formed():
            packages = check_keys(self._file, values, self._keys_of_pip)
            packages += self._kinds_of_file() + self._build_tools()
            for host in values.get("allow-insecure-host", []):
                packages += Packages(uv_flags=(f"--allow-insecure-host={host}",))
            packages += config_settings("", values.get("config-settings", {}))
            for name, table in values.get("config-settings-package", {}).items():
                packages += config_settings(canonicalize_name(name), table)
            for name, table in values.get("extra-build-variables", {}).items():
                packages += _build_variables(canonicalize_name(name), table)
            for table in values.get("dependency-metadata", []):
                lines = [f"{as_toml(key)} = {as_toml(value)}" for key, value in table.items()]
                packages += Packages(uv_tables=("\n".join(["[[dependency-metadata]]", *lines]),))
        return packages

    def _kinds_of_file(self) -> Packages:
        """Returns the flags that say which packages must be wheels, and which must be built."""
        packages = Packages()
        for key, flag in (
            ("no-binary", "no-binary"),
            ("no-binary-package", "no-binary"),
            ("no-build", "only-binary"),
            ("no-build-package", "only-binary"),
            ("only-binary", "only-binary"),
        ):
            names = self._values.get(key) or []
            packages += flag_for_each(flag, [":all:"] if names is True else names)
        return packages

    def _build_tools(self) -> Packages:
        """Returns the extra tools of each package's build, and the limits on all such tools."""
        tools = []
        for name, entries in self._values.get("extra-build-dependencies", {}).items():
            for entry in entries:
                table = {"requirement": entry} if isinstance(entry, str) else entry
                text = str(Requirement(table["requirement"]))
                tools.append((canonicalize_name(name), text, bool(table.get("match-runtime"))))
        limits = []
        for entry in self._values.get("build-constraint-dependencies", []):
            if not isinstance(entry, str):
                remedy = "Give each entry as a plain requirement."
                raise cannot_follow(self._file, "build-constraint-dependencies", "uv", remedy)
            limits.append(("", str(Requirement(entry))))
        return Packages(build_tools=tuple(tools), build_constraints=tuple(limits))

    def _indexes(self) -> Packages:
        """Returns the indexes that serve any package, in uv's order."""
        values, folder = self._values, self._file.path.parent
        packages = Packages(files=(self._file.path,) if self._file.path.name == "uv.toml" else ())
        with self._file.well_formed():
            is_after_pypi = False
            for index in values.get("index", []):
                packages += self._upload_limit_of(index)
                if index.get("explicit"):
                    continue
                entry = index_entry(index, folder, ())
                if is_after_pypi:
                    last = [replace(other, priority="low") for other in entry.indexes]
                    entry = replace(entry, indexes=tuple(last))
                packages += entry
                if PYPI_ADDRESS.fullmatch(index["url"]) and not index.get("default"):
                    is_after_pypi = True
            for address in values.get("extra-index-url", []):
                packages += index_at(address, folder)
            if "index-url" in values:
                packages += index_at(values["index-url"], folder, default=True)
            strategy = values.get("index-strategy", "first-index")
            if strategy != "first-index":
                packages += Packages(index_strategy=str(strategy))
            if strategy != "unsafe-best-match" and not is_after_pypi:
                first = [replace(entry, serves="all") for entry in packages.torch_folders]
                packages = replace(packages, torch_folders=tuple(first))
            for address in values.get("find-links", []):
                packages += index_at(address, folder, flat=True)
        return packages

    def _upload_limit_of(self, index: Any) -> Packages:
        """Checks the keys of an [[index]] entry, and returns its own `exclude-newer`, if any."""
        refuse_other_keys(self._file, index, (*_INDEX_KEYS, *_INDEX_KEYS_OF_THE_HOST), "uv")
        if "exclude-newer" not in index:
            return Packages()
        address = without_login(as_address(index["url"], self._file.path.parent)).rstrip("/")
        return Packages(upload_limits=((address, as_toml(index["exclude-newer"])),))

    def _torch_backend(self) -> Packages:
        """Returns the folder of PyTorch's index that `torch-backend` names.

        With `auto`, the archs and drivers of the matrix choose, and not this host's GPU.
        """
        backend = self._values.get("torch-backend", "auto")
        if backend == "auto":
            return Packages()
        if not re.fullmatch(r"cpu|cu\d{2,3}", str(backend)):
            raise cannot_follow(self._file, "torch-backend", "uv", "Name a CUDA, such as cu128.")
        return index_at(f"{TORCH_INDEX}/{backend}", self._file.path.parent)


def index_entry(index: Any, folder: Path, packages: tuple[str, ...]) -> Packages:
    """Reads one [[index]] entry. If `packages` are given, the index serves only those."""
    return index_at(
        with_uv_login(index),
        folder,
        packages=packages,
        default=bool(index.get("default")),
        explicit=bool(packages),
        flat=index.get("format") == "flat",
        priority="high",
    )


def _settings_in(folder: Path) -> tuple[TomlFile, dict[str, Any]]:
    """Returns the nearest uv.toml or pyproject.toml with uv's settings, and those settings."""
    found = project_settings_file(folder) if uv_reads_project_settings() else []
    if not found:
        return TomlFile(folder / "pyproject.toml", "", {}), {}
    file = read_toml(found[0])
    if file.path.name == "uv.toml":
        return file, dict(file.data)
    with file.well_formed():
        return file, dict(file.table("tool", "uv"))


def _build_variables(package: str, table: Any) -> Packages:
    """Returns the environment variables for the build of one package."""
    variables = []
    for name, value in table.items():
        if not (re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) and value.isprintable()):
            raise ValueError(f"the build variable '{name}' is not a name with one line of text")
        variables.append((package, name, value))
    return Packages(build_variables=tuple(variables))
