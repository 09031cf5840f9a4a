"""`outdated`."""

from imagesmith.model import answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.options.cells import Cells
from imagesmith.options.groups import read
from imagesmith.workflows import outdated as workflow


@command
def outdated(
    names: Words = None,
    *,
    matrix: File | None = None,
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
    all: bool = False,
    scan: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Outdated:
    """Lists the newer releases of what a matrix names, and which GPUs each would lose."""
    cells = read(Cells, locals())
    return workflow.outdated(
        cells,
        arguments.words("names", names),
        engine_name(engine),
        progress or Progress(),
        lists_all=all,
        scans=scan,
    )
