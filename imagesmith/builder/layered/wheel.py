"""Installs a wheel into a piece of a layer.

The wheel's deflate streams are copied as they are, so its files are not compressed again.
"""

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

from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.builder.steps import SITE_PACKAGES, VENV
from imagesmith.model.packages import package_name
from imagesmith.oci import tar_writer
from imagesmith.oci.pieces import CHUNK
from imagesmith.oci.tar_writer import TarWriter
from imagesmith.scan.listing import WHITEOUT
from imagesmith.scan.sources import BrokenStreamError, check_ratio

_PYTHON = f"{VENV}/bin/python"
_REFUSED_SCRIPT = re.compile(r"python(3(\.\d+)?)?|.*/.*")  # as by uv
_ZIP_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, length of the name, length of the extra
_BAD_WHEEL_ERRORS = (
    InstallerError,
    InvalidRecordEntry,
    BrokenStreamError,
    zipfile.BadZipFile,
    zlib.error,
    configparser.Error,
    struct.error,
    AssertionError,  # `installer` raises this for an entry point that it cannot read
    EOFError,
    KeyError,
    RuntimeError,
    ValueError,
)


class InstalledFile(NamedTuple):
    """A file of an installed wheel, and where its compressed content is in the wheel's piece."""

    path: str
    mode: int
    size: int
    crc: int
    offset: int  # of its gzip member
    length: int  # of its gzip member


class _ZipEntry(NamedTuple):
    """The file of a wheel that `installer` is handling at the moment."""

    stream: BinaryIO
    info: zipfile.ZipInfo
    stated_hash: str  # as the wheel's RECORD has it: ALGORITHM=VALUE, or empty


def bad_wheel_error(name: str, reason: object) -> BeyondLayersError:
    """Returns the error for a wheel that has the locked hash, but cannot be installed."""
    return BeyondLayersError(
        f"The wheel {name} cannot be installed: {str(reason).rstrip('.')}.",
        "Its hash is the locked one, so it was published like that. Pin another release.",
        "bad-wheel",
    )


def install_wheel(path: Path, python: str, tar: TarWriter) -> list[InstalledFile]:
    """Writes a wheel's files to `tar` at their paths in the image's venv, and returns them.

    No entries for folders are written. `python` is a series such as 3.12, and only the paths of
    C headers depend on it.
    """
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as raw_file:
            unpacked_size = sum(info.file_size for info in archive.infolist())
            check_ratio(unpacked_size, path.stat().st_size)
            source = _Source(archive)
            destination = _Destination(source, raw_file, python, tar)
            extra_metadata = {"INSTALLER": b"imagesmith", "REQUESTED": b""}
            installer.install(source, destination, extra_metadata)
    except _BAD_WHEEL_ERRORS as error:
        reason = error.args[-1] if isinstance(error, InstallerError | KeyError) else error
        raise bad_wheel_error(path.name, str(reason) or "an entry point is malformed") from error
    return list(destination.files.values())


class _Source(WheelFile):
    """A wheel as `installer` reads it, with its paths checked and its bytecode left out."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__(archive)
        self._archive = archive
        self.current_entry: _ZipEntry | None = None
        for name in archive.namelist():
            self._check_path(name)

    def _check_path(self, name: str) -> None:
        """Raises ValueError if a path in the wheel is not safe to install."""
        parts = name.split("/")
        if name.startswith("/") or ".." in parts:
            raise ValueError(f"the path {name} leaves its folder")
        if any(part.startswith(WHITEOUT) for part in parts):
            raise ValueError(f"in a layer, the name {name} would remove a file")
        is_data = posixpath.normpath(name).partition("/")[0] == self.data_dir
        if is_data and not name.startswith(f"{self.data_dir}/"):  # `installer` would hang
            raise ValueError(f"{name} is not in a valid .data folder")

    @cached_property
    def data_dir(self) -> str:
        """Returns the wheel's .data folder, whose name may be spelled unlike the wheel's own."""
        expected = package_name(self.dist_info_dir.removesuffix(".dist-info") + ".data")
        top_names = {name.partition("/")[0] for name in self._archive.namelist()}
        spellings = [name for name in top_names if package_name(name) == expected]
        if len(spellings) > 1:
            raise ValueError("it has several .data folders")
        return spellings[0] if spellings else super().data_dir

    def get_contents(self) -> Iterator[WheelContentElement]:
        """Yields the wheel's files except bytecode, and sets `current_entry` to each in turn."""
        file_infos = (info for info in self._archive.infolist() if not info.is_dir())
        for info, (record, stream, _) in zip(file_infos, super().get_contents(), strict=True):
            if "/__pycache__/" in f"/{info.filename}":
                continue
            path, stated_hash, _ = record
            self.current_entry = _ZipEntry(stream, info, stated_hash)
            unix_mode = info.external_attr >> 16
            yield (path, "", ""), stream, bool(unix_mode & 0o111)


