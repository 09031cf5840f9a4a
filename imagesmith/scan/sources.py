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
    return igzip.IGzipFile(fileobj=ChunkReader(chunks_of(raw)), mode="rb")  # type: ignore[no-untyped-call]


def _zstd(raw: Any) -> Any:
    return zstandard.ZstdDecompressor().stream_reader(raw, LARGE, read_across_frames=True)


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": _gzip,
    b"\x28\xb5\x2f\xfd": _zstd,
    **{bytes([first]) + b"\x2a\x4d\x18": _zstd for first in range(0x50, 0x60)},  # a frame to skip
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
}


class BrokenStreamError(Exception):
    """Unlike a damaged file within it, this leaves the rest of an archive unreadable."""


class FileSource:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, count: int, /) -> bytes:
        return self._file.read(count)

    def skip(self, count: int, /) -> None:
        self._file.seek(min(count, 1 << 42), os.SEEK_CUR)

    def rereader(self, back: int = 0, /) -> Reread | None:
        start = self._file.tell() - back
        return lambda offset, count: os.pread(self._file.fileno(), count, start + offset)


class Stream:
    """Chunks as a source. With `hashed`, `digest` is that of all that has passed."""

    def __init__(self, chunks: Iterator[bytes], hashed: bool = False) -> None:
        self._chunks, self._chunk, self._at = chunks, b"", 0
        self._hash = hashlib.sha256() if hashed else None

    def read(self, count: int, /) -> bytes:
        return b"".join([chunk[start:end] for chunk, start, end in self._take(count)])

    def skip(self, count: int, /) -> None:
        for _ in self._take(count):
            pass

    def rereader(self, back: int = 0, /) -> Reread | None:
        return None

    def digest(self) -> str:
        """Reads to the end first."""
        self.skip(1 << 62)
        return "sha256:" + (self._hash.hexdigest() if self._hash else "")

    def _take(self, count: int) -> Iterator[tuple[bytes, int, int]]:
        while count > 0:
            if self._at == len(self._chunk):
                if (chunk := next(self._chunks, None)) is None:
                    return
                self._chunk, self._at = chunk, 0
                if self._hash:
                    self._hash.update(chunk)
            start, self._at = self._at, min(self._at + count, len(self._chunk))
            count -= self._at - start
            yield self._chunk, start, self._at


def chunks_of(source: Source) -> Iterator[bytes]:
    return iter(lambda: source.read(LARGE), b"")


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_DECOMPRESSORS))


def decompressed(source: Source) -> Source:
    """The source itself, unless it is gzip, zstd, bzip2 or xz."""
    head = source.read(8)
    whole = Slice(source, 1 << 62, head)
    for magic, opener in _DECOMPRESSORS.items():
        if head.startswith(magic):
            return Stream(expanded(opener(whole), lambda: (1 << 62) - whole.left))
    return whole


def check_ratio(unpacked: int, packed: int) -> None:
    if unpacked > max(ALWAYS_ALLOWED, MAX_RATIO * packed):
        raise BrokenStreamError(f"it expands to more than {MAX_RATIO} times its size")


def expanded(reader: object, packed: Callable[[], int]) -> Iterator[bytes]:
    """What a decompressor yields, within a limit. `packed` tells how much it was given."""
    total = 0
    try:
        while chunk := cast(IO[bytes], reader).read(LARGE):
            total += len(chunk)
            check_ratio(total, packed())
            yield chunk
    except _BAD_DATA as error:
        raise BrokenStreamError(f"its compressed data is cut short or corrupt ({error})") from error
