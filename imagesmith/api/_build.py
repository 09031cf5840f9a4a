"""`build`."""

from typing import Unpack

from imagesmith.model.answers import testing as answers
from imagesmith.model.progress import Progress
from imagesmith.options.arguments import File, engine_name
from imagesmith.options.building import BuilderKeywords, read_build_settings
from imagesmith.options.cells import CellKeywords, read_cells
from imagesmith.options.command import command
from imagesmith.options.testing import (
    CertifyingKeywords,
    RemoteKeywords,
    WorkloadInputKeywords,
    read_testing,
)
from imagesmith.workflows import building as workflow


class BuildKeywords(
    CellKeywords, BuilderKeywords, CertifyingKeywords, WorkloadInputKeywords, RemoteKeywords
):
    """The groups of options that `build` takes."""


@command
def build(
    matrix: File | None = None,
    *,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[BuildKeywords],
) -> answers.Outcome:
    """Locks, builds, certifies and pushes the cells. A cell that fails gets an `error` result."""
    return workflow.build(
        read_cells(matrix, options),
        read_testing(options),
        read_build_settings(options),
        engine_name(engine),
        progress or Progress(),
    )
