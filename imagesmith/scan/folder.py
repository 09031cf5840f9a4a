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
    """`without` names folders at its top to leave out."""
    listing, root = Listing(), root.resolve()
    seen: dict[tuple[int, int], Node] = {}  # hard links share one node

    def read(entry: os.DirEntry[str], path: str) -> Node:
        if entry.is_symlink():
            link, real = str(Path(entry).readlink()), Path(os.path.realpath(entry))
            if real.is_relative_to(root):
                return Node("symlink", f"/{real.relative_to(root)}")
            # In an unpacked image, an absolute link means a path within the folder.
            if link.startswith("/") and os.path.lexists(f"{root}{link}"):
                return Node("symlink", link)
            if not real.exists():
                return Node("symlink", link)
            if entry.is_dir():
                return unreadable(f"it links to the folder {link}, outside; scan that too")
        if not (is_worth_opening(path) and entry.is_file()):
            return PLAIN
        stat = entry.stat()
        if (stat.st_dev, stat.st_ino) not in seen:
            report(path, stat.st_size)
            seen[stat.st_dev, stat.st_ino] = read_file(Path(entry.path), path)
        return seen[stat.st_dev, stat.st_ino]

    folders = [""]
    while folders:
        folder = folders.pop()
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
                    folders.append(f"{listing.admit(path)}/")
                else:
                    listing.add(path, read(entry, path))
                    listing.size += entry.stat(follow_symlinks=False).st_size
            except OSError as error:
                listing.add(path, unreadable(f"it cannot be read: {error.strerror}"))
    return listing


def read_file(path: Path, name: str) -> Node:
    with path.open("rb") as file:
        return read_node(FileSource(file), os.fstat(file.fileno()).st_size, name)
