"""Finds the packages with GPU code that this Python can import. It imports none of them."""

import fnmatch
import os
import re
import struct
import sys
from typing import Any, Callable, Dict, Iterator, List, Optional, Set, Tuple

Package = Dict[str, Any]

_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_MOST_FOLDERS = 50_000  # the most that are searched below one entry of sys.path


def find_packages(settings: Dict[str, Any], suite_folder: str) -> Tuple[List[Package], List[str]]:
    """Returns the packages with GPU code, and the names of all libraries in Python's folders.

    Each package is a dict with its name, its files with GPU code, and the modules to import.
    """
    packages: Dict[str, Package] = {}
    names: Set[str] = set()
    seen: Set[str] = set()
    for root in _import_roots(suite_folder):
        owners = _owners_by_path(root)
        for name, modules in _packages_known_by_name(root, settings["imports"]):
            packages.setdefault(name, _new_package(name))["modules"] += modules
        for relative in _shared_libraries(root, _may_belong_to_package):
            path = os.path.realpath(os.path.join(root, relative))
            names.add(os.path.basename(relative))
            is_skipped = re.search(settings["skip"], os.path.join(root, relative))
            if path in seen or is_skipped or not _has_gpu_code(path):
                continue
            seen.add(path)
            name = owners.get(relative) or _normalized(re.split("[/.]", relative)[0])
            package = packages.setdefault(name, _new_package(name))
            package["files"].append(path)
            package["modules"] += _modules_for(root, relative, name, owners)
    for package in packages.values():
        package["modules"] = sorted(set(package["modules"]))
    return [packages[name] for name in sorted(packages)], sorted(names)


def find_loose_libraries(folders: List[str], packages: List[Package]) -> List[str]:
    """Returns the libraries with GPU code below the folders, that belong to none of the packages.

    An application may load such a library by its path, at any time.
    """
    paths = set()
    for folder in folders:
        for relative in _shared_libraries(folder, _may_belong_to_application):
            paths.add(os.path.realpath(os.path.join(folder, relative)))
    for package in packages:
        paths -= set(package["files"])
    return sorted(filter(_has_gpu_code, paths))


def _may_belong_to_application(folder_name: str) -> bool:
    """Returns False for a hidden folder, and for a folder of installed packages."""
    return not folder_name.startswith((".", "__")) and not folder_name.endswith("-packages")


def _new_package(name: str) -> Package:
    """Returns the entry for a package that has no modules and no files yet."""
    return {"package": name, "modules": [], "files": []}


def _normalized(name: str) -> str:
    """Returns a package's name in its standard spelling: "Flash_Attn" gives "flash-attn"."""
    return re.sub(r"[-_.]+", "-", name).lower()


def _import_roots(suite_folder: str) -> List[str]:
    """Returns the real path of each folder on sys.path, once, without "/" and the suite's own."""
    skipped = ("/", os.path.realpath(suite_folder))
    roots = []
    for entry in sys.path:
        if entry and os.path.isdir(entry):
            folder = os.path.realpath(entry)
            if folder not in roots and folder not in skipped:
                roots.append(folder)
    return roots


def _distributions(root: str) -> Iterator[Tuple[str, str]]:
    """Yields the name and the .dist-info folder of each package that is installed in `root`."""
    if not os.access(root, os.R_OK):
        return
    for entry in sorted(os.listdir(root)):
        if entry.endswith(".dist-info"):
            yield _normalized(entry.partition("-")[0]), os.path.join(root, entry)


def _packages_known_by_name(
    root: str, imports: Dict[str, List[str]]
) -> Iterator[Tuple[str, List[str]]]:
    """Yields the name and the modules of each package in `root` that matches a glob in `imports`.

    Such packages compile their kernels at run time, so their files show no GPU code.
    """
    for name, _ in _distributions(root):
        for glob, modules in imports.items():
            if fnmatch.fnmatchcase(name, glob):
                yield name, modules


def _owners_by_path(root: str) -> Dict[str, str]:
    """Returns the package that installed each shared library and __init__.py in `root`, by path."""
    owners = {}
    for name, folder in _distributions(root):
        try:
            with open(os.path.join(folder, "RECORD"), encoding="utf-8", errors="replace") as file:
                paths = [line.rsplit(",", 2)[0] for line in file]
        except OSError:
            continue
        for path in paths:
            if ".so" in path or path.endswith("/__init__.py"):
                owners[path] = name
    return owners


def _shared_libraries(root: str, enters: Callable[[str], bool]) -> Iterator[str]:
    """Yields the relative path of each shared library in the subfolders that `enters` accepts."""
    for count, (folder, subfolders, files) in enumerate(os.walk(root)):
        if count > _MOST_FOLDERS:
            return
        subfolders[:] = sorted(filter(enters, subfolders))
        for name in sorted(filter(_LIBRARY.search, files)):
            yield os.path.relpath(os.path.join(folder, name), root)


def _may_belong_to_package(folder_name: str) -> bool:
    """Returns True if the folder could be imported, or holds a wheel's bundled libraries."""
    if folder_name == "__pycache__":
        return False
    return folder_name.isidentifier() or folder_name.endswith(".libs")


def _has_gpu_code(path: str) -> bool:
    """Returns True if the file is a 64-bit ELF file with a .nv_fatbin section."""
    try:
        with open(path, "rb") as file:
            header = file.read(64)
            if header[:6] != b"\x7fELF\2\1":
                return False
            # The section table's offset, and the index of the section that lists sections' names.
            table, index = struct.unpack_from("<Q14xH", header, 40)
            file.seek(table + 64 * index + 24)
            start, size = struct.unpack("<QQ", file.read(16))
            file.seek(start)
            return b".nv_fatbin\0" in file.read(min(size, 1 << 20))
    except (OSError, struct.error, ValueError, OverflowError):
        return False


def _modules_for(root: str, relative: str, name: str, owners: Dict[str, str]) -> List[str]:
    """Returns the modules that a user imports to load the shared library at `relative`.

    That is the Python package around the library, or else the library itself if it is a module,
    or else every Python package of the distribution `name`, without its tests and examples.
    """
    package = _outermost_package(root, relative)
    if package:
        return [package]
    stem, _, suffix = relative.partition(".")
    if suffix.startswith(("cpython-", "abi3.")) or (suffix == "so" and _is_module(root, relative)):
        return [stem.replace("/", ".")]
    modules = set()
    for path, owner in owners.items():
        if owner == name and path.endswith(".py"):
            module = _outermost_package(root, path)
            if module and not re.search("test|example", module):
                modules.add(module)
    return sorted(modules)


def _outermost_package(root: str, relative: str) -> Optional[str]:
    """Returns the name of the outermost Python package that holds a file, or None.

    Folders above that package, which have no __init__.py, are namespaces and part of the name.
    """
    parts = relative.split("/")[:-1]
    for depth in range(1, len(parts) + 1):
        if os.path.exists(os.path.join(root, *parts[:depth], "__init__.py")):
            return ".".join(parts[:depth])
    return None


def _is_module(root: str, relative: str) -> bool:
    """Returns True if the start of a shared library names a Python module's init function."""
    with open(os.path.join(root, relative), "rb") as file:
        return b"PyInit_" in file.read(8 << 20)
