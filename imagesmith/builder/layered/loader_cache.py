"""Reads and writes the dynamic loader's /etc/ld.so.cache, as `ldconfig` would. Pure."""

import posixpath
import re
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from imagesmith.builder.layered.files import Files
from imagesmith.model.platform import AMD64, ARM64, Platform

CACHE = "etc/ld.so.cache"
_CONF_FOLDER = "etc/ld.so.conf.d"
_OUR_CONF_NAME = "cuda-wheels.conf"
OUR_CONF = f"{_CONF_FOLDER}/{_OUR_CONF_NAME}"  # lists the library folders of NVIDIA's wheels
_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("<20sIIB19x")  # magic, number of entries, size of the strings, byte order
_ENTRY = struct.Struct("<iIIIQ")  # flags, name, path, oldest kernel, processor features
_LITTLE_ENDIAN = 2
_FLAGS = {AMD64: 0x0303, ARM64: 0x0A03}


class Library(NamedTuple):
    """An entry of the loader's cache."""

    name: str  # its soname
    path: str
    flags: int  # say which platform the library is for


def cached_libraries(files: Files) -> list[Library]:
    """Returns the libraries that an image's /etc/ld.so.cache lists."""
    return read_cache(files.note(CACHE).encode("latin-1"))


def read_cache(data: bytes) -> list[Library]:
    """Returns the libraries that the bytes of an ld.so.cache list.

    Variants for newer processors are left out, since they only repeat a library.
    """
    start = data.find(_MAGIC)  # before glibc 2.32, an older format comes first in the file
    if start < 0:
        return []
    data = data[start:]
    _, count, _, _ = _HEADER.unpack_from(data)
    entries = data[_HEADER.size : _HEADER.size + count * _ENTRY.size]

    def string_at(offset: int) -> str:
        return data[offset : data.index(b"\0", offset)].decode("latin-1")

    libraries = []
    for flags, name_offset, path_offset, _, processor_features in _ENTRY.iter_unpack(entries):
        if not processor_features:
            libraries.append(Library(string_at(name_offset), string_at(path_offset), flags))
    return libraries


def write_cache(libraries: Sequence[Library]) -> bytes:
    """Returns the bytes of an ld.so.cache. Of two libraries with one name, the earlier wins."""
    ordered = sorted(libraries, key=_loader_sort_key, reverse=True)
    strings_start = _HEADER.size + len(ordered) * _ENTRY.size
    entries = []
    strings = bytearray()
    for library in ordered:
        name_offset = strings_start + len(strings)
        strings += f"{library.name}\0".encode("latin-1")
        path_offset = strings_start + len(strings)
        strings += f"{library.path}\0".encode("latin-1")
        entries.append(_ENTRY.pack(library.flags, name_offset, path_offset, 0, 0))
    header = _HEADER.pack(_MAGIC, len(ordered), len(strings), _LITTLE_ENDIAN)
    return b"".join([header, *entries, strings])


def _loader_sort_key(library: Library) -> tuple[list[tuple[int, int]], int]:
    """Returns a key that orders libraries as the loader's binary search expects.

    The loader compares numbers in a name by value, and puts a digit after any other character.
    """
    name_key = []
    for part in re.findall(r"[0-9]+|.", library.name):
        if part.isdecimal():
            name_key.append((1, int(part)))
        else:
            name_key.append((0, ord(part)))
    return name_key, library.flags


def with_wheels(files: Files, sonames: Mapping[str, str], platform: Platform) -> bytes:
    """Returns the image's ld.so.cache with the libraries of wheels added.

    `sonames` maps the path of each library to its soname.
    """
    added: list[Library] = []
    for path, soname in sorted(sonames.items()):
        soname_path = posixpath.join("/", posixpath.dirname(path), soname)
        library = Library(soname, soname_path, _FLAGS[platform])
        if library not in added:
            added.append(library)

    preferred_folders = _folders_searched_before_ours(files)
    earlier, later = [], []
    for library in cached_libraries(files):
        if library in added:
            continue
        if files.resolve(posixpath.dirname(library.path)) in preferred_folders:
            earlier.append(library)
        else:
            later.append(library)
    return write_cache([*earlier, *added, *later])


def _folders_searched_before_ours(files: Files) -> set[str]:
    """Returns the library folders that ldconfig would search before those of the wheels.

    ldconfig reads the files in /etc/ld.so.conf.d in the order of their names.
    """
    folders = set()
    for name in files.names_in(_CONF_FOLDER):
        if name < _OUR_CONF_NAME and name.endswith(".conf"):
            for line in files.note(f"{_CONF_FOLDER}/{name}").splitlines():
                if line.startswith("/"):
                    folders.add(files.resolve(line.strip()))
    return folders
