"""Applies the options that choose images to a matrix."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from imagesmith._util import paths
from imagesmith.config import values
from imagesmith.config.flags import read_flag, read_one
from imagesmith.config.matrix import Matrix
from imagesmith.config.matrix_entries import ProjectEntry, project_entry
from imagesmith.model.errors import InputError
from imagesmith.model.platform import parse_platform
from imagesmith.model.versions import LATEST
from imagesmith.options.cells import Cells
from imagesmith.workflows.build_flags import with_build_flags

# The options that replace the matrix's key of the same name, each with the parser of a value.
_LIST_KEYS: dict[str, Callable[[str], object]] = {
    "cuda": values.cuda_release,
    "cudnn": values.cudnn,
    "python": values.python,
    "jetpack": values.jetpack,
    "combine": values.combined,
}
_SINGLE_KEYS: dict[str, Callable[[str], object]] = {
    "driver": values.driver,
    "base": values.base,
    "platform": parse_platform,
}


def with_flags(matrix: Matrix, cells: Cells, checks: Sequence[Path], is_bundled: bool) -> Matrix:
    """Returns a copy of the matrix in which the user's options replace its keys.

    `checks` are added to the matrix's own. A bundled matrix loses its frameworks if the user
    names a project or a Dockerfile.
    """
    update: dict[str, Any] = {}
    for key, parse in _LIST_KEYS.items():
        texts = getattr(cells, key)
        if texts:
            update[key] = read_flag(key, parse, texts)
    for key, parse in _SINGLE_KEYS.items():
        text = getattr(cells, key)
        if text is not None:
            update[key] = read_one(key, parse, text)
    update["checks"] = (*matrix.checks, *map(str, checks))
    if cells.wheel:
        update["wheel"] = tuple(map(str, cells.wheel))
    if cells.pip or cells.requirements:
        update["pip"] = tuple(cells.pip)
        update["requirements"] = tuple(map(str, cells.requirements))
    if cells.from_source:
        update["from_source"] = True
    if cells.dockerfile:
        update["dockerfile"] = str(cells.dockerfile)
    update["project"] = _merge_project(matrix.project, cells)
    has_users_files = cells.project or cells.dockerfile
    if cells.framework or (is_bundled and has_users_files):
        update["frameworks"] = _versions_by_framework(matrix, cells.framework)
    return with_build_flags(matrix.model_copy(update=update), cells)


def flagged_project(cells: Cells) -> ProjectEntry | None:
    """Returns the project that --project names, with an absolute path. None without that flag."""
    if cells.project is None:
        return None
    try:
        entry = ProjectEntry.model_validate(project_entry(cells.project))
    except ValueError:
        message = f"--project: {cells.project!r} is not a folder."
        raise InputError(message, "Give one, such as '.'.") from None
    return entry.model_copy(update={"path": str(paths.expanded(entry.path).absolute())})


def _merge_project(matrix_project: ProjectEntry | None, cells: Cells) -> ProjectEntry | None:
    """Returns the matrix's project after --project, --extra and --group have replaced its parts."""
    flag_project = flagged_project(cells)
    extras = read_flag("extra", str.strip, cells.extra)
    if flag_project:
        extras = (*flag_project.extras, *extras)
    groups = read_flag("group", str.strip, cells.group)
    project = flag_project or matrix_project
    if project is None:
        if extras or groups:
            message = "--extra and --group are for a project, and none is named."
            raise InputError(message, "Add --project DIR.")
        return None
    defaults = matrix_project or project
    update = {"extras": extras or defaults.extras, "groups": groups or defaults.groups}
    return project.model_copy(update=update)


def _versions_by_framework(matrix: Matrix, texts: Sequence[str]) -> dict[str, tuple[str, ...]]:
    """Parses the values of --framework. A bare name keeps the matrix's versions, else `latest`."""
    versions: dict[str, tuple[str, ...]] = {}
    for name, version in read_flag("framework", values.framework_and_release, texts):
        versions.setdefault(name, ())
        if version:
            versions[name] += (version,)
        else:
            versions[name] += matrix.frameworks.get(name, (LATEST,))
    return versions
