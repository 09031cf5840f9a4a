"""Reads what the matrix's `models` names: Hugging Face repositories and folders on this host."""

import os
import posixpath
import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.text import some
from imagesmith.config.application import Exclusions, Model
from imagesmith.config.context_files import Listing, ProjectFilter
from imagesmith.config.matrix import Matrix
from imagesmith.config.matrix_entries import ModelEntry
from imagesmith.model.errors import InputError, Problems

_REPOSITORY = re.compile(
    r"hf://(?P<name>(\w[\w.-]*/)?\w[\w.-]*)/?(@(?P<revision>\w[\w./+-]*))?", re.ASCII
)
_FORMS = "Write hf://OWNER/NAME, hf://OWNER/NAME@REVISION, or the path of a folder."


def read_models(
    matrix: Matrix, folder: Path, exclusions: Exclusions, problems: Problems
) -> tuple[Model, ...]:
    """Returns the matrix's models, and adds what is wrong with any of them to `problems`."""
    models: dict[str, Model] = {}
    for target, entry in matrix.models.items():
        try:
            model = _read_model(_checked_target(target), entry, folder, exclusions)
            if model.target in models:
                raise InputError(f"two models go to {model.target}.", "Give each its own folder.")
            models[model.target] = model
        except InputError as error:
            place = matrix.place_of("models", target)
            problems.add(f"{place}: {error.finding.message}", error.finding.remedy)
    return tuple(models.values())


def host_paths(models: Sequence[Model]) -> frozenset[Path]:
    """Returns the folders and files of local models, which the project's layer must not repeat."""
    taken: set[Path] = set()
    for model in models:
        if model.folder and model.globs:
            taken.update(model.folder / name for name in model.file_names)
        elif model.folder:
            taken.add(model.folder)
    return frozenset(taken)


def matching_names(names: Collection[str], globs: Sequence[str], source: str) -> list[str]:
    """Returns the sorted names that match a glob, or lie in a folder that a glob names.

    As in `hf download --include`, `*` also matches `/`. A glob that matches nothing is an error.
    """
    matches = set()
    for glob in globs:
        pattern = posixpath.normpath(glob)
        found = {name for name in names if _is_match(name, pattern)}
        if not found:
            message = f"{source} has no file that matches '{glob}'."
            raise InputError(message, f"Correct `files`. It has {some(sorted(names), 20)}.")
        matches |= found
    return sorted(matches)


def is_fit_for_an_image(name: str) -> bool:
    """Returns True if a relative path stays in its folder, and a layer and a list can hold it."""
    for part in name.split("/"):
        if part in ("", ".", "..") or part.startswith(".wh."):
            return False
    return name.isprintable() and "\\" not in name


def _is_match(name: str, pattern: str) -> bool:
    """Returns True if the pattern is the name, or matches the name or one of its folders."""
    return name == pattern or fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}/*")


def _checked_target(text: str) -> str:
    """Returns a model's folder in the image, as a plain absolute path."""
    target = posixpath.normpath("/" + text.lstrip("/"))
    if not text.startswith("/") or not is_fit_for_an_image(target[1:]):
        message = f"'{text}' is not the absolute path of a folder in the image."
        raise InputError(message, "Write lines such as '/models/NAME: hf://OWNER/NAME'.")
    return target


def _read_model(target: str, entry: ModelEntry, folder: Path, exclusions: Exclusions) -> Model:
    """Returns the model that one entry names. A local model's files are listed, but not read."""
    if repository := _REPOSITORY.fullmatch(entry.source):
        return Model(target, entry.files, repository["name"], repository["revision"])
    if re.match(r"\w+:", entry.source):
        message = "this is not the name of a repository on Hugging Face."
        raise InputError(message, f"{_FORMS} Single files go under `files`.")

    source = folder / paths.expanded(entry.source)
    if source.is_file():
        example = f"{{from: {Path(entry.source).parent}, files: [{source.name}]}}"
        raise InputError(f"{entry.source} is a file, and not a folder.", f"Write {example}.")
    if not source.is_dir():
        remedy = f"{_FORMS} A path starts from the matrix's folder."
        raise InputError(f"there is no folder {source}.", remedy)
    source = source.resolve()
    listing = Listing()
    _list_files(source, "", ProjectFilter(exclusions), [source], listing)
    names = sorted(listing.files)
    if entry.files:
        names = matching_names(names, entry.files, entry.source)
    _require_usable_files(source, names)
    secrets = [source / name for name, reason in listing.left_out.items() if reason == "secret"]
    return Model(target, entry.files, None, None, source, tuple(names), tuple(sorted(secrets)))


def _list_files(
    folder: Path,
    prefix: str,
    reason_for: ProjectFilter,
    real_parents: Sequence[Path],
    listing: Listing,
) -> None:
    """Adds a model's files to the listing, without secrets and the records of download tools.

    Links are followed, since a snapshot in Hugging Face's cache consists of links.
    """
    for path in folder.iterdir():
        name = prefix + path.name
        real_path = Path(os.path.realpath(path))
        if path.name in (".cache", ".gitattributes") or real_path in real_parents:
            continue
        if not path.exists():
            raise InputError(f"{path} is a link to nothing.", "Fetch the file, or delete it.")
        if not (path.is_file() or path.is_dir()):
            continue  # a socket, a pipe or a device
        if reason := reason_for(path) or reason_for(real_path):
            listing.left_out[name] = reason
        elif path.is_dir():
            _list_files(path, f"{name}/", reason_for, [*real_parents, real_path], listing)
        else:
            listing.files[name] = path


def _require_usable_files(folder: Path, names: Sequence[str]) -> None:
    """Refuses a model with no files, with a name that no image can hold, or with no content."""
    if not names:
        raise InputError(f"{folder} holds no files.", "Put the model there first.")
    for name in names:
        if not is_fit_for_an_image(name):
            raise InputError(f"an image cannot hold the name {name!r}.", "Rename the file.")
        with (folder / name).open("rb") as file:
            if file.read(64).startswith(b"version https://git-lfs."):
                message = f"{folder / name} is only a Git LFS pointer to the real file."
                raise InputError(message, "Run `git lfs pull`.")
