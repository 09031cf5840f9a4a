"""Reads the data files, and the user's additions to them."""

import os
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from imagesmith._util import paths
from imagesmith.compat import plugins
from imagesmith.model.errors import InputError

_FOLDER = Path(__file__).parent / "data"


@cache
def bundled(name: str) -> dict[str, Any]:
    """Returns a file in `data`, or the data of the framework with that name."""
    path = _FOLDER / f"{name}.toml"
    return tomllib.loads(path.read_text("utf-8")) if path.exists() else plugins.data_of(name)


@cache
def table(name: str) -> dict[str, Any]:
    """With the user's rows. Whichever table is read first reports a fault in any of their files."""
    return _extended().get(name) or bundled(name)


@cache
def scan_rows() -> dict[str, dict[str, Any]]:
    """Returns the `[scan]` part of each framework's data; see scan.toml."""
    every = plugins.frameworks().items()
    return {name: plugin.data["scan"] for name, plugin in every if "scan" in plugin.data}


@cache
def runtime_ptx() -> dict[str, str]:
    """Returns each component that hands PTX to the driver by design, with the reason."""
    reasons = dict(bundled("runtime_ptx"))
    for name, plugin in plugins.frameworks().items():
        if "runtime_ptx" in plugin.data:
            reasons[name] = plugin.data["runtime_ptx"]
    return reasons


@cache
def _extended() -> dict[str, dict[str, Any]]:
    files = _user_files(paths.config_dir() / "facts")
    if not files:
        return {}
    from imagesmith.compat.user.load import extended_tables

    return extended_tables(files, bundled)


def _user_files(folder: Path) -> list[Path]:
    """Without hidden ones, such as an editor's locks."""
    try:
        found = sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        if not os.path.lexists(folder):  # a home that is closed to this user, as under sudo -u
            return []
        message = f"Cannot read {folder}: {error.strerror}."
        raise InputError(message, "Check its permissions, or remove it.") from None
    return [path for path in found if path.suffix.lower() == ".toml" and path.name[0] != "."]
