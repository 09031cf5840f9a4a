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
    """Returns the contents of data/NAME.toml, or the data of the plugin with that name.

    The user's own facts are not included.
    """
    path = _FOLDER / f"{name}.toml"
    if not path.exists():
        return plugins.data_of(name)
    return tomllib.loads(path.read_text("utf-8"))


@cache
def table(name: str) -> dict[str, Any]:
    """Returns a bundled table, with the rows that the user's facts files add to it.

    The first call reads all of the user's files, so it reports a mistake in any of them.
    """
    return _extended().get(name) or bundled(name)


@cache
def scan_rows() -> dict[str, dict[str, Any]]:
    """Returns the `[scan]` part of each framework's data, by framework. See scan.toml."""
    rows = {}
    for name, plugin in plugins.frameworks().items():
        if "scan" in plugin.data:
            rows[name] = plugin.data["scan"]
    return rows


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
    """Returns the tables that the user's facts files add to, by name, with the added rows."""
    files = _user_files(paths.config_dir() / "facts")
    if not files:
        return {}
    from imagesmith.compat.user.load import extended_tables  # slow to import

    return extended_tables(files, bundled)


def _user_files(folder: Path) -> list[Path]:
    """Returns the TOML files in the folder, without hidden files such as an editor's locks."""
    try:
        entries = sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        if not os.path.lexists(folder):  # a home that is closed to this user, as under sudo -u
            return []
        message = f"Cannot read {folder}: {error.strerror}."
        raise InputError(message, "Check its permissions, or remove it.") from None
    toml_files = [path for path in entries if path.suffix.lower() == ".toml"]
    return [path for path in toml_files if not path.name.startswith(".")]
