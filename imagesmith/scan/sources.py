"""Files and streams as sources: plain, compressed, or hashed as they pass."""

import bz2
import hashlib
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, cast

import zstandard
from isal import igzip, isal_zlib

from imagesmith._util.streams import ChunkReader
from imagesmith.scan.window import LARGE, Reread, Slice, Source

# Real layers shrink by less than 20 times; a file of zeros shrinks by 1,000 and more.
MAX_RATIO = 200
ALWAYS_ALLOWED = 1 << 30
_ALL_THE_REST = 1 << 62  # more bytes than any source has

_BAD_DATA: tuple[Any, ...] = (
    EOFError,
    zlib.error,
    isal_zlib.error,
    lzma.LZMAError,
    zstandard.ZstdError,
    zipfile.BadZipFile,
    OSError,
)


def _gzip(raw: Any) -> Any:
    """Returns a file object that decompresses the gzip data in `raw`."""
    return igzip.IGzipFile(fileobj=ChunkReader(chunks_of(raw)), mode="rb")  # type: ignore[no-untyped-call]


def _zstd(raw: Any) -> Any:
    """Returns a file object that decompresses the zstd data in `raw`."""
    return zstandard.ZstdDecompressor().stream_reader(raw, LARGE, read_across_frames=True)


# By the first bytes of the data. Data in zstd may start with one of 16 kinds of frame to skip.
_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": _gzip,
    b"\x28\xb5\x2f\xfd": _zstd,
    **{bytes([first]) + b"\x2a\x4d\x18": _zstd for first in range(0x50, 0x60)},
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
}


class BrokenStreamError(Exception):
    """A compressed stream is corrupt. Unlike a DamagedError, this makes all the rest unreadable."""


class FileSource:
    """An open file as a source. It can go back, so a window over it keeps nothing in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, count: int, /) -> bytes:
        """Returns the next `count` bytes of the file, or fewer at its end."""
        return self._file.read(count)

    def skip(self, count: int, /) -> None:
        """Seeks ahead by `count` bytes."""
        self._file.seek(min(count, 1 << 42), os.SEEK_CUR)

    def rereader(self, back: int = 0, /) -> Reread | None:
        """Returns a function that reads at any offset, counted from `back` bytes before here."""
        start = self._file.tell() - back
        return lambda offset, count: os.pread(self._file.fileno(), count, start + offset)


class Stream:
    """An iterator of chunks as a source. With `hashed`, it computes the digest of its bytes."""

    def __init__(self, chunks: Iterator[bytes], hashed: bool = False) -> None:
        self._chunks = chunks
        self._chunk = b""
        self._at = 0  # the position in the current chunk
        self._hash = hashlib.sha256() if hashed else None

    def read(self, count: int, /) -> bytes:
        """Returns the next `count` bytes, or fewer if the chunks run out."""
        return b"".join([chunk[start:end] for chunk, start, end in self._take(count)])

    def skip(self, count: int, /) -> None:
        """Reads the next `count` bytes, and drops them."""
        for _ in self._take(count):
            pass

    def rereader(self, back: int = 0, /) -> Reread | None:
        """Returns None, because a stream cannot go back."""
        return None

    def digest(self) -> str:
        """Reads the stream to its end, and returns the SHA-256 digest of all its bytes."""
        self.skip(_ALL_THE_REST)
        return "sha256:" + (self._hash.hexdigest() if self._hash else "")

    def _take(self, count: int) -> Iterator[tuple[bytes, int, int]]:
        """Moves ahead by `count` bytes, and yields each chunk on the way with the range taken."""
        while count > 0:
            if self._at == len(self._chunk):
                chunk = next(self._chunks, None)
                if chunk is None:
                    return
                self._chunk, self._at = chunk, 0
                if self._hash:
                    self._hash.update(chunk)
            start, self._at = self._at, min(self._at + count, len(self._chunk))
            count -= self._at - start
            yield self._chunk, start, self._at


def chunks_of(source: Source) -> Iterator[bytes]:
    """Returns an iterator that reads a source to its end, in large chunks."""
    return iter(lambda: source.read(LARGE), b"")


def is_compressed(head: bytes) -> bool:
    """Returns True if these first bytes are those of gzip, zstd, bzip2 or xz data."""
    return head.startswith(tuple(_DECOMPRESSORS))


def decompressed(source: Source) -> Source:
    """Returns a source that decompresses gzip, zstd, bzip2 or xz. Other data passes unchanged."""
    head = source.read(8)
    raw = Slice(source, _ALL_THE_REST, head)
    for magic, opener in _DECOMPRESSORS.items():
        if head.startswith(magic):
            return Stream(expanded(opener(raw), lambda: _ALL_THE_REST - raw.left))
    return raw


def check_ratio(unpacked: int, packed: int) -> None:
    """Raises BrokenStreamError if data has expanded so much that it must be a compression bomb."""
    if unpacked > max(ALWAYS_ALLOWED, MAX_RATIO * packed):
        raise BrokenStreamError(f"it expands to more than {MAX_RATIO} times its size")


def expanded(reader: object, packed: Callable[[], int]) -> Iterator[bytes]:
    """Yields the chunks of a decompressor. Raises BrokenStreamError for corrupt data or a bomb.

    `packed` returns how many compressed bytes the decompressor has been given.
    """
    total = 0
    try:
        while chunk := cast(IO[bytes], reader).read(LARGE):
            total += len(chunk)
            check_ratio(total, packed())
            yield chunk
    except _BAD_DATA as error:
        raise BrokenStreamError(f"its compressed data is cut short or corrupt ({error})") from error
