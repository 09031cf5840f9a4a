"""Applies the flags that choose cells to a matrix."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from imagesmith._util import paths
from imagesmith.config import values
from imagesmith.config.flags import read_flag, read_one
from imagesmith.config.matrix import Matrix, ProjectEntry, project_entry
from imagesmith.model.errors import InputError
from imagesmith.model.platform import parse_platform
from imagesmith.model.versions import LATEST
from imagesmith.options.cells import Cells

_AXES: dict[str, Callable[[str], object]] = {
    "cuda": values.cuda_release,
    "cudnn": values.cudnn,
    "python": values.python,
    "jetpack": values.jetpack,
    "combine": values.combined,
}
_SINGLE: dict[str, Callable[[str], object]] = {
    "driver": values.driver,
    "base": values.base,
    "platform": parse_platform,
}


def with_flags(matrix: Matrix, cells: Cells, checks: Sequence[Path], is_bundled: bool) -> Matrix:
    flags = vars(cells)
    update: dict[str, Any] = {
        axis: read_flag(axis, parse, flags[axis]) for axis, parse in _AXES.items() if flags[axis]
    }
    for key, read in _SINGLE.items():
        if flags[key] is not None:
            update[key] = read_one(key, read, flags[key])
    update["checks"] = (*matrix.checks, *map(str, checks))
    if cells.wheel:
        update["wheel"] = tuple(map(str, cells.wheel))
    if cells.pip or cells.requirements:
        update |= {"pip": tuple(cells.pip), "requirements": tuple(map(str, cells.requirements))}
    if cells.from_source:
        update["from_source"] = True
    if cells.dockerfile:
        update["dockerfile"] = str(cells.dockerfile)
    update["project"] = _project(matrix.project, cells)
    if cells.framework or (is_bundled and (cells.project or cells.dockerfile)):
        update["frameworks"] = _frameworks(matrix, cells.framework)
    return matrix.model_copy(update=update)


def flagged_project(cells: Cells) -> ProjectEntry | None:
    if cells.project is None:
        return None
    try:
        entry = ProjectEntry.model_validate(project_entry(cells.project))
    except ValueError:
        raise InputError(
            f"--project: {cells.project!r} is not a folder.", "Give one, such as '.'."
        ) from None
    return entry.model_copy(update={"path": str(paths.expanded(entry.path).absolute())})


def _project(own: ProjectEntry | None, cells: Cells) -> ProjectEntry | None:
    flagged = flagged_project(cells)
    extras = (*(flagged.extras if flagged else ()), *read_flag("extra", str.strip, cells.extra))
    groups = read_flag("group", str.strip, cells.group)
    project = flagged or own
    if project is None:
        if extras or groups:
            raise InputError(
                "--extra and --group are for a project, and none is named.", "Add --project DIR."
            )
        return None
    usual = own or project
    return project.model_copy(
        update={"extras": extras or usual.extras, "groups": groups or usual.groups}
    )


def _frameworks(matrix: Matrix, given: Sequence[str]) -> dict[str, tuple[str, ...]]:
    chosen: dict[str, tuple[str, ...]] = {}
    for name, version in read_flag("framework", values.framework_and_release, given):
        versions = (version,) if version else matrix.frameworks.get(name, (LATEST,))
        chosen[name] = (*chosen.get(name, ()), *versions)
    return chosen
