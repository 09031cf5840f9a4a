"""Gathers the folder for the user's own Dockerfile, with a cell's arguments and labels in it."""

import json
from collections.abc import Mapping
from contextlib import suppress

from imagesmith.builder.context import Context
from imagesmith.builder.settings import users_labels
from imagesmith.config.context_files import MARK, docker_context
from imagesmith.config.own_dockerfile import OwnDockerfile, quoted
from imagesmith.model.labels import CHECKS_FOLDER, DRIVER_FLOOR_LABEL, cell_labels
from imagesmith.resolve.cell import Cell

_CHECKS = ".imagesmith-checks"


def own_context(cell: Cell, file: OwnDockerfile, matrix: str, bases: Mapping[str, str]) -> Context:
    """`bases` has the name to build on, for each base that the file names."""
    ignore_file = file.path.with_name(f"{file.path.name}.dockerignore")
    ignore_file = ignore_file if ignore_file.is_file() else file.context / ".dockerignore"
    context = Context(
        placed=docker_context(file.context, ignore_file, cell.extras.application.private)
    )
    if "Dockerfile" not in context.placed:
        context.written[".dockerignore"] = b".dockerignore\nDockerfile\n"
    for name in (
        ".dockerignore",
        ".containerignore",
        "Dockerfile.dockerignore",
        "Containerfile",
        "Dockerfile",
    ):
        context.placed.pop(name, None)

    labels = cell_labels(matrix, cell.axes) | {DRIVER_FLOOR_LABEL: cell.driver_floor or ""}
    entrypoint = _last(file, "ENTRYPOINT")
    labels |= users_labels(cell, entrypoint, _last(file, "CMD"))
    pairs = (f"{name}={quoted(value, file.escape)}" for name, value in labels.items())
    lines = [
        file.filled(cell.arguments, bases),
        f"# {MARK} from {quoted(file.path.name)}, with its arguments filled in.",
    ]
    if cell.extras.checks:
        context.written |= {f"{_CHECKS}/{each.name}.py": each.source for each in cell.extras.checks}
        lines.append(f"COPY {_CHECKS} {CHECKS_FOLDER}")
    lines.append("LABEL " + f" {file.escape}\n      ".join(pairs))
    context.written["Dockerfile"] = "\n".join([*lines, ""]).encode()
    return context


def _last(file: OwnDockerfile, name: str) -> list[str] | None:
    """Returns the words of the last such instruction, if it is written as a list."""
    texts = [each.arguments for each in file.instructions if each.name == name]
    with suppress(ValueError, IndexError, TypeError):
        return list(map(str, json.loads(texts[-1])))
    return None
