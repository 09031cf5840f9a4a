"""Finds the packages with GPU code that this Python can import. It imports none of them."""

import fnmatch
import os
import re
import struct
import sys
from typing import Any, Dict, Iterator, List, Optional, Set, Tuple

Package = Dict[str, Any]

_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_MOST_FOLDERS = 50_000  # below one entry of the path


def find_packages(settings: Dict[str, Any], suite_folder: str) -> Tuple[List[Package], List[str]]:
    """Returns them, and the names of all the shared libraries that Python packages bring."""
    packages: Dict[str, Package] = {}
    names: Set[str] = set()
    seen: Set[str] = set()
    for root in _roots(suite_folder):
        owners = _owners(root)
        for name, modules in _known(root, settings["imports"]):
            packages.setdefault(name, _package(name))["modules"] += modules
        for relative in _libraries(root):
            path = os.path.realpath(os.path.join(root, relative))
            names.add(os.path.basename(relative))
            is_skipped = re.search(settings["skip"], os.path.join(root, relative))
            if path in seen or is_skipped or not _has_gpu_code(path):
                continue
            seen.add(path)
            name = owners.get(relative) or _normalized(re.split("[/.]", relative)[0])
            package = packages.setdefault(name, _package(name))
            package["files"].append(path)
            package["modules"] += _modules_for(root, relative, name, owners)
    for package in packages.values():
        package["modules"] = sorted(set(package["modules"]))
    return [packages[name] for name in sorted(packages)], sorted(names)


def _package(name: str) -> Package:
    return {"package": name, "modules": [], "files": []}


def _normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _roots(suite_folder: str) -> List[str]:
    folders = (os.path.realpath(entry) for entry in sys.path if entry and os.path.isdir(entry))
    unique = list(dict.fromkeys(folders))
    return [folder for folder in unique if folder not in ("/", os.path.realpath(suite_folder))]


def _distributions(root: str) -> Iterator[Tuple[str, str]]:
    for entry in sorted(os.listdir(root)) if os.access(root, os.R_OK) else []:
        if entry.endswith(".dist-info"):
            yield _normalized(entry.partition("-")[0]), os.path.join(root, entry)


def _known(root: str, imports: Dict[str, List[str]]) -> Iterator[Tuple[str, List[str]]]:
    """Yields the libraries that compile their kernels at run time, and so show none."""
    for name, _ in _distributions(root):
        for glob, modules in imports.items():
            if fnmatch.fnmatchcase(name, glob):
                yield name, modules


def _owners(root: str) -> Dict[str, str]:
    owners = {}
    for name, folder in _distributions(root):
        try:
            with open(os.path.join(folder, "RECORD"), encoding="utf-8", errors="replace") as file:
                paths = [line.rsplit(",", 2)[0] for line in file]
        except OSError:
            continue
        owners.update({p: name for p in paths if ".so" in p or p.endswith("/__init__.py")})
    return owners


def _libraries(root: str) -> Iterator[str]:
    for count, (folder, folders, files) in enumerate(os.walk(root)):
        if count > _MOST_FOLDERS:
            return
        folders[:] = sorted(
            name
            for name in folders
            if name != "__pycache__" and (name.isidentifier() or name.endswith(".libs"))
        )
        for name in sorted(filter(_LIBRARY.search, files)):
            yield os.path.relpath(os.path.join(folder, name), root)


def _has_gpu_code(path: str) -> bool:
    """Looks among the names of an ELF file's sections."""
    try:
        with open(path, "rb") as file:
            header = file.read(64)
            if header[:6] != b"\x7fELF\2\1":
                return False
            table, index = struct.unpack_from("<Q14xH", header, 40)
            file.seek(table + 64 * index + 24)
            start, size = struct.unpack("<QQ", file.read(16))
            file.seek(start)
            return b".nv_fatbin\0" in file.read(min(size, 1 << 20))
    except (OSError, struct.error, ValueError, OverflowError):
        return False


def _modules_for(root: str, relative: str, name: str, owners: Dict[str, str]) -> List[str]:
    """Returns what a user imports to get this library."""
    found = _first_package(root, relative)
    if found:
        return [found]
    stem, _, suffix = relative.partition(".")
    if suffix.startswith(("cpython-", "abi3.")) or (suffix == "so" and _is_module(root, relative)):
        return [stem.replace("/", ".")]
    own = (path for path, owner in owners.items() if owner == name and path.endswith(".py"))
    modules = {_first_package(root, path) for path in own}
    return [module for module in modules if module and not re.search("test|example", module)]


def _first_package(root: str, relative: str) -> Optional[str]:
    """The folders above it may be mere namespaces."""
    parts = relative.split("/")[:-1]
    for depth in range(1, len(parts) + 1):
        if os.path.exists(os.path.join(root, *parts[:depth], "__init__.py")):
            return ".".join(parts[:depth])
    return None


def _is_module(root: str, relative: str) -> bool:
    with open(os.path.join(root, relative), "rb") as file:
        return b"PyInit_" in file.read(8 << 20)
