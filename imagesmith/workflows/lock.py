"""`lock`, `render` and `wheelhouse`: the commands that lock each cell and build nothing."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from imagesmith._util import paths
from imagesmith.builder.left_out import left_out_notices
from imagesmith.builder.project_source import with_source
from imagesmith.builder.renderer import Renderer
from imagesmith.model.answers import planning as answers
from imagesmith.model.errors import HostError, ImagesmithError, UnsatisfiableError
from imagesmith.model.platform import Platform
from imagesmith.model.progress import Progress
from imagesmith.options.cells import Cells
from imagesmith.resolve.cell import Cell, Plan
from imagesmith.resolve.conda.wheelhouse import fill_with_environment
from imagesmith.resolve.export import write_pylock
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.models.files import ModelFiles
from imagesmith.resolve.models.locking import write_record
from imagesmith.resolve.system.debian import own_base
from imagesmith.resolve.wheelhouse import fill
from imagesmith.watcher.kit import watcher_archive
from imagesmith.workflows.plan import cell_error, chosen_of, excluded_of
from imagesmith.workflows.selection import Selection

_Answer = TypeVar("_Answer")


def lock(
    cells: Cells, exported: Path | None, engine_name: str, progress: Progress
) -> answers.Locked[answers.LockedCell]:
    """Locks each cell. With `exported`, also writes its pins there as a pylock.toml."""
    selection = Selection(cells, engine_name, progress, "lock")

    def lock_system_and_export(renderer: Renderer, cell: Cell, pins: Pins) -> answers.LockedCell:
        on_local_base = replace(renderer, plan=_use_local_debian(renderer.plan, selection))
        on_local_base.lock_system(cell, pins, may_pull=True)
        if exported and cell.conda:
            message = "A pylock.toml cannot hold the packages of a conda environment."
            raise UnsatisfiableError(message, "Leave out --pylock.")
        if exported and not cell.extras.dockerfile:
            path = _pylock_path(exported, cell, renderer.plan)
            target = renderer.locker.target(cell, pins.python)
            write_pylock(path, pins.stack, target, selection.network)
        from_conda = cell.conda.locked.packages if cell.conda else []
        return answers.LockedCell(id=cell.id, packages=len(pins.stack.packages) + len(from_conda))

    return _lock_each_cell(selection, selection.plan(), lock_system_and_export)


def render(
    cells: Cells, parent: Path, engine_name: str, progress: Progress
) -> answers.Locked[answers.RenderedCell]:
    """Locks each cell, and writes a folder with its Dockerfile under `parent`."""
    selection = Selection(cells, engine_name, progress)
    if parent != Path.cwd():
        selection.outputs = [parent]

    for notice in left_out_notices(selection.own.application):
        progress.notice(notice)

    def write_folder(renderer: Renderer, cell: Cell, pins: Pins) -> answers.RenderedCell:
        folder = parent / cell.axes.image
        renderer.for_any_host(cell, pins).render(folder)
        return answers.RenderedCell(id=cell.id, folder=folder)

    # A stored matrix must render the labels that it always has, so `tags` asks for the new ones.
    plan = with_source(selection.plan(), progress, sets_labels=bool(selection.matrix.tags))
    return _lock_each_cell(selection, plan, write_folder)


def wheelhouse(
    cells: Cells, folder: Path, engine_name: str, progress: Progress
) -> answers.Locked[answers.DownloadedCell]:
    """Locks each cell, and downloads its wheels, its models and the watcher into `folder`."""
    selection = Selection(cells, engine_name, progress)
    platforms: set[Platform] = set()
    filled_models: set[str] = set()  # by their folders in the image; all cells have the same

    def download_wheels(renderer: Renderer, cell: Cell, pins: Pins) -> answers.DownloadedCell:
        target = renderer.locker.target(cell, pins.python)
        platforms.add(target.platform)
        progress.stage(cell.id, "downloading")
        count = 0
        for stack in pins.stacks:
            for name in fill(folder, stack, target, selection.network):
                progress.detail(cell.id, name)
                count += 1
        if cell.conda and pins.installer:
            for name in fill_with_environment(folder, cell.conda, pins.installer, target.platform):
                progress.detail(cell.id, name)
                count += 1
        supply = ModelFiles(selection.network, None, partial(progress.detail, cell.id))
        for model in pins.models:
            if not model.folder and model.target not in filled_models:
                count += supply.fill(model, folder)
                write_record(model.locked, folder)
                filled_models.add(model.target)
        return answers.DownloadedCell(id=cell.id, folder=folder, downloaded=count)

    downloaded = _lock_each_cell(selection, selection.plan(), download_wheels)
    if downloaded.cells:
        _add_watcher(folder, platforms, selection)
    return downloaded


def _lock_each_cell(
    selection: Selection, plan: Plan, step: Callable[[Renderer, Cell, Pins], _Answer]
) -> answers.Locked[_Answer]:
    """Stores each cell in the lock, and then runs `step` on it. A failed cell stops no other."""
    progress = selection.progress
    renderer = selection.renderer(plan)
    cells, errors = [], []
    chosen, warnings = {}, {}
    for cell in plan.cells:
        progress.stage(cell.id, "locking")
        try:
            cells.append(step(renderer, cell, renderer.locker.pin(cell)))
        except ImagesmithError as error:
            errors.append(cell_error(cell, error))
            progress.done(cell.id, "error")
            continue
        if cell.chosen:
            chosen[cell.id] = chosen_of(cell)
        if cell.warnings:
            warnings[cell.id] = cell.warnings
        progress.done(cell.id, "done")
    return answers.Locked(
        lock=selection.lock.path,
        cells=tuple(cells),
        errors=tuple(errors),
        excluded=excluded_of(plan),
        chosen=chosen,
        warnings=warnings,
    )


def _add_watcher(folder: Path, platforms: set[Platform], selection: Selection) -> None:
    """Puts the watcher for workloads into a wheelhouse, as any image may get a workload later.

    If that fails, it is an error only for a matrix that has workloads now.
    """
    progress = selection.progress
    try:
        for platform in platforms:
            archive = watcher_archive(platform, None, partial(progress.detail, "watcher"))
            paths.write_atomically(folder / archive.name, archive.read_bytes())
    except HostError as error:
        if selection.matrix.workloads:
            raise
        progress.notice(f"Workloads will not run from this wheelhouse. {error}")


def _use_local_debian(plan: Plan, selection: Selection) -> Plan:
    """Returns the plan on the Debian that this host made itself, if a build would use that base.

    apt's packages must be locked for the base that the build uses.
    """
    engine, bases, base = selection.engine_if_any, selection.bases, plan.base
    if plan.matrix.base or plan.matrix.dockerfile or engine is None:
        return plan
    if bases.at_hand(base.name, base.platform):
        return plan
    local_name = own_base(base.platform)
    if engine.image(local_name) and not bases.pin(base.name, base.platform):
        return replace(plan, base=replace(base, name=local_name))
    return plan


def _pylock_path(exported: Path, cell: Cell, plan: Plan) -> Path:
    """Returns the file for a cell's pylock.toml. `exported` is a file, or a folder for several.

    Such a file holds one set of packages, and its name may have no further dot.
    """
    has_several_stacks = len({other.stack for other in plan.cells}) > 1
    is_folder = exported.suffix != ".toml"
    if not has_several_stacks:
        return exported / "pylock.toml" if is_folder else exported
    if is_folder:
        name = re.sub(r"[.~]", "_", cell.stack)
        return exported / f"pylock.{name}.toml"
    message = f"The images have different packages, and {exported.name} holds one set."
    raise UnsatisfiableError(message, "Give --pylock a folder, or choose one image with --only.")
