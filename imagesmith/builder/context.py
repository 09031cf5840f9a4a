"""The contents of a folder to build from, and how they get there."""

import hashlib
import json
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from imagesmith._util import paths
from imagesmith._util.file_digests import digest_of
from imagesmith.config.context_files import MARK
from imagesmith.engine import contexts
from imagesmith.model.errors import InputError

_LISTING = ".rendered"  # names what a render wrote, so that the next one removes just that
# A folder from a release that wrote no such list may hold these.
_UNLISTED = ("checks", "extensions", "jetson", "locks", "prepare", "scripts", "wheel", "wheels")


class FileVersion(NamedTuple):
    mode: int
    size: int
    mtime_ns: int
    content: str  # a file's digest, or a link's target


@dataclass(frozen=True)
class UsersFolder:
    """A context that the engine reads where it lies."""

    path: Path
    ignore_text: str  # of its .dockerignore
    files: dict[str, Path]  # that the engine will find there


@dataclass
class Context:
    """The files of a build, each by its path in the folder."""

    written: dict[str, bytes] = field(default_factory=dict)
    placed: dict[str, Path] = field(default_factory=dict)  # files, links and folders
    folders: list[str] = field(default_factory=list)  # these must exist, even if they are empty
    locked: set[str] = field(default_factory=set)  # placed files whose hashes the lock has
    users_folder: UsersFolder | None = None  # for the user's own Dockerfile

    def add_folder(self, name: str, files: dict[str, Path], are_locked: bool = False) -> None:
        """Places the files below the folder `name`."""
        placed = {f"{name}/{inner}": path for inner, path in files.items()}
        self.folders.append(name)
        self.placed |= placed
        if are_locked:
            self.locked.update(placed)

    @cached_property
    def versions(self) -> dict[str, FileVersion]:
        """Reads each placed file once. Nothing may be placed afterwards."""
        files = self.users_folder.files if self.users_folder else self.placed
        return {name: _version_of(path, name in self.locked) for name, path in files.items()}

    def fingerprint(self, more: Sequence[str]) -> str:
        """Returns a hash of all contents and modes, and of `more`."""
        facts: list[object] = [*more]
        for name, data in sorted(self.written.items()):
            facts.append((name, hashlib.sha256(data).hexdigest()))
        for name, version in sorted(self.versions.items()):
            facts.append((name, version.mode, version.content))
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

    def was_edited(self) -> bool:
        """Returns whether a file has been saved or removed since the fingerprint was taken."""
        files = self.users_folder.files if self.users_folder else self.placed
        try:
            return any(
                files[name].lstat().st_mtime_ns != version.mtime_ns
                for name, version in self.versions.items()
                if stat.S_ISREG(version.mode)
            )
        except FileNotFoundError:
            return True

    @contextmanager
    def for_engine(self) -> Iterator[Path]:
        """Gives a folder with these files, from which an engine builds."""
        contents = {}
        for name, version in self.versions.items():
            contents[f"{name} {version.size} {version.mtime_ns}"] = version.content
        with contexts.claimed(contents) as folder:
            if self.users_folder:
                folder.symlink_to(self.users_folder.path)
            else:
                self._lay_out(folder)
            yield folder

    def _lay_out(self, folder: Path, linked: Callable[[str], bool] = lambda name: True) -> None:
        """Writes the files into `folder`. Those that may be `linked` become hard links."""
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
        """Writes the files for the user. It replaces what an earlier render left, and no more."""
        tops = {name.partition("/")[0] for name in (*self.written, *self.placed, *self.folders)}
        earlier = _rendered_entries(folder)
        for name in tops.difference(earlier):
            if os.path.lexists(folder / name):
                message = f"{folder} holds files that imagesmith did not render."
                raise InputError(message, "Choose another --out.")
        for name in earlier:
            if (folder / name).is_dir() and not (folder / name).is_symlink():
                shutil.rmtree(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
        _make_folder(folder)
        # It is written first, and whole, so that a render that is cut short can be replaced.
        listing = json.dumps({"schema": 1, "entries": sorted(tops)})
        paths.write_atomically(folder / _LISTING, listing)
        self._lay_out(folder, lambda name: name.endswith(".whl") or name.startswith("models/"))


def folder_mode(source: Path) -> int:
    """Returns the mode for a copy of a folder: the same, but its owner can always write to it."""
    return stat.S_IMODE(source.stat().st_mode) | 0o700


def _version_of(path: Path, is_locked: bool) -> FileVersion:
    """Reads a file's mode, size, time and digest. A locked file needs no digest."""
    status = path.lstat()
    content = ""
    if stat.S_ISLNK(status.st_mode):
        content = str(path.readlink())
    elif is_locked:
        content = f"{status.st_size} {status.st_mtime_ns}"
    elif stat.S_ISREG(status.st_mode):
        content = digest_of(path, status)
    return FileVersion(status.st_mode, status.st_size, status.st_mtime_ns, content)


def _rendered_entries(folder: Path) -> list[str]:
    """Lists the names at the top of a folder that an earlier render wrote."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        listed = json.loads((folder / _LISTING).read_bytes())["entries"]
        return [path.name for path in folder.iterdir() if path.name in listed]
    dockerfile = folder / "Dockerfile"
    text = dockerfile.read_text("utf-8", "replace") if dockerfile.is_file() else ""
    used = [name for name in _UNLISTED if f"COPY {name}" in text or f"source={name}" in text]
    return ["Dockerfile", "uv", *used] if MARK in text else []


def _make_folder(folder: Path) -> None:
    """Makes a folder and its parents with mode 755, whatever the umask is."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)


def _place(source: Path, target: Path, may_link: bool) -> None:
    """Copies a file, a link or a folder without its contents. A file may become a hard link."""
    if source.is_dir() and not source.is_symlink():
        _make_folder(target)
        target.chmod(folder_mode(source))
        return
    if may_link and not source.is_symlink():
        with suppress(OSError):  # as between two file systems
            return os.link(source, target)
    shutil.copy2(source, target, follow_symlinks=False)
