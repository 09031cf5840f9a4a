"""The parts of a 64-bit ELF file that a scan needs, gathered in one pass from front to back.

Libraries for ELF want to seek, and a layer of an image is a stream.
"""

import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from imagesmith.scan.fatbin import UNKNOWN_ENTRY, Entry
from imagesmith.scan.window import DamagedError, Window

MAGIC = b"\x7fELF"
# Linkers put the dynamic strings near the start, and patchelf moves them to the end.
_KEPT_AT_EACH_END = 32 << 20
_MAX_TABLE_SIZE = 16 << 20
_LONGEST_SYMBOL = 1024  # what follows is cut off, in every file alike

# The numbers and sizes that the ELF format defines.
_HEADER_SIZE, _SECTION_ROW_SIZE, _SEGMENT_ROW_SIZE, _SYMBOL_ROW_SIZE = 64, 64, 56, 24
_CUDA_MACHINE = 190
_MACHINES = {21: "ppc64le", 62: "amd64", 183: "arm64"}
_OBJECT_FILE = 1
_GLOBAL_BINDING = 1
_LOAD_SEGMENT, _DYNAMIC_SEGMENT = 1, 2
_NO_BITS_SECTION = 8
_NEEDED_TAG, _STRINGS_TAG, _SONAME_TAG = 1, 5, 14
_INDEX_IN_FIRST_ROW = 0xFFFF


@dataclass(frozen=True)
class Section:
    """A section, with the range of file offsets that it takes up."""

    name: bytes
    start: int
    end: int


class Symbols(NamedTuple):
    """The dynamic symbols of a file."""

    defined: list[bytes]
    strong: list[bytes]  # those of `defined` that are not weak, as templates and inline code are
    undefined: list[bytes]  # those that the file cannot load without


class _SectionRow(NamedTuple):
    """A row of the table of sections."""

    name_offset: int
    kind: int
    start: int
    size: int


class _Segment(NamedTuple):
    """A row of the table of segments. `start` and `size` are in the file, `address` in memory."""

    kind: int
    start: int
    address: int
    size: int


