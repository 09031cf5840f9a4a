"""Fetches locked wheels, and makes layers of them. Each wheel is fetched and read once."""

import tarfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from imagesmith._util import scratch
from imagesmith._util.jobs import Jobs
from imagesmith._util.meter import Meter
from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.builder.layered.files import folders_above
from imagesmith.builder.layered.grouping import LARGE, Wheel
from imagesmith.builder.layered.layer import BadPieceError, layer_of
from imagesmith.builder.layered.wheel import InstalledFile, bad_wheel_error, install_wheel
from imagesmith.builder.steps import VENV
from imagesmith.model.versions import series
from imagesmith.oci import pieces
from imagesmith.oci.pieces import CHUNK, Piece
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import TarWriter, entry
from imagesmith.resolve import fetch
from imagesmith.resolve.lockfile import LockedFile, Package
from imagesmith.resolve.supply import locate
from imagesmith.resolve.uv import Target
from imagesmith.resolve.wheel_tags import best_file

_HEADERS = f"{VENV}/include/site/".lstrip("/")


@dataclass(frozen=True)
class WheelLayers:
    """Installs wheels into cached pieces, and joins the pieces into layers, in the background."""

    jobs: Jobs
    network: Network
    on_layer: Callable[[Layer], object]  # is called with each layer as soon as it is complete

    def start(
        self,
        packages: Sequence[Package],
        target: Target,
        local_files: Mapping[str, Path],
        report: Callable[[str], None],
    ) -> dict[str, Future[Wheel]]:
        """Starts a job that fetches and installs each package. Returns the jobs by package name.

        `local_files` has the wheels that are already on this host, by file name.
        """
        python = series(target.python)
        chosen_files = {}
        to_download = []
        for package in packages:
            file = _choose_file(package, target, local_files)
            chosen_files[package.name] = file
            if file.name not in local_files and not _has_piece_for(file, python):
                to_download.append(package.model_copy(update={"files": [file]}))

        addresses = _Addresses(local_files, to_download, target, self.network)
        meter = Meter("downloading", report)
        meter.expect(sum(package.files[0].size or 0 for package in to_download))
        jobs = {}
        for name, file in chosen_files.items():
            fetch_into = partial(self._fetch, file, addresses, meter)
            install = partial(self._install, name, file, python, fetch_into)
            jobs[name] = self.jobs.start((file.sha256, python), install)
        return jobs

    def layer(self, group: Sequence[Wheel]) -> Future[Layer]:
        """Starts a job that joins a group of installed wheels into one layer."""
        job_name = tuple((wheel.piece.name, wheel.lost_paths) for wheel in group)
        return self.jobs.start(job_name, partial(self._make_layer, group))

    def _fetch(self, file: LockedFile, addresses: "_Addresses", meter: Meter, folder: Path) -> Path:
        """Returns a wheel's path after checking its hash. A remote wheel is saved in `folder`."""
        read_earlier = fetch.cached(file.sha256, file.name)  # the resolver has read its GPU code
        if fetch.is_intact(read_earlier, file.sha256):
            return read_earlier
        address = addresses.of(file)
        if fetch.local_path(address):
            return fetch.fetch_file(address, file.name, file.sha256, self.network)

        package_name = file.name.partition("-")[0].replace("_", "-")

        def on_received(count: int) -> None:
            self.jobs.require_open()
            meter.advance(package_name, count)

        path = folder / file.name
        with path.open("wb") as out:
            fetch.download_into(out, address, file.name, file.sha256, self.network, on_received)
        return path

    def _install(
        self, name: str, file: LockedFile, python: str, fetch_into: Callable[[Path], Path]
    ) -> Wheel:
        """Returns the wheel installed into a piece. Fetches it only if that piece is not cached.

        All Pythons share a wheel's piece, unless the wheel has C headers.
        """

        def fetch_and_install(tar: TarWriter) -> list[InstalledFile]:
            with scratch.scratch_dir() as folder:
                return install_wheel(fetch_into(Path(folder)), python, tar)

        piece, rows = pieces.piece_for(_piece_key(file), fetch_and_install)
        if not _headers_fit_python(rows, python):
            piece, rows = pieces.piece_for(_piece_key(file, python), fetch_and_install)
        wheel = Wheel(name, piece, [InstalledFile(*row) for row in rows])
        if piece.size >= LARGE:  # its layer need not wait for the other wheels
            self._make_layer([wheel])
        return wheel

    def _make_layer(self, group: Sequence[Wheel]) -> Layer:
        """Joins a group of installed wheels into one layer, and passes it to `on_layer`."""
        parts = pieces_of_group(group)
        name = some((wheel.name for wheel in group), 2)
        try:
            layer = layer_of(name, parts, lambda count: self.jobs.require_open())
        except BadPieceError as error:
            bad_wheel = group[parts.index(error.piece) - 1]  # the first part holds the folders
            raise bad_wheel_error(bad_wheel.name, error) from error
        self.on_layer(layer)
        return layer


