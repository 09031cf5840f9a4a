"""Installs a wheel into pieces of layers. Each huge file goes into a piece of its own."""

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
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import Hash, InvalidRecordEntry, RecordEntry
from installer.scripts import Script
from installer.sources import WheelContentElement, WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang

from imagesmith._util.zip_members import member_chunks
from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.builder.steps import SITE_PACKAGES, VENV
from imagesmith.model.packages import package_name
from imagesmith.oci import tar_writer
from imagesmith.oci.tar_writer import TarWriter
from imagesmith.scan.listing import WHITEOUT
from imagesmith.scan.sources import BrokenStreamError, check_ratio

# Layers of even size are made, sent and unpacked side by side. One large layer holds all that up.
HUGE_FILE = 200_000_000
_PYTHON = f"{VENV}/bin/python"
_REFUSED_SCRIPT = re.compile(r"python(3(\.\d+)?)?|.*/.*")  # as by uv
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
    """A file of an installed wheel, and where its content is in the wheel's piece."""

    path: str
    mode: int
    size: int
    crc: int
    offset: int  # of its content, once the piece is decompressed


class _ZipEntry(NamedTuple):
    """The file of a wheel that `installer` is handling at the moment."""

    stream: BinaryIO
    info: zipfile.ZipInfo
    stated_hash: str  # as the wheel's RECORD has it: ALGORITHM=VALUE, or empty


def _bad_wheel_error(name: str, reason: object) -> BeyondLayersError:
    """Returns the error for a wheel that has the locked hash, but cannot be installed."""
    return BeyondLayersError(
        f"The wheel {name} cannot be installed: {str(reason).rstrip('.')}.",
        "Its hash is the locked one, so it was published like that. Pin another release.",
        "bad-wheel",
    )


@contextmanager
def _opened(path: Path) -> Iterator["_Source"]:
    """Opens and checks a wheel. Turns any fault of the wheel in the block into a clear error."""
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked_size = sum(info.file_size for info in archive.infolist())
            check_ratio(unpacked_size, path.stat().st_size)
            yield _Source(archive)
    except _BAD_WHEEL_ERRORS as error:
        reason = error.args[-1] if isinstance(error, InstallerError | KeyError) else error
        raise _bad_wheel_error(path.name, str(reason) or "an entry point is malformed") from error


def huge_files_in(path: Path) -> list[str]:
    """Returns the names of the wheel's files that `install_wheel` leaves out for their size."""
    with _opened(path) as source:
        return [info.filename for info in source.archive.infolist() if source.is_huge(info)]


def install_huge_file(path: Path, name: str, tar: TarWriter) -> list[InstalledFile]:
    """Writes one huge file of a wheel to `tar` at its path in the image's venv, and returns it."""
    with _opened(path) as source:
        info = source.archive.getinfo(name)
        image_path = posixpath.normpath(f"{SITE_PACKAGES}/{name}").lstrip("/")
        chunks = member_chunks(source.archive, info)
        return [_add_file(tar, image_path, _is_executable(info), info.file_size, info.CRC, chunks)]


def install_wheel(path: Path, python: str, tar: TarWriter) -> list[InstalledFile]:
    """Writes a wheel's files to `tar` at their paths in the image's venv, and returns them.

    Huge files and folders get no entries. `python` is a series such as 3.12, and only the paths
    of C headers depend on it.
    """
    with _opened(path) as source:
        destination = _Destination(source, python, tar)
        installer.install(source, destination, {"INSTALLER": b"imagesmith", "REQUESTED": b""})
    return list(destination.files.values())


def _add_file(
    tar: TarWriter, path: str, is_executable: bool, size: int, crc: int, chunks: Iterable[bytes]
) -> InstalledFile:
    """Adds a file to `tar`, and returns its description."""
    info = tar_writer.entry(path, tarfile.REGTYPE, 0o755 if is_executable else 0o644)
    info.size = size
    return InstalledFile(path, info.mode, size, crc, tar.add(info, chunks))


def _is_executable(info: zipfile.ZipInfo) -> bool:
    """Returns True if a zip entry's Unix mode lets anybody run the file."""
    return bool(info.external_attr >> 16 & 0o111)


class _Source(WheelFile):
    """A wheel as `installer` reads it, with its paths checked and its bytecode left out."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        super().__init__(archive)
        self.archive = archive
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
        top_names = {name.partition("/")[0] for name in self.archive.namelist()}
        spellings = [name for name in top_names if package_name(name) == expected]
        if len(spellings) > 1:
            raise ValueError("it has several .data folders")
        return spellings[0] if spellings else super().data_dir

    def get_contents(self) -> Iterator[WheelContentElement]:
        """Yields the wheel's files except bytecode, and sets `current_entry` to each in turn."""
        file_infos = (info for info in self.archive.infolist() if not info.is_dir())
        for info, (record, stream, _) in zip(file_infos, super().get_contents(), strict=True):
            if "/__pycache__/" in f"/{info.filename}":
                continue
            path, stated_hash, _ = record
            self.current_entry = _ZipEntry(stream, info, stated_hash)
            yield (path, "", ""), stream, _is_executable(info)

    def is_huge(self, info: zipfile.ZipInfo) -> bool:
        """Returns True for a huge file that goes straight into site-packages."""
        if info.file_size < HUGE_FILE or "/__pycache__/" in f"/{info.filename}":
            return False
        return not info.filename.startswith(f"{self.data_dir}/")


class _Destination(WheelDestination):
    """Takes the files that `installer` installs, and writes them to a layer's tar archive."""

    def __init__(self, source: _Source, python: str, tar: TarWriter) -> None:
        self._source = source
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
        if not self._source.is_huge(info):
            chunks = member_chunks(self._source.archive, info)
            self._add_to_tar(scheme, path, is_executable, info.file_size, info.CRC, chunks)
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
        """Writes `data` to the layer as a file, and returns its line for RECORD."""
        self._add_to_tar(scheme, path, is_executable, len(data), zlib.crc32(data), [data])
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        return RecordEntry(path, Hash("sha256", digest), len(data))

    def _add_to_tar(
        self,
        scheme: Scheme,
        path: str,
        is_executable: bool,
        size: int,
        crc: int,
        chunks: Iterable[bytes],
    ) -> None:
        """Adds a file to the layer, unless the wheel has already written that path.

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
        self.files[image_path] = _add_file(self._tar, image_path, is_executable, size, crc, chunks)

    def _path_in_image(self, scheme: Scheme, path: str) -> str:
        """Returns the real path of a wheel's file in the image, with no slash at its start."""
        image_path = posixpath.normpath(f"{self._folders[scheme]}/{path}")
        if scheme == "data":  # lib64 and lib/python3.N are links in the venv
            image_path = re.sub(rf"^{VENV}/lib64/", f"{VENV}/lib/", image_path)
            image_path = re.sub(rf"^{VENV}/lib/python3\.\d+/", f"{VENV}/lib/python3/", image_path)
        return image_path.lstrip("/")
