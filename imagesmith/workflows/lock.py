"""`lock`, `render` and `wheelhouse`: the commands that lock each cell and build nothing."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from imagesmith._util import paths
from imagesmith.builder.renderer import Renderer
from imagesmith.model import answers
from imagesmith.model.errors import HostError, ImagesmithError, UnsatisfiableError
from imagesmith.model.platform import Platform
from imagesmith.model.progress import Progress
from imagesmith.options.cells import Cells
from imagesmith.resolve.cell import Cell, Plan
from imagesmith.resolve.export import write_pylock
from imagesmith.resolve.locker import Pins, chosen_in
from imagesmith.resolve.system.debian import own_base
from imagesmith.resolve.wheelhouse import fill
from imagesmith.watcher.kit import watcher_archive
from imagesmith.workflows.plan import chosen_of, excluded_of
from imagesmith.workflows.selection import Selection

_Done = TypeVar("_Done")


def lock(
    cells: Cells, exported: Path | None, engine_name: str, progress: Progress
) -> answers.Locked[answers.LockedCell]:
    """Locks each cell. With `exported`, also writes its pins there as a pylock.toml."""
    selection = Selection(cells, engine_name, progress, "lock")

    def count(renderer: Renderer, cell: Cell, pins: Pins) -> answers.LockedCell:
        replace(renderer, plan=_on_the_base_at_hand(renderer.plan, selection)).lock_system(
            cell, pins, may_pull=True
        )
        if exported and not cell.extras.dockerfile:
            path, locker = _pylock_path(exported, cell, renderer.plan), renderer.locker
            write_pylock(path, pins.stack, locker.target(cell, pins.python), locker.network)
        return answers.LockedCell(id=cell.id, packages=len(pins.stack.packages))

    return _for_each_cell(selection, count)


def render(
    cells: Cells, parent: Path, engine_name: str, progress: Progress
) -> answers.Locked[answers.RenderedCell]:
    """Locks each cell, and writes a folder with its Dockerfile under `parent`."""
    selection = Selection(cells, engine_name, progress)
    selection.outputs = [parent] if parent != Path.cwd() else []

    def write(renderer: Renderer, cell: Cell, pins: Pins) -> answers.RenderedCell:
        folder = parent / cell.axes.image
        renderer.for_any_host(cell, pins).render(folder)
        return answers.RenderedCell(id=cell.id, folder=folder)

    return _for_each_cell(selection, write)


def wheelhouse(
    cells: Cells, folder: Path, engine_name: str, progress: Progress
) -> answers.Locked[answers.DownloadedCell]:
    """Locks each cell, and downloads its wheels and the watcher into `folder`."""
    selection = Selection(cells, engine_name, progress)
    platforms: set[Platform] = set()

    def download(renderer: Renderer, cell: Cell, pins: Pins) -> answers.DownloadedCell:
        platforms.add(renderer.locker.target(cell, pins.python).platform)
        selection.progress.stage(cell.id, "downloading")
        count = 0
        for stack in pins.stacks:
            for name in fill(
                folder, stack, renderer.locker.target(cell, pins.python), selection.network
            ):
                selection.progress.detail(cell.id, name)
                count += 1
        return answers.DownloadedCell(id=cell.id, folder=folder, downloaded=count)

    downloaded = _for_each_cell(selection, download)
    if downloaded.cells:
        _add_watcher(folder, platforms, selection)
    return downloaded


def _add_watcher(folder: Path, platforms: set[Platform], selection: Selection) -> None:
    """Any image may be given a workload later, so only a matrix that has some cannot do without."""
    progress, matrix = selection.progress, selection.matrix
    try:
        for platform in platforms:
            archive = watcher_archive(platform, None, partial(progress.detail, "watcher"))
            paths.write_atomically(folder / archive.name, archive.read_bytes())
    except HostError as error:
        if matrix.workloads:
            raise
        progress.notice(f"Workloads will not run from this wheelhouse. {error}")


def _for_each_cell(
    selection: Selection, step: Callable[[Renderer, Cell, Pins], _Done]
) -> answers.Locked[_Done]:
    """Locks each cell and takes the step. One that fails stops no other."""
    plan, progress = selection.plan(), selection.progress
    renderer = selection.renderer(plan)
    done, errors, chosen = [], [], {}
    for cell in plan.cells:
        progress.stage(cell.id, "locking")
        try:
            pins = renderer.locker.pin(cell)
            done.append(step(renderer, cell, pins))
            chosen[cell.id] = chosen_of(chosen_in(cell, pins))
            progress.done(cell.id, "done")
        except ImagesmithError as error:
            errors.append(
                answers.CellError(id=cell.id, findings=(error.finding,), exit_code=error.exit_code)
            )
            progress.done(cell.id, "error")
    return answers.Locked(
        lock=selection.lock.path,
        cells=tuple(done),
        errors=tuple(errors),
        excluded=excluded_of(plan),
        chosen={name: listed for name, listed in chosen.items() if listed},
        warnings={
            cell.id: cell.warnings for cell in plan.cells if cell.warnings and cell.id in chosen
        },
    )


def _on_the_base_at_hand(plan: Plan, selection: Selection) -> Plan:
    """A host that has made its own Debian builds on that, so apt's packages are locked for it."""
    engine, platform = selection.engine_if_any, plan.base.platform
    if (
        plan.matrix.base
        or plan.matrix.dockerfile
        or not engine
        or selection.bases.at_hand(plan.base.name, platform)
    ):
        return plan
    is_made = engine.image(own_base(platform)) and not selection.bases.pin(plan.base.name, platform)
    return replace(plan, base=replace(plan.base, name=own_base(platform))) if is_made else plan


def _pylock_path(given: Path, cell: Cell, plan: Plan) -> Path:
    """A pylock.toml holds one environment, and its name has no further dot."""
    several = len({each.stack for each in plan.cells}) > 1
    if given.suffix != ".toml":
        name = re.sub(r"[.~]", "_", cell.stack)
        return given / (f"pylock.{name}.toml" if several else "pylock.toml")
    if several:
        message = f"The images have different packages, and {given.name} holds one set."
        raise UnsatisfiableError(
            message, "Give --pylock a folder, or choose one image with --only."
        )
    return given
