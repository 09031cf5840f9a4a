"""Reads bytes front to back in bounded memory, whether they come from a file or from a stream."""

import ctypes
from collections.abc import Callable
from typing import Protocol

SMALL, LARGE = 1 << 12, 1 << 18

# On machine code, the C library searches nearly four times as fast as bytes.find.
_memmem = ctypes.CDLL(None).memmem
_memmem.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t)
_memmem.restype = ctypes.c_void_p

Reread = Callable[[int, int], bytes]  # takes an offset and a count


def find_in(data: bytes, pattern: bytes, offset: int = 0) -> int | None:
    base = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0
    found = _memmem(base + offset, max(len(data) - offset, 0), pattern, len(pattern))
    return int(found - base) if found else None


class DamagedError(Exception):
    """The data is cut short, or is not what it claims to be."""


class Source(Protocol):
    def read(self, count: int, /) -> bytes:
        """Exactly `count` bytes, unless the data ends."""

    def skip(self, count: int, /) -> None: ...

    def rereader(self, back: int = 0, /) -> Reread | None:
        """For a source that can go back: a reader whose offset 0 is `back` bytes before here."""


class Slice:
    """The next `size` bytes of a source. `head` is their start, if that is already read."""

    def __init__(self, source: Source, size: int, head: bytes = b"") -> None:
        self._source, self._head, self.left = source, head, size

    def read(self, count: int, /) -> bytes:
        count = min(count, self.left)
        head, self._head = self._head[:count], self._head[count:]
        data = self._source.read(count - len(head))
        self.left -= len(head) + len(data)
        return head + data if head else data

    def skip(self, count: int, /) -> None:
        count = min(count, self.left)
        head, self._head = self._head[:count], self._head[count:]
        self._source.skip(count - len(head))
        self.left -= count

    def rereader(self, back: int = 0, /) -> Reread | None:
        return self._source.rereader(back + len(self._head))


class Window:
    """Offsets may only rise. Ranges named to `keep` before they pass can be recalled later."""

    def __init__(self, source: Source, size: int) -> None:
        self.size = size
        self.on_read: Callable[[bytes], None] | None = None  # it sees all that is not skipped
        self._source, self._reread = source, source.rereader()
        self._start, self._buffer = 0, b""
        self._wanted: list[tuple[int, int]] = []
        self._kept: list[tuple[int, bytes]] = []

    @property
    def _end(self) -> int:
        return self._start + len(self._buffer)

    def keep(self, start: int, end: int) -> None:
        if self._reread:
            return
        self._wanted.append((max(start, 0), min(end, self.size)))
        if start < self._end:
            self._kept.append((self._start, self._buffer))

    def at(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes; fewer only at the end."""
        if offset + count > self._end:
            self._advance(offset, max(count, SMALL))
        return self._buffer[offset - self._start : offset - self._start + count]

    def find(self, pattern: bytes, offset: int) -> int | None:
        while offset + len(pattern) <= self.size:
            if offset + len(pattern) > self._end:
                self._advance(offset, LARGE if offset < self._end else SMALL)
            if (found := find_in(self._buffer, pattern, max(offset - self._start, 0))) is not None:
                return self._start + found
            offset = self._end - len(pattern) + 1
        return None

    def finish(self) -> None:
        """Passes over the rest, so that all that is to be kept has been seen."""
        self._advance(self.size, 0)

    def recall(self, offset: int, count: int) -> bytes:
        """As much of the range as was kept, from its start."""
        if self._reread:
            return (
                self._reread(offset, min(count, self.size - offset))
                if 0 <= offset < self.size
                else b""
            )
        parts = []
        for start, chunk in self._kept:
            if count and start <= offset < start + len(chunk):
                parts.append(chunk[offset - start : offset - start + count])
                offset, count = offset + len(parts[-1]), count - len(parts[-1])
        return b"".join(parts)

    def _advance(self, offset: int, count: int) -> None:
        offset, position = min(offset, self.size), self._end
        rest = self._buffer[offset - self._start :]
        while position < offset:
            ahead = [(max(a, position), b) for a, b in self._wanted if b > position and a < b]
            start, end = min([*ahead, (offset, offset)])
            if start > position:
                self._source.skip(start - position)
                position = start
            else:
                position += len(self._read(position, min(end, offset, start + LARGE) - start))
        fresh = self._read(position, min(count, self.size - position))
        self._start, self._buffer = offset, rest + fresh

    def _read(self, position: int, count: int) -> bytes:
        data = self._source.read(count)
        if len(data) < count:
            raise DamagedError("it is cut short")
        if self.on_read:
            self.on_read(data)
        if any(start < position + count and position < end for start, end in self._wanted):
            self._kept.append((position, data))
        return data
