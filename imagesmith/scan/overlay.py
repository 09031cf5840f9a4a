"""Lists a layer where an engine on this host keeps it, which spares saving the whole image."""

import os
import stat
from pathlib import Path

from imagesmith.scan.folder import read_file
from imagesmith.scan.listing import (
    FOLDER,
    OPAQUE,
    PLAIN,
    WHITEOUT,
    Listing,
    Node,
    Report,
    is_worth_opening,
)

# Overlayfs puts these marks on a file or folder whose contents lie in another layer.
_MARKS_OF_BORROWED_CONTENTS = {"metacopy", "redirect", "whiteout"}


def list_overlay(root: Path, report: Report) -> Listing | None:
    """Returns the listing of a layer's folder, as the layer's tar archive would give it.

    Returns None if the folder cannot be read, or if some of its contents lie in another layer.
    """
    reader = _OverlayReader(report)
    try:
        while reader.pending_folders:
            folder = reader.pending_folders.pop()
            for entry in sorted(os.scandir(root / folder), key=lambda entry: entry.name):
                if not reader.add(folder, entry):
                    return None
    except OSError:
        return None
    return reader.listing


class _OverlayReader:
    """Builds the listing of one layer from the entries of its folders."""

    def __init__(self, report: Report) -> None:
        self.listing = Listing()
        self.pending_folders = [""]
        self._report = report
        self._first_paths: dict[int, str] = {}  # of each file that has hard links, by inode

    def add(self, folder: str, entry: os.DirEntry[str]) -> bool:
        """Adds a folder's entry to the listing. Returns False if its contents lie elsewhere."""
        listing = self.listing
        path = folder + entry.name
        status = entry.stat(follow_symlinks=False)
        if stat.S_ISREG(status.st_mode):
            listing.size += status.st_size // status.st_nlink

        if stat.S_ISCHR(status.st_mode) and not status.st_rdev:  # overlayfs's form of a whiteout
            listing.add(folder + WHITEOUT + entry.name, PLAIN)
            return True
        if entry.is_symlink():
            listing.add(path, Node("symlink", str(Path(entry).readlink())))
            return True
        if not entry.is_dir() and not (entry.is_file() and is_worth_opening(path)):
            listing.add(path, PLAIN)
            return True

        marks = _overlay_marks(entry.path)
        if marks & _MARKS_OF_BORROWED_CONTENTS:
            return False
        if entry.is_dir():
            self.pending_folders.append(f"{listing.admit(path)}/")
            listing.add(path, FOLDER)
            if "opaque" in marks:
                listing.add(f"{path}/{OPAQUE}", PLAIN)
        else:
            listing.add(path, self._file_node(entry, path, status))
        return True

    def _file_node(self, entry: os.DirEntry[str], path: str, status: os.stat_result) -> Node:
        """Reads a file into a node, or returns a hard link if the file has been read before."""
        if status.st_nlink > 1:
            first_path = self._first_paths.setdefault(status.st_ino, path)
            if first_path != path:
                return Node("hardlink", first_path)
        self._report(path, status.st_size)
        return read_file(Path(entry), path)


def _overlay_marks(path: str) -> set[str]:
    """Returns the marks that overlayfs keeps in a file's extended attributes, such as 'opaque'."""
    marks = set()
    for name in os.listxattr(path, follow_symlinks=False):
        marks.add(name.partition(".overlay.")[2])
        if "fuseoverlayfs" in name:  # we do not read its marks, so assume the worst
            marks.add("redirect")
    return marks
