"""The final file system of a target: its layers, stacked as an engine would. Pure."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from imagesmith.scan.listing import OPAQUE, PLAIN, WHITEOUT, Listing, Node

_MAX_LINKS = 40

Folder = dict[str, "Folder | Node"]


@dataclass
class Tree:
    kind: str  # image, folder, package or file
    env: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    platform: str | None = None  # of an image
    escaping: list[str] = field(default_factory=list)
    size: int = 0  # of the files in all its layers
    root: Folder = field(default_factory=dict)

    def apply(self, listing: Listing) -> "Tree":
        self.escaping += listing.escaping
        self.size += listing.size
        entries = [(*path.rpartition("/")[::2], node) for path, node in listing.entries.items()]
        if self.kind == "image":  # first, as a whiteout hides only what lower layers have
            for parent, name, _ in entries:
                if name == OPAQUE:
                    self._folder(parent).clear()
                elif name.startswith(WHITEOUT):
                    self._folder(parent).pop(name.removeprefix(WHITEOUT), None)
        for path in listing.folders:
            parent, _, name = path.rpartition("/")
            if isinstance((folder := self._existing(parent)).get(name), Node):
                del folder[name]
        for parent, names in listing.plain.items():
            if folder := self._existing(parent):
                for name in names:
                    folder.pop(name, None)
        for parent, name, node in entries:
            if node.kind == "hardlink":
                _, target = self.resolve(node.link, follow_last=False) or ("", PLAIN)
                node = target if isinstance(target, Node) else PLAIN
            if not name.startswith(WHITEOUT):
                self._folder(parent)[name] = node
        return self

    def _existing(self, path: str) -> Folder:
        """Only folders with something of interest in them are in the tree."""
        folder = self.root
        for name in filter(None, path.split("/")):
            child = folder.get(name)
            if not isinstance(child, dict):
                return {}
            folder = child
        return folder

    def _folder(self, path: str) -> Folder:
        """Made if need be. A folder replaces a file or link of the same name."""
        folder = self.root
        for name in filter(None, path.split("/")):
            child = folder.get(name)
            if not isinstance(child, dict):
                child = folder[name] = {}
            folder = child
        return folder

    def files(self) -> Iterator[tuple[str, Node]]:
        """Links, and files that were read, in order of their paths."""
        return _walk(self.root, "")

    def resolve(self, path: str, follow_last: bool = True) -> tuple[str, Folder | Node] | None:
        """The real path and what is there. Links never lead out of the tree."""
        pending, links = path.split("/")[::-1], 0
        trail: list[tuple[str, Folder | Node]] = []
        while pending:
            name, here = pending.pop(), trail[-1][1] if trail else self.root
            if name == "..":
                trail = trail[:-1]
            elif name not in ("", "."):
                child = here.get(name) if isinstance(here, dict) else None
                if child is None or links > _MAX_LINKS:
                    return None
                if isinstance(child, Node) and child.kind == "symlink" and (pending or follow_last):
                    links += 1
                    pending += child.link.split("/")[::-1]
                    trail = [] if child.link.startswith("/") else trail
                else:
                    trail.append((name, child))
        return "/".join(name for name, _ in trail), trail[-1][1] if trail else self.root


def _walk(folder: Folder, prefix: str) -> Iterator[tuple[str, Node]]:
    for name in sorted(folder):
        child = folder[name]
        if isinstance(child, dict):
            yield from _walk(child, f"{prefix}{name}/")
        else:
            yield prefix + name, child