class _Destination(WheelDestination):
    """Takes the files that `installer` installs, and writes them to a layer's tar archive."""

    def __init__(self, source: _Source, raw_file: BinaryIO, python: str, tar: TarWriter) -> None:
        self._source = source
        self._raw_file = raw_file
        self._tar = tar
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
        """Writes the launcher script of an entry point, and returns its line for RECORD."""
        name, data = Script(name, module, attr, section).generate(_PYTHON, "posix")
        if "/" in name:
            raise ValueError(f"the script {name} leaves its folder")
        return self._write_bytes(Scheme("scripts"), name, data, is_executable=True)

    def write_file(
        self, scheme: Scheme, path: "str | os.PathLike[str]", stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        """Writes one of the wheel's files to the layer, and returns its line for RECORD."""
        path = os.fspath(path)
        if scheme == "scripts":
            with fix_shebang(stream, _PYTHON) as fixed:
                return self._write_bytes(scheme, path, fixed.read(), is_executable=True)
        zip_entry = self._source.current_entry
        if zip_entry is None or zip_entry.stream is not stream:  # `installer` made this file
            return self._write_bytes(scheme, path, stream.read(), is_executable)

        info = zip_entry.info
        gzip_member = self._as_gzip_member(info, stream)
        self._add_to_tar(scheme, path, is_executable, info.file_size, info.CRC, gzip_member)
        algorithm, _, value = zip_entry.stated_hash.partition("=")
        file_hash = Hash(algorithm, value) if value else None
        return RecordEntry(path, file_hash, info.file_size)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        """Writes the RECORD file, which lists all that the wheel has installed."""

        def prefix_from_site_packages(file_scheme: Scheme) -> str | None:
            relative_path = posixpath.relpath(self._folders[file_scheme], SITE_PACKAGES)
            if relative_path == ".":
                return None
            return f"{relative_path}/"

        with construct_record_file(records, prefix_from_site_packages) as text:
            self._write_bytes(scheme, record_file_path, text.read(), is_executable=False)

    def _write_bytes(
        self, scheme: Scheme, path: str, data: bytes, is_executable: bool
    ) -> RecordEntry:
        """Compresses `data`, writes it to the layer as a file, and returns its line for RECORD."""
        gzip_member = tar_writer.compressed([data], tar_writer.stable())
        self._add_to_tar(scheme, path, is_executable, len(data), zlib.crc32(data), gzip_member)
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        return RecordEntry(path, Hash("sha256", digest), len(data))

    def _add_to_tar(
        self,
        scheme: Scheme,
        path: str,
        is_executable: bool,
        size: int,
        crc: int,
        gzip_member: Iterable[bytes],
    ) -> None:
        """Adds a compressed file to the layer, unless the wheel has already written that path.

        Raises ValueError if the wheel has two different files for the path. For scripts and for
        the installer's own metadata, the first file wins instead.
        """
        if scheme == "scripts" and _REFUSED_SCRIPT.fullmatch(path):
            raise ValueError(f"no script may have the name {path}")
        image_path = self._path_in_image(scheme, path)
        if earlier := self.files.get(image_path):
            is_same = (earlier.size, earlier.crc) == (size, crc)
            is_metadata = image_path.endswith((".dist-info/INSTALLER", ".dist-info/REQUESTED"))
            if is_same or is_metadata or scheme == "scripts":
                return
            raise ValueError(f"it has two different files for {path}")
        mode = 0o755 if is_executable else 0o644
        info = tar_writer.entry(image_path, tarfile.REGTYPE, mode)
        info.size = size
        offset, length = self._tar.add_gzip(info, gzip_member)
        self.files[image_path] = InstalledFile(image_path, info.mode, size, crc, offset, length)

    def _path_in_image(self, scheme: Scheme, path: str) -> str:
        """Returns the real path of a wheel's file in the image, with no slash at its start."""
        image_path = posixpath.normpath(f"{self._folders[scheme]}/{path}")
        if scheme == "data":  # lib64 and lib/python3.N are links in the venv
            image_path = re.sub(rf"^{VENV}/lib64/", f"{VENV}/lib/", image_path)
            image_path = re.sub(rf"^{VENV}/lib/python3\.\d+/", f"{VENV}/lib/python3/", image_path)
        return image_path.lstrip("/")

    def _as_gzip_member(self, info: zipfile.ZipInfo, stream: BinaryIO) -> Iterable[bytes]:
        """Returns a zip entry's content in gzip form. A deflated entry is copied as it is."""
        if info.compress_type == zipfile.ZIP_DEFLATED:
            return tar_writer.spliced(self._read_deflate_stream(info), info.CRC, info.file_size)
        if info.compress_type == zipfile.ZIP_STORED:
            compressor = tar_writer.uncompressed()
        else:
            compressor = tar_writer.stable()
        chunks = iter(partial(stream.read, CHUNK), b"")
        return tar_writer.compressed(chunks, compressor)

    def _read_deflate_stream(self, info: zipfile.ZipInfo) -> Iterator[bytes]:
        """Yields the bytes of a zip entry as they are in the wheel, still compressed."""
        self._raw_file.seek(info.header_offset)
        header = self._raw_file.read(_ZIP_LOCAL_HEADER.size)
        _, name_length, extra_length = _ZIP_LOCAL_HEADER.unpack(header)
        self._raw_file.seek(name_length + extra_length, os.SEEK_CUR)
        remaining = info.compress_size
        while remaining:
            chunk = self._raw_file.read(min(remaining, CHUNK))
            if not chunk:
                raise EOFError("it is cut short")
            remaining -= len(chunk)
            yield chunk
