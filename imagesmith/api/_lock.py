"""`lock`, `render` and `wheelhouse`: the commands that lock each cell and build nothing."""

from imagesmith.model import answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.options.cells import Cells
from imagesmith.options.groups import read
from imagesmith.workflows import lock as workflow


@command
def lock(
    matrix: File | None = None,
    *,
    arch: Words = None,
    fleet: File | None = None,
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
    project: File | None = None,
    extra: Words = None,
    group: Words = None,
    dockerfile: File | None = None,
    wheelhouse: File | None = None,
    lock: File | None = None,
    upgrade: bool = False,
    locked: bool = False,
    pylock: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Locked[answers.LockedCell]:
    """Pins every package by version and hash. `pylock` also exports them, to a file or a folder."""
    cells = read(Cells, locals())
    exported = arguments.file("pylock", pylock) if pylock else None
    return workflow.lock(cells, exported, engine_name(engine), progress or Progress())


@command
def render(
    matrix: File | None = None,
    *,
    out: File,
    arch: Words = None,
    fleet: File | None = None,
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
    project: File | None = None,
    extra: Words = None,
    group: Words = None,
    dockerfile: File | None = None,
    wheelhouse: File | None = None,
    lock: File | None = None,
    upgrade: bool = False,
    locked: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Locked[answers.RenderedCell]:
    """Writes a folder with a Dockerfile for each image."""
    cells = read(Cells, locals())
    return workflow.render(
        cells, arguments.file("out", out), engine_name(engine), progress or Progress()
    )


@command
def wheelhouse(
    matrix: File | None = None,
    *,
    out: File,
    arch: Words = None,
    fleet: File | None = None,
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
    project: File | None = None,
    extra: Words = None,
    group: Words = None,
    dockerfile: File | None = None,
    lock: File | None = None,
    upgrade: bool = False,
    locked: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Locked[answers.DownloadedCell]:
    """Downloads the wheels for an offline build, and the watcher for its workloads."""
    cells = read(Cells, locals())
    return workflow.wheelhouse(
        cells, arguments.file("out", out), engine_name(engine), progress or Progress()
    )
