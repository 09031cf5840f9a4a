"""The binaries of a tree, each with its package, and which of them the frameworks need. Pure."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, cached_property, lru_cache
from posixpath import basename, dirname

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
from imagesmith.scan.packages import Package, read_conda_packages, read_packages
from imagesmith.scan.symbols import framework_behind
from imagesmith.scan.tree import Tree

_OF_THE_DRIVER = re.compile(r"lib(cuda|nvidia-[\w-]+|nvcuvid|nvoptix)\.so")


@dataclass(frozen=True, eq=False)
class File:
    """One binary of a target, with the package that it belongs to."""

    path: str
    package: str
    binary: Binary
    is_in_package: bool = False  # in a Python package; or else `package` is conda's, or its folder

    @cached_property
    def library(self) -> str:
        """Returns the file's bare library name, such as 'libcublas'."""
        return library_name(self.binary.soname or basename(self.path))

    @cached_property
    def framework(self) -> str | None:
        """Returns the framework that the file is a part of, or None for any other file."""
        return framework_of(self.path)

    @cached_property
    def facts(self) -> LibraryFacts:
        """Returns what a plugin says of the file's framework or package. The facts may be empty."""
        return framework_facts(self.framework) if self.framework else library_facts(self.package)

    @property
    def has_named_package(self) -> bool:
        """Returns True if the file belongs to a Python package or to a conda package."""
        return self.is_in_package or self.package != dirname(self.path)

    @property
    def label(self) -> str:
        """Returns the file's name in a message: its package, if any, and its path."""
        return f"{self.package}: {self.path}" if self.has_named_package else self.path

    def finding(self, code: str, statement: str, remedy: str) -> Finding:
        """Returns a finding about this file. The message is the file's label, then `statement`."""
        package = self.package if self.has_named_package else ""
        return Finding(
            code,
            f"{self.label} {statement}",
            remedy,
            subject=package or self.path,
            package=package,
            file=self.path,
        )

    @property
    def is_private(self) -> bool:
        """Returns True for a copy of a library that only its own package uses.

        Triton's CUPTI serves its profiler, and what auditwheel bundles serves one package.
        """
        return self.package == "triton" or ".libs/" in self.path

    @cached_property
    def site(self) -> str:
        """Returns the site-packages folder that the file lies in, with a final slash, or ''."""
        return site_of(self.path)

    @property
    def path_in_site(self) -> str:
        """Returns the file's path without the site-packages folder in front."""
        return self.path.removeprefix(self.site)

    @property
    def top_folder(self) -> str:
        """Returns the folder of site-packages that a package's file lies in, or else ''."""
        folder, slash, _ = self.path_in_site.partition("/")
        return folder if slash and self.is_in_package else ""

    @property
    def is_loadable(self) -> bool:
        """Returns True for a shared library or a program, as opposed to an object or bare code."""
        return self.binary.format == "elf" and not self.binary.is_object

    @cached_property
    def is_for_gpu(self) -> bool:
        """Returns True if the file has GPU code, or links to a CUDA library."""
        needs = map(library_name, self.binary.needs or ())
        return bool(self.binary.code) or any(map(is_nvidia, needs))


