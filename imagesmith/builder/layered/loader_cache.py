"""Reads and writes /etc/ld.so.cache, as `ldconfig` would. Pure."""

import posixpath
import re
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from imagesmith.builder.layered.files import Files
from imagesmith.model.platform import AMD64, ARM64, Platform

CACHE, SETTINGS = "etc/ld.so.cache", "etc/ld.so.conf.d"
OUR_SETTINGS = "cuda-wheels.conf"
_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER = struct.Struct("<20sIIB19x")  # the count, the size of the strings, and the byte order
_ENTRY = struct.Struct("<iIIIQ")  # flags, name, path, oldest kernel, processor features
_LITTLE_ENDIAN = 2
_FLAGS = {AMD64: 0x0303, ARM64: 0x0A03}


class Library(NamedTuple):
    name: str
    path: str
    flags: int


def read_cache(data: bytes) -> list[Library]:
    """Leaves out the variants for newer processors, which only repeat a library."""
    data = data[max(data.find(_MAGIC), 0) :]  # before glibc 2.32, an older format comes first
    if not data.startswith(_MAGIC):
        return []
    _, count, _, _ = _HEADER.unpack_from(data)
    rows = _ENTRY.iter_unpack(data[_HEADER.size : _HEADER.size + count * _ENTRY.size])

    def text(offset: int) -> str:
        return data[offset : data.index(b"\0", offset)].decode("latin-1")

    return [
        Library(text(name), text(path), flags)
        for flags, name, path, _, features in rows
        if not features
    ]


def write_cache(libraries: Sequence[Library]) -> bytes:
    """Of two with one name, the loader takes the earlier."""
    ordered = sorted(libraries, key=lambda each: (_order(each.name), each.flags), reverse=True)
    start, rows, strings = _HEADER.size + len(ordered) * _ENTRY.size, [], bytearray()
    for library in ordered:
        name = start + len(strings)
        strings += f"{library.name}\0".encode("latin-1")
        rows.append(_ENTRY.pack(library.flags, name, start + len(strings), 0, 0))
        strings += f"{library.path}\0".encode("latin-1")
    header = _HEADER.pack(_MAGIC, len(ordered), len(strings), _LITTLE_ENDIAN)
    return b"".join([header, *rows, strings])


def _order(name: str) -> list[tuple[int, int]]:
    """The loader's search compares numbers by value, and puts a digit after any other sign."""
    parts = re.findall(r"[0-9]+|.", name)
    return [(1, int(part)) if part.isdecimal() else (0, ord(part)) for part in parts]


def with_wheels(files: Files, sonames: Mapping[str, str], platform: Platform) -> bytes:
    """Adds libraries to the image's cache. `sonames` has that of each, by its path."""
    ours = dict.fromkeys(
        Library(name, posixpath.join("/", posixpath.dirname(path), name), _FLAGS[platform])
        for path, name in sorted(sonames.items())
    )
    # ldconfig reads its settings in the order of their names.
    earlier = [name for name in files.names_in(SETTINGS) if name < OUR_SETTINGS]
    lines = "\n".join(
        files.note(f"{SETTINGS}/{name}") for name in earlier if name.endswith(".conf")
    )
    first = {files.resolve(line.strip()) for line in lines.splitlines() if line.startswith("/")}
    present = [each for each in read_cache(files.note(CACHE).encode("latin-1")) if each not in ours]
    before = [each for each in present if files.resolve(posixpath.dirname(each.path)) in first]
    return write_cache([*before, *ours, *(each for each in present if each not in before)])
