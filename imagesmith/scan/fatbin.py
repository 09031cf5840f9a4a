"""Finds the fatbins in a run of bytes, and lists their entries."""

import struct
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from imagesmith.scan.kernels import Kernels, bytes_needed, read_kernels
from imagesmith.scan.window import DamagedError, Window

MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)
MAX_ENTRIES = 1_000_000  # in one file; the largest real ones have about 30,000

_MOST_NAMED = 4000  # the kernels' names are read in only this many fatbins of one file
# A fatbin with no kernel is at most this large. Linking adds such stubs to a file.
_LARGEST_STUB = 1 << 14
_MOST_STUBS = 32  # where names are not wanted, only this many fatbins are tested for being stubs
UNREAD = Kernels()

_HEADER = struct.Struct("<HHIQIIHHIIIQ")
_KINDS = {1: "ptx", 2: "sass", 8: "lto"}
_GROUP = 0x100  # the kind of an entry that holds other entries
_ARCH_SPECIFIC, _FAMILY = 0x100000, 0x200000  # the flags of targets such as 90a and 100f


class Entry(NamedTuple):
    """One piece of a fatbin: its kernels in one form, for one target."""

    kind: str  # sass, ptx, lto or unknown
    target: str  # such as 80, 90a or 100f
    version: str  # the ISA of PTX, or the format of a cubin
    grouped: bool = False  # `nvcc --concat` compressed it together with other entries


UNKNOWN_ENTRY = Entry("unknown", "", "")


class Fatbin(NamedTuple):
    """A container of GPU code, with the range of file offsets that it takes up."""

    start: int
    end: int
    entries: tuple[Entry, ...]
    damaged: bool = False
    kernels: Kernels = UNREAD


def find_fatbins(window: Window, with_kernels: bool = False) -> Iterator[Fatbin]:
    """Yields every fatbin in the window's bytes. `with_kernels` also reads the kernels' names.

    All bytes are searched, since some libraries keep fatbins outside the section meant for them.
    Even without `with_kernels`, a stub is told apart: its kernels are known to be none.
    """
    entries_left = MAX_ENTRIES
    fatbins_to_name = _MOST_NAMED if with_kernels else 0
    stubs_to_test = _MOST_STUBS
    offset = 0
    while (start := window.find(MAGIC, offset)) is not None:
        end = start + 16 + int.from_bytes(window.at(start, 16)[8:], "little")
        entries: list[Entry] = []
        offset, kernels = start + 16, UNREAD
        while offset < end and len(entries) < entries_left:
            new_entries, length = _read_entry(window, offset, min(end, window.size))
            if not length:
                break
            if fatbins_to_name > 0 and _wants_kernels_after(entries):
                new_kernels = _read_kernels(window, offset)
                if new_kernels.names is not None:
                    kernels = new_kernels
            elif stubs_to_test > 0 and not entries and end - start <= _LARGEST_STUB:
                stubs_to_test -= 1
                if _read_kernels(window, offset).names == ():
                    kernels = Kernels(())
            entries += new_entries
            offset += length
        entries_left -= len(entries) + 1
        fatbins_to_name -= 1
        if entries_left < 0:
            raise DamagedError(f"it has more than {MAX_ENTRIES:,} entries")
        yield Fatbin(start, offset, tuple(entries), offset != end, kernels)


def _wants_kernels_after(earlier: list[Entry]) -> bool:
    """Returns True if the kernels are to be read from the entry that follows `earlier`.

    They are read from a fatbin's first entry. If that is not a cubin, they are read from the second
    entry too, because a cubin also names the toolkit.
    """
    return not earlier or (len(earlier) == 1 and earlier[0].kind != "sass")


def _read_entry(window: Window, offset: int, end: int) -> tuple[list[Entry], int]:
    """Returns the entry at `offset` in a list, or all members of a group, and the length in bytes.

    The length is 0 if no valid entry starts at `offset` and ends by `end`.
    """
    header = window.at(offset, _HEADER.size)
    if len(header) < _HEADER.size:
        return [], 0
    kind, version, header_size, payload_size = _HEADER.unpack(header)[:4]
    if version >> 8 != 1 or not _HEADER.size <= header_size <= 1 << 24:
        return [], 0
    if offset + header_size + payload_size > end:
        return [], 0
    if kind == _GROUP:
        return _group_members(window.at(offset, header_size)), header_size + payload_size
    return [_parse_entry(header, 0)], header_size + payload_size


def _read_kernels(window: Window, offset: int) -> Kernels:
    """Reads the names of the first kernels in the entry at `offset`, and the entry's toolkit."""
    header = window.at(offset, 64).ljust(64, b"\0")
    kind, _, header_size, size, packed_size, *_, flags = _HEADER.unpack_from(header)
    if _KINDS.get(kind) not in ("sass", "ptx"):
        return UNREAD
    is_ptx = _KINDS[kind] == "ptx"
    full_size = int.from_bytes(header[56:], "little") if packed_size else size
    needed = bytes_needed(is_ptx, flags, min(packed_size or size, size))
    return read_kernels(window.at(offset + header_size, needed), is_ptx, flags, full_size)


def _parse_entry(data: bytes, offset: int) -> Entry:
    """Converts the entry header at `offset` in `data` to an Entry."""
    kind, _, _, _, _, _, minor, major, arch, _, _, flags = _HEADER.unpack_from(data, offset)
    return _entry_of(kind, arch, flags, major, minor)


@lru_cache(1024)  # a library has thousands of entries, of a few dozen kinds
def _entry_of(kind: int, arch: int, flags: int, major: int, minor: int) -> Entry:
    """Converts the fields of an entry's header to an Entry."""
    if kind not in _KINDS or not 10 <= arch < 1000:
        return UNKNOWN_ENTRY
    suffix = ""
    if flags & _ARCH_SPECIFIC:
        suffix = "a"
    elif flags & _FAMILY:
        suffix = "f"
    return Entry(_KINDS[kind], f"{arch}{suffix}", f"{major}.{minor}")


def _group_members(header: bytes) -> list[Entry]:
    """Returns the entries that a group's header lists. An unknown entry ends an incomplete list.

    `nvcc --concat` makes such groups, to compress several entries together.
    """
    count, table_size = struct.unpack_from("<II", header.ljust(72, b"\0"), 64)
    members: list[Entry] = []
    offset, end = 72, min(64 + table_size, len(header))
    while len(members) < count and offset + 64 <= end:
        members.append(_parse_entry(header, offset)._replace(grouped=True))
        extra, name_at, name_length = struct.unpack_from("<I8xII", header, offset + 20)
        length = max(64, name_at + name_length + 1 if name_at else 0)
        if extra and offset + extra + 8 <= end:
            length = max(length, sum(struct.unpack_from("<II", header, offset + extra)) + 1)
        offset += (length + 7) // 8 * 8
    if not count or len(members) != count:
        members.append(UNKNOWN_ENTRY)
    return members
