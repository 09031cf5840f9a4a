"""Finds a matrix file, and turns it into a Matrix or into an error with the line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from imagesmith._util import paths
from imagesmith._util.text import suggest
from imagesmith.config.healthcheck import HealthcheckEntry
from imagesmith.config.matrix import Matrix
from imagesmith.config.matrix_entries import Exclusion, ExtensionEntry, ProjectEntry, WorkloadEntry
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
        """Reads the matrix. An implied matrix has only a name, which is its folder's."""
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
        """Returns where the lock lies: beside the file, or in the state folder if it is bundled."""
        if self.bundled:
            return paths.state_dir() / "locks" / f"{self.path.stem}.lock"
        return self.path.with_suffix(".lock")


def matrix_beside(folder: Path, key: str) -> MatrixFile:
    """Returns the folder's own matrix if that has `key`, or else an implied matrix there."""
    for name in DEFAULT_FILES:
        path = folder / name
        if path.is_file() and getattr(load_matrix(path), key):
            return MatrixFile(path)
    return MatrixFile(folder / DEFAULT_FILES[0], implied=True)


def find_matrix(file_or_name: str | None) -> MatrixFile:
    """Finds a matrix by its path or bundled name. The default is this folder's, or `default`."""
    if file_or_name is None:
        present = list(filter(Path.exists, DEFAULT_FILES))
        file_or_name = str(present[0]) if present else "default"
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
    """Turns any text into a name that a tag can hold. The result may be empty."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:40].strip("-")


def _default_name(path: Path) -> str:
    """Returns the file's name, or its folder's if the file has the name that every project uses."""
    if Path(path.name) in DEFAULT_FILES:
        return name_from(path.parent.resolve().name)
    return name_from(path.stem)


def load_matrix(path: Path) -> Matrix:
    """Reads and validates a matrix file. Each error names the line at fault."""
    document = read_document(path, _REMEDY, free_text="env")
    if not isinstance(document.value, dict):
        raise InputError(
            f"{path}:1: the matrix has no keys.",
            "Start with a line such as 'frameworks: [torch]', or run `imagesmith init`.",
        )
    keys: dict[str, object] = {}
    if name := _default_name(path):
        keys["name"] = name
    for key, value in document.value.items():
        is_left_out = is_written_null(value) and key != "name"  # a matrix may be named "null"
        if not key.startswith("x-") and not is_left_out:
            keys[key] = value
    try:
        matrix = Matrix.model_validate(keys)
    except ValidationError as error:
        raise InputError(
            problems(path, document, error, _model_at, hints=_HINTS), _REMEDY
        ) from None
    for place, line in document.lines.items():
        if len(place) < 3:
            matrix._lines[place] = f"{path}:{line}"
    _check_exclusions(matrix)
    return matrix


def _check_exclusions(matrix: Matrix) -> None:
    """Refuses a rule under `exclude` that would match every image, or that can match none."""
    faults = Problems()
    for index, rule in enumerate(matrix.exclude):
        place = matrix.place_of("exclude", index)
        if not rule.model_fields_set:
            faults.add(f"{place}: an empty rule would exclude every image.", _REMEDY)
        for key, word in _words_not_in_use(rule, matrix):
            message = f"{place}: `{key}: {word}` matches nothing, as the matrix asks for no {word}."
            faults.add(message, "Give the version's number.")
    faults.raise_any()


def _words_not_in_use(rule: Exclusion, matrix: Matrix) -> Iterator[tuple[str, str]]:
    """Finds each `auto` or `latest` of a rule that the matrix does not have under that key."""
    releases: tuple[str, ...] = ()
    for name in rule.framework or matrix.frameworks:
        releases += matrix.frameworks.get(name, ())
    in_use = {
        "cuda": matrix.cuda,
        "cudnn": matrix.cudnn,
        "python": matrix.python,
        "framework_version": releases,
    }
    for key, matrix_words in in_use.items():
        for word in getattr(rule, key):
            if word in (AUTO, LATEST) and word not in matrix_words:
                yield key, word


def _model_at(place: Place) -> type[BaseModel]:
    """Returns the model whose keys are valid at this place in a matrix."""
    if not place:
        return Matrix
    models: dict[object, type[BaseModel]] = {
        "extensions": ExtensionEntry,
        "project": ProjectEntry,
        "workloads": WorkloadEntry,
        "healthcheck": HealthcheckEntry,
    }
    return models.get(place[0], Exclusion)
