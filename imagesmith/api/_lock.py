"""`lock`, `render` and `wheelhouse`: the commands that lock each cell and build nothing."""

from collections.abc import Callable
from typing import TypeVar

from imagesmith.api import answers, arguments
from imagesmith.api._plan import excluded_of
from imagesmith.api._requests import Cells, read
from imagesmith.api._selection import Selection
from imagesmith.api.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.builder.render import render_folder
from imagesmith.lock.locker import Pins
from imagesmith.lock.wheelhouse import fill
from imagesmith.model.errors import ImagesmithError
from imagesmith.model.progress import Progress
from imagesmith.plan.cell import Cell
from imagesmith.plan.expand import Plan

_Done = TypeVar("_Done")


@command
def lock(
    matrix: File | None = None,
    *,
    arch: Words = None,
    framework: Words = None,
    cuda: Words = None,
    cudnn: Words = None,
    python: Words = None,
    driver: Word | None = None,
    only: Words = None,
    base: str | None = None,
    combine: Words = None,
    platform: str | None = None,
    jetpack: Words = None,
    wheel: Files = None,
    from_source: bool = False,
    wheelhouse: File | None = None,
    lock: File | None = None,
    upgrade: bool = False,
    locked: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Locked[answers.LockedCell]:
    """Pins every package by version and hash."""
    selection = Selection(read(Cells, locals()), engine_name(engine), progress or Progress())

    def count(plan: Plan, cell: Cell, pins: Pins) -> answers.LockedCell:
        return answers.LockedCell(id=cell.id, packages=len(pins.stack.packages))

    return _for_each_cell(selection, count)


@command
def render(
    matrix: File | None = None,
    *,
    out: File,
    arch: Words = None,
    framework: Words = None,
    cuda: Words = None,
    cudnn: Words = None,
    python: Words = None,
    driver: Word | None = None,
    only: Words = None,
    base: str | None = None,
    combine: Words = None,
    platform: str | None = None,
    jetpack: Words = None,
    wheel: Files = None,
    from_source: bool = False,
    wheelhouse: File | None = None,
    lock: File | None = None,
    upgrade: bool = False,
    locked: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Locked[answers.RenderedCell]:
    """Writes a folder with a Dockerfile for each image."""
    selection = Selection(read(Cells, locals()), engine_name(engine), progress or Progress())
    parent = arguments.file("out", out)

    def write(plan: Plan, cell: Cell, pins: Pins) -> answers.RenderedCell:
        folder = parent / cell.axes.image
        render_folder(folder, cell, pins, plan, selection.cells.wheelhouse)
        return answers.RenderedCell(id=cell.id, folder=folder)

    return _for_each_cell(selection, write)


@command
def wheelhouse(
    matrix: File | None = None,
    *,
    out: File,
    arch: Words = None,
    framework: Words = None,
    cuda: Words = None,
    cudnn: Words = None,
    python: Words = None,
    driver: Word | None = None,
    only: Words = None,
    base: str | None = None,
    combine: Words = None,
    platform: str | None = None,
    jetpack: Words = None,
    wheel: Files = None,
    from_source: bool = False,
    lock: File | None = None,
    upgrade: bool = False,
    locked: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Locked[answers.DownloadedCell]:
    """Downloads the wheels for an offline build."""
    selection = Selection(read(Cells, locals()), engine_name(engine), progress or Progress())
    folder = arguments.file("out", out)

    def download(plan: Plan, cell: Cell, pins: Pins) -> answers.DownloadedCell:
        selection.progress.stage(cell.id, "downloading")
        count = 0
        for stack in filter(None, (pins.stack, pins.build)):
            for name in fill(folder, stack, pins.python, selection.network):
                selection.progress.detail(cell.id, name)
                count += 1
        return answers.DownloadedCell(id=cell.id, folder=folder, downloaded=count)

    return _for_each_cell(selection, download)


def _for_each_cell(
    selection: Selection, step: Callable[[Plan, Cell, Pins], _Done]
) -> answers.Locked[_Done]:
    """Locks each cell and takes the step. One that fails stops no other."""
    plan, progress = selection.plan(), selection.progress
    locker = selection.locker(plan)
    done, errors = [], []
    for cell in plan.cells:
        progress.stage(cell.id, "locking")
        try:
            done.append(step(plan, cell, locker.pin(cell)))
            progress.done(cell.id, "done")
        except ImagesmithError as error:
            errors.append(
                answers.CellError(id=cell.id, findings=(error.finding,), exit_code=error.exit_code)
            )
            progress.done(cell.id, "error")
    return answers.Locked(
        lock=locker.path, cells=tuple(done), errors=tuple(errors), excluded=excluded_of(plan)
    )
