"""Finds a matrix file, and turns it into a Matrix or into an error with the line."""

import re
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from imagesmith._util import paths
from imagesmith._util.text import suggest
from imagesmith.config.matrix import Exclusion, ExtensionEntry, Matrix, ProjectEntry, WorkloadEntry
from imagesmith.config.messages import problems
from imagesmith.config.yaml_file import Null, Place, read_document
from imagesmith.model.errors import InputError, Problems

DEFAULT_FILES = (Path("imagesmith.yaml"), Path("imagesmith.yml"))
_REMEDY = "Correct the matrix; `imagesmith schema` describes every key."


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


def load_matrix(path: Path) -> Matrix:
    document = read_document(path, _REMEDY, free_text="env")
    if not isinstance(document.value, dict):
        raise InputError(
            f"{path}:1: the matrix has no keys.",
            "Start with a line such as 'frameworks: [torch]', or run `imagesmith init`.",
        )
    name = name_from(path.stem)
    # A program that writes YAML puts `null` for what it leaves out.
    keys = {
        key: value
        for key, value in document.value.items()
        if not (key.startswith("x-") or (isinstance(value, Null) and value and key != "name"))
    }
    try:
        matrix = Matrix.model_validate({**({"name": name} if name else {}), **keys})
    except ValidationError as error:
        raise InputError(problems(path, document, error, _model_at), _REMEDY) from None
    found = Problems()
    for index, rule in enumerate(matrix.exclude):
        if not rule.model_fields_set:
            line = document.line_of(("exclude", index))
            found.add(f"{path}:{line}: an empty rule would exclude every cell.", _REMEDY)
    found.raise_any()
    matrix._lines = {
        place: f"{path}:{line}" for place, line in document.lines.items() if len(place) < 3
    }
    return matrix


def _model_at(place: Place) -> type[BaseModel]:
    models: dict[object, type[BaseModel]] = {
        "extensions": ExtensionEntry,
        "project": ProjectEntry,
        "workloads": WorkloadEntry,
    }
    return models.get(place[0], Exclusion) if place else Matrix
