"""Reads the files in a zip archive with isal, which inflates three times as fast as zipfile."""

import lzma
import os
import struct
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any

from isal import igzip_lib, isal_zlib

_CHUNK = 1 << 18
_BAD_DATA: tuple[Any, ...] = (isal_zlib.error, lzma.LZMAError, struct.error, EOFError)
_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the name and of the extra


def member_chunks(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yields the content of a file in an archive on disk.

    Raises BadZipFile unless the content has the size and the checksum that the archive states.
    """
    size = 0
    checksum = 0
    for chunk in _unchecked_chunks(archive, info):
        size += len(chunk)
        if size > info.file_size:
            break
        checksum = isal_zlib.crc32(chunk, checksum)
        yield chunk
    if (size, checksum) != (info.file_size, info.CRC):
        raise zipfile.BadZipFile(f"{info.filename} has another size or checksum than is stated")


def _unchecked_chunks(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yields the decompressed content of a file in the archive."""
    try:
        if info.compress_type == zipfile.ZIP_STORED:
            yield from _raw_chunks(archive, info)
        elif info.compress_type == zipfile.ZIP_DEFLATED:
            yield from _inflated(_raw_chunks(archive, info))
        else:
            with archive.open(info) as file:
                yield from iter(partial(file.read, _CHUNK), b"")
    except _BAD_DATA as error:
        raise zipfile.BadZipFile(f"{info.filename} is corrupt: {error}") from error


def _raw_chunks(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Iterator[bytes]:
    """Yields a file's bytes as they are in the archive."""
    assert archive.fp
    descriptor = archive.fp.fileno()
    header = os.pread(descriptor, _LOCAL_HEADER.size, info.header_offset)
    start = info.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(header))
    end = start + info.compress_size
    for offset in range(start, end, _CHUNK):
        chunk = os.pread(descriptor, min(_CHUNK, end - offset), offset)
        if not chunk:
            return
        yield chunk


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yields the decompressed bytes of a raw deflate stream."""
    inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_DEFLATE)
    for chunk in chunks:
        while not inflater.eof and (data := inflater.decompress(chunk, 2 * _CHUNK)):
            yield data
            chunk = b""
