"""The binaries of a tree, each with its package, and which of them the frameworks need. Pure."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property
from posixpath import basename, commonpath, dirname

from imagesmith.compat.libraries import LibraryFacts, framework_facts, library_facts
from imagesmith.compat.tables import scan_rows, table
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.labels import EXTENSIONS_LABEL
from imagesmith.model.packages import package_name
from imagesmith.scan.binary import Binary
from imagesmith.scan.listing import INTERPRETER, Node
from imagesmith.scan.names import (
    framework_of,
    is_nvidia,
    is_shared_library,
    library_name,
    site_of,
    why_unused,
)
from imagesmith.scan.packages import Package, read_packages
from imagesmith.scan.tree import Tree


@dataclass(frozen=True, eq=False)
class File:
    path: str
    package: str
    binary: Binary
    is_in_package: bool = False  # a Python package; or else `package` is its folder

    @cached_property
    def library(self) -> str:
        return library_name(self.binary.soname or basename(self.path))

    @cached_property
    def framework(self) -> str | None:
        return framework_of(self.path)

    @cached_property
    def facts(self) -> LibraryFacts:
        return framework_facts(self.framework) if self.framework else library_facts(self.package)

    @property
    def label(self) -> str:
        return f"{self.package}: {self.path}" if self.is_in_package else self.path

    def finding(self, code: str, predicate: str, remedy: str) -> Finding:
        """Returns a finding about this file. `predicate` follows the label in the message."""
        package = self.package if self.is_in_package else ""
        return Finding(
            code,
            f"{self.label} {predicate}",
            remedy,
            subject=package or self.path,
            package=package,
            file=self.path,
        )

    @property
    def is_private(self) -> bool:
        """Triton's CUPTI serves its profiler, and what auditwheel bundles serves one package."""
        return self.package == "triton" or ".libs/" in self.path

    @cached_property
    def site(self) -> str:
        return site_of(self.path)

    @cached_property
    def is_for_gpu(self) -> bool:
        """Whether it has GPU code, or links to a CUDA library."""
        needs = map(library_name, self.binary.needs or ())
        return bool(self.binary.code) or any(map(is_nvidia, needs))


class Inventory:
    def __init__(self, tree: Tree, platform: str | None = None) -> None:
        """`platform` is the one that it has to run on, if the user names one."""
        self.tree, self.platform = tree, platform or tree.platform
        self._reached_from, self._matching = cache(self._find_reached), cache(self._find_matching)
        entries = list(tree.files())
        self.nodes = dict(entries)
        self.packages = read_packages(entries)
        owners = _owners(self.packages, self.nodes)
        by_node: dict[Node, File] = {}  # hard links are one file
        for path, node in entries:
            node = _behind_link(tree, path, node)
            known = by_node.get(node)
            if node.binary and (not known or path in owners or why_unused(known.path)):
                package = owners.get(path) or _guess_package(path)
                by_node[node] = File(
                    path, package, node.binary, path in owners or bool(site_of(path))
                )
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

    @property
    def is_environment(self) -> bool:
        """A package or a file alone leaves what it needs to others."""
        return self.tree.kind == "image" or (self.tree.kind == "folder" and self._has_runtime)

    @property
    def has_python(self) -> bool:
        """Whether it has one that could run the suite."""
        found = (self.tree.resolve(path) for path in self.nodes if INTERPRETER.search(path))
        return any(each and not re.search(r"python3\.[0-5]m?$", each[0]) for each in found)

    @cached_property
    def _has_runtime(self) -> bool:
        return any(f.site or f.framework or is_nvidia(f.library) for f in self.files) or bool(
            self.packages
        )

    @cached_property
    def machine(self) -> str | None:
        """The CPU that its binaries have to be for. In a folder, that of most of them."""
        if self.platform:
            return self.platform.partition("/")[2].partition("/")[0]
        counts = Counter(file.binary.machine for file in self.files if file.binary.machine)
        return counts.most_common(1)[0][0] if counts else None

    def copies(self, name: str) -> list[File]:
        """The files that could be loaded under this name."""
        return [file for file in self.by_name.get(name, ()) if self.can_load(file)]

    def can_load(self, file: File) -> bool:
        is_stub = "/stubs/" in f"/{file.path}"
        fits = file.binary.machine in (None, self.machine)
        return fits and not is_stub and not why_unused(file.path)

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
        found, pending = set(roots), list(roots)
        while pending:
            file = pending.pop()
            new = self._reached_from(file) - found
            pending += new
            found |= new
        return found

    def _find_reached(self, file: File) -> set[File]:
        facts = table("scan")
        reached = {f for name in file.binary.needs or () for f in self._providers(name, file)}
        opens = [*facts["opens"].get(file.library, ())]
        opens += scan_rows()[file.framework].get("opens", []) if file.framework else []
        opens += file.facts.opened_by(file.path)
        opens += facts["nvidia"] if file.binary.needs is None else []
        return reached.union(*map(self._matching, opens))

    def _find_matching(self, glob: str) -> list[File]:
        shared = (file for file in self.files if file.binary.format != "static")
        return [file for file in shared if fnmatchcase(file.library, glob)]

    def _providers(self, name: str, user: File) -> list[File]:
        """Of several copies, those nearest to the file that needs one: wheels bring their own."""
        copies = self.copies(name)
        if len(copies) < 2:
            return copies
        nearness = [len(commonpath(["/" + copy.path, "/" + user.path])) for copy in copies]
        in_environment = [
            c for c, n in zip(copies, nearness, strict=True) if "-packages" in user.path[:n]
        ]
        return in_environment or copies


def _behind_link(tree: Tree, path: str, node: Node) -> Node:
    """An installer may link to its cache. Such a file is installed, under the link's path."""
    if node.kind == "symlink" and is_shared_library(path) and not why_unused(path):
        real, target = tree.resolve(path) or ("", None)
        if isinstance(target, Node) and why_unused(real):
            return target
    return node


def _owners(packages: Sequence[Package], nodes: Mapping[str, Node]) -> dict[str, str]:
    """Where two packages list one path, it is the one's whose file has this size."""
    owners: dict[str, str] = {}
    for package in packages:
        for path, size in package.sizes.items():
            binary = nodes[path].binary if path in nodes else None
            if path not in owners or (binary and binary.size == size):
                owners[path] = package.name
    return owners


def _guess_package(path: str) -> str:
    in_site = re.search(r"(?:site|dist)-packages/([^/.]+)", path)
    return package_name(in_site[1]) if in_site else dirname(path)
