"""Fetches locked wheels, and makes layers of them. Each wheel is fetched and read once."""

import tarfile
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

from imagesmith._util import scratch
from imagesmith._util.jobs import Jobs
from imagesmith._util.meter import Meter
from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith._util.worker_processes import Processes, processor_count
from imagesmith.builder.layered.files import folders_above
from imagesmith.builder.layered.grouping import LARGE, Wheel
from imagesmith.builder.layered.layer import cached_layer, layer_of
from imagesmith.builder.layered.wheel import (
    InstalledFile,
    huge_files_in,
    install_huge_file,
    install_wheel,
)
from imagesmith.builder.steps import VENV
from imagesmith.model.versions import series
from imagesmith.oci import pieces
from imagesmith.oci.pieces import Piece
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import TarWriter, entry
from imagesmith.resolve import fetch
from imagesmith.resolve.lockfile import LockedFile, Package
from imagesmith.resolve.supply import locate
from imagesmith.resolve.uv import Target
from imagesmith.resolve.wheel_tags import best_file
from imagesmith.scan.sources import Stream, chunks_of
from imagesmith.scan.window import Slice

_MOST_FETCHES = 16
_WORTH_A_PROCESS = 4_000_000  # compressed bytes; less takes no longer than to start a process
_HEADERS = f"{VENV}/include/site/".lstrip("/")


class WheelLayers:
    """Installs wheels into cached pieces, and joins the pieces into layers, in the background."""

    def __init__(self, network: Network, on_layer: Callable[[Layer], object]) -> None:
        """Sets up the workers. `on_layer` is called with each layer as soon as it is complete."""
        self._network = network
        self._on_layer = on_layer
        count = processor_count()
        self.fetches_at_once = min(count + 2, _MOST_FETCHES)
        self._fetch_jobs = Jobs(self.fetches_at_once)  # each also waits for its pieces
        self._work_jobs = Jobs(count)
        self.processes = Processes()

    def close(self, wait: bool = False) -> None:
        """Cancels the jobs that have not started. With `wait`, waits for the running jobs."""
        self._work_jobs.close()
        self.processes.close()
        self._fetch_jobs.close(wait)
        self._work_jobs.close(wait)

    def start(
        self,
        packages: Sequence[Package],
        target: Target,
        local_files: Mapping[str, Path],
        report: Callable[[str], None],
    ) -> dict[str, Future[Sequence[Wheel]]]:
        """Starts a job that fetches and installs each package. Returns the jobs by package name.

        Each job gives its wheel, and then the wheel's huge files. `local_files` has the wheels that
        are already on this host, by file name.
        """
        python = series(target.python)
        chosen_files = {}
        to_download = []
        for package in packages:
            file = _choose_file(package, target, local_files)
            chosen_files[package.name] = file
            if file.name not in local_files and not _stored_parts(package.name, file, python):
                to_download.append(package.model_copy(update={"files": [file]}))

        addresses = _Addresses(local_files, to_download, target, self._network)
        meter = Meter("downloading", report)
        meter.expect(sum(package.files[0].size or 0 for package in to_download))
        jobs = {}
        for name, file in chosen_files.items():
            fetch_into = partial(self._fetch, file, addresses, meter)
            install = partial(self._install, name, file, python, fetch_into)
            jobs[name] = self._fetch_jobs.start((file.sha256, python), install)
        return jobs

    def layer(self, group: Sequence[Wheel], name: str | None = None) -> Future[Layer]:
        """Starts a job that joins a group of installed wheels into one layer."""
        name = name or some(dict.fromkeys(wheel.name for wheel in group), 2)
        job_name = tuple((wheel.piece.name, wheel.lost_paths) for wheel in group)
        return self._work_jobs.start(job_name, partial(self._make_layer, group, name))

    def _fetch(self, file: LockedFile, addresses: "_Addresses", meter: Meter, folder: Path) -> Path:
        """Returns a wheel's path after checking its hash. A remote wheel is saved in `folder`."""
        read_earlier = fetch.cached(file.sha256, file.name)  # the resolver has read its GPU code
        if fetch.is_intact(read_earlier, file.sha256):
            return read_earlier
        address = addresses.of(file)
        if fetch.local_path(address):
            return fetch.fetch_file(address, file.name, file.sha256, self._network)

        package_name = file.name.partition("-")[0].replace("_", "-")

        def on_received(count: int) -> None:
            self._fetch_jobs.require_open()
            meter.advance(package_name, count)

        path = folder / file.name
        with path.open("wb") as out:
            fetch.download_into(out, address, file.name, file.sha256, self._network, on_received)
        return path

    def _install(
        self, name: str, file: LockedFile, python: str, fetch_into: Callable[[Path], Path]
    ) -> Sequence[Wheel]:
        """Returns the installed wheel and its huge files. Fetches it unless they are cached."""
        if parts := _stored_parts(name, file, python):
            return parts
        with scratch.scratch_dir() as folder:
            path = fetch_into(Path(folder))
            huge_names = huge_files_in(path)
            pieces.remember(_huge_names_key(file), huge_names)
            installs = [partial(_install_other_files, name, file, path, python)]
            for huge_name in huge_names:
                installs.append(partial(_install_huge_file, name, file, path, huge_name))
            size = path.stat().st_size
            jobs = []
            for install in installs:
                jobs.append(self._work_jobs.start(object(), partial(self._write, install, size)))
            return [job.result() for job in jobs]

    def _write(self, install: Callable[[], Wheel], wheel_size: int) -> Wheel:
        """Calls `install` to write a part of a wheel, and starts the layer of a large part."""
        part = self.processes.run(install) if wheel_size >= _WORTH_A_PROCESS else install()
        if part.piece.size >= LARGE:  # its layer need not wait for the other wheels
            self.layer([part])
        return part

    def _make_layer(self, group: Sequence[Wheel], name: str) -> Layer:
        """Joins a group of installed wheels into one layer, and passes it to `on_layer`."""
        parts = pieces_of_group(group)
        size = sum(part.size for part in parts)
        if size >= _WORTH_A_PROCESS and not cached_layer(name, parts):
            layer = self.processes.run(partial(layer_of, name, parts))
        else:
            layer = layer_of(name, parts)
        self._on_layer(layer)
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


