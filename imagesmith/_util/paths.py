"""Where state, caches and bundled files live."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import platformdirs

_PARTIAL = ".partial"


def state_dir() -> Path:
    """Returns the folder for certificates, logs and the locks of bundled matrices."""
    return _under_home("state") or platformdirs.user_state_path("imagesmith")


def cache_dir() -> Path:
    """Returns the folder for everything that can be made again."""
    return _under_home("cache") or platformdirs.user_cache_path("imagesmith")


def config_dir() -> Path:
    """Returns the folder for the files that the user writes for imagesmith to read."""
    return _under_home("config") or platformdirs.user_config_path("imagesmith")


def _under_home(part: str) -> Path | None:
    """Returns the folder `part` under IMAGESMITH_HOME, or None if that variable is not set."""
    home = os.environ.get("IMAGESMITH_HOME")
    if home:
        return expanded(home).absolute() / part
    return None


def expanded(text: str) -> Path:
    """Returns a path with `~` expanded. As in a shell, `~name` stays if there is no such user."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        return Path(text)


def bundled(folder: str) -> Path:
    """Returns a folder that ships with imagesmith, such as `matrices`.

    The folder is inside the package when installed, and beside the package in a clone.
    """
    package = Path(__file__).parents[1]
    installed = package / "bundled" / folder
    if installed.is_dir():
        return installed
    return package.parent / folder


def write_atomically(path: Path, content: str | bytes, mode: int | None = None) -> None:
    """Writes a whole file, so that readers see the old content or the new, and never a part."""
    with replacing(path, mode) as file:
        if isinstance(content, str):
            content = content.encode(errors="backslashreplace")
        file.write(content)


@contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """Yields a temporary file to write, which replaces `path` when the block ends.

    Readers never see a part of the new file. An exception keeps the old file.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name[:50]}.{os.urandom(4).hex()}{_PARTIAL}")
    try:
        partial.touch(0o666 if mode is None else mode)  # a key is never open to others
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            partial.chmod(mode)
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Removes temporary files that a killed process left in `folder`.

    Recent files are kept, since they may still be in use.
    """
    for path in folder.glob(f".*.{'[0-9a-f]' * 8}{_PARTIAL}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > 600:
                path.unlink()


def set_aside(path: Path) -> None:
    """Renames a file that is in the way to NAME.old, or to NAME.old2 and so on, to keep it."""
    number, aside = 1, Path(f"{path}.old")
    while os.path.lexists(aside):
        number += 1
        aside = Path(f"{path}.old{number}")
    path.rename(aside)
