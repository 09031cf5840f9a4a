"""Writes tar entries as a series of gzip members, which readers take for one gzip stream.

So a file that is deflated already, as in a wheel, goes in as it is, and what was written for
several packages can be joined into one layer.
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
    """A compressor whose output does not depend on the processor."""
    return zlib.compressobj(2, wbits=GZIP)


def uncompressed() -> Any:
    return zlib.compressobj(0, wbits=GZIP)


def fast() -> Any:
    """A compressor that is five times as fast, and may give other bytes on another processor."""
    return isal_zlib.compressobj(1, wbits=GZIP)


def entry(
    path: str, kind: bytes, mode: int, owner: tuple[int, int] = (0, 0), link: str = ""
) -> tarfile.TarInfo:
    made = tarfile.TarInfo(path)
    made.type, made.mode, made.mtime, made.linkname = kind, mode, EPOCH, link
    made.uid, made.gid = owner
    return made


class TarWriter:
    def __init__(self, write: Callable[[bytes], object], compressor: Callable[[], Any]) -> None:
        self._write, self._compressor = write, compressor
        self._open: Any = None  # the compressor of the member that is being written
        self.size = self.tar_size = 0

    def add(self, info: tarfile.TarInfo, chunks: Iterable[bytes] = ()) -> None:
        self.write(_header(info))
        start = self.tar_size
        for chunk in chunks:
            self.write(chunk)
        if self.tar_size - start != info.size:
            raise OSError(f"{info.name} changed while it was being read")
        self.write(bytes(-info.size % tarfile.BLOCKSIZE))

    def add_bytes(self, info: tarfile.TarInfo, data: bytes) -> None:
        info.size = len(data)
        self.add(info, [data])

    def add_file(self, info: tarfile.TarInfo, path: Path) -> None:
        with path.open("rb") as file:
            info.size = os.fstat(file.fileno()).st_size
            self.add(info, iter(partial(file.read, 1 << 20), b""))

    def add_gzip(self, info: tarfile.TarInfo, member: Iterable[bytes]) -> tuple[int, int]:
        """Adds a file whose content is given as a gzip member. Returns where that lies."""
        self.write(_header(info))
        self.flush()
        start = self.size
        for chunk in member:
            self.write_compressed(chunk)
        place = start, self.size - start
        self.tar_size += info.size
        self.write(bytes(-info.size % tarfile.BLOCKSIZE))
        return place

    def write(self, data: bytes) -> None:
        if data:
            self._open = self._open or self._compressor()
            self.write_compressed(self._open.compress(data))
            self.tar_size += len(data)

    def write_compressed(self, data: bytes) -> None:
        if data:
            self._write(data)
            self.size += len(data)

    def flush(self) -> None:
        if self._open:
            self.write_compressed(self._open.flush())
            self._open = None


def spliced(deflated: Iterable[bytes], crc: int, size: int) -> Iterable[bytes]:
    """Makes a gzip member of a raw deflate stream."""
    yield _GZIP_HEADER
    yield from deflated
    yield struct.pack("<II", crc, size & 0xFFFFFFFF)


def compressed(chunks: Iterable[bytes], compressor: Any) -> Iterable[bytes]:
    yield from map(compressor.compress, chunks)
    yield compressor.flush()


def _header(info: tarfile.TarInfo) -> bytes:
    return info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
