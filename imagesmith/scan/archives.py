"""Lists tar and zip archives as they are read. Nothing is unpacked to disk."""

import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from imagesmith._util.zip_members import member_chunks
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
from imagesmith.scan.sources import Stream, check_ratio, decompressed
from imagesmith.scan.window import DamagedError, Reread, Slice, Source

_MAX_HEADER = 1 << 20


class _Forward:
    """A source that knows its position, and can seek ahead but not back."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._position = 0

    def read(self, count: int, /) -> bytes:
        """Returns the next `count` bytes, and moves the position past them."""
        data = self._source.read(count)
        self._position += len(data)
        return data

    def skip(self, count: int, /) -> None:
        """Moves the position ahead by `count` bytes."""
        self._source.skip(count)
        self._position += count

    def rereader(self, back: int = 0, /) -> Reread | None:
        """Returns a function that reads at any offset, as `Source.rereader` describes."""
        return self._source.rereader(back)

    def tell(self) -> int:
        """Returns how many bytes have been read or skipped."""
        return self._position

    def seek(self, position: int) -> None:
        """Skips ahead to `position`. Raises DamagedError for a position that is already past."""
        if position < self._position:
            raise DamagedError("its tar headers are corrupt")
        self.skip(position - self._position)


class _Headers:
    """The file object for tarfile, which limits the size of a member's headers.

    Without the limit, tarfile would take a header of any size into memory.
    """

    def __init__(self, file: _Forward) -> None:
        self._file = file
        self.tell = file.tell
        self.seek = file.seek
        self.spent = 0  # the bytes read for the current member's headers

    def read(self, count: int) -> bytes:
        """Returns the next `count` bytes. Raises DamagedError if the headers grow too large."""
        self.spent += count
        if count < 0 or self.spent > _MAX_HEADER:
            raise DamagedError("its tar headers are corrupt")
        return self._file.read(count)


class _Strict(tarfile.TarInfo):
    """A tar header that refuses bad data, which tarfile would take for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        """Reads the next header. At the end, notes on `archive` whether the closing block came."""
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ in ("EOFHeaderError", "EmptyHeaderError"):
                archive.__dict__["ended_properly"] = type(error).__name__ == "EOFHeaderError"
                raise
            raise DamagedError(f"it is cut short or corrupt ({error})") from error


def tar_members(source: Source, needs_end: bool) -> Iterator[tuple[tarfile.TarInfo, Slice]]:
    """Yields each member of a tar archive with its contents. Raises DamagedError for bad data.

    `needs_end` demands the closing blocks. Use it if no digest shows that nothing is missing.
    """
    file = _Forward(source)
    headers: Any = _Headers(file)
    try:
        archive = tarfile.TarFile(fileobj=headers, tarinfo=_Strict, errors="replace")
        while member := archive.next():
            if member.size < 0:
                raise DamagedError("its tar headers are corrupt")
            yield member, Slice(file, member.size if member.isreg() else 0)
            archive.__dict__["members"].clear()  # or else tarfile keeps every header in memory
            headers.spent = 0
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        if file.tell() or needs_end:  # an empty layer has no bytes at all
            raise DamagedError(f"it is cut short or corrupt ({error})") from error
        return
    if needs_end and not archive.__dict__.get("ended_properly"):
        raise DamagedError("it is cut short")


def add_member(listing: Listing, member: tarfile.TarInfo, data: Slice, report: Report) -> None:
    """Adds one member of a tar archive to a listing, and reads it if it may hold GPU code."""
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
    if member.isreg():
        listing.size += member.size


def list_tar(source: Source, report: Report, needs_end: bool = True) -> Listing:
    """Returns the listing of an uncompressed tar archive. `needs_end` is as for `tar_members`."""
    listing = Listing()
    for member, data in tar_members(source, needs_end):
        add_member(listing, member, data, report)
    return listing


def list_zip(path: Path, report: Report) -> Listing:
    """Returns the listing of a wheel, or of a .conda package, which is a zip of tar archives."""
    size = path.stat().st_size
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if sum(member.compress_size for member in members) > size:
                raise DamagedError("its members overlap, or lie beyond its end")
            check_ratio(sum(member.file_size for member in members), size)
            return _list_zip_members(archive, report)
    except (zipfile.BadZipFile, NotImplementedError, RuntimeError, ValueError, OSError) as error:
        raise DamagedError(f"it is cut short or corrupt ({error})") from error


def _list_zip_members(archive: zipfile.ZipFile, report: Report) -> Listing:
    """Lists the files of an open zip. For a .conda package, lists the tar archive inside it."""
    listing = Listing()
    for member in archive.infolist():
        name = listing.admit(member.filename.replace("\\", "/"))
        if name is None or member.is_dir():
            continue
        listing.size += member.file_size
        if not is_worth_opening(name):
            listing.add(name, PLAIN)
            continue
        with archive.open(member):  # this checks the member's own header
            data = Stream(member_chunks(archive, member))
            if name.startswith("pkg-") and name.endswith(".tar.zst"):
                return list_tar(decompressed(data), report)
            report(name, member.file_size)
            node = read_node(data, member.file_size, name)
            if node.binary:
                data.skip(member.file_size)  # to its end, where the checksum is tested
            listing.add(name, node)
    return listing
