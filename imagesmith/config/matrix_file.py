"""Finds a matrix file, and turns it into a Matrix or into an error with the line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from imagesmith._util import paths
from imagesmith._util.text import suggest
from imagesmith.config.matrix import Exclusion, ExtensionEntry, Matrix, ProjectEntry, WorkloadEntry
from imagesmith.config.messages import problems
from imagesmith.config.yaml_file import Place, is_written_null, read_document
from imagesmith.model.errors import InputError, Problems
from imagesmith.model.project import Project
from imagesmith.model.versions import AUTO, LATEST

DEFAULT_FILES = (Path("imagesmith.yaml"), Path("imagesmith.yml"))
_REMEDY = "Correct the matrix; `imagesmith schema` describes every key."
# Keys that other tools have, each with what to write here.
_HINTS = {
    "conda": "For conda's packages, name an environment.yml under `requirements`.",
    **dict.fromkeys(("gpu", "gpus"), "GPUs go under `arch`."),
    **dict.fromkeys(
        ("torch", "pytorch", "jax", "tensorflow", "cupy"), "Put it under `frameworks`."
    ),
    **dict.fromkeys(("packages", "dependencies"), "Use `pip` or `apt`."),
    **dict.fromkeys(("from", "image"), "The image to build on goes under `base`."),
    "environment": "Variables go under `env`, and an environment.yml under `requirements`.",
    "command": "Use `entrypoint` or `cmd`.",
    "include": "A matrix has no such list; put other combinations in a second file.",
    "ports": "Use `expose`.",
}


@dataclass(frozen=True)
class MatrixFile:
    path: Path  # need not exist, if it is implied
    bundled: bool = False
    implied: bool = False  # by --project or --dockerfile, with no matrix

    def load(self) -> Matrix:
        if not self.implied:
            return load_matrix(self.path)
        return Matrix.model_validate(
            {"name": name_from(self.path.parent.resolve().name) or "images"}
        )

    def project(self, name: str) -> Project:
        """Returns the identity of the project that this file, with this name in it, describes."""
        if self.bundled:
            return Project(name)
        return Project(name, str(self.path.parent.resolve() / self.path.name), self.implied)

    @property
    def lock_path(self) -> Path:
        if self.bundled:
            return paths.state_dir() / "locks" / f"{self.path.stem}.lock"
        return self.path.with_suffix(".lock")


def matrix_beside(folder: Path, key: str) -> MatrixFile:
    """For --project or --dockerfile: the folder's own matrix if it has that key, or else none."""
    for path in (folder / name for name in DEFAULT_FILES):
        if path.is_file() and getattr(load_matrix(path), key):
            return MatrixFile(path)
    return MatrixFile(folder / DEFAULT_FILES[0], implied=True)


def find_matrix(file_or_name: str | None) -> MatrixFile:
    if file_or_name is None:
        file_or_name = next((str(path) for path in DEFAULT_FILES if path.exists()), "default")
    bundled = {path.stem: path for path in paths.bundled("matrices").glob("*.yaml")}
    path = paths.expanded(file_or_name)
    if file_or_name in bundled and not path.is_file():
        return MatrixFile(bundled[file_or_name], bundled=True)
    if not path.exists():
        nearest = suggest(file_or_name, sorted(bundled))
        raise InputError(
            f"There is no matrix file or bundled matrix '{file_or_name}'.",
            f"Give the path of a YAML file, or a bundled name. {nearest}",
        )
    return MatrixFile(path)


def name_from(text: str) -> str:
    """What a tag can hold of it, which may be nothing."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")


def _default_name(path: Path) -> str:
    """Returns the file's name, or its folder's if the file has the name that every project uses."""
    if Path(path.name) in DEFAULT_FILES:
        return name_from(path.parent.resolve().name)
    return name_from(path.stem)


def load_matrix(path: Path) -> Matrix:
    document = read_document(path, _REMEDY, free_text="env")
    if not isinstance(document.value, dict):
        raise InputError(
            f"{path}:1: the matrix has no keys.",
            "Start with a line such as 'frameworks: [torch]', or run `imagesmith init`.",
        )
    name = _default_name(path)
    keys = {
        key: value
        for key, value in document.value.items()
        if not (key.startswith("x-") or (is_written_null(value) and key != "name"))
    }
    try:
        matrix = Matrix.model_validate({**({"name": name} if name else {}), **keys})
    except ValidationError as error:
        raise InputError(
            problems(path, document, error, _model_at, hints=_HINTS), _REMEDY
        ) from None
    found = Problems()
    for index, rule in enumerate(matrix.exclude):
        place = f"{path}:{document.line_of(('exclude', index))}"
        if not rule.model_fields_set:
            found.add(f"{place}: an empty rule would exclude every image.", _REMEDY)
        for key, word in _words_not_in_use(rule, matrix):
            message = f"{place}: `{key}: {word}` matches nothing, as the matrix asks for no {word}."
            found.add(message, "Give the version's number.")
    found.raise_any()
    matrix._lines = {
        place: f"{path}:{line}" for place, line in document.lines.items() if len(place) < 3
    }
    return matrix


def _words_not_in_use(rule: Exclusion, matrix: Matrix) -> Iterator[tuple[str, str]]:
    """Finds each `auto` or `latest` of a rule that the matrix does not have under that key."""
    frameworks = rule.framework or tuple(matrix.frameworks)
    releases = [version for name in frameworks for version in matrix.frameworks.get(name, ())]
    in_use = {
        "cuda": matrix.cuda,
        "cudnn": matrix.cudnn,
        "python": matrix.python,
        "framework_version": tuple(releases),
    }
    for key, asked in in_use.items():
        for word in getattr(rule, key):
            if word in (AUTO, LATEST) and word not in asked:
                yield key, word


def _model_at(place: Place) -> type[BaseModel]:
    models: dict[object, type[BaseModel]] = {
        "extensions": ExtensionEntry,
        "project": ProjectEntry,
        "workloads": WorkloadEntry,
    }
    return models.get(place[0], Exclusion) if place else Matrix
