"""Gets a model's locked files from where they are: a folder, a wheelhouse, the cache or the hub.

The cache and a wheelhouse keep each file under its hash.
"""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from filelock import FileLock

from imagesmith._util import paths, scratch
from imagesmith._util.meter import Meter
from imagesmith._util.network import Network
from imagesmith.model.errors import HostError
from imagesmith.oci.tar_writer import EPOCH
from imagesmith.resolve.fetch import is_intact
from imagesmith.resolve.lockfile import ModelFile
from imagesmith.resolve.models import hub
from imagesmith.resolve.models.pinned import PinnedModel

FOLDER = "models"  # in the cache, and in a wheelhouse
_CHUNK = 1 << 20
_MODE = 0o644


def cached_path(file: ModelFile) -> Path:
    """Returns where the cache keeps a file."""
    return paths.cache_dir() / FOLDER / file.sha256


def is_cached(file: ModelFile) -> bool:
    """Returns True if the cache has the file, and nothing has changed it since it was checked."""
    path = cached_path(file)
    if not path.is_file():
        return False
    status = path.stat()
    facts = status.st_size, status.st_mtime, stat.S_IMODE(status.st_mode)
    return facts == (file.size, EPOCH, _MODE)


def move_into_cache(path: Path, file: ModelFile) -> None:
    """Moves a checked file into the cache. It gets a fixed time, so that any change shows."""
    path.chmod(_MODE)
    os.utime(path, (EPOCH, EPOCH))
    cached_path(file).parent.mkdir(parents=True, exist_ok=True)
    path.replace(cached_path(file))


def checked_chunks(path: Path, file: ModelFile, model: PinnedModel) -> Iterator[bytes]:
    """Yields the content of a model's file. Raises at its end if it is not the locked content."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as content:
        while chunk := content.read(_CHUNK):
            digest.update(chunk)
            yield chunk
    if digest.hexdigest() == file.sha256:
        return
    remedy = "Run the command again. If it fails again, check HF_ENDPOINT and your own HF cache."
    if path == cached_path(file):
        path.unlink()
    elif model.folder:
        remedy = "Run the command again, once nothing writes to the folder."
    elif path.name == file.sha256:
        remedy = "Fill the wheelhouse again."
    message = f"{file.name} of the model for {model.target} does not have the hash in the lock."
    raise HostError(message, remedy, "hash-mismatch")


@dataclass(frozen=True)
class ModelFiles:
    """Fetches the files of locked models."""

    network: Network
    wheelhouse: Path | None
    report: Callable[[str], None]  # shows progress; it may raise to stop a download

    @contextmanager
    def located(self, model: PinnedModel, files: Sequence[ModelFile]) -> Iterator[dict[str, Path]]:
        """Yields a path for each file by its name. Downloads last only as long as the block.

        The files are not checked yet: read them with `checked_chunks`.
        """
        with scratch.scratch_dir() as folder:
            found = {}
            lacking = []
            for file in files:
                path = self._path_on_this_host(model, file)
                found[file.name] = path or Path(folder, file.name)
                if path is None:
                    lacking.append(file)
            self._download(model, lacking, Path(folder))
            yield found

    def cached(self, model: PinnedModel) -> dict[str, Path]:
        """Puts the model's files into the cache, and returns their paths there by name."""
        with FileLock(paths.cache_dir() / "locks" / f"model-{model.digest}"):
            for batch in batches_of([file for file in model.files if not is_cached(file)]):
                with self.located(model, batch) as found:
                    for file in batch:
                        _add_to_cache(found[file.name], file, model)
        return {file.name: cached_path(file) for file in model.files}

    def fill(self, model: PinnedModel, folder: Path) -> int:
        """Writes to a wheelhouse the model's files that it lacks, and returns their number."""
        folder = folder / FOLDER
        paths.remove_partial_files(folder)
        lacking = [file for file in model.files if not is_intact(folder / file.sha256, file.sha256)]
        for batch in batches_of(lacking):
            with self.located(model, batch) as found:
                for file in batch:
                    with paths.replacing(folder / file.sha256) as out:
                        out.writelines(checked_chunks(found[file.name], file, model))
        return len(lacking)

    def _path_on_this_host(self, model: PinnedModel, file: ModelFile) -> Path | None:
        """Returns where a file is on this host, or None if it must be downloaded."""
        if model.folder:
            return model.folder / file.name
        if is_cached(file):
            return cached_path(file)
        if not self.wheelhouse:
            return None
        path = self.wheelhouse / FOLDER / file.sha256
        if not path.is_file():
            raise HostError(
                f"The wheelhouse lacks {file.name} of hf://{model.locked.repository}.",
                "Run `imagesmith wheelhouse` with the same lock, on a machine with a network.",
            )
        return path

    def _download(self, model: PinnedModel, files: Sequence[ModelFile], folder: Path) -> None:
        """Downloads files of the model's commit into the folder, and shows the progress."""
        repository = model.locked.repository or ""
        meter = Meter("downloading", self.report)
        meter.expect(sum(file.size for file in files))
        names = [file.name for file in files]
        received = partial(meter.advance, repository)
        hub.download(repository, model.locked.commit or "", names, folder, self.network, received)


def batches_of(files: Sequence[ModelFile]) -> list[list[ModelFile]]:
    """Splits files into those that are fetched together: the small files, and each large file.

    So a run that is interrupted loses at most one large download.
    """
    small_files = []
    batches = []
    for file in files:
        if file.size < 50_000_000:
            small_files.append(file)
        else:
            batches.append([file])
    if small_files:
        batches.insert(0, small_files)
    return batches


def _add_to_cache(path: Path, file: ModelFile, model: PinnedModel) -> None:
    """Checks a file, and puts it into the cache. A download is moved, and any other file copied."""
    chunks = checked_chunks(path, file, model)
    if path.is_relative_to(scratch.process_folder()):
        for _ in chunks:
            pass
        move_into_cache(path, file)
        return
    with scratch.scratch_dir() as folder:
        copy = Path(folder, file.sha256)
        with copy.open("wb") as out:
            out.writelines(chunks)
        move_into_cache(copy, file)
