"""Which files, folders and links an image has, as far as it is built. Pure."""

import posixpath
import re
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from imagesmith.oci.tar_writer import entry
from imagesmith.scan.listing import OPAQUE, WHITEOUT

_MOST_LINKS = 40
_READ_WHOLE = re.compile(r"etc/(passwd|group|ld\.so\.cache|ld\.so\.conf\.d/.*)|.*/os-release")
_GLIBC = re.compile(r".*/libc(\.so\.6|-2\.\d+\.so)")
_PYTHON = re.compile(r".*/(bin/python|libpython)(?P<series>3\.\d+)m?(\.so\.1\.0)?")


class Node(NamedTuple):
    kind: str  # file, folder or link
    mode: int
    uid: int
    gid: int
    link: str = ""
    note: str = ""  # what `note_of` kept of its content


def node_of(member: tarfile.TarInfo, note: str = "") -> Node:
    kind = "folder" if member.isdir() else "link" if member.issym() else "file"
    return Node(kind, member.mode & 0o7777, member.uid, member.gid, member.linkname, note)


def is_worth_a_note(path: str) -> bool:
    return any(pattern.fullmatch(path) for pattern in (_READ_WHOLE, _GLIBC, _PYTHON))


def note_of(path: str, data: bytes) -> str:
    """Returns the content of a file of settings, or the version of glibc or of a Python."""
    if python := _PYTHON.fullmatch(path):
        pattern = rf"(?<![\d.])({re.escape(python['series'])}\.\d+)(?:\+|(?:a|b|rc)\d+)?\0"
    elif _GLIBC.fullmatch(path):
        pattern = r"release version (\d+\.\d+)"
    else:
        return data.decode("latin-1")
    found = re.search(pattern.encode(), data)
    return found[1].decode() if found else ""


@dataclass
class Files:
    """Paths have no slash at their start."""

    nodes: dict[str, Node] = field(default_factory=dict)

    def apply(self, layer: dict[str, Node]) -> None:
        gone = set()  # these lose all that lies below them
        for path, node in layer.items():
            folder, _, name = path.rpartition("/")
            if name == OPAQUE:
                gone.add(folder)
            elif name.startswith(WHITEOUT):
                gone.add(target := posixpath.join(folder, name.removeprefix(WHITEOUT)))
                self.nodes.pop(target, None)
            elif node.kind != "folder" and self.kind_at(path) == "folder":
                gone.add(path)
        if below := tuple(f"{path}/" for path in gone):
            self.nodes = {at: node for at, node in self.nodes.items() if not at.startswith(below)}
        for path, node in layer.items():
            if node.kind == "file" and node.link:  # a hard link
                node = layer.get(posixpath.normpath(node.link).lstrip("/"), node)
            if not path.rpartition("/")[2].startswith(WHITEOUT):
                self.nodes[path] = node

    def kind_at(self, path: str) -> str | None:
        node = self.nodes.get(path)
        return node.kind if node else None

    def resolve(self, path: str) -> str:
        """Follows every link on the way, as the kernel would inside the image."""
        done: list[str] = []
        rest, links = path.split("/")[::-1], 0
        while rest:
            name = rest.pop()
            if name == "..":
                del done[-1:]
            elif name not in ("", "."):
                node = self.nodes.get("/".join([*done, name]))
                if node and node.kind == "link" and (links := links + 1) < _MOST_LINKS:
                    done = [] if node.link.startswith("/") else done
                    rest += node.link.split("/")[::-1]
                else:
                    done.append(name)
        return "/".join(done)

    def find(self, path: str) -> Node | None:
        return self.nodes.get(self.resolve(path))

    def is_folder(self, path: str) -> bool:
        real = self.resolve(path)
        return not real or self.kind_at(real) == "folder"

    def note(self, path: str) -> str:
        node = self.find(path)
        return node.note if node else ""

    def names_in(self, folder: str) -> list[str]:
        prefix = f"{self.resolve(folder)}/"
        below = (path[len(prefix) :] for path in self.nodes if path.startswith(prefix))
        return sorted(name for name in below if "/" not in name)

    def folder_entry(self, path: str, owner: tuple[int, int] = (0, 0)) -> tarfile.TarInfo:
        """A layer has to repeat a folder's mode and owner, or it changes them."""
        node = self.nodes.get(path)
        if node and node.kind == "folder":
            return entry(path, tarfile.DIRTYPE, node.mode, (node.uid, node.gid))
        return entry(path, tarfile.DIRTYPE, 0o755, owner)


def folders_above(paths: Iterable[str]) -> list[str]:
    """Each comes before those within it."""
    found: set[str] = set()
    for path in paths:
        for folder in parents_of(path):
            if folder in found:
                break
            found.add(folder)
    return sorted(found)


def parents_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
