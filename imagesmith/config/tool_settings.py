"""The rule for every tool's settings: each is followed, changes no package, or is refused."""

import json
from collections.abc import Collection, Iterable
from typing import Any

from packaging.utils import canonicalize_name

from imagesmith.config.packages import Packages
from imagesmith.config.toml_file import TomlFile
from imagesmith.model.errors import InputError


def cannot_follow(file: TomlFile, key: str, tool: str, remedy: str = "") -> InputError:
    """Returns the error for a setting that may change the packages, and that imagesmith lacks."""
    return InputError(
        f"{file.place_of_key(key)}: imagesmith cannot follow {tool}'s setting `{key}`.",
        remedy or "Remove it, or build the project with a Dockerfile of your own.",
    )


def refuse_other_keys(file: TomlFile, table: Any, known: Collection[str], tool: str) -> None:
    """Raises InputError if a table of settings has a key that is not `known`."""
    for key in table:
        if key not in known:
            raise cannot_follow(file, key, tool)


def config_settings(package: str, table: Any) -> Packages:
    """Returns the settings for a package's build backend. A list repeats its key."""
    settings = []
    for key, values in table.items():
        for value in values if isinstance(values, list) else [values]:
            if not isinstance(value, str) or not f"{key}{value}".isprintable():
                raise TypeError(f"the config setting '{key}' is not one line of text")
            settings.append((package, f"{key}={value}"))
    return Packages(config_settings=tuple(settings))


def flag_for_each(flag: str, names: str | Iterable[str]) -> Packages:
    """Returns one of uv's flags for each package. `names` may be one text with commas."""
    if isinstance(names, str):
        names = names.replace(",", " ").split()
    flags = []
    for name in names:
        if name not in (":all:", ":none:"):
            name = canonicalize_name(name, validate=True)
        flags.append(f"--{flag}={name}")
    return Packages(uv_flags=tuple(flags))


def uv_setting(key: str, value: Any) -> Packages:
    """Returns a line for the uv.toml that imagesmith resolves with."""
    return Packages(uv_settings=(f"{key} = {as_toml(value)}",))


def as_toml(value: Any) -> str:
    """Returns a value as TOML on one line."""
    if isinstance(value, dict):
        pairs = [f"{as_toml(key)} = {as_toml(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(as_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)
