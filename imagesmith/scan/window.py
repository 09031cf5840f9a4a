"""Reads bytes front to back in bounded memory, whether they come from a file or from a stream."""

import ctypes
from collections.abc import Callable
from typing import Protocol

SMALL, LARGE = 1 << 12, 1 << 18  # sizes of reads

# On machine code, the C library searches nearly four times as fast as bytes.find.
_memmem = ctypes.CDLL(None).memmem
_memmem.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p, ctypes.c_size_t)
_memmem.restype = ctypes.c_void_p

Reread = Callable[[int, int], bytes]  # takes an offset and a count


def find_in(data: bytes, pattern: bytes, offset: int = 0) -> int | None:
    """Returns the first position of `pattern` in `data` at or after `offset`, or None."""
    if data.startswith(pattern, offset):  # one fatbin mostly follows another at once
        return offset
    base = ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0
    address = _memmem(base + offset, max(len(data) - offset, 0), pattern, len(pattern))
    return int(address - base) if address else None


class DamagedError(Exception):
    """The data is cut short, or is not what it claims to be."""


class Source(Protocol):
    """Bytes that are read from front to back."""

    def read(self, count: int, /) -> bytes:
        """Returns the next `count` bytes. Returns fewer only if the data ends."""

    def skip(self, count: int, /) -> None:
        """Moves ahead by `count` bytes, without returning them."""

    def rereader(self, back: int = 0, /) -> Reread | None:
        """Returns a function that reads at any offset, or None if the source cannot go back.

        Offset 0 of that function is `back` bytes before the current position.
        """


class Slice:
    """A source made of the next `size` bytes of another source.

    `head` is the start of those bytes, if the caller has already read it.
    """

    def __init__(self, source: Source, size: int, head: bytes = b"") -> None:
        self._source = source
        self._head = head
        self.left = size

    def read(self, count: int, /) -> bytes:
        """Returns the next `count` bytes, or fewer at the end of the slice."""
        count = min(count, self.left)
        head, self._head = self._head[:count], self._head[count:]
        data = self._source.read(count - len(head))
        self.left -= len(head) + len(data)
        return head + data if head else data

    def skip(self, count: int, /) -> None:
        """Moves ahead by `count` bytes, but not past the end of the slice."""
        count = min(count, self.left)
        head, self._head = self._head[:count], self._head[count:]
        self._source.skip(count - len(head))
        self.left -= count

    def rereader(self, back: int = 0, /) -> Reread | None:
        """Returns a function that reads at any offset, as `Source.rereader` describes."""
        return self._source.rereader(back + len(self._head))


class Window:
    """A buffer that slides forward over a source.

    The offsets given to `at` and `find` may only rise. To read a range after the window has passed
    it, name the range to `keep` beforehand, and read it with `recall`.
    """

    def __init__(self, source: Source, size: int) -> None:
        self.size = size
        self.on_read: Callable[[bytes], None] | None = None  # gets every chunk that is not skipped
        self._source = source
        self._reread = source.rereader()
        self._start = 0  # the offset of the buffer
        self._buffer = b""
        self._wanted: list[tuple[int, int]] = []  # the start and end of each range to keep
        self._kept: list[tuple[int, bytes]] = []  # the offset and bytes of each kept chunk

    @property
    def _end(self) -> int:
        """Returns the offset just past the buffer, which is how far the source has been read."""
        return self._start + len(self._buffer)

    def keep(self, start: int, end: int) -> None:
        """Marks a range of bytes to be saved for `recall` when the window passes over the range."""
        if self._reread:  # the source can simply be read again
            return
        self._wanted.append((max(start, 0), min(end, self.size)))
        if start < self._end:
            self._kept.append((self._start, self._buffer))

    def at(self, offset: int, count: int) -> bytes:
        """Returns `count` bytes from `offset` on. Returns fewer only at the end of the source."""
        start = offset - self._start
        if start + count > len(self._buffer):
            self._advance(offset, max(count, SMALL))
            start = offset - self._start
        return self._buffer[start : start + count]

    def find(self, pattern: bytes, offset: int) -> int | None:
        """Returns the first offset of `pattern` at or after `offset`, or None if there is none."""
        while offset + len(pattern) <= self.size:
            if offset + len(pattern) > self._end:
                self._advance(offset, LARGE if offset < self._end else SMALL)
            position = find_in(self._buffer, pattern, max(offset - self._start, 0))
            if position is not None:
                return self._start + position
            offset = self._end - len(pattern) + 1
        return None

    def finish(self) -> None:
        """Moves to the end of the source, so that every range named to `keep` has been saved."""
        self._advance(self.size, 0)

    def recall(self, offset: int, count: int) -> bytes:
        """Returns bytes that the window has passed. The result ends where the kept bytes end."""
        if self._reread:
            if not 0 <= offset < self.size:
                return b""
            return self._reread(offset, min(count, self.size - offset))
        parts = []
        for start, chunk in self._kept:
            if count and start <= offset < start + len(chunk):
                part = chunk[offset - start : offset - start + count]
                parts.append(part)
                offset += len(part)
                count -= len(part)
        return b"".join(parts)

    def _advance(self, offset: int, count: int) -> None:
        """Moves the start of the buffer to `offset`, and reads `count` more bytes into the buffer.

        The bytes before `offset` are skipped, except for the ranges that are to be kept.
        """
        offset = min(offset, self.size)
        position = self._end
        still_buffered = self._buffer[offset - self._start :]
        while position < offset:
            start, end = self._next_wanted(position, offset)
            if start > position:
                self._source.skip(start - position)
                position = start
            else:
                position += len(self._read(position, min(end, offset, start + LARGE) - start))
        fresh = self._read(position, min(count, self.size - position))
        self._start = offset
        self._buffer = still_buffered + fresh

    def _next_wanted(self, position: int, limit: int) -> tuple[int, int]:
        """Returns the first range to keep from `position` on, or else an empty range at `limit`."""
        nearest = (limit, limit)
        for start, end in self._wanted:
            if end > position and start < end:
                nearest = min(nearest, (max(start, position), end))
        return nearest

    def _read(self, position: int, count: int) -> bytes:
        """Reads exactly `count` bytes from the source, and saves them if they are to be kept."""
        data = self._source.read(count)
        if len(data) < count:
            raise DamagedError("it is cut short")
        if self.on_read:
            self.on_read(data)
        if any(start < position + count and position < end for start, end in self._wanted):
            self._kept.append((position, data))
        return data
