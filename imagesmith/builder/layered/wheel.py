"""Installs a wheel into a piece of a layer. Its deflate streams are copied as they are."""

import base64
import configparser
import hashlib
import os
import posixpath
import re
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import Hash, InvalidRecordEntry, RecordEntry
from installer.scripts import Script
from installer.sources import WheelContentElement, WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang

from imagesmith.builder.steps import SITE_PACKAGES, VENV
from imagesmith.model.errors import HostError
from imagesmith.model.packages import package_name
from imagesmith.oci import tar_writer
from imagesmith.oci.pieces import CHUNK
from imagesmith.oci.tar_writer import TarWriter
from imagesmith.scan.listing import WHITEOUT
from imagesmith.scan.sources import BrokenStreamError, check_ratio

_PYTHON = f"{VENV}/bin/python"
_LOCAL_HEADER = struct.Struct("<4s22xHH")
_FAULTS = (
    InstallerError,
    InvalidRecordEntry,
    BrokenStreamError,
    zipfile.BadZipFile,
    zlib.error,
    configparser.Error,
    struct.error,
    AssertionError,  # of the installer, at an entry point that it cannot read
    EOFError,
    KeyError,
    RuntimeError,
    ValueError,
)


class InstalledFile(NamedTuple):
    path: str
    mode: int
    size: int
    crc: int
    offset: int  # of its gzip member, in the piece
    length: int


def bad_wheel(name: str, reason: object) -> HostError:
    return HostError(
        f"The wheel {name} cannot be installed: {str(reason).rstrip('.')}.",
        "Its hash is the locked one, so it was published like that. Pin another release.",
        "bad-wheel",
    )


def install(path: Path, python: str, tar: TarWriter) -> list[InstalledFile]:
    """Writes no folders. `python` is a series; only C headers go to a place that depends on it."""
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as raw:
            check_ratio(sum(each.file_size for each in archive.infolist()), path.stat().st_size)
            source = _Source(archive)
            destination = _Destination(source, raw, python, tar)
            more = {"INSTALLER": b"imagesmith", "REQUESTED": b""}
            installer.install(source, destination, more)
    except _FAULTS as error:
        reason = error.args[-1] if isinstance(error, InstallerError | KeyError) else error
        raise bad_wheel(path.name, str(reason) or "an entry point is malformed") from error
    return list(destination.files.values())


