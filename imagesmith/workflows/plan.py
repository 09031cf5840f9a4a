"""`plan`, and the answers that describe cells."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.toolkits import paired_driver
from imagesmith.model import answers
from imagesmith.model.cell import Axes
from imagesmith.model.progress import Progress
from imagesmith.model.versions import series
from imagesmith.options.cells import Cells
from imagesmith.resolve import cell as cells
from imagesmith.resolve.needs import Chosen
from imagesmith.store.tags import build_tag
from imagesmith.workflows.selection import Selection


def plan(options: Cells, engine_name: str, progress: Progress) -> answers.Plan:
    """Lists the cells of a matrix, and why others are excluded."""
    chosen = Selection(options, engine_name, progress, "plan")
    planned = chosen.plan()
    chosen.notice_old_drivers(planned)
    return answers.Plan(
        matrix=planned.matrix.name,
        cells=tuple(_cell(cell, planned.matrix.name) for cell in planned.cells),
        excluded=excluded_of(planned),
    )


def excluded_of(planned: cells.Plan) -> tuple[answers.Excluded, ...]:
    return tuple(
        answers.Excluded(
            **_axes(each.axes), reasons=each.reasons, alternative=_alternative(each.alternative)
        )
        for each in planned.excluded
    )


def _cell(cell: cells.Cell, matrix: str) -> answers.Cell:
    return answers.Cell(
        **_axes(cell.axes),
        driver_floor=cell.driver_floor,
        driver_for_ptx=paired_driver(series(cell.axes.cuda)),
        warnings=cell.warnings,
        l4t=cell.axes.l4t,
        image=build_tag(matrix, cell.axes),
        folder=cell.axes.image,
        chosen=chosen_of(cell.needs.chosen),
        args=cell.arguments,
    )


def chosen_of(chosen: Iterable[Chosen]) -> tuple[answers.ChosenPackage, ...]:
    return tuple(answers.ChosenPackage(**vars(each)) for each in chosen)


@cache
def _alternative(found: cells.Alternative | None) -> answers.Alternative | None:
    return answers.Alternative(**_axes(found.axes), flags=found.flags()) if found else None


def _axes(axes: Axes) -> dict[str, Any]:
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
        "platform": "linux/arm64" if axes.variant or is_tegra(axes.arch) else "linux/amd64",
        "jetpack": axes.variant[2:] if axes.variant.startswith("jp") else None,
    }
