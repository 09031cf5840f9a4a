"""Tracks which files, folders and links an image has while it is being built. Pure.

The content of files is not kept. For the few files that the builder must read, such as
/etc/passwd or a Python, it keeps a *note*: the file's text, or the version found in the file.
"""

import posixpath
import re
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from imagesmith.oci.tar_writer import entry
from imagesmith.scan.listing import OPAQUE, WHITEOUT

_MOST_LINKS = 40  # to follow in one path, so that a loop of links ends
_SETTINGS_FILE = re.compile(r"etc/(passwd|group|ld\.so\.cache|ld\.so\.conf\.d/.*)|.*/os-release")
_GLIBC = re.compile(r".*/libc(\.so\.6|-2\.\d+\.so)")
_PYTHON = re.compile(r".*/(bin/python|libpython)(?P<series>3\.\d+)m?(\.so\.1\.0)?")


class Node(NamedTuple):
    """A file, folder or symbolic link in an image."""

    kind: str  # file, folder or link
    mode: int
    uid: int
    gid: int
    link: str = ""  # the target of a symbolic link or a hard link
    note: str = ""  # what `note_of` kept of the file's content


def node_of(member: tarfile.TarInfo, note: str = "") -> Node:
    """Returns the node that describes a member of a tar archive."""
    if member.isdir():
        kind = "folder"
    elif member.issym():
        kind = "link"
    else:
        kind = "file"
    return Node(kind, member.mode & 0o7777, member.uid, member.gid, member.linkname, note)


def needs_note(path: str) -> bool:
    """Returns True if the builder must read this file: a system setting, glibc or a Python."""
    return bool(_SETTINGS_FILE.fullmatch(path) or _GLIBC.fullmatch(path) or _PYTHON.fullmatch(path))


def note_of(path: str, data: bytes) -> str:
    """Returns the text of a settings file, or the version inside a glibc or Python binary."""
    if python := _PYTHON.fullmatch(path):
        pattern = rf"(?<![\d.])({re.escape(python['series'])}\.\d+)(?:\+|(?:a|b|rc)\d+)?\0"
    elif _GLIBC.fullmatch(path):
        pattern = r"release version (\d+\.\d+)"
    else:
        return data.decode("latin-1")
    version = re.search(pattern.encode(), data)
    return version[1].decode() if version else ""


@dataclass
class Files:
    """The file tree of an image. The paths in `nodes` have no slash at their start."""

    nodes: dict[str, Node] = field(default_factory=dict)

    def apply(self, layer: dict[str, Node]) -> None:
        """Puts a layer on top of the tree: adds its files, and removes what it hides."""
        self._remove_hidden_by(layer)
        for path, node in layer.items():
            if node.kind == "file" and node.link:  # a hard link
                node = layer.get(posixpath.normpath(node.link).lstrip("/"), node)
            if not path.rpartition("/")[2].startswith(WHITEOUT):
                self.nodes[path] = node

    def _remove_hidden_by(self, layer: dict[str, Node]) -> None:
        """Removes what the layer's whiteouts delete, and the content of folders it replaces."""
        emptied_folders = set()
        for path, node in layer.items():
            folder, _, name = path.rpartition("/")
            if name == OPAQUE:
                emptied_folders.add(folder)
            elif name.startswith(WHITEOUT):
                deleted_path = posixpath.join(folder, name.removeprefix(WHITEOUT))
                emptied_folders.add(deleted_path)
                self.nodes.pop(deleted_path, None)
            elif node.kind != "folder" and self.kind_at(path) == "folder":
                emptied_folders.add(path)
        if emptied_folders:
            prefixes = tuple(f"{folder}/" for folder in emptied_folders)
            self.nodes = {
                path: node for path, node in self.nodes.items() if not path.startswith(prefixes)
            }

    def kind_at(self, path: str) -> str | None:
        """Returns "file", "folder" or "link", or None if the path is absent. Follows no links."""
        node = self.nodes.get(path)
        return node.kind if node else None

    def resolve(self, path: str) -> str:
        """Returns the real path, following every link as the kernel would inside the image."""
        resolved: list[str] = []
        remaining = path.split("/")[::-1]  # a stack, with the next name at its end
        links_seen = 0
        while remaining:
            name = remaining.pop()
            if name in ("", "."):
                continue
            if name == "..":
                del resolved[-1:]
                continue
            node = self.nodes.get("/".join([*resolved, name]))
            if node and node.kind == "link":
                links_seen += 1
                if links_seen < _MOST_LINKS:
                    if node.link.startswith("/"):
                        resolved = []
                    remaining += node.link.split("/")[::-1]
                    continue
            resolved.append(name)
        return "/".join(resolved)

    def find(self, path: str) -> Node | None:
        """Returns the node that the path leads to through any links, or None."""
        return self.nodes.get(self.resolve(path))

    def is_folder(self, path: str) -> bool:
        """Returns True if the path leads to a folder, through any links."""
        real_path = self.resolve(path)
        return not real_path or self.kind_at(real_path) == "folder"

    def note(self, path: str) -> str:
        """Returns the text or version that was kept of a file's content, or "" if none was."""
        node = self.find(path)
        return node.note if node else ""

    def names_in(self, folder: str) -> list[str]:
        """Returns the sorted names of the entries directly inside a folder."""
        prefix = f"{self.resolve(folder)}/"
        inner_paths = (path[len(prefix) :] for path in self.nodes if path.startswith(prefix))
        return sorted(path for path in inner_paths if "/" not in path)

    def folder_entry(self, path: str, owner: tuple[int, int] = (0, 0)) -> tarfile.TarInfo:
        """Returns a tar entry for a folder. `owner` is used only if the folder is new.

        A layer must repeat the mode and owner of an existing folder, or it would change them.
        """
        node = self.nodes.get(path)
        if node and node.kind == "folder":
            return entry(path, tarfile.DIRTYPE, node.mode, (node.uid, node.gid))
        return entry(path, tarfile.DIRTYPE, 0o755, owner)


def folders_above(paths: Iterable[str]) -> list[str]:
    """Returns all the parent folders of the paths, each before the folders inside it."""
    folders: set[str] = set()
    for path in paths:
        for folder in parents_of(path):
            if folder in folders:
                break
            folders.add(folder)
    return sorted(folders)


def parents_of(path: str) -> Iterator[str]:
    """Yields the folders that contain a path, innermost first: a/b/c gives a/b and a."""
    while path := path.rpartition("/")[0]:
        yield path
