"""`export` and `import`: the commands that carry a run across an air gap."""

from typing import Unpack

from imagesmith.model.answers import testing as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Words, engine_name
from imagesmith.options.cells import PlanKeywords, read_cells
from imagesmith.options.command import command
from imagesmith.options.testing import (
    CheckKeywords,
    DeploymentKeywords,
    EntrypointKeywords,
    PolicyKeywords,
    WorkloadKeywords,
    read_testing,
)
from imagesmith.workflows import export as workflow


class ExportKeywords(
    PlanKeywords,
    PolicyKeywords,
    CheckKeywords,
    DeploymentKeywords,
    EntrypointKeywords,
    WorkloadKeywords,
):
    """The groups of options that `export` takes."""


@command
def export(
    images: Words = None,
    *,
    out: File,
    to: str | None = None,
    matrix: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[ExportKeywords],
) -> answers.Exported:
    """Writes what another host needs to run the suite. The default images are the matrix's."""
    return workflow.export(
        images=arguments.words("images", images),
        folder=arguments.file("out", out),
        to=arguments.optional_word("to", to),
        cells=read_cells(matrix, options),
        testing=read_testing(options),
        engine_name=engine_name(engine),
        progress=progress or Progress(),
    )


@command
def import_(
    results: Files,
    *,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Imported:
    """Judges the results that another host wrote. Each of `results` is a file or a folder."""
    return workflow.import_results(
        arguments.files("results", results), engine_name(engine), progress or Progress()
    )
