"""The parts of a 64-bit ELF file that a scan needs, gathered in one pass from front to back.

Libraries for ELF want to seek, and a layer of an image is a stream.
"""

import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass

from imagesmith.scan.fatbin import Entry
from imagesmith.scan.window import DamagedError, Window

MAGIC = b"\x7fELF"
# Linkers put the dynamic strings near the start, and patchelf moves them to the end.
_KEPT_AT_EACH_END = 32 << 20
_MOST_OF_A_TABLE = 16 << 20
_LONGEST_SYMBOL = 1024  # what follows is cut off, in every file alike
_CUDA_MACHINE = 190
_MACHINES = {21: "ppc64le", 62: "amd64", 183: "arm64"}
_OBJECT, _GLOBAL = 1, 1
_LOAD, _DYNAMIC, _NO_BITS = 1, 2, 8
_NEEDED, _STRINGS, _SONAME = 1, 5, 14


@dataclass(frozen=True)
class Section:
    name: bytes
    start: int
    end: int


class Elf:
    """Make it at the start of a window, and ask it when the window has been passed over."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._header = window.at(0, 64)
        if len(self._header) < 64:
            raise DamagedError("it is cut short")
        fields = struct.unpack_from("<HIQQQIHHHHHH", self._header, 18)
        machine, _, _, programs_at, self._sections_at, self._flags = fields[:6]
        programs, _, self._sections, self._names_index = fields[8:]
        self.is_cubin = machine == _CUDA_MACHINE
        self.is_object = self._header[16] == _OBJECT
        self.machine = _MACHINES.get(machine, f"machine {machine}")
        window.keep(0, _KEPT_AT_EACH_END)
        window.keep(window.size - _KEPT_AT_EACH_END, window.size)
        # The names of the sections come just before their table.
        window.keep(self._sections_at - (1 << 20), self._sections_at + _MOST_OF_A_TABLE)
        self._programs = (programs_at, programs * 56)
        if programs_at + programs * 56 <= 1 << 20:
            head = window.at(0, programs_at + programs * 56)
            dynamic = (
                start for kind, start, _, _ in _segments(head[programs_at:]) if kind == _DYNAMIC
            )
            if start := next(dynamic, None):
                window.keep(start - _MOST_OF_A_TABLE, start + _MOST_OF_A_TABLE)

    def sections(self) -> list[Section]:
        """Raises DamagedError if the file is shorter than its own tables say."""
        window, count, index = self._window, self._sections, self._names_index
        if self._sections_at and (not count or index == 0xFFFF):  # the first row has the real ones
            first = struct.unpack_from("<32xQI", window.recall(self._sections_at, 64).ljust(64))
            count, index = count or first[0], first[1] if index == 0xFFFF else index
        if max(self._sections_at + count * 64, sum(self._programs)) > window.size:
            raise DamagedError("it is cut short")
        table = window.recall(self._sections_at, min(count * 64, _MOST_OF_A_TABLE))
        rows = list(struct.iter_unpack("<II16xQQ24x", table[: len(table) // 64 * 64]))
        ends = [start + size for _, kind, start, size in rows[1:] if kind != _NO_BITS and size]
        if not rows:
            ends = [start + size for _, start, _, size in self._segments()]
        if max(ends, default=0) > window.size:
            raise DamagedError("it is cut short")
        names = (
            window.recall(rows[index][2], min(rows[index][3], _MOST_OF_A_TABLE))
            if index < len(rows)
            else b""
        )
        return [
            Section(names[name : name + 32].partition(b"\0")[0], start, start + size)
            for name, kind, start, size in rows
            if kind != _NO_BITS
        ]

    def links(self) -> tuple[str | None, tuple[str, ...] | None]:
        """The soname, and the libraries that it needs: None if they cannot be read."""
        segments = self._segments()
        dynamic = next((segment for segment in segments if segment[0] == _DYNAMIC), None)
        if dynamic is None or not dynamic[3]:
            return None, ()
        table = self._window.recall(dynamic[1], min(dynamic[3], 1 << 16))
        tags = list(struct.iter_unpack("<QQ", table[: len(table) // 16 * 16]))
        tags = tags[: next((n for n, (tag, _) in enumerate(tags) if not tag), len(tags))]
        address = next((value for tag, value in tags if tag == _STRINGS), -1)
        starts = [
            start + address - base
            for kind, start, base, size in segments
            if kind == _LOAD and base <= address < base + size
        ]
        if not starts:
            return None, None
        names = [
            (tag, self._window.recall(starts[0] + value, 256).partition(b"\0")[0])
            for tag, value in tags
            if tag in (_NEEDED, _SONAME)
        ]
        if not all(name for tag, name in names if tag == _NEEDED):
            return None, None
        text = [(tag, name.decode(errors="replace")) for tag, name in names]
        soname = next((name for tag, name in text if tag == _SONAME), None)
        return soname, tuple(name for tag, name in text if tag == _NEEDED)

    def symbols(self, sections: Sequence[Section]) -> tuple[list[bytes], list[bytes]] | None:
        """The symbols that it defines, and those that it cannot load without."""
        tables = {}
        for section in sections:
            if section.name in (b".dynsym", b".dynstr"):
                size = section.end - section.start
                tables[section.name] = self._window.recall(section.start, min(size, 32 << 20))
                if len(tables[section.name]) < size:
                    return None
        if len(tables) < 2 or len(tables[b".dynsym"]) % 24:
            return None
        strings = tables[b".dynstr"]
        rows = list(struct.iter_unpack("<IBxH16x", tables[b".dynsym"]))

        def names(offsets: list[int]) -> list[bytes]:
            return [strings[at : at + _LONGEST_SYMBOL].partition(b"\0")[0] for at in offsets]

        # A weak symbol may stay undefined.
        undefined = [at for at, info, home in rows if not home and info >> 4 == _GLOBAL]
        return names([at for at, _, home in rows if home]), names(undefined)

    def cubin_entry(self) -> Entry:
        abi = self._header[8]
        if abi not in (7, 8):
            return Entry("unknown", "", "")
        arch = self._flags & 0xFF if abi == 7 else self._flags >> 8 & 0xFF
        suffix = "a" if self._flags & (0x800 if abi == 7 else 0x8) else ""
        # From CUDA 13 on, only the recorded assembler options have the suffix.
        head = self._window.recall(0, _KEPT_AT_EACH_END)
        if named := re.search(rb"-arch[ =]sm_%d([af])\b" % arch, head):
            suffix = named[1].decode()
        return Entry("sass", f"{arch}{suffix}", f"1.{abi}")

    def _segments(self) -> list[tuple[int, int, int, int]]:
        return _segments(self._window.recall(*self._programs))


def _segments(table: bytes) -> list[tuple[int, int, int, int]]:
    """The kind, file offset, address and size in the file of each."""
    return list(struct.iter_unpack("<I4xQQ8xQ16x", table[: len(table) // 56 * 56]))
