"""`bisect`."""

from typing import Unpack

from imagesmith.model.answers import upgrading as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Word, engine_name
from imagesmith.options.cells import LockFileKeywords, PlanKeywords, read_cells
from imagesmith.options.command import command
from imagesmith.options.testing import (
    CertifyingKeywords,
    RemoteKeywords,
    WorkloadKeywords,
    read_testing,
)
from imagesmith.workflows import bisect as workflow


class BisectKeywords(
    PlanKeywords, LockFileKeywords, CertifyingKeywords, WorkloadKeywords, RemoteKeywords
):
    """The groups of options that `bisect` takes."""


@command
def bisect(
    name: str,
    *,
    good: Word,
    bad: Word,
    matrix: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[BisectKeywords],
) -> answers.Bisection:
    """Finds the first bad release of a framework, a package, `cuda` or `python`."""
    return workflow.bisect(
        name=arguments.word("name", name),
        good=arguments.word("good", good),
        bad=arguments.word("bad", bad),
        cells=read_cells(matrix, options),
        testing=read_testing(options),
        engine_name=engine_name(engine),
        progress=progress or Progress(),
    )