class Inventory:
    """The packages and binaries of a tree, and how the binaries link to each other."""

    def __init__(self, tree: Tree, platform: str | None = None) -> None:
        """Indexes a tree. `platform` is where it has to run, if the user names a platform."""
        self.tree = tree
        self.platform = platform or tree.platform
        self.nodes = dict(tree.files())
        self.packages = read_packages(self.nodes.items())
        self.conda_packages = read_conda_packages(self.nodes.items())
        files_by_node = self._files_by_node()
        self.files = list(files_by_node.values())
        self.by_name = self._files_by_name(files_by_node)
        self._copies: dict[str, list[File]] = {}
        self._cached_direct_links = cache(self._direct_links)
        self._cached_libraries_matching = cache(self._libraries_matching)

    def _files_by_node(self) -> dict[Node, File]:
        """Makes a File of each binary in the tree. All the hard links of a binary give one File.

        Of several such paths, a path that a package lists is preferred, and an unused path is not.
        """
        owners = _owners_by_path(self.packages, self.nodes)
        conda_owners = _owners_by_path(self.conda_packages, self.nodes)
        files: dict[Node, File] = {}
        for path, listed_node in self.nodes.items():
            node = _follow_link_to_cache(self.tree, path, listed_node)
            if not node.binary:
                continue
            earlier = files.get(node)
            if not earlier or path in owners or why_unused(earlier.path):
                package = owners.get(path) or _guess_package(path)
                is_in_package = path in owners or bool(site_of(path))
                if not is_in_package:
                    package = conda_owners.get(path, package)
                files[node] = File(path, package, node.binary, is_in_package)
        return files

    def _files_by_name(self, files_by_node: Mapping[Node, File]) -> dict[str, list[File]]:
        """Indexes the files by each name that the loader may ask for: file name, link or soname."""
        by_name: dict[str, list[File]] = {}
        for path, node in self.nodes.items():
            file = files_by_node.get(node)
            if node.kind == "symlink" and ".so" in path:
                _, target = self.tree.resolve(path) or ("", None)
                if isinstance(target, Node):
                    file = files_by_node.get(target)
            if file is None:
                continue
            for name in filter(None, (basename(path), file.binary.soname)):
                files = by_name.setdefault(name, [])
                if file not in files:
                    files.append(file)
        return by_name

    @property
    def is_environment(self) -> bool:
        """Returns True if the target must hold all that it needs: an image, or an installation.

        A package or a single file leaves what it needs to others.
        """
        return self.tree.kind == "image" or (self.tree.kind == "folder" and self._has_runtime)

    @property
    def has_python(self) -> bool:
        """Returns True if the target has a Python of 3.6 or later, which could run the suite."""
        for path in self.nodes:
            if INTERPRETER.search(path):
                resolved = self.tree.resolve(path)
                if resolved and not re.search(r"python3\.[0-5]m?$", resolved[0]):
                    return True
        return False

    @cached_property
    def _has_runtime(self) -> bool:
        """Returns True if the tree has Python packages, a framework or NVIDIA's libraries."""
        if self.packages or self.conda_packages:
            return True
        return any(file.site or file.framework or is_nvidia(file.library) for file in self.files)

    @cached_property
    def machine(self) -> str | None:
        """Returns the CPU that the binaries have to be built for, such as 'amd64'.

        If no platform is known, as in a folder, this is the CPU that most of the binaries are for.
        """
        if self.platform:
            return self.platform.partition("/")[2].partition("/")[0]
        counts = Counter(file.binary.machine for file in self.files if file.binary.machine)
        if not counts:
            return None
        return counts.most_common(1)[0][0]

    @property
    def has_system_libraries(self) -> bool:
        """Returns True if the tree holds the system's libraries, so that a gap in them is real."""
        is_whole_image = self.tree.kind == "image" and not self.tree.is_planned
        return is_whole_image and "libc.so.6" in self.by_name

    def files_of(self, file: File) -> list[File]:
        """Returns all the binaries of the package that `file` belongs to."""
        return self._files_by_package[file.site, file.package]

    @cached_property
    def _files_by_package(self) -> dict[tuple[str, str], list[File]]:
        """Indexes the files by their site-packages folder and their package."""
        packages: dict[tuple[str, str], list[File]] = {}
        for file in self.files:
            packages.setdefault((file.site, file.package), []).append(file)
        return packages

    def absent_system_libraries(self, file: File) -> set[str]:
        """Returns what a file links to and the tree lacks, except CUDA, a driver or a framework."""
        absent = set()
        for name in file.binary.needs or ():
            if _is_system_library(name) and not self.copies(name):
                absent.add(name)
        return absent

    def sole_users(self, library: File) -> list[File]:
        """Returns the files that link to a library, and that can get no other copy in its place."""
        return self._sole_users.get(library, [])

    @cached_property
    def _sole_users(self) -> dict[File, list[File]]:
        """Indexes `sole_users` for every library."""
        users: dict[File, list[File]] = {}
        for file in self.files:
            for name in file.binary.needs or ():
                providers = self.providers(name, file)
                if len(providers) == 1:
                    users.setdefault(providers[0], []).append(file)
        return users

    def mentioned_by(self, files: Iterable[File]) -> list[File]:
        """Returns the CUDA libraries that any of the files names in a string, and so may open."""
        mentioned = []
        for file in files:
            for name in file.binary.mentions:
                mentioned += self.providers(name, file)
        return mentioned

    def copies(self, name: str) -> list[File]:
        """Returns the files that could be loaded under a name such as 'libcublas.so.12'."""
        if name not in self._copies:
            self._copies[name] = list(filter(self.can_load, self.by_name.get(name, ())))
        return self._copies[name]

    def can_load(self, file: File) -> bool:
        """Returns True unless a file is for another CPU, is a stub, or lies in an unused place."""
        is_stub = "/stubs/" in f"/{file.path}"
        fits = file.binary.machine in (None, self.machine)
        return fits and not is_stub and not why_unused(file.path)

    def extensions(self, named: Sequence[str]) -> list[str]:
        """Returns the extensions that the user names, and the extensions in the image's label.

        Raises InputError if the user names an extension that has no binary here.
        """
        for name in named:
            if not self.declared(name):
                raise InputError(
                    f"--extension: no binary belongs to or matches '{name}'.",
                    "Give the name of an installed package, or a glob such as '*/my_ops/*.so'.",
                )
        return [*named, *self.tree.labels.get(EXTENSIONS_LABEL, "").split()]

    def declared(self, extension: str) -> list[File]:
        """Returns the files of an extension, which is a package's name or a glob for files."""
        package = package_name(extension)
        glob = extension.lstrip("/")
        files = []
        for file in self.files:
            matches_glob = fnmatchcase(file.path, glob) or fnmatchcase(basename(file.path), glob)
            if file.package == package or matches_glob:
                files.append(file)
        return files

    def with_links(self, roots: Sequence[File]) -> set[File]:
        """Returns `roots`, and every file that they link to or are known to open, at any depth."""
        reached = set(roots)
        pending = list(roots)
        while pending:
            new_files = self._cached_direct_links(pending.pop()) - reached
            pending += new_files
            reached |= new_files
        return reached

    def _direct_links(self, file: File) -> set[File]:
        """Returns the files that one file links to, or is known to open."""
        linked: set[File] = set()
        for name in file.binary.needs or ():
            linked.update(self.providers(name, file))
        for glob in _libraries_opened_by(file):
            linked.update(self._cached_libraries_matching(glob))
        return linked

    def _libraries_matching(self, glob: str) -> list[File]:
        """Returns the files whose bare library name matches a glob, except static libraries."""
        matching = [file for file in self.files if fnmatchcase(file.library, glob)]
        return [file for file in matching if file.binary.format != "static"]

    def providers(self, name: str, user: File) -> list[File]:
        """Returns the copies of a library that the file `user` may get when it asks for `name`.

        Copies in the same site-packages folder are preferred, since wheels bring their own. Next
        come those beside `user` or on LD_LIBRARY_PATH, and then those under the same prefix.
        """
        copies = self.copies(name)
        if len(copies) < 2:
            return copies
        in_site = [copy for copy in copies if _share_a_site(copy, user)]
        if in_site:
            return in_site
        on_path = [copy for copy in copies if dirname(copy.path) in self._library_path]
        beside = [copy for copy in copies if dirname(copy.path) == dirname(user.path)]
        in_prefix = [copy for copy in copies if _share_a_prefix(copy, user)]
        return list(dict.fromkeys(beside + on_path)) or in_prefix or copies

    @cached_property
    def _library_path(self) -> set[str]:
        """Returns the real paths of the folders on the image's LD_LIBRARY_PATH."""
        folders = set()
        for folder in self.tree.env.get("LD_LIBRARY_PATH", "").split(":"):
            resolved = self.tree.resolve(folder)
            if folder and resolved:
                folders.add(resolved[0])
        return folders