def parts_of(jobs: Mapping[str, Future[Sequence[Wheel]]], names: Iterable[str]) -> list[Wheel]:
    """Waits for the jobs of the named packages, and returns their wheels and huge files."""
    parts: list[Wheel] = []
    for name in names:
        parts += jobs[name].result()
    return parts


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
        kept_files = [file for file in wheel.files if file.path not in left_out_paths]
        for file, content in contents_of(wheel, kept_files):
            info = entry(file.path, tarfile.REGTYPE, file.mode)
            info.size = file.size
            tar.add(info, chunks_of(content))

    key = pieces.key_of(wheel.piece.name, sorted(left_out_paths))
    piece, _ = pieces.piece_for(key, write_other_files)
    return piece


def contents_of(
    wheel: Wheel, files: Sequence[InstalledFile]
) -> Iterator[tuple[InstalledFile, Slice]]:
    """Yields each of `files` with its content. They must be in the order of `wheel.files`."""
    if not files:
        return
    tar = Stream(wheel.piece.tar_chunks())
    position = 0
    for file in files:
        tar.skip(file.offset - position)
        content = Slice(tar, file.size)
        yield file, content
        content.skip(file.size)
        position = file.offset + file.size
    tar.skip(wheel.piece.tar_size)  # to the end, where damage shows


def is_cached(package: Package) -> bool:
    """Returns True if any wheel of the package was installed into the cache before."""
    return any(pieces.is_remembered(_piece_key(file)) for file in package.files)


def _choose_file(package: Package, target: Target, local_files: Collection[str]) -> LockedFile:
    """Returns the best wheel of the package, and prefers any that is already on this host."""
    local = [file for file in package.files if file.name in local_files]
    return best_file(local or package.files, series(target.python), target.glibc, target.platform)


def _piece_key(file: LockedFile, variant: str | None = None) -> str:
    """Returns the cache key of an installed wheel. `variant` is a Python series or a huge file."""
    return pieces.key_of("wheel", file.sha256, variant)


def _huge_names_key(file: LockedFile) -> str:
    """Returns the cache key of the names of a wheel's huge files."""
    return pieces.key_of("huge files", file.sha256)


def _install_other_files(name: str, file: LockedFile, path: Path, python: str) -> Wheel:
    """Installs a wheel without its huge files. All Pythons share that, unless it has C headers."""
    write = partial(install_wheel, path, python)
    wheel = as_wheel(name, *pieces.piece_for(_piece_key(file), write))
    if _headers_fit_python(wheel, python):
        return wheel
    return as_wheel(name, *pieces.piece_for(_piece_key(file, python), write))


def _install_huge_file(name: str, file: LockedFile, path: Path, huge_name: str) -> Wheel:
    """Installs one huge file of a wheel into a piece of its own."""
    write = partial(install_huge_file, path, huge_name)
    return as_wheel(name, *pieces.piece_for(_piece_key(file, f"/{huge_name}"), write))


def _stored_parts(name: str, file: LockedFile, python: str) -> list[Wheel] | None:
    """Returns a wheel and its huge files as installed for this Python, if all are in the cache."""

    def stored(variant: str | None) -> Wheel | None:
        piece_and_rows = pieces.stored_piece(_piece_key(file, variant))
        return as_wheel(name, *piece_and_rows) if piece_and_rows else None

    huge_names = pieces.recall(_huge_names_key(file))
    wheel = stored(None)
    if wheel and not _headers_fit_python(wheel, python):
        wheel = stored(python)
    if wheel is None or huge_names is None:
        return None
    parts = [wheel]
    for huge_name in huge_names:
        huge_file = stored(f"/{huge_name}")
        if huge_file is None:
            return None
        parts.append(huge_file)
    return parts


def as_wheel(name: str, piece: Piece, rows: Sequence[Sequence[Any]]) -> Wheel:
    """Returns the wheel for a piece, from the list of files that the cache keeps with the piece."""
    return Wheel(name, piece, [InstalledFile(*row) for row in rows])


def _headers_fit_python(wheel: Wheel, python: str) -> bool:
    """Returns True unless an installed wheel has C headers in the folder of another Python."""
    own_folder = f"{_HEADERS}python{python}/"
    for file in wheel.files:
        if file.path.startswith(_HEADERS) and not file.path.startswith(own_folder):
            return False
    return True
