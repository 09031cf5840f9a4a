"""The binaries of a tree, each with its package, and which of them the frameworks need. Pure."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from posixpath import basename, commonpath, dirname, join, normpath

from imagesmith.compat.tables import scan_rows, table
from imagesmith.model.errors import InputError
from imagesmith.model.labels import EXTENSIONS_LABEL
from imagesmith.scan.binary import Binary
from imagesmith.scan.listing import Node
from imagesmith.scan.tree import Tree


@dataclass(frozen=True, eq=False)
class File:
    path: str
    package: str
    binary: Binary

    @cached_property
    def library(self) -> str:
        return library_name(self.binary.soname or basename(self.path))

    @cached_property
    def framework(self) -> str | None:
        rows = scan_rows().items()
        return next((name for name, row in rows if re.search(row["files"], self.path)), None)


def library_name(file_name: str) -> str:
    """'libcudart-3f3c6934.so.11.0' gives 'libcudart': auditwheel adds a hash to what it bundles."""
    return re.sub(r"(-[0-9a-f]{8})*\.(so|a)(\.\d+)*$", "", file_name)


def matches(library: str, globs: Iterable[str]) -> str | None:
    return next((glob for glob in globs if fnmatchcase(library, glob)), None)


@cache
def is_nvidia(library: str) -> bool:
    return matches(library, table("scan")["nvidia"]) is not None


def package_name(text: str) -> str:
    return re.sub(r"[-_.]+", "-", text).lower()


class Inventory:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        entries = list(tree.files())
        self.paths = [path for path, _ in entries]
        owners = _owners(entries)
        by_node: dict[Node, File] = {}  # hard links are one file
        for path, node in entries:
            if node.binary and (node not in by_node or path in owners):
                by_node[node] = File(path, owners.get(path) or _guess_package(path), node.binary)
        self.files = list(by_node.values())

        # The names by which the loader could be asked for each.
        self.by_name: dict[str, list[File]] = {}
        for path, node in entries:
            if node.kind == "symlink" and ".so" in path and (found := tree.resolve(path)):
                node = found[1] if isinstance(found[1], Node) else node
            if file := by_node.get(node):
                for name in filter(None, {basename(path), file.binary.soname}):
                    if file not in self.by_name.setdefault(name, []):
                        self.by_name[name].append(file)

    def extensions(self, named: Sequence[str]) -> list[str]:
        """Those that the user names, which must be there, and those in the image's label."""
        for name in named:
            if not self.declared(name):
                raise InputError(
                    f"--extension: no binary belongs to or matches '{name}'.",
                    "Give the name of an installed package, or a glob such as '*/my_ops/*.so'.",
                )
        return [*named, *self.tree.labels.get(EXTENSIONS_LABEL, "").split()]

    def declared(self, extension: str) -> list[File]:
        """The files of a package, or those whose path or name matches a glob."""
        return [
            file
            for file in self.files
            if file.package == package_name(extension)
            or any(
                fnmatchcase(name, extension.lstrip("/"))
                for name in (file.path, basename(file.path))
            )
        ]

    def with_links(self, roots: Sequence[File]) -> set[File]:
        """`roots`, and all that they link to or are known to open."""
        facts, found, pending = table("scan"), set(roots), list(roots)
        followed: set[str] = set()
        while pending:
            file = pending.pop()
            reached = [f for name in file.binary.needs or () for f in self._providers(name, file)]
            opens = [*facts["opens"].get(file.library, ())]
            opens += scan_rows()[file.framework].get("opens", []) if file.framework else []
            opens += facts["nvidia"] if file.binary.needs is None else []
            if globs := set(opens) - followed:
                followed |= globs
                shared = (f for f in self.files if f.binary.format != "static")
                reached += [f for f in shared if matches(f.library, globs)]
            pending += set(reached) - found
            found.update(reached)
        return found

    def _providers(self, name: str, user: File) -> list[File]:
        """Of several copies, those nearest to the file that needs one: wheels bring their own."""
        copies = self.by_name.get(name, [])
        nearness = [len(commonpath(["/" + copy.path, "/" + user.path])) for copy in copies]
        in_environment = [
            c for c, n in zip(copies, nearness, strict=True) if "-packages" in user.path[:n]
        ]
        return in_environment or copies


def _owners(entries: Sequence[tuple[str, Node]]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for path, node in entries:
        if path.endswith(".dist-info/RECORD"):
            name = package_name(basename(dirname(path)).partition("-")[0])
            site = dirname(dirname(path))
            owners |= {normpath(join(site, line)): name for line in node.lines}
    return owners


def _guess_package(path: str) -> str:
    in_site = re.search(r"(?:site|dist)-packages/([^/.]+)", path)
    return package_name(in_site[1]) if in_site else dirname(path)
