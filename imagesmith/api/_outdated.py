"""`outdated`."""

from typing import Unpack

from imagesmith.model.answers import upgrading as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Words, engine_name
from imagesmith.options.cells import LockFileKeywords, PlanKeywords, read_cells
from imagesmith.options.command import command
from imagesmith.workflows import outdated as workflow


class OutdatedKeywords(PlanKeywords, LockFileKeywords):
    """The groups of options that `outdated` takes."""


@command
def outdated(
    names: Words = None,
    *,
    matrix: File | None = None,
    all: bool = False,
    scan: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[OutdatedKeywords],
) -> answers.Outdated:
    """Lists the newer releases of what a matrix names, and which GPUs each would lose."""
    return workflow.outdated(
        read_cells(matrix, options),
        arguments.words("names", names),
        engine_name(engine),
        progress or Progress(),
        lists_all=all,
        scans=scan,
    )
