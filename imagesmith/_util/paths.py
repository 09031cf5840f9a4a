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
    """Certificates, logs and the locks of bundled matrices."""
    return _home("state") or platformdirs.user_state_path("imagesmith")


def cache_dir() -> Path:
    """Whatever can be made again."""
    return _home("cache") or platformdirs.user_cache_path("imagesmith")


def config_dir() -> Path:
    """What the user writes for imagesmith to read."""
    return _home("config") or platformdirs.user_config_path("imagesmith")


def _home(part: str) -> Path | None:
    home = os.environ.get("IMAGESMITH_HOME")
    return expanded(home).absolute() / part if home else None


def expanded(text: str) -> Path:
    """With `~` as a shell reads it: that of no user is an ordinary name."""
    try:
        return Path(text).expanduser()
    except RuntimeError:
        return Path(text)


def bundled(folder: str) -> Path:
    """A top-level folder of the project: inside the package when installed, else beside it."""
    package = Path(__file__).parents[1]
    installed = package / "bundled" / folder
    return installed if installed.is_dir() else package.parent / folder


def write_atomically(path: Path, content: str | bytes, mode: int | None = None) -> None:
    with replacing(path, mode) as file:
        file.write(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )


@contextmanager
def replacing(path: Path, mode: int | None = None) -> Iterator[BinaryIO]:
    """Readers see the old file or the new one, never a part. An exception keeps the old one."""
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
    """Those that a killed process left. One that is being written has a recent time."""
    for path in folder.glob(f".*.{'[0-9a-f]' * 8}{_PARTIAL}"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > 600:
                path.unlink()
