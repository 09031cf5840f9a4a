"""Lists tar and zip archives as they are read. Nothing is unpacked to disk."""

import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imagesmith.scan.listing import (
    FOLDER,
    PLAIN,
    Listing,
    Node,
    Report,
    is_worth_opening,
    read_node,
    unreadable,
)
from imagesmith.scan.sources import Stream, check_ratio, decompressed, expanded
from imagesmith.scan.window import DamagedError, Reread, Slice, Source

_MAX_HEADER = 1 << 20


class _Forward:
    """A source that knows its position, and can seek ahead."""

    def __init__(self, source: Source) -> None:
        self._source, self._position = source, 0

    def read(self, count: int, /) -> bytes:
        data = self._source.read(count)
        self._position += len(data)
        return data

    def skip(self, count: int, /) -> None:
        self._source.skip(count)
        self._position += count

    def rereader(self, back: int = 0, /) -> Reread | None:
        return self._source.rereader(back)

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        if position < self._position:
            raise DamagedError("its tar headers are corrupt")
        self.skip(position - self._position)


class _Headers:
    """What tarfile reads through. It would take a header of any size into memory."""

    def __init__(self, file: _Forward) -> None:
        self._file, self.tell, self.seek = file, file.tell, file.seek
        self.spent = 0

    def read(self, count: int) -> bytes:
        self.spent += count
        if count < 0 or self.spent > _MAX_HEADER:
            raise DamagedError("its tar headers are corrupt")
        return self._file.read(count)


class _Strict(tarfile.TarInfo):
    """tarfile takes a bad header for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ in ("EOFHeaderError", "EmptyHeaderError"):
                archive.__dict__["ended_properly"] = type(error).__name__ == "EOFHeaderError"
                raise
            raise DamagedError(f"it is cut short or corrupt ({error})") from error


def tar_members(source: Source, needs_end: bool) -> Iterator[tuple[tarfile.TarInfo, Slice]]:
    """`needs_end` asks for the closing blocks, where no digest shows that nothing is missing."""
    file = _Forward(source)
    headers: Any = _Headers(file)
    try:
        archive = tarfile.TarFile(fileobj=headers, tarinfo=_Strict, errors="replace")
        while member := archive.next():
            if member.size < 0:
                raise DamagedError("its tar headers are corrupt")
            yield member, Slice(file, member.size if member.isreg() else 0)
            archive.__dict__["members"].clear()
            headers.spent = 0
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        if file.tell() or needs_end:  # an empty layer has no bytes at all
            raise DamagedError(f"it is cut short or corrupt ({error})") from error
        return
    if needs_end and not archive.__dict__.get("ended_properly"):
        raise DamagedError("it is cut short")


def add_member(listing: Listing, member: tarfile.TarInfo, data: Slice, report: Report) -> None:
    path = listing.admit(member.name)
    if path is None:
        return
    if member.isdir():
        node = FOLDER
    elif member.issym():
        node = Node("symlink", member.linkname)
    elif member.islnk():
        node = Node("hardlink", listing.admit(member.linkname) or "")
    elif not member.isreg() or not is_worth_opening(path):
        node = PLAIN
    elif member.issparse():
        node = unreadable("it is stored as a sparse file", member.size)
    else:
        report(path, member.size)
        node = read_node(data, member.size, path)
    listing.add(path, node)
    listing.size += member.size if member.isreg() else 0


def list_tar(source: Source, report: Report, needs_end: bool = True) -> Listing:
    listing = Listing()
    for member, data in tar_members(source, needs_end):
        add_member(listing, member, data, report)
    return listing


def list_zip(path: Path, report: Report) -> Listing:
    """A wheel, or a .conda package, which is a zip of tar archives."""
    listing, size = Listing(), path.stat().st_size
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if sum(member.compress_size for member in members) > size:
                raise DamagedError("its members overlap, or lie beyond its end")
            check_ratio(sum(member.file_size for member in members), size)
            for member in members:
                name = listing.admit(member.filename.replace("\\", "/"))
                if name is None or member.is_dir():
                    continue
                listing.size += member.file_size
                if not is_worth_opening(name):
                    listing.add(name, PLAIN)
                    continue
                with archive.open(member) as file:
                    data = Stream(expanded(file, lambda: size))
                    if name.startswith("pkg-") and name.endswith(".tar.zst"):
                        return list_tar(decompressed(data), report)
                    report(name, member.file_size)
                    node = read_node(data, member.file_size, name)
                    if node.binary:
                        data.skip(member.file_size)  # to its end, where the checksum is tested
                    listing.add(name, node)
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError, ValueError, OSError) as error:
        raise DamagedError(f"it is cut short or corrupt ({error})") from error
    return listing
