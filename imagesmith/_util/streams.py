"""Reads an iterator of chunks as a file."""

import io
from collections.abc import Iterator
from typing import Any


class ChunkReader(io.RawIOBase):
    """A read-only file whose content comes from an iterator of chunks."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        """Returns True, since this file can be read."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Copies the next bytes into `buffer`, and returns how many. At the end, returns 0."""
        while not self._rest:
            chunk = next(self._chunks, None)
            if chunk is None:
                return 0
            self._rest = memoryview(chunk)
        count = min(len(buffer), len(self._rest))
        buffer[:count] = self._rest[:count]
        self._rest = self._rest[count:]
        return count
