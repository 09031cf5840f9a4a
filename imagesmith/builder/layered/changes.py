"""Gathers small changes to an image's files, which then become one layer."""

import fnmatch
import os
import posixpath
import stat
import tarfile
from pathlib import Path

from imagesmith.builder.context import Context, folder_mode
from imagesmith.builder.layered.files import Files, needs_note, node_of, note_of, parents_of
from imagesmith.builder.layered.layer import layer_of
from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.model.errors import HostError
from imagesmith.oci import pieces
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import TarWriter, entry
from imagesmith.scan.listing import WHITEOUT

Owner = tuple[int, int]  # a user id and a group id
ROOT = (0, 0)
Content = bytes | Path  # a file's bytes, or the path on this host to read them from


class Changes:
    """The pending changes for an image's next layer. Each change shows in `files` at once."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._entries: dict[str, tuple[tarfile.TarInfo, Content]] = {}

    def make_folder(self, path: str, owner: Owner = ROOT, mode: int | None = None) -> None:
        """Creates a folder and its parents in the image. A folder that exists keeps its owner."""
        real_path = self.files.resolve(path)
        folders = list(parents_of(real_path))[::-1]
        if real_path:  # the root folder has no entry
            folders.append(real_path)
        for folder in folders:
            if self.files.kind_at(folder) == "file":
                raise _path_taken_error(folder, "a file", "a folder")
            if folder not in self._entries:
                self._record(self.files.folder_entry(folder, owner), b"")
        if mode is not None:
            info = self.files.folder_entry(real_path)
            info.mode = mode
            self._record(info, b"")

    def write(self, path: str, content: Content, mode: int = 0o644, owner: Owner = ROOT) -> None:
        """Creates or replaces a file in the image, and creates its parent folders."""
        real_path = self._prepare_path(path, owner)
        self._record(entry(real_path, tarfile.REGTYPE, mode, owner), content)

    def link(self, path: str, target: str, owner: Owner = ROOT) -> None:
        """Creates a symbolic link at `path` in the image, which points to `target`."""
        real_path = self._prepare_path(path, owner)
        self._record(entry(real_path, tarfile.SYMTYPE, 0o777, owner, target), b"")

    def remove(self, folder: str, pattern: str) -> None:
        """Deletes what the earlier layers have in a folder, under names that match in any case."""
        for name in self.files.names_in(folder):
            if fnmatch.fnmatchcase(name.lower(), pattern.lower()):
                self.make_folder(folder)
                path = posixpath.join(self.files.resolve(folder), WHITEOUT + name)
                whiteout = entry(path, tarfile.REGTYPE, 0)
                self._entries[path] = whiteout, b""
                self.files.apply({path: node_of(whiteout)})

    def copy(self, context: Context, pattern: str, target: str, owner: Owner) -> None:
        """Copies from the build context into the image, as COPY does with one source.

        `pattern` is the name of a folder, or a glob of files. `target` is an absolute path.
        """
        sources: dict[str, Content] = {**context.placed, **context.written}
        folder = pattern.rstrip("/")
        prefix = f"{folder}/"
        names_in_folder = sorted(name for name in sources if name.startswith(prefix))
        if names_in_folder or folder in context.folders:
            self.make_folder(target, owner)
            for name in names_in_folder:
                path = posixpath.join(target, name.removeprefix(prefix))
                self._copy_entry(sources[name], path, owner)
            return

        for name in sorted(fnmatch.filter(sources, pattern)):
            path = f"/{self.files.resolve(target)}"  # COPY writes through a link
            if target.endswith("/") or self.files.is_folder(target):
                path = posixpath.join(target, posixpath.basename(name))
            self._copy_entry(sources[name], path, owner)

    def take_layer(self, name: str) -> Layer | None:
        """Returns the pending changes as a layer, and clears them. Returns None for no changes."""
        entries = sorted(self._entries.items())
        self._entries = {}
        if not entries:
            return None

        def write_entries(tar: TarWriter) -> None:
            for _, (info, content) in entries:
                if isinstance(content, bytes):
                    tar.add_bytes(info, content)
                else:
                    tar.add_file(info, content)

        facts = [(path, node_of(info), _fingerprint(content)) for path, (info, content) in entries]
        piece, _ = pieces.piece_for(pieces.key_of("changes", facts), write_entries)
        return layer_of(name, [piece])

    def _copy_entry(self, source: Content, path: str, owner: Owner) -> None:
        """Copies one file, link or folder (without its content) to `path` in the image."""
        if isinstance(source, bytes):
            self.write(path, source, owner=owner)
        elif source.is_symlink():
            self.link(path, os.readlink(source), owner)  # noqa: PTH115
        elif source.is_dir():
            self._copy_folder(path, folder_mode(source), owner)
        else:
            self.write(path, source, stat.S_IMODE(source.stat().st_mode), owner)

    def _copy_folder(self, path: str, mode: int, owner: Owner) -> None:
        """Copies a folder without its content. As with COPY, an existing folder gets the owner."""
        parent, name = posixpath.split(path)
        real_path = posixpath.join(self.files.resolve(parent), name)
        if self.files.kind_at(real_path) == "link":
            raise _path_taken_error(real_path, "a link", "a folder")
        self.make_folder(path, owner)
        self._record(entry(real_path, tarfile.DIRTYPE, mode, owner), b"")

    def _prepare_path(self, path: str, owner: Owner) -> str:
        """Creates the parent folders for a new file or link, and returns its real path.

        Raises if a folder is at that path, or if the name would be read as a whiteout.
        """
        folder, name = posixpath.split(path)
        self.make_folder(folder, owner)
        real_path = posixpath.join(self.files.resolve(folder), name)
        if self.files.kind_at(real_path) == "folder":
            raise _path_taken_error(real_path, "a folder", "a file")
        if name.startswith(WHITEOUT):
            message = f"In a layer, the name /{real_path} would remove a file."
            raise HostError(message, "Rename it, or list it in .dockerignore.", "build-failed")
        return real_path

    def _record(self, info: tarfile.TarInfo, content: Content) -> None:
        """Adds a tar entry to the pending changes, and to the image's file tree."""
        note = ""
        if info.isreg() and needs_note(info.name):
            data = content if isinstance(content, bytes) else content.read_bytes()
            note = note_of(info.name, data)
        self._entries[info.name] = info, content
        self.files.nodes[info.name] = node_of(info, note)


def _fingerprint(content: Content) -> object:
    """Returns a value for a cache key that changes when the content does, and reads no file."""
    if isinstance(content, bytes):
        return content
    status = content.stat()
    return str(content), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _path_taken_error(path: str, present: str, wanted: str) -> BeyondLayersError:
    """Returns the error for a file that is where a folder must go, or the other way round."""
    return BeyondLayersError(
        f"The image has {present} at /{path}, where {wanted} is to go.",
        "Choose another target under `copy`, or another `workdir`.",
    )
