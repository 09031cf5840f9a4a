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


def list_overlay(root: Path, report: Report) -> Listing | None:
    """None if the folder is not a whole layer by itself, or cannot be read."""
    listing = Listing()
    seen: dict[int, str] = {}  # the first path of each file that has hard links
    folders = [""]
    try:
        while folders:
            folder = folders.pop()
            for entry in sorted(os.scandir(root / folder), key=lambda entry: entry.name):
                path, facts = folder + entry.name, entry.stat(follow_symlinks=False)
                listing.size += (
                    facts.st_size // facts.st_nlink if stat.S_ISREG(facts.st_mode) else 0
                )
                if stat.S_ISCHR(facts.st_mode) and not facts.st_rdev:
                    listing.add(folder + WHITEOUT + entry.name, PLAIN)
                elif entry.is_symlink():
                    listing.add(path, Node("symlink", str(Path(entry).readlink())))
                elif not (entry.is_dir() or (entry.is_file() and is_worth_opening(path))):
                    listing.add(path, PLAIN)
                elif (marks := _marks(entry.path)) & {"metacopy", "redirect", "whiteout"}:
                    return None  # its contents lie in another layer
                elif entry.is_dir():
                    folders.append(f"{listing.admit(path)}/")
                    listing.add(path, FOLDER)
                    if "opaque" in marks:
                        listing.add(f"{path}/{OPAQUE}", PLAIN)
                elif facts.st_nlink > 1 and seen.setdefault(facts.st_ino, path) != path:
                    listing.add(path, Node("hardlink", seen[facts.st_ino]))
                else:
                    report(path, facts.st_size)
                    listing.add(path, read_file(Path(entry), path))
    except OSError:
        return None
    return listing


def _marks(path: str) -> set[str]:
    names = os.listxattr(path, follow_symlinks=False)
    marks = {name.partition(".overlay.")[2] for name in names}
    # Marks of another kind of overlay, which this does not read.
    return marks | ({"redirect"} if any("fuseoverlayfs" in name for name in names) else set())
