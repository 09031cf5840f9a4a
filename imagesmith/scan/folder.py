"""Lists a folder, such as a virtual environment."""

import os
from collections.abc import Collection
from pathlib import Path

from imagesmith.scan.listing import (
    PLAIN,
    Listing,
    Node,
    Report,
    is_worth_opening,
    read_node,
    unreadable,
)
from imagesmith.scan.sources import FileSource


def list_folder(root: Path, report: Report, without: Collection[str] = ()) -> Listing:
    """Returns the listing of a folder and its subfolders, except the top folders in `without`.

    A file or subfolder that cannot be read is listed as unreadable.
    """
    root = root.resolve()
    reader = _EntryReader(root, report)
    listing = Listing()
    pending_folders = [""]
    while pending_folders:
        folder = pending_folders.pop()
        try:
            entries = sorted(os.scandir(root / folder), key=lambda entry: entry.name)
        except OSError as error:
            if not folder:
                raise
            listing.add(folder.rstrip("/"), unreadable(f"it cannot be listed: {error.strerror}"))
            continue
        for entry in entries:
            path = folder + entry.name
            if path in without:
                continue
            try:
                if entry.is_dir(follow_symlinks=False):
                    pending_folders.append(f"{listing.admit(path)}/")
                else:
                    listing.add(path, reader.read(entry, path))
                    listing.size += entry.stat(follow_symlinks=False).st_size
            except OSError as error:
                listing.add(path, unreadable(f"it cannot be read: {error.strerror}"))
    return listing


class _EntryReader:
    """Reads the files and links below one root folder."""

    def __init__(self, root: Path, report: Report) -> None:
        self._root = root
        self._report = report
        self._nodes_by_inode: dict[tuple[int, int], Node] = {}

    def read(self, entry: os.DirEntry[str], path: str) -> Node:
        """Returns the node for a file or link. The hard links of one file all get the same node."""
        if entry.is_symlink():
            node = self._link_node(entry)
            if node:
                return node
        if not (is_worth_opening(path) and entry.is_file()):
            return PLAIN
        stat = entry.stat()
        inode = (stat.st_dev, stat.st_ino)
        if inode not in self._nodes_by_inode:
            self._report(path, stat.st_size)
            self._nodes_by_inode[inode] = read_file(Path(entry.path), path)
        return self._nodes_by_inode[inode]

    def _link_node(self, entry: os.DirEntry[str]) -> Node | None:
        """Returns the node for a symbolic link, or None if it leads to a file outside the root.

        Such a file is to be read as if it lay at the place of the link.
        """
        link = str(Path(entry).readlink())
        real = Path(os.path.realpath(entry))
        if real.is_relative_to(self._root):
            return Node("symlink", f"/{real.relative_to(self._root)}")
        # In an unpacked image, an absolute link means a path within the folder.
        if link.startswith("/") and os.path.lexists(f"{self._root}{link}"):
            return Node("symlink", link)
        if not real.exists():
            return Node("symlink", link)
        if entry.is_dir():
            return unreadable(f"it links to the folder {link}, outside; scan that too")
        return None


def read_file(path: Path, name: str) -> Node:
    """Reads the file at `path` into a node. `name` is the path that the file has in the listing."""
    with path.open("rb") as file:
        return read_node(FileSource(file), os.fstat(file.fileno()).st_size, name)