class Elf:
    """Reads an ELF file's tables through a window.

    Create this object while the window is at the start of the file, so that the window keeps the
    tables. Call the methods after the window has passed over the whole file.
    """

    def __init__(self, window: Window) -> None:
        self._window = window
        self._header = window.at(0, _HEADER_SIZE)
        if len(self._header) < _HEADER_SIZE:
            raise DamagedError("it is cut short")
        (machine,) = struct.unpack_from("<H", self._header, 18)
        self._segments_at, self._sections_at, self._flags = struct.unpack_from(
            "<QQI", self._header, 32
        )
        segment_count, self._section_count, self._names_index = struct.unpack_from(
            "<H2xHH", self._header, 56
        )
        self._segments_size = segment_count * _SEGMENT_ROW_SIZE
        self.is_cubin = machine == _CUDA_MACHINE
        self.is_object = self._header[16] == _OBJECT_FILE
        self.machine = _MACHINES.get(machine, f"machine {machine}")
        self._keep_tables()

    def _keep_tables(self) -> None:
        """Tells the window to keep each range of the file in which a needed table may lie."""
        window = self._window
        window.keep(0, _KEPT_AT_EACH_END)
        window.keep(window.size - _KEPT_AT_EACH_END, window.size)
        # The names of the sections come just before their table.
        window.keep(self._sections_at - (1 << 20), self._sections_at + _MAX_TABLE_SIZE)
        segments_end = self._segments_at + self._segments_size
        if segments_end <= 1 << 20:
            head = window.at(0, segments_end)
            dynamic = _dynamic_segment(_parse_segments(head[self._segments_at :]))
            if dynamic and dynamic.start:
                window.keep(dynamic.start - _MAX_TABLE_SIZE, dynamic.start + _MAX_TABLE_SIZE)

    def sections(self) -> list[Section]:
        """Returns the sections that have bytes in the file.

        Raises DamagedError if the file is shorter than its own tables say.
        """
        rows, names_index = self._section_rows()
        if self._end_of_contents(rows) > self._window.size:
            raise DamagedError("it is cut short")
        names = b""
        if names_index < len(rows):
            names_row = rows[names_index]
            names = self._window.recall(names_row.start, min(names_row.size, _MAX_TABLE_SIZE))
        sections = []
        for name_offset, kind, start, size in rows:
            if kind != _NO_BITS_SECTION:
                name = names[name_offset : name_offset + 32].partition(b"\0")[0]
                sections.append(Section(name, start, start + size))
        return sections

    def _section_rows(self) -> tuple[list[_SectionRow], int]:
        """Returns the table of sections, and the index of the section that holds their names."""
        window = self._window
        count, names_index = self._section_count, self._names_index
        if self._sections_at and (not count or names_index == _INDEX_IN_FIRST_ROW):
            # The numbers are too large for the header, so the first row holds them.
            first_row = window.recall(self._sections_at, _SECTION_ROW_SIZE).ljust(_SECTION_ROW_SIZE)
            large_count, large_index = struct.unpack_from("<32xQI", first_row)
            count = count or large_count
            if names_index == _INDEX_IN_FIRST_ROW:
                names_index = large_index
        size = count * _SECTION_ROW_SIZE
        if max(self._sections_at + size, self._segments_at + self._segments_size) > window.size:
            raise DamagedError("it is cut short")
        table = window.recall(self._sections_at, min(size, _MAX_TABLE_SIZE))
        return list(map(_SectionRow._make, _unpack_rows("<II16xQQ24x", table))), names_index

    def _end_of_contents(self, rows: Sequence[_SectionRow]) -> int:
        """Returns the offset at which the last section ends, or else the last segment."""
        if rows:
            ends = [
                start + size
                for _, kind, start, size in rows[1:]
                if kind != _NO_BITS_SECTION and size
            ]
        else:
            ends = [segment.start + segment.size for segment in self._segments()]
        return max(ends, default=0)

    def links(self) -> tuple[str | None, tuple[str, ...] | None]:
        """Returns the file's soname, and the libraries that the file links to.

        The libraries are None if their names cannot be read.
        """
        segments = self._segments()
        dynamic = _dynamic_segment(segments)
        if dynamic is None or not dynamic.size:
            return None, ()
        tags = self._dynamic_tags(dynamic)
        strings_at = _offset_of_strings(tags, segments)
        if strings_at is None:
            return None, None
        soname = None
        needs = []
        for tag, value in tags:
            if tag == _SONAME_TAG and soname is None:
                soname = self._string_at(strings_at + value)
            elif tag == _NEEDED_TAG:
                needs.append(self._string_at(strings_at + value))
        if not all(needs):
            return None, None
        return soname, tuple(needs)

    def _dynamic_tags(self, dynamic: _Segment) -> list[tuple[int, int]]:
        """Returns each tag of the dynamic segment with its value, up to the closing tag of 0."""
        table = self._window.recall(dynamic.start, min(dynamic.size, 1 << 16))
        tags = []
        for tag, value in _unpack_rows("<QQ", table):
            if not tag:
                break
            tags.append((tag, value))
        return tags

    def _string_at(self, offset: int) -> str:
        """Returns the C string at an offset in the file, or '' if those bytes were not kept."""
        return self._window.recall(offset, 256).partition(b"\0")[0].decode(errors="replace")

    def symbols(self, sections: Sequence[Section]) -> Symbols | None:
        """Returns the file's dynamic symbols, or None if their tables cannot be read whole."""
        tables = {}
        for section in sections:
            if section.name in (b".dynsym", b".dynstr"):
                size = section.end - section.start
                tables[section.name] = self._window.recall(section.start, min(size, 32 << 20))
                if len(tables[section.name]) < size:
                    return None
        if len(tables) < 2 or len(tables[b".dynsym"]) % _SYMBOL_ROW_SIZE:
            return None

        strings = tables[b".dynstr"]
        symbols = Symbols([], [], [])
        for offset, info, section_index in struct.iter_unpack("<IBxH16x", tables[b".dynsym"]):
            end = strings.find(b"\0", offset, offset + _LONGEST_SYMBOL)
            if end < 0:
                end = offset + _LONGEST_SYMBOL
            name = strings[offset:end]
            is_strong = info >> 4 == _GLOBAL_BINDING
            if section_index:
                symbols.defined.append(name)
                if is_strong:
                    symbols.strong.append(name)
            elif is_strong:  # a weak symbol may stay undefined
                symbols.undefined.append(name)
        return symbols

    def driver_branches(self, sections: Sequence[Section]) -> tuple[int, ...]:
        """Returns the host drivers that a forward-compatible libcuda lists in its note, if any."""
        for section in sections:
            if section.name == b".note.cuda.fwd_compatibility":
                note = self._window.recall(section.start, min(section.end - section.start, 4096))
                listed = re.search(rb'"[Dd]river"\s*:\s*\[([\d,\s]*)\]', note)
                if listed:
                    return tuple(map(int, re.findall(rb"\d{1,4}", listed[1])))
        return ()

    def cubin_entry(self) -> Entry:
        """Returns the target and format of a file that is a cubin, as a fatbin would list them."""
        abi = self._header[8]
        if abi == 7:
            arch, is_arch_specific = self._flags & 0xFF, self._flags & 0x800
        elif abi == 8:
            arch, is_arch_specific = self._flags >> 8 & 0xFF, self._flags & 0x8
        else:
            return UNKNOWN_ENTRY
        suffix = "a" if is_arch_specific else ""
        # From CUDA 13 on, only the recorded assembler options have the suffix.
        head = self._window.recall(0, _KEPT_AT_EACH_END)
        option = re.search(rb"-arch[ =]sm_%d([af])\b" % arch, head)
        if option:
            suffix = option[1].decode()
        return Entry("sass", f"{arch}{suffix}", f"1.{abi}")

    def _segments(self) -> list[_Segment]:
        """Returns the file's table of segments."""
        return _parse_segments(self._window.recall(self._segments_at, self._segments_size))


def _unpack_rows(row_format: str, table: bytes) -> Iterator[tuple[int, ...]]:
    """Unpacks each row of a table with `struct`. An incomplete last row is ignored."""
    row_size = struct.calcsize(row_format)
    return struct.iter_unpack(row_format, table[: len(table) // row_size * row_size])


def _parse_segments(table: bytes) -> list[_Segment]:
    """Converts the bytes of a table of segments to its rows."""
    return list(map(_Segment._make, _unpack_rows("<I4xQQ8xQ16x", table)))


def _dynamic_segment(segments: Sequence[_Segment]) -> _Segment | None:
    """Returns the segment that tells the loader which libraries to link, if there is one."""
    for segment in segments:
        if segment.kind == _DYNAMIC_SEGMENT:
            return segment
    return None


def _offset_of_strings(tags: Sequence[tuple[int, int]], segments: Sequence[_Segment]) -> int | None:
    """Returns the file offset of the dynamic strings, for which a tag gives only an address."""
    addresses = [value for tag, value in tags if tag == _STRINGS_TAG]
    if not addresses:
        return None
    for segment in segments:
        offset_in_segment = addresses[0] - segment.address
        if segment.kind == _LOAD_SEGMENT and 0 <= offset_in_segment < segment.size:
            return segment.start + offset_in_segment
    return None
