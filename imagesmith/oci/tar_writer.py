"""Writes tar entries to a compressed stream. Several such streams can be joined into one layer."""

import os
import tarfile
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

EPOCH = 315532800  # the time of every file, as in the `seal` script
END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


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
    """Writes a compressed tar archive to a function, without the archive's end mark."""

    def __init__(self, write: Callable[[bytes], object], compressor: Any) -> None:
        self._write = write
        self._compressor = compressor
        self.tar_size = 0  # of the output so far, before compression

    def add(self, info: tarfile.TarInfo, chunks: Iterable[bytes] = ()) -> int:
        """Adds an entry with `chunks` as its content. Returns the content's offset in the archive.

        The size of the chunks must be `info.size`.
        """
        self.write(info.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape"))
        start = self.tar_size
        for chunk in chunks:
            self.write(chunk)
        if self.tar_size - start != info.size:
            raise OSError(f"{info.name} changed while it was being read")
        self.write(bytes(-info.size % tarfile.BLOCKSIZE))
        return start

    def add_bytes(self, info: tarfile.TarInfo, data: bytes) -> int:
        """Adds a file with `data` as its content, and sets `info.size`. Returns as `add` does."""
        info.size = len(data)
        return self.add(info, [data])

    def add_file(self, info: tarfile.TarInfo, path: Path) -> None:
        """Adds a file with the content of `path`, and sets `info.size`."""
        with path.open("rb") as file:
            info.size = os.fstat(file.fileno()).st_size
            self.add(info, iter(partial(file.read, 1 << 20), b""))

    def write(self, data: bytes) -> None:
        """Compresses and writes raw bytes of the tar archive."""
        self.tar_size += len(data)
        if data and (compressed := self._compressor.compress(data)):
            self._write(compressed)

    def finish(self) -> None:
        """Ends the compressed stream. If nothing was added, the output stays empty."""
        if self.tar_size:
            self._write(self._compressor.flush())
