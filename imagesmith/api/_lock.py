"""`lock`, `render` and `wheelhouse`: the commands that lock each cell and build nothing."""

from typing import Unpack

from imagesmith.model.answers import planning as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, engine_name
from imagesmith.options.cells import (
    CellKeywords,
    ImageKeywords,
    LockFileKeywords,
    LockUpdateKeywords,
    read_cells,
)
from imagesmith.options.command import command
from imagesmith.workflows import lock as workflow


class WheelhouseKeywords(ImageKeywords, LockFileKeywords, LockUpdateKeywords):
    """The groups of options that `wheelhouse` takes."""


@command
def lock(
    matrix: File | None = None,
    *,
    pylock: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[CellKeywords],
) -> answers.Locked[answers.LockedCell]:
    """Pins every package by version and hash. `pylock` also exports them, to a file or a folder."""
    return workflow.lock(
        read_cells(matrix, options),
        arguments.optional_file("pylock", pylock),
        engine_name(engine),
        progress or Progress(),
    )


@command
def render(
    matrix: File | None = None,
    *,
    out: File,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[CellKeywords],
) -> answers.Locked[answers.RenderedCell]:
    """Writes a folder with a Dockerfile for each image."""
    return workflow.render(
        read_cells(matrix, options),
        arguments.file("out", out),
        engine_name(engine),
        progress or Progress(),
    )


@command
def wheelhouse(
    matrix: File | None = None,
    *,
    out: File,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[WheelhouseKeywords],
) -> answers.Locked[answers.DownloadedCell]:
    """Downloads the wheels for an offline build, and the watcher for its workloads."""
    return workflow.wheelhouse(
        read_cells(matrix, options),
        arguments.file("out", out),
        engine_name(engine),
        progress or Progress(),
    )
