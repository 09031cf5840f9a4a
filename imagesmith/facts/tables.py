"""Reads the data files, and the user's additions to them."""

import os
import tomllib
from functools import cache
from pathlib import Path
from typing import Any

from imagesmith import paths
from imagesmith.errors import InputError

_FOLDER = Path(__file__).parent / "data"


@cache
def bundled(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text("utf-8"))


@cache
def table(name: str) -> dict[str, Any]:
    """With the user's rows. Whichever table is read first reports a fault in any of their files."""
    return _extended().get(name) or bundled(name)


@cache
def scan_rows() -> dict[str, dict[str, Any]]:
    """The `[scan]` part of each framework's file, which scan.toml describes."""
    tables = {path.stem: bundled(path.stem) for path in sorted(_FOLDER.glob("*.toml"))}
    return {name: rows["scan"] for name, rows in tables.items() if "scan" in rows}


@cache
def _extended() -> dict[str, dict[str, Any]]:
    files = _user_files(paths.config_dir() / "facts")
    if not files:
        return {}
    from imagesmith.facts.user.reading import extended_tables  # slow to import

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
