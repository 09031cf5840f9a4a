"""Fetches locked wheels, and makes layers of them. Each wheel is fetched and read once."""

import tarfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from imagesmith._util import scratch
from imagesmith._util.jobs import Jobs
from imagesmith._util.meter import Meter
from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.builder.layered import wheel
from imagesmith.builder.layered.files import folders_above
from imagesmith.builder.layered.grouping import LARGE, Wheel, best_file, repeated_paths
from imagesmith.builder.layered.layer import BadPieceError, layer_of
from imagesmith.builder.layered.wheel import InstalledFile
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

_HEADERS = f"{VENV}/include/site/".lstrip("/")


@dataclass(frozen=True)
class WheelLayers:
    jobs: Jobs
    network: Network
    on_layer: Callable[[Layer], object]  # told of each as soon as it is whole

    def start(
        self,
        packages: Sequence[Package],
        target: Target,
        at_hand: Mapping[str, Path],
        report: Callable[[str], None],
    ) -> dict[str, Future[Wheel]]:
        """`at_hand` has the files that are on this host, by name."""
        python, meter = series(target.python), Meter("downloading", report)
        files = {}
        for package in packages:
            here = [file for file in package.files if file.name in at_hand]
            choice = package.model_copy(update={"files": here or package.files})
            files[package.name] = best_file(choice, python, target.glibc, target.platform)
        lacking = [
            package.model_copy(update={"files": [files[package.name]]})
            for package in packages
            if files[package.name].name not in at_hand and not _stored(files[package.name], python)
        ]
        addresses = _looked_up_once(lacking, target, self.network)

        def obtain(file: LockedFile, folder: Path) -> Path:
            def received(count: int) -> None:
                self.jobs.require_open()
                meter.advance(file.name.partition("-")[0].replace("_", "-"), count)

            address = (
                at_hand[file.name].as_uri() if file.name in at_hand else addresses()[file.name]
            )
            if fetch.local_path(address):
                return fetch.fetch_file(address, file.name, file.sha256, self.network)
            with (folder / file.name).open("wb") as out:
                fetch.download_into(out, address, file.name, file.sha256, self.network, received)
            return folder / file.name

        meter.expect(sum(package.files[0].size or 0 for package in lacking))
        return {
            name: self.jobs.start(
                (file.sha256, python), partial(self._install, name, file, python, obtain)
            )
            for name, file in files.items()
        }

    def _install(
        self, name: str, file: LockedFile, python: str, obtain: Callable[[LockedFile, Path], Path]
    ) -> Wheel:
        def write(tar: TarWriter) -> list[InstalledFile]:
            with scratch.scratch_dir() as folder:
                return wheel.install(obtain(file, Path(folder)), python, tar)

        piece, rows = pieces.piece_for(_key(file), write)
        if not _serves(rows, python):
            piece, rows = pieces.piece_for(_key(file, python), write)
        installed = Wheel(name, piece, [InstalledFile(*row) for row in rows])
        if piece.size >= LARGE:
            self._layer([installed])
        return installed

    def layer(self, group: Sequence[Wheel]) -> Future[Layer]:
        return self.jobs.start(
            tuple(each.piece.name for each in group), partial(self._layer, group)
        )

    def _layer(self, group: Sequence[Wheel]) -> Layer:
        parts = joined(group)
        try:
            name = some((each.name for each in group), 2)
            layer = layer_of(name, parts, lambda count: self.jobs.require_open())
        except BadPieceError as error:
            raise wheel.bad_wheel(group[parts.index(error.piece) - 1].name, error) from error
        self.on_layer(layer)
        return layer


def joined(group: Sequence[Wheel]) -> list[Piece]:
    """Returns a piece with all the folders, and then one for each wheel."""

    def write_folders(tar: TarWriter) -> None:
        for folder in folders_above(file.path for each in group for file in each.files):
            tar.add(entry(folder, tarfile.DIRTYPE, 0o755))

    key = pieces.key_of("folders", [each.piece.name for each in group])
    parts = [pieces.piece_for(key, write_folders)[0]]
    for each, repeated in zip(group, repeated_paths(group), strict=True):
        parts.append(_without(each, repeated) if repeated else each.piece)
    return parts


def _without(installed: Wheel, paths: Collection[str]) -> Piece:
    def write(tar: TarWriter) -> None:
        for file in installed.files:
            if file.path not in paths:
                info = entry(file.path, tarfile.REGTYPE, file.mode)
                info.size = file.size
                tar.add_gzip(info, member_of(installed, file))

    return pieces.piece_for(pieces.key_of(installed.piece.name, sorted(paths)), write)[0]


def member_of(installed: Wheel, file: InstalledFile) -> Iterator[bytes]:
    """Yields the gzip member that holds a file's content."""
    with installed.piece.path.open("rb", buffering=0) as piece:
        piece.seek(file.offset)
        for start in range(0, file.length, CHUNK):
            yield piece.read(min(CHUNK, file.length - start))


def is_cached(package: Package) -> bool:
    return any(pieces.is_remembered(_key(file)) for file in package.files)


def _key(file: LockedFile, python: str | None = None) -> str:
    return pieces.key_of("installed wheel", file.sha256, python)


def _serves(rows: Sequence[InstalledFile], python: str) -> bool:
    headers = (row[0] for row in rows if row[0].startswith(_HEADERS))
    return all(path.startswith(f"{_HEADERS}python{python}/") for path in headers)


def _stored(file: LockedFile, python: str) -> bool:
    found = pieces.stored_piece(_key(file))
    return bool(found and (_serves(found[1], python) or pieces.stored_piece(_key(file, python))))


def _looked_up_once(
    packages: Sequence[Package], target: Target, network: Network
) -> Callable[[], dict[str, str]]:
    """The first job that needs an address has the index asked for all of them."""
    mutex = threading.Lock()

    @cache
    def look_up() -> dict[str, str]:
        found = locate(packages, target, network)
        return {file.name: address for each in found for address, file in each.files.items()}

    def addresses() -> dict[str, str]:
        with mutex:
            return look_up()

    return addresses
