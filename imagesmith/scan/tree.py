"""The final file system of a target: its layers, stacked as an engine would. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from imagesmith.scan.listing import OPAQUE, PLAIN, WHITEOUT, Listing, Node

_MAX_LINKS = 40

Folder = dict[str, "Folder | Node"]


@dataclass
class Tree:
    """The files of a target that matter to a scan. Folders with no such file are left out."""

    kind: str  # image, folder, package or file
    env: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    platform: str | None = None  # of an image
    escaping: list[str] = field(default_factory=list)  # paths that lead outside, and were not read
    size: int = 0  # of the files in all its layers
    root: Folder = field(default_factory=dict)
    # It is yet to be built, so it lacks the system's packages.
    is_planned: bool = False

    def apply(self, listing: Listing) -> "Tree":
        """Lays a listing over the tree, as an engine adds a layer, and returns the tree."""
        self.escaping += listing.escaping
        self.size += listing.size
        if self.kind == "image":  # first, since a whiteout hides only what lower layers have
            self._apply_whiteouts(listing)
        self._remove_replaced(listing)
        for path, node in listing.entries.items():
            parent, _, name = path.rpartition("/")
            if name.startswith(WHITEOUT):
                continue
            if node.kind == "hardlink":
                node = self._hard_link_target(node)
            self._make_folder(parent)[name] = node
        return self

    def _apply_whiteouts(self, listing: Listing) -> None:
        """Removes the files, and empties the folders, that a layer marks as deleted."""
        for path in listing.entries:
            parent, _, name = path.rpartition("/")
            if name == OPAQUE:
                self._make_folder(parent).clear()
            elif name.startswith(WHITEOUT):
                self._make_folder(parent).pop(name.removeprefix(WHITEOUT), None)

    def _remove_replaced(self, listing: Listing) -> None:
        """Removes whatever a listing replaces with a folder, or with a file of no interest."""
        for path in listing.folders:
            parent, _, name = path.rpartition("/")
            folder = self._existing_folder(parent)
            if isinstance(folder.get(name), Node):
                del folder[name]
        for parent, names in listing.plain.items():
            folder = self._existing_folder(parent)
            if folder:
                for name in names:
                    folder.pop(name, None)

    def _hard_link_target(self, link: Node) -> Node:
        """Returns the node that a hard link stands for, or PLAIN if that is not in the tree."""
        _, target = self.resolve(link.link, follow_last=False) or ("", None)
        return target if isinstance(target, Node) else PLAIN

    def _existing_folder(self, path: str) -> Folder:
        """Returns the folder at a path, or an empty dict if the tree has no such folder."""
        folder = self.root
        for name in filter(None, path.split("/")):
            child = folder.get(name)
            if not isinstance(child, dict):
                return {}
            folder = child
        return folder

    def _make_folder(self, path: str) -> Folder:
        """Returns the folder at a path, and makes it if need be, in place of any file or link."""
        folder = self.root
        for name in filter(None, path.split("/")):
            child = folder.get(name)
            if not isinstance(child, dict):
                child = folder[name] = {}
            folder = child
        return folder

    def files(self) -> Iterator[tuple[str, Node]]:
        """Yields the path and node of each link, and of each file that was read, in path order."""
        return _walk(self.root, "")

    def resolve(self, path: str, follow_last: bool = True) -> tuple[str, Folder | Node] | None:
        """Follows the links in a path. Returns the real path and what is there, or else None.

        Links never lead out of the tree. Without `follow_last`, a link at the end is not followed.
        """
        pending_names = path.split("/")[::-1]
        links_followed = 0
        names: list[str] = []  # the real path so far
        trail: list[Folder | Node] = [self.root]  # the root, and what lies at each of `names`
        while pending_names:
            name = pending_names.pop()
            if name in ("", "."):
                continue
            if name == "..":
                if names:
                    names.pop()
                    trail.pop()
                continue
            parent = trail[-1]
            if not isinstance(parent, dict) or name not in parent or links_followed > _MAX_LINKS:
                return None
            child = parent[name]
            is_followed = follow_last or bool(pending_names)
            if isinstance(child, Node) and child.kind == "symlink" and is_followed:
                links_followed += 1
                pending_names += child.link.split("/")[::-1]
                if child.link.startswith("/"):
                    names, trail = [], [self.root]
            else:
                names.append(name)
                trail.append(child)
        return "/".join(names), trail[-1]


def _walk(folder: Folder, prefix: str) -> Iterator[tuple[str, Node]]:
    """Yields the path and node of each file below a folder, in order. `prefix` starts each path."""
    for name in sorted(folder):
        child = folder[name]
        if isinstance(child, dict):
            yield from _walk(child, f"{prefix}{name}/")
        else:
            yield prefix + name, child