class _Source(WheelFile):
    """Notes which entry of the zip each stream belongs to, and leaves bytecode out."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__(archive)
        self._archive = archive
        self.current: tuple[BinaryIO, zipfile.ZipInfo, tuple[str, str, str]] | None = None
        for name in archive.namelist():
            parts = name.split("/")
            if name.startswith("/") or ".." in parts:
                raise ValueError(f"the path {name} leaves its folder")
            if any(part.startswith(WHITEOUT) for part in parts):
                raise ValueError(f"in a layer, the name {name} would remove a file")
            is_data = posixpath.normpath(name).partition("/")[0] == self.data_dir
            if is_data and not name.startswith(f"{self.data_dir}/"):  # the installer would hang
                raise ValueError(f"{name} is not in a valid .data folder")

    @cached_property
    def data_dir(self) -> str:
        """Returns the wheel's .data folder, whose name may be spelled unlike the wheel's own."""
        expected = self.dist_info_dir.removesuffix(".dist-info") + ".data"
        tops = {name.partition("/")[0] for name in self._archive.namelist()}
        spellings = [top for top in tops if package_name(top) == package_name(expected)]
        if len(spellings) > 1:
            raise ValueError("it has several .data folders")
        return spellings[0] if spellings else super().data_dir

    def get_contents(self) -> Iterator[WheelContentElement]:
        entries = (each for each in self._archive.infolist() if not each.is_dir())
        for info, (record, stream, _) in zip(entries, super().get_contents(), strict=True):
            if "/__pycache__/" not in f"/{info.filename}":
                self.current = stream, info, record
                yield (record[0], "", ""), stream, bool(info.external_attr >> 16 & 0o111)


class _Destination(WheelDestination):
    def __init__(self, source: _Source, raw: BinaryIO, python: str, tar: TarWriter) -> None:
        self._source, self._raw, self._tar = source, raw, tar
        self._folders = {
            "purelib": SITE_PACKAGES,
            "platlib": SITE_PACKAGES,
            "scripts": f"{VENV}/bin",
            "data": VENV,
            "headers": f"{VENV}/include/site/python{python}/{source.distribution}",
        }
        self.files: dict[str, InstalledFile] = {}

    def write_script(
        self, name: str, module: str, attr: str, section: Literal["console", "gui"]
    ) -> RecordEntry:
        name, data = Script(name, module, attr, section).generate(_PYTHON, "posix")
        if "/" in name:
            raise ValueError(f"the script {name} leaves its folder")
        return self._write_bytes(Scheme("scripts"), name, data, is_executable=True)

    def write_file(
        self, scheme: Scheme, path: "str | os.PathLike[str]", stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        path, current = os.fspath(path), self._source.current
        if scheme == "scripts":
            with fix_shebang(stream, _PYTHON) as fixed:
                return self._write_bytes(scheme, path, fixed.read(), is_executable=True)
        if current is None or current[0] is not stream:
            return self._write_bytes(scheme, path, stream.read(), is_executable)
        _, info, (_, stated_hash, _) = current
        if info.compress_type == zipfile.ZIP_DEFLATED:
            member = tar_writer.spliced(self._deflated(info), info.CRC, info.file_size)
        else:
            is_stored = info.compress_type == zipfile.ZIP_STORED
            compressor = tar_writer.uncompressed() if is_stored else tar_writer.stable()
            member = tar_writer.compressed(iter(partial(stream.read, CHUNK), b""), compressor)
        self._write(scheme, path, is_executable, info.file_size, info.CRC, member)
        kind, _, value = stated_hash.partition("=")
        return RecordEntry(path, Hash(kind, value) if value else None, info.file_size)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        def prefix(other: Scheme) -> str | None:
            way = posixpath.relpath(self._folders[other], SITE_PACKAGES)
            return None if way == "." else f"{way}/"

        with construct_record_file(records, prefix) as text:
            self._write_bytes(scheme, record_file_path, text.read(), is_executable=False)

    def _write_bytes(
        self, scheme: Scheme, path: str, data: bytes, is_executable: bool
    ) -> RecordEntry:
        member = tar_writer.compressed([data], tar_writer.stable())
        self._write(scheme, path, is_executable, len(data), zlib.crc32(data), member)
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        return RecordEntry(path, Hash("sha256", digest), len(data))

    def _write(
        self,
        scheme: Scheme,
        path: str,
        is_executable: bool,
        size: int,
        crc: int,
        member: Iterable[bytes],
    ) -> None:
        place = posixpath.normpath(f"{self._folders[scheme]}/{path}")
        if scheme == "data":  # these are links in the environment
            place = re.sub(rf"^{VENV}/lib64/", f"{VENV}/lib/", place)
            place = re.sub(rf"^{VENV}/lib/python3\.\d+/", f"{VENV}/lib/python3/", place)
        place = place.lstrip("/")
        if earlier := self.files.get(place):
            is_own_note = place.endswith((".dist-info/INSTALLER", ".dist-info/REQUESTED"))
            if (earlier.size, earlier.crc) == (size, crc) or is_own_note or scheme == "scripts":
                return
            raise ValueError(f"it has two different files for {path}")
        info = tar_writer.entry(place, tarfile.REGTYPE, 0o755 if is_executable else 0o644)
        info.size = size
        offset, length = self._tar.add_gzip(info, member)
        self.files[place] = InstalledFile(place, info.mode, size, crc, offset, length)

    def _deflated(self, info: zipfile.ZipInfo) -> Iterator[bytes]:
        self._raw.seek(info.header_offset)
        _, name_length, extra_length = _LOCAL_HEADER.unpack(self._raw.read(_LOCAL_HEADER.size))
        self._raw.seek(name_length + extra_length, os.SEEK_CUR)
        left = info.compress_size
        while left:
            if not (chunk := self._raw.read(min(left, CHUNK))):
                raise EOFError("it is cut short")
            left -= len(chunk)
            yield chunk