class _Addresses:
    """Finds where wheels are. The first job that needs the index looks up all the packages."""

    def __init__(
        self,
        local_files: Mapping[str, Path],
        to_download: Sequence[Package],
        target: Target,
        network: Network,
    ) -> None:
        self._local_files = local_files
        self._locate = partial(locate, to_download, target, network)
        self._by_file_name: dict[str, str] | None = None
        self._mutex = threading.Lock()

    def of(self, file: LockedFile) -> str:
        """Returns the URL of a locked wheel: on this host if it is here, or else on its index."""
        if file.name in self._local_files:
            return self._local_files[file.name].as_uri()
        with self._mutex:
            if self._by_file_name is None:
                self._by_file_name = self._ask_index()
            return self._by_file_name[file.name]

    def _ask_index(self) -> dict[str, str]:
        """Returns the URL of every wheel that must be downloaded, by file name."""
        by_file_name = {}
        for located in self._locate():
            for address, file in located.files.items():
                by_file_name[file.name] = address
        return by_file_name


def pieces_of_group(group: Sequence[Wheel]) -> list[Piece]:
    """Returns the pieces of a group's layer: one with all the folders, then one for each wheel."""

    def write_folders(tar: TarWriter) -> None:
        paths = []
        for wheel in group:
            paths += [file.path for file in wheel.files]
        for folder in folders_above(paths):
            tar.add(entry(folder, tarfile.DIRTYPE, 0o755))

    key = pieces.key_of("folders", [wheel.piece.name for wheel in group])
    folders_piece, _ = pieces.piece_for(key, write_folders)
    parts = [folders_piece]
    for wheel in group:
        if wheel.lost_paths:
            parts.append(_piece_without(wheel, wheel.lost_paths))
        else:
            parts.append(wheel.piece)
    return parts


def _piece_without(wheel: Wheel, left_out_paths: Collection[str]) -> Piece:
    """Returns a copy of the wheel's piece that lacks the files at `left_out_paths`."""

    def write_other_files(tar: TarWriter) -> None:
        for file in wheel.files:
            if file.path not in left_out_paths:
                info = entry(file.path, tarfile.REGTYPE, file.mode)
                info.size = file.size
                tar.add_gzip(info, gzip_member_of(wheel, file))

    key = pieces.key_of(wheel.piece.name, sorted(left_out_paths))
    piece, _ = pieces.piece_for(key, write_other_files)
    return piece


def gzip_member_of(wheel: Wheel, file: InstalledFile) -> Iterator[bytes]:
    """Yields the compressed content of one file, from the piece of an installed wheel."""
    with wheel.piece.path.open("rb", buffering=0) as piece:
        piece.seek(file.offset)
        for start in range(0, file.length, CHUNK):
            yield piece.read(min(CHUNK, file.length - start))


def is_cached(package: Package) -> bool:
    """Returns True if any wheel of the package was installed into the cache before."""
    return any(pieces.is_remembered(_piece_key(file)) for file in package.files)


def _choose_file(package: Package, target: Target, local_files: Collection[str]) -> LockedFile:
    """Returns the best wheel of the package, and prefers any that is already on this host."""
    local = [file for file in package.files if file.name in local_files]
    return best_file(local or package.files, series(target.python), target.glibc, target.platform)


def _piece_key(file: LockedFile, python: str | None = None) -> str:
    """Returns the cache key of an installed wheel: for all Pythons, or for one Python series."""
    return pieces.key_of("wheel", file.sha256, python)


def _headers_fit_python(rows: Sequence[InstalledFile], python: str) -> bool:
    """Returns True unless an installed wheel has C headers in the folder of another Python."""
    for row in rows:
        path = row[0]  # a row that comes from the cache is a plain list
        if path.startswith(_HEADERS) and not path.startswith(f"{_HEADERS}python{python}/"):
            return False
    return True


def _has_piece_for(file: LockedFile, python: str) -> bool:
    """Returns True if the cache has the wheel installed in a form that fits this Python series."""
    stored = pieces.stored_piece(_piece_key(file))
    if not stored:
        return False
    _, rows = stored
    if _headers_fit_python(rows, python):
        return True
    return pieces.stored_piece(_piece_key(file, python)) is not None
