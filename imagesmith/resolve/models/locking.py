"""Locks each model: the commit of its repository, and the hash of each of its files."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import ValidationError

from imagesmith._util import paths, scratch
from imagesmith._util.file_digests import digest_of
from imagesmith._util.text import size, some
from imagesmith.config.application import Model
from imagesmith.config.model_sources import is_fit_for_an_image, matching_names
from imagesmith.model.errors import ImagesmithError, InputError
from imagesmith.resolve.fetch import file_sha256
from imagesmith.resolve.lockfile import LockedModel, ModelFile
from imagesmith.resolve.models import hub
from imagesmith.resolve.models.choose import default_files
from imagesmith.resolve.models.files import FOLDER, move_into_cache
from imagesmith.resolve.models.pinned import PinnedModel
from imagesmith.resolve.session import Session

_WORTH_NAMING = 10_000_000  # bytes of a file that is left out


@dataclass
class ModelLock:
    """Locks the models of one matrix. All its cells have the same models."""

    session: Session
    _outcome: tuple[PinnedModel, ...] | ImagesmithError | None = field(default=None, init=False)

    def pin(self, models: Sequence[Model]) -> tuple[PinnedModel, ...]:
        """Returns the models with their files, and stores them in the lock. It works only once."""
        if self._outcome is None:
            try:
                self._outcome = tuple(map(self._pin_model, models))
                self.session.lock.keep_only_models({model.target for model in models})
            except ImagesmithError as error:
                self._outcome = error
        if isinstance(self._outcome, ImagesmithError):
            raise self._outcome
        return self._outcome

    def look_up(self, model: Model) -> tuple[str | None, dict[str, int]]:
        """Returns the commit and the size of each file that a model would have. Fetches no file."""
        if model.folder:
            return None, {name: (model.folder / name).stat().st_size for name in model.file_names}
        locked = self._without_the_hub(model)
        if locked:
            return locked.commit, {file.name: file.size for file in locked.files}
        revision, names = self._choose_files(model)
        return revision.commit, {name: revision.sizes[name] for name in names}

    def _pin_model(self, model: Model) -> PinnedModel:
        """Returns a model with its files, and stores them unless the lock has them already."""
        lock = self.session.lock
        if model.folder:
            locked = _hash_folder(model, model.folder)
        else:
            locked = self._without_the_hub(model) or self._hash_repository(model)
        if lock.lock.models.get(model.target) != locked:
            if lock.frozen:
                raise lock.outdated(f"the model at {model.target}")
            lock.put(lambda content: content.models, model.target, locked)
        return PinnedModel(model.target, locked, model.folder)

    def _without_the_hub(self, model: Model) -> LockedModel | None:
        """Returns the entry that the lock or the wheelhouse has for a repository, if any."""
        for locked in self._locked_from_same_source(model):
            if tuple(locked.globs or ()) == model.globs:
                return locked
        if self.session.lock.frozen:
            raise self.session.lock.outdated(f"the model at {model.target}")
        if self.session.wheelhouse:
            return _read_record(model, self.session.wheelhouse)
        return None

    def _locked_from_same_source(self, model: Model) -> list[LockedModel]:
        """Lists the lock's entries for the model's repository and revision, its own entry first.

        So a model keeps its commit when it gets another folder in the image, or other `files`.
        """
        lock = self.session.lock
        entries = []
        for target in (model.target, *lock.lock.models):
            locked = lock.get(lambda content: content.models, target)
            if locked and (locked.repository, locked.revision) == (
                model.repository,
                model.revision,
            ):
                entries.append(locked)
        return entries

    def _choose_files(self, model: Model) -> tuple[hub.Revision, list[str]]:
        """Asks the hub for a repository's files, and returns the names of those to take."""
        assert model.repository
        earlier = self._locked_from_same_source(model)
        wanted = earlier[0].commit if earlier else model.revision
        revision = hub.list_revision(model.repository, wanted, self.session.network)
        if model.globs:
            names = matching_names(revision.sizes, model.globs, model.source)
        else:
            names = default_files(revision.sizes, model.source)
            self._notice_left_out(model, revision, names)
        if not names:
            raise InputError(f"{model.source} has no files.", "Check its name and its revision.")
        for name in names:
            if not is_fit_for_an_image(name):
                message = f"An image cannot hold the file {name!r} of {model.source}."
                raise InputError(message, "Name the other files under `files`.")
        return revision, names

    def _notice_left_out(self, model: Model, revision: hub.Revision, names: Sequence[str]) -> None:
        """Says which large files of a repository are not taken."""
        sizes = revision.sizes
        left_out = sorted(sizes.keys() - set(names), key=lambda name: (-sizes[name], name))
        large = [name for name in left_out if sizes[name] >= _WORTH_NAMING]
        if large:
            total = size(sum(sizes[name] for name in left_out))
            self.session.progress.notice(
                f"Of {model.source}, one form of the weights is taken, and {total} left out: "
                f"{some(large, 6)}. To choose others, list them under `files`."
            )

    def _hash_repository(self, model: Model) -> LockedModel:
        """Returns a new entry for a repository. Only files with no known hash are downloaded."""
        assert model.repository
        revision, names = self._choose_files(model)
        to_hash = [name for name in names if name not in revision.hashes]
        network = self.session.network
        files = []
        with scratch.scratch_dir() as folder:
            hub.download(
                model.repository, revision.commit, to_hash, Path(folder), network, lambda _: None
            )
            for name in names:
                if sha256 := revision.hashes.get(name):
                    file = ModelFile(name=name, sha256=sha256, size=revision.sizes[name])
                else:
                    path = Path(folder, name)
                    file = ModelFile(name=name, sha256=file_sha256(path), size=path.stat().st_size)
                    move_into_cache(path, file)
                files.append(file)
        return LockedModel(
            repository=model.repository,
            revision=model.revision,
            commit=revision.commit,
            globs=list(model.globs) or None,
            files=files,
        )


def write_record(locked: LockedModel, wheelhouse: Path) -> None:
    """Writes a repository's entry into a wheelhouse, for a build there that has no lock."""
    path = _record_path(wheelhouse, locked.repository, locked.revision, locked.globs or ())
    paths.write_atomically(path, locked.model_dump_json(indent=2, exclude_none=True) + "\n")


def _read_record(model: Model, wheelhouse: Path) -> LockedModel:
    """Returns the entry that `write_record` wrote for a model."""
    path = _record_path(wheelhouse, model.repository, model.revision, model.globs)
    try:
        return LockedModel.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        raise InputError(
            f"The wheelhouse {wheelhouse} does not have {model.source}.",
            "Run `imagesmith wheelhouse` with this matrix, on a machine with a network.",
        ) from None


def _record_path(
    wheelhouse: Path, repository: str | None, revision: str | None, globs: Sequence[str]
) -> Path:
    """Returns the file in which a wheelhouse has the entry for what a matrix asks for."""
    asked = hashlib.sha256(json.dumps([repository, revision, *globs]).encode()).hexdigest()
    return wheelhouse / FOLDER / f"{Path(repository or '').name}-{asked[:12]}.json"


def _hash_folder(model: Model, folder: Path) -> LockedModel:
    """Returns an entry for the files of a model on this host, as they are now."""
    files = []
    for name in model.file_names:
        path = (folder / name).resolve()
        status = path.stat()
        files.append(ModelFile(name=name, sha256=digest_of(path, status), size=status.st_size))
    return LockedModel(files=files)
