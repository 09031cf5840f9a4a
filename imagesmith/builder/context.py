"""The contents of a folder to build from, and how they get there."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from imagesmith._util import paths
from imagesmith.config.context_files import MARK
from imagesmith.model.errors import InputError

_LISTING = ".rendered"  # names what a render wrote, so that the next one removes just that
# A folder from a release that wrote no such list may hold these.
_UNLISTED = ("checks", "extensions", "jetson", "locks", "prepare", "scripts", "wheel", "wheels")


@dataclass
class Context:
    """Both go by paths in the folder."""

    written: dict[str, bytes] = field(default_factory=dict)
    placed: dict[str, Path] = field(default_factory=dict)  # files, links and empty folders
    folders: list[str] = field(default_factory=list)  # these must exist, even if they are empty

    def add_folder(self, name: str, files: dict[str, Path]) -> None:
        self.folders.append(name)
        self.placed |= {f"{name}/{inner}": path for inner, path in files.items()}

    def fingerprint(self, more: Sequence[str]) -> str:
        """A placed file counts by its size and time, as for BuildKit."""
        facts: list[object] = [*more]
        facts += [
            (name, hashlib.sha256(data).hexdigest()) for name, data in sorted(self.written.items())
        ]
        for name, path in sorted(self.placed.items()):
            found = path.lstat()
            facts.append((name, found.st_size, found.st_mtime_ns, found.st_mode))
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def lay_out(self, folder: Path, linked: Callable[[str], bool] = lambda name: True) -> None:
        """Files that may be `linked` share their bytes with the originals."""
        for name in self.folders:
            _make_folder(folder / name)
        for name, source in self.placed.items():
            _make_folder((folder / name).parent)
            _place(source, folder / name, linked(name))
        for name, data in self.written.items():
            _make_folder((folder / name).parent)
            (folder / name).unlink(missing_ok=True)  # it may be a link to the user's own
            (folder / name).write_bytes(data)
            (folder / name).chmod(0o644)  # the mode is part of the build cache's key

    def render(self, folder: Path) -> None:
        """Replaces what an earlier render left, and nothing else."""
        tops = sorted(
            {name.partition("/")[0] for name in (*self.written, *self.placed, *self.folders)}
        )
        earlier = _rendered_entries(folder)
        if any(os.path.lexists(folder / name) and name not in earlier for name in tops):
            message = f"{folder} holds files that imagesmith did not render."
            raise InputError(message, "Choose another --out.")
        for path in (folder / name for name in earlier):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        _make_folder(folder)
        # It is written first, and whole, so that a render that is cut short can be replaced.
        paths.write_atomically(folder / _LISTING, json.dumps({"schema": 1, "entries": tops}))
        self.lay_out(folder, lambda name: name.endswith(".whl"))


def _rendered_entries(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        listed = json.loads((folder / _LISTING).read_bytes())["entries"]
        return [path.name for path in folder.iterdir() if path.name in listed]
    dockerfile = folder / "Dockerfile"
    text = dockerfile.read_text("utf-8", "replace") if dockerfile.is_file() else ""
    used = [name for name in _UNLISTED if f"COPY {name}" in text or f"source={name}" in text]
    return ["Dockerfile", "uv", *used] if MARK in text else []


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def _place(source: Path, target: Path, may_link: bool) -> None:
    if source.is_dir() and not source.is_symlink():
        _make_folder(target)
        return
    if may_link and not source.is_symlink():
        with suppress(OSError):  # as between two file systems
            return os.link(source, target)
    shutil.copy2(source, target, follow_symlinks=False)
