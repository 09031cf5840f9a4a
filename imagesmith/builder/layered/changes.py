"""Gathers small changes to an image's files, which then become one layer."""

import fnmatch
import os
import posixpath
import stat
import tarfile
from pathlib import Path

from imagesmith.builder.context import Context, folder_mode
from imagesmith.builder.layered.files import Files, is_worth_a_note, node_of, note_of, parents_of
from imagesmith.builder.layered.layer import layer_of
from imagesmith.model.errors import HostError
from imagesmith.oci import pieces
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import TarWriter, entry
from imagesmith.scan.listing import WHITEOUT

Owner = tuple[int, int]
ROOT = (0, 0)


class Changes:
    """Each change shows in `files` at once."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._entries: dict[str, tuple[tarfile.TarInfo, bytes | Path]] = {}

    def folder(self, path: str, owner: Owner = ROOT, mode: int | None = None) -> None:
        """One that exists keeps its owner."""
        real = self.files.resolve(path)
        for folder in [*reversed(list(parents_of(real))), *filter(None, [real])]:
            if self.files.kind_at(folder) == "file":
                raise _in_the_way(folder, "a file", "a folder")
            if folder not in self._entries:
                self._note(self.files.folder_entry(folder, owner), b"")
        if mode is not None:
            info = self.files.folder_entry(real)
            info.mode = mode
            self._note(info, b"")

    def write(
        self, path: str, content: bytes | Path, mode: int = 0o644, owner: Owner = ROOT
    ) -> None:
        self._note(entry(self._place(path, owner), tarfile.REGTYPE, mode, owner), content)

    def link(self, path: str, target: str, owner: Owner = ROOT) -> None:
        self._note(entry(self._place(path, owner), tarfile.SYMTYPE, 0o777, owner, target), b"")

    def copy(self, context: Context, pattern: str, target: str, owner: Owner) -> None:
        """Does what COPY does with one source. `target` is absolute."""
        every: dict[str, bytes | Path] = {**context.placed, **context.written}
        prefix = f"{pattern.rstrip('/')}/"
        inner = {
            name.removeprefix(prefix): every[name] for name in every if name.startswith(prefix)
        }
        if inner or pattern.rstrip("/") in context.folders:
            self.folder(target, owner)
            for name in sorted(inner):
                self._copy_one(inner[name], posixpath.join(target, name), owner)
            return
        for name in sorted(fnmatch.filter(every, pattern)):
            is_into = target.endswith("/") or self.files.is_folder(target)
            place = posixpath.join(target, posixpath.basename(name)) if is_into else target
            self._copy_one(every[name], place, owner)

    def _copy_one(self, source: bytes | Path, place: str, owner: Owner) -> None:
        if isinstance(source, bytes):
            self.write(place, source, owner=owner)
        elif source.is_symlink():
            self.link(place, os.readlink(source), owner)  # noqa: PTH115
        elif source.is_dir():
            self.folder(place, owner, folder_mode(source))
        else:
            self.write(place, source, stat.S_IMODE(source.stat().st_mode), owner)

    def _place(self, path: str, owner: Owner) -> str:
        folder, name = posixpath.split(path)
        self.folder(folder, owner)
        place = posixpath.join(self.files.resolve(folder), name)
        if self.files.kind_at(place) == "folder":
            raise _in_the_way(place, "a folder", "a file")
        if name.startswith(WHITEOUT):
            message = f"In a layer, the name /{place} would remove a file."
            raise HostError(message, "Rename it, or list it in .dockerignore.", "build-failed")
        return place

    def _note(self, info: tarfile.TarInfo, content: bytes | Path) -> None:
        note = ""
        if info.isreg() and is_worth_a_note(info.name):
            note = note_of(
                info.name, content if isinstance(content, bytes) else content.read_bytes()
            )
        self._entries[info.name] = info, content
        self.files.nodes[info.name] = node_of(info, note)

    def take_layer(self, name: str) -> Layer | None:
        """None if nothing has changed since the last one was taken."""
        entries, self._entries = sorted(self._entries.items()), {}
        if not entries:
            return None

        def write(tar: TarWriter) -> None:
            for _, (info, content) in entries:
                if isinstance(content, bytes):
                    tar.add_bytes(info, content)
                else:
                    tar.add_file(info, content)

        facts = [(at, node_of(info), _version(content)) for at, (info, content) in entries]
        piece, _ = pieces.piece_for(pieces.key_of("changes", facts), write)
        return layer_of(name, [piece])


def _version(content: bytes | Path) -> object:
    if isinstance(content, bytes):
        return content
    found = content.stat()
    return str(content), found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _in_the_way(path: str, present: str, wanted: str) -> HostError:
    return HostError(
        f"The image has {present} at /{path}, where {wanted} is to go.",
        "Choose another target under `copy`, or another `workdir`.",
        "build-failed",
    )