@lru_cache(1 << 12)
def _is_system_library(name: str) -> bool:
    """Returns True for a library that is no part of CUDA, the GPU's driver, or a framework."""
    if is_nvidia(library_name(name)) or _OF_THE_DRIVER.match(name):
        return False
    return framework_behind([name]) is None


def _share_a_site(library: File, user: File) -> bool:
    """Returns True if two files lie in the same site-packages folder."""
    outermost_site, separator, _ = user.path.partition("-packages/")
    return bool(separator) and library.path.startswith(f"{outermost_site}-packages/")


def _share_a_prefix(library: File, user: File) -> bool:
    """Returns True if a library lies in PREFIX/lib or the like, and its user below that PREFIX."""
    prefix = dirname(dirname(library.path))
    return bool(prefix) and user.path.startswith(f"{prefix}/")


def _libraries_opened_by(file: File) -> list[str]:
    """Returns globs for the libraries that a file is known to open at run time.

    If the file's links cannot be read, it is taken to open all of NVIDIA's libraries.
    """
    globs = list(table("scan")["opens"].get(file.library, ()))
    if file.framework:
        globs += scan_rows()[file.framework].get("opens", [])
    globs += file.facts.opened_by(file.path)
    if file.binary.needs is None:
        globs += table("scan")["nvidia"]
    return globs


def _follow_link_to_cache(tree: Tree, path: str, node: Node) -> Node:
    """Returns the file behind a library's link into an unused place, or else `node` itself.

    An installer may link to its cache. Such a file counts as installed, under the link's path.
    """
    if node.kind == "symlink" and is_shared_library(path) and not why_unused(path):
        real_path, target = tree.resolve(path) or ("", None)
        if isinstance(target, Node) and why_unused(real_path):
            return target
    return node


def _owners_by_path(packages: Sequence[Package], nodes: Mapping[str, Node]) -> dict[str, str]:
    """Maps each path in a RECORD to the name of its package.

    If two packages list one path, the owner is the package that lists the file's actual size.
    """
    owners: dict[str, str] = {}
    for package in packages:
        for path, size in package.sizes.items():
            node = nodes.get(path)
            if path not in owners or (node and node.binary and node.binary.size == size):
                owners[path] = package.name
    return owners


def _guess_package(path: str) -> str:
    """Names the package of a file that no RECORD lists: its top module, or else its folder."""
    in_site = re.search(r"(?:site|dist)-packages/([^/.]+)", path)
    return package_name(in_site[1]) if in_site else dirname(path)
