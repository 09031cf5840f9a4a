"""Writes tar entries as a series of gzip members, which readers take for one gzip stream.

This has two uses. A file that is already deflated, as in a wheel, is not compressed again. And the
output for several packages can be joined into one layer.
"""

import os
import struct
import tarfile
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from isal import isal_zlib

EPOCH = 315532800  # the time of every file, as in the `seal` script
END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
GZIP = 31  # what zlib calls that format


def stable() -> Any:
    """Returns a gzip compressor whose output does not depend on the processor."""
    return zlib.compressobj(2, wbits=GZIP)


def uncompressed() -> Any:
    """Returns a gzip compressor that only wraps the data, and does not shrink it."""
    return zlib.compressobj(0, wbits=GZIP)


def fast() -> Any:
    """Returns a gzip compressor that is five times as fast as `stable`.

    Its output may differ from one processor to another.
    """
    return isal_zlib.compressobj(1, wbits=GZIP)


def entry(
    path: str, kind: bytes, mode: int, owner: tuple[int, int] = (0, 0), link: str = ""
) -> tarfile.TarInfo:
    """Returns a tar header with a fixed time, so that the same files give the same layer."""
    info = tarfile.TarInfo(path)
    info.type = kind
    info.mode = mode
    info.mtime = EPOCH
    info.linkname = link
    info.uid, info.gid = owner
    return info


class TarWriter:
    """Writes a gzip-compressed tar archive to a function, without the archive's end mark."""

    def __init__(self, write: Callable[[bytes], object], compressor: Callable[[], Any]) -> None:
        self._write = write
        self._new_compressor = compressor
        self._compressor: Any = None  # of the gzip member that is being written
        self.size = 0  # of the compressed output so far
        self.tar_size = 0  # of the same output, decompressed

    def add(self, info: tarfile.TarInfo, chunks: Iterable[bytes] = ()) -> None:
        """Adds an entry with `chunks` as its content. Their size must be `info.size`."""
        self.write(_header(info))
        start = self.tar_size
        for chunk in chunks:
            self.write(chunk)
        if self.tar_size - start != info.size:
            raise OSError(f"{info.name} changed while it was being read")
        self.write(bytes(-info.size % tarfile.BLOCKSIZE))

    def add_bytes(self, info: tarfile.TarInfo, data: bytes) -> None:
        """Adds a file with `data` as its content, and sets `info.size`."""
        info.size = len(data)
        self.add(info, [data])

    def add_file(self, info: tarfile.TarInfo, path: Path) -> None:
        """Adds a file with the content of `path`, and sets `info.size`."""
        with path.open("rb") as file:
            info.size = os.fstat(file.fileno()).st_size
            self.add(info, iter(partial(file.read, 1 << 20), b""))

    def add_gzip(self, info: tarfile.TarInfo, member: Iterable[bytes]) -> tuple[int, int]:
        """Adds a file whose content is already compressed, as one gzip member.

        Returns the member's offset and size in the compressed output.
        """
        self.write(_header(info))
        self.flush()
        start = self.size
        for chunk in member:
            self.write_compressed(chunk)
        offset_and_size = start, self.size - start
        self.tar_size += info.size
        self.write(bytes(-info.size % tarfile.BLOCKSIZE))
        return offset_and_size

    def write(self, data: bytes) -> None:
        """Compresses and writes raw bytes of the tar archive."""
        if data:
            self._compressor = self._compressor or self._new_compressor()
            self.write_compressed(self._compressor.compress(data))
            self.tar_size += len(data)

    def write_compressed(self, data: bytes) -> None:
        """Writes bytes that are already compressed. It does not update `tar_size`."""
        if data:
            self._write(data)
            self.size += len(data)

    def flush(self) -> None:
        """Ends the current gzip member. The next write starts a new member."""
        if self._compressor:
            self.write_compressed(self._compressor.flush())
            self._compressor = None


def spliced(deflated: Iterable[bytes], crc: int, size: int) -> Iterable[bytes]:
    """Yields a raw deflate stream with a header and a trailer, which make it a gzip member."""
    yield _GZIP_HEADER
    yield from deflated
    yield struct.pack("<II", crc, size & 0xFFFFFFFF)


def compressed(chunks: Iterable[bytes], compressor: Any) -> Iterable[bytes]:
    """Yields the chunks as compressed by `compressor`, and then flushes the compressor."""
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _header(info: tarfile.TarInfo) -> bytes:
    """Returns the bytes of a tar header, in the PAX format."""
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
