"""Finds the fatbins in a run of bytes, and lists their entries."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from imagesmith.scan.kernels import Kernels, bytes_needed, read_kernels
from imagesmith.scan.window import DamagedError, Window

MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
MAX_ENTRIES = 1_000_000  # in one file; the largest real ones have about 30,000

_MOST_NAMED = 4000  # fatbins of one file whose kernels are read
UNREAD = Kernels()

_HEADER = struct.Struct("<HHIQIIHHIIIQ")
_KINDS = {1: "ptx", 2: "sass", 8: "lto"}
_GROUP = 0x100
_ARCH_SPECIFIC, _FAMILY = 0x100000, 0x200000


class Entry(NamedTuple):
    kind: str  # sass, ptx, lto or unknown
    target: str  # such as 80, 90a or 100f
    version: str  # the ISA of PTX, or the format of a cubin
    grouped: bool = False


@dataclass(frozen=True)
class Fatbin:
    start: int
    end: int
    entries: tuple[Entry, ...]
    damaged: bool = False
    kernels: Kernels = UNREAD


def find_fatbins(window: Window, with_kernels: bool = False) -> Iterator[Fatbin]:
    """Wherever they lie: some libraries keep theirs outside the section that is meant for them."""
    budget, offset, to_name = MAX_ENTRIES, 0, _MOST_NAMED if with_kernels else 0
    while (start := window.find(MAGIC, offset)) is not None:
        end = start + 16 + int.from_bytes(window.at(start, 16)[8:], "little")
        entries: list[Entry] = []
        offset, kernels = start + 16, UNREAD
        while offset < end and len(entries) < budget:
            found, length = _read_entry(window, offset, min(end, window.size))
            if not length:
                break
            # Of PTX and then a cubin, the second names the toolkit.
            if to_name > 0 and len(entries) < 2 and all(e.kind != "sass" for e in entries):
                read = _read_kernels(window, offset)
                kernels = kernels if read.names is None else read
            entries += found
            offset += length
        budget -= len(entries) + 1
        to_name -= 1
        if budget < 0:
            raise DamagedError(f"it has more than {MAX_ENTRIES:,} entries")
        yield Fatbin(start, offset, tuple(entries), offset != end, kernels)


def _read_entry(window: Window, offset: int, end: int) -> tuple[list[Entry], int]:
    """The entry, or a group's members, and its length. The length is 0 where there is no entry."""
    header = window.at(offset, _HEADER.size)
    if len(header) < _HEADER.size:
        return [], 0
    kind, version, header_size, payload_size = _HEADER.unpack(header)[:4]
    if version >> 8 != 1 or not _HEADER.size <= header_size <= 1 << 24:
        return [], 0
    if offset + header_size + payload_size > end:
        return [], 0
    found = _members(window.at(offset, header_size)) if kind == _GROUP else [_entry(header, 0)]
    return found, header_size + payload_size


def _read_kernels(window: Window, offset: int) -> Kernels:
    header = window.at(offset, 64).ljust(64, b"\0")
    kind, _, header_size, size, packed_size, *_, flags = _HEADER.unpack_from(header)
    if _KINDS.get(kind) not in ("sass", "ptx"):
        return UNREAD
    is_ptx = _KINDS[kind] == "ptx"
    full_size = int.from_bytes(header[56:], "little") if packed_size else size
    needed = bytes_needed(is_ptx, flags, min(packed_size or size, size))
    return read_kernels(window.at(offset + header_size, needed), is_ptx, flags, full_size)


def _entry(data: bytes, offset: int) -> Entry:
    kind, _, _, _, _, _, minor, major, arch, _, _, flags = _HEADER.unpack_from(data, offset)
    if kind not in _KINDS or not 10 <= arch < 1000:
        return Entry("unknown", "", "")
    suffix = "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY else ""
    return Entry(_KINDS[kind], f"{arch}{suffix}", f"{major}.{minor}")


def _members(header: bytes) -> list[Entry]:
    """`nvcc --concat` compresses entries together, and lists them in the group's header."""
    count, table_size = struct.unpack_from("<II", header.ljust(72, b"\0"), 64)
    members: list[Entry] = []
    offset, end = 72, min(64 + table_size, len(header))
    while len(members) < count and offset + 64 <= end:
        members.append(_entry(header, offset)._replace(grouped=True))
        extra, name_at, name_length = struct.unpack_from("<I8xII", header, offset + 20)
        length = max(64, name_at + name_length + 1 if name_at else 0)
        if extra and offset + extra + 8 <= end:
            length = max(length, sum(struct.unpack_from("<II", header, offset + extra)) + 1)
        offset += (length + 7) // 8 * 8
    whole = count and len(members) == count
    return members if whole else [*members, Entry("unknown", "", "")]
