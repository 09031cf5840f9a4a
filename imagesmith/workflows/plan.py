"""`plan`, and the answers that describe cells."""

from functools import cache
from typing import Any

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.toolkits import paired_driver
from imagesmith.model.answers import planning as answers
from imagesmith.model.cell import Axes
from imagesmith.model.errors import ImagesmithError, UnsatisfiableError
from imagesmith.model.platform import AMD64, ARM64
from imagesmith.model.progress import Progress
from imagesmith.model.versions import series
from imagesmith.options.cells import Cells
from imagesmith.resolve.cell import Alternative, Cell, Plan
from imagesmith.store.tags import build_tag
from imagesmith.workflows.planned_models import planned_models
from imagesmith.workflows.selection import Selection


def plan(options: Cells, engine_name: str, progress: Progress) -> answers.Plan:
    """Lists the cells of a matrix, the excluded cells, and the cells whose packages conflict."""
    selection = Selection(options, engine_name, progress, "plan")
    resolved = selection.plan()
    selection.notice_old_drivers(resolved)
    name = resolved.matrix.name
    cells, errors = [], []
    for cell in resolved.cells:
        if isinstance(cell.unresolved, UnsatisfiableError):
            errors.append(cell_error(cell, cell.unresolved))
        else:
            cells.append(_cell_answer(cell, name))
    return answers.Plan(
        matrix=name,
        cells=tuple(cells),
        excluded=excluded_of(resolved),
        errors=tuple(errors),
        models=planned_models(selection),
    )


def excluded_of(resolved: Plan) -> tuple[answers.Excluded, ...]:
    """Returns the plan's excluded cells in the form of the public API."""
    excluded = []
    for cell in resolved.excluded:
        alternative = _alternative_answer(cell.alternative) if cell.alternative else None
        excluded.append(
            answers.Excluded(
                **_axes_fields(cell.axes), reasons=cell.reasons, alternative=alternative
            )
        )
    return tuple(excluded)


def chosen_of(cell: Cell) -> tuple[answers.ChosenPackage, ...]:
    """Returns the versions of the packages that the user named, in the form of the public API."""
    return tuple(
        answers.ChosenPackage(name=p.name, version=p.version, newest=p.newest, why=p.why)
        for p in cell.chosen
    )


def cell_error(cell: Cell, error: ImagesmithError) -> answers.CellError:
    """Returns a cell's error in the form of the public API."""
    return answers.CellError(id=cell.id, findings=(error.finding,), exit_code=error.exit_code)


def _cell_answer(cell: Cell, matrix_name: str) -> answers.Cell:
    """Returns a cell in the form of the public API."""
    dockerfile = cell.extras.dockerfile
    return answers.Cell(
        **_axes_fields(cell.axes),
        driver_floor=cell.driver_floor,
        driver_for_ptx=paired_driver(series(cell.axes.cuda)),
        warnings=cell.warnings,
        l4t=cell.axes.l4t,
        image=build_tag(matrix_name, cell.axes),
        folder=cell.axes.image,
        chosen=chosen_of(cell),
        args=cell.arguments,
        target=dockerfile.target if dockerfile else None,
        contexts=dockerfile.needs(cell.arguments).contexts if dockerfile else {},
        secrets=tuple(map(str, cell.extras.application.secrets)),
        ssh=tuple(map(str, dockerfile.ssh)) if dockerfile else (),
    )


@cache
def _alternative_answer(alternative: Alternative) -> answers.Alternative:
    """Returns an alternative in the form of the public API. Many excluded cells may share one."""
    return answers.Alternative(**_axes_fields(alternative.axes), flags=alternative.flags())


def _axes_fields(axes: Axes) -> dict[str, Any]:
    """Returns the fields that every answer about a cell has."""
    platform = ARM64 if axes.variant or is_tegra(axes.arch) else AMD64
    jetpack = None
    if axes.variant.startswith("jp"):
        jetpack = axes.variant.removeprefix("jp")
    return {
        "id": axes.id,
        "framework": axes.framework or None,
        "framework_version": axes.framework_version or None,
        "cuda": axes.cuda,
        "cudnn": axes.cudnn,
        "python": axes.python,
        "arch": str(axes.arch),
        "frameworks": dict(axes.releases),
        "image_archs": tuple(map(str, axes.image_archs)),
        "platform": str(platform),
        "jetpack": jetpack,
    }
