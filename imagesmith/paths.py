"""Where state, caches and bundled files live."""

import os
import tempfile
from pathlib import Path

import platformdirs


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
    return Path(home).expanduser().absolute() / part if home else None


def bundled(folder: str) -> Path:
    """A top-level folder of the project: inside the package when installed, else beside it."""
    package = Path(__file__).parent
    installed = package / "bundled" / folder
    return installed if installed.is_dir() else package.parent / folder


def scratch_dir() -> tempfile.TemporaryDirectory[str]:
    """A private folder in the cache, which has more room than /tmp and allows hard links."""
    parent = cache_dir() / "tmp"
    parent.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True)


def write_atomically(path: Path, content: str | bytes, mode: int | None = None) -> None:
    """Readers see the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        partial.touch(0o666 if mode is None else mode)  # a key is never open to others
        with partial.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
