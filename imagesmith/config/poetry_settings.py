"""Reads Poetry's settings beside its dependencies: those in poetry.toml, and for builds."""

from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from imagesmith._util.text import some
from imagesmith.config.packages import Packages
from imagesmith.config.poetry_syntax import alternatives, dependencies_in
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.config.tool_settings import (
    cannot_follow,
    config_settings,
    flag_for_each,
    refuse_other_keys,
    uv_setting,
)

_FOLLOWED = ("no-binary", "only-binary", "build-config-settings")
_WITHOUT_EFFECT = (
    "builtin-uninstall",
    "max-workers",
    "modern-installation",
    "parallel",
    "re-resolve",
)
_SOLVER_KEYS = ("lazy-wheel", "min-release-age", "min-release-age-exclude")


def poetry_settings(file: TomlFile, is_locked: bool) -> Packages:
    """Returns what a pyproject.toml, and the poetry.toml beside it, say of files and builds."""
    packages = _build_constraints(file) + _local_settings(file.path.parent, is_locked)
    if plugins := file.table("tool", "poetry", "requires-plugins"):
        place = file.place_of("requires-plugins")
        packages += Packages(notices=(f"{place}: Poetry's plugins are not run: {some(plugins)}.",))
    return packages


def _build_constraints(file: TomlFile) -> Packages:
    """Returns the limits on the tools that build each package."""
    limits = []
    for package, table in file.table("tool", "poetry", "build-constraints").items():
        for entry in dependencies_in(table):
            specifier, *others = alternatives(entry.table.get("version", "*"))
            if others or entry.table.keys() - {"version", "python", "platform", "markers"}:
                raise cannot_follow(file, entry.name, "Poetry", "Give it one range of versions.")
            marker = f" ; {entry.marker(())}" if entry.marker(()) else ""
            limits.append((canonicalize_name(package), f"{entry.name}{specifier}{marker}"))
    return Packages(build_constraints=tuple(limits))


def _local_settings(folder: Path, is_locked: bool) -> Packages:
    """Reads the folder's poetry.toml. Only its `installer` and `solver` change any package."""
    if not (folder / "poetry.toml").is_file():
        return Packages()
    file = read_toml(folder / "poetry.toml")
    with file.well_formed():
        installer = file.table("installer")
        refuse_other_keys(file, installer, (*_FOLLOWED, *_WITHOUT_EFFECT), "Poetry")
        packages = Packages(files=(file.path,))
        for key in ("no-binary", "only-binary"):
            packages += flag_for_each(key, _package_names(installer.get(key, False)))
        for name, table in installer.get("build-config-settings", {}).items():
            packages += config_settings(canonicalize_name(name), table)
        return packages if is_locked else packages + _release_age(file)


def _release_age(file: TomlFile) -> Packages:
    """Returns the settings that leave out the releases which are too new."""
    solver = file.table("solver")
    refuse_other_keys(file, solver, _SOLVER_KEYS, "Poetry")
    days = int(solver.get("min-release-age", 0))
    if not days:
        return Packages()
    packages = Packages(uv_flags=(f"--exclude-newer=P{days}D",))
    if exempt := _package_names(solver.get("min-release-age-exclude", False)):
        packages += uv_setting("exclude-newer-package", dict.fromkeys(exempt, False))
    return packages


def _package_names(value: Any) -> list[str]:
    """Returns the names in a list or in a text with commas. `true` stands for all packages."""
    if str(value).lower() in ("true", "false"):
        return [":all:"] if str(value).lower() == "true" else []
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return list(value)
