"""Makes the layers of models. Their files are wrapped as zstd, but not compressed."""

import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from imagesmith._util.jobs import Jobs
from imagesmith._util.meter import Meter
from imagesmith._util.network import Network
from imagesmith.builder.layered.files import Files, folders_above
from imagesmith.builder.layered.layer import layer_of
from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.oci import pieces
from imagesmith.oci.compression import zstd_for_weights
from imagesmith.oci.pieces import Piece
from imagesmith.oci.stored_image import Layer
from imagesmith.oci.tar_writer import TarWriter, entry
from imagesmith.resolve.lockfile import ModelFile
from imagesmith.resolve.models.files import ModelFiles, batches_of, checked_chunks
from imagesmith.resolve.models.pinned import PinnedModel


@dataclass(frozen=True)
class ModelLayers:
    """Writes the files of models into cached pieces in the background, and joins the pieces."""

    jobs: Jobs
    network: Network
    wheelhouse: Path | None

    def start(
        self, model: PinnedModel, files: Files, report: Callable[[str], None]
    ) -> list[Future[Piece]]:
        """Starts the jobs that fetch the model for an image with these files, and returns them."""
        folder = files.resolve(model.target)
        jobs = []
        for batch in batches_of(model.files):
            key = _piece_key(folder, batch)
            jobs.append(self.jobs.start(key, partial(self._piece, model, folder, batch, report)))
        return jobs

    def layer(self, model: PinnedModel, files: Files, report: Callable[[str], None]) -> Layer:
        """Returns the model's layer for an image with these files.

        Of the image, it depends only on the folders above the model. So images share the layer.
        """
        folder = files.resolve(model.target)
        folders = _folder_entries([f"{folder}/{file.name}" for file in model.files], files)

        def write_folders(tar: TarWriter) -> None:
            for info in folders:
                tar.add(info)

        facts = [(info.name, info.mode, info.uid, info.gid) for info in folders]
        folders_piece, _ = pieces.piece_for(pieces.key_of("model folders", facts), write_folders)
        parts = [job.result() for job in self.start(model, files, report)]
        meter = Meter("hashing", report)
        meter.expect(model.size)

        def on_read(count: int) -> None:
            self.jobs.require_open()
            meter.advance(model.target, count)

        return layer_of(model.target, [folders_piece, *parts], on_read)

    def _piece(
        self,
        model: PinnedModel,
        folder: str,
        batch: Sequence[ModelFile],
        report: Callable[[str], None],
    ) -> Piece:
        """Returns the piece with some files of a model. Fetches them only if it is not cached."""

        def report_or_stop(text: str) -> None:
            self.jobs.require_open()
            report(text)

        def write_files(tar: TarWriter) -> None:
            supply = ModelFiles(self.network, self.wheelhouse, report_or_stop)
            with supply.located(model, batch) as found:
                for file in batch:
                    info = entry(f"{folder}/{file.name}", tarfile.REGTYPE, 0o644)
                    info.size = file.size
                    tar.add(info, self._while_open(checked_chunks(found[file.name], file, model)))

        piece, _ = pieces.piece_for(_piece_key(folder, batch), write_files, zstd_for_weights)
        return piece

    def _while_open(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the chunks, and raises as soon as the build is stopped."""
        for chunk in chunks:
            self.jobs.require_open()
            yield chunk


def uncached_bytes(model: PinnedModel) -> int:
    """Returns how many bytes of a model are in no piece yet."""
    total = 0
    for part in model.layers():
        for batch in batches_of(part.files):
            if not pieces.stored_piece(_piece_key(model.target.lstrip("/"), batch)):
                total += sum(file.size for file in batch)
    return total


def _piece_key(folder: str, batch: Sequence[ModelFile]) -> str:
    """Returns the cache key of the piece that has these files in this folder of an image."""
    return pieces.key_of("model", folder, [(file.name, file.sha256) for file in batch])


def _folder_entries(paths: Sequence[str], files: Files) -> list[tarfile.TarInfo]:
    """Returns a tar entry for each folder above the paths, as the image has it or else new."""
    folders = folders_above(paths)
    in_the_way = [path for path in folders if files.kind_at(path) not in (None, "folder")]
    in_the_way += [path for path in paths if files.kind_at(path) == "folder"]
    if in_the_way:
        message = f"The image has something else at /{in_the_way[0]}, where a model is to go."
        raise BeyondLayersError(message, "Choose another folder under `models`.")
    return [files.folder_entry(path) for path in folders]
