"""Compresses and decompresses the blobs of layers."""

from collections.abc import Iterator
from typing import Any

import zstandard
from isal import igzip, isal_zlib

from imagesmith._util.streams import ChunkReader
from imagesmith._util.worker_processes import processor_count
from imagesmith.oci.manifest import ZSTD_LAYER

CHUNK = 1 << 18  # small enough to stay in the processor's cache from one pass to the next
BAD_DATA: tuple[Any, ...] = (zstandard.ZstdError, igzip.BadGzipFile, isal_zlib.error, EOFError)

_ZSTD_LEVEL = 2  # level 3 takes 40% longer, and saves about 3% of the bytes
_NO_SEARCH_LEVEL = -100_000  # zstd then looks for almost no repeats
_JOB_SIZE = 2 << 20  # what one of zstd's threads takes at a time
_MOST_THREADS = 6
_GZIP_FORMAT = 31  # zlib's number for it


def zstd() -> Any:
    """Returns a zstd compressor. Its output is the same for any number of threads but none."""
    threads = min(max(processor_count() // 2, 1), _MOST_THREADS)
    settings = zstandard.ZstdCompressionParameters(
        compression_level=_ZSTD_LEVEL, threads=threads, job_size=_JOB_SIZE
    )
    return zstandard.ZstdCompressor(compression_params=settings).compressobj()


def zstd_for_weights() -> Any:
    """Returns a zstd compressor that spends no time on data that would hardly shrink."""
    return zstandard.ZstdCompressor(_NO_SEARCH_LEVEL).compressobj()


def gzip() -> Any:
    """Returns a gzip compressor. Its output may differ from one processor to another."""
    return isal_zlib.compressobj(1, wbits=_GZIP_FORMAT)


class Unchanged:
    """Takes the place of a compressor, for data that is compressed already."""

    def compress(self, data: bytes) -> bytes:
        """Returns the data as it is."""
        return data

    def flush(self) -> bytes:
        """Returns no bytes, since none were held back."""
        return b""


def decompress(chunks: Iterator[bytes], media_type: str = ZSTD_LAYER) -> Iterator[bytes]:
    """Yields the decompressed bytes of a layer's blob, or of a part of it."""
    blob: Any = ChunkReader(chunks)
    file: Any
    if media_type == ZSTD_LAYER:
        file = zstandard.ZstdDecompressor().stream_reader(blob, CHUNK, read_across_frames=True)
    else:
        file = igzip.IGzipFile(fileobj=blob, mode="rb")  # type: ignore[no-untyped-call]
    with file:
        while chunk := file.read(CHUNK):
            yield chunk
