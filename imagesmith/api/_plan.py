"""`plan` and `schema`."""

from typing import Any, Unpack

from imagesmith.config.matrix_schema import json_schema
from imagesmith.model.answers import planning as answers
from imagesmith.model.progress import Progress
from imagesmith.options.arguments import File, engine_name
from imagesmith.options.cells import PlanKeywords, read_cells
from imagesmith.options.command import command
from imagesmith.workflows import plan as workflow


@command
def plan(
    matrix: File | None = None,
    *,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[PlanKeywords],
) -> answers.Plan:
    """Lists the cells of a matrix, and why others are excluded. `matrix` is a file or a name."""
    return workflow.plan(read_cells(matrix, options), engine_name(engine), progress or Progress())


def schema() -> dict[str, Any]:
    """Returns the JSON Schema of a matrix."""
    return json_schema()
