"""`plan` and `schema`."""

from typing import Any

from imagesmith.config.matrix import json_schema
from imagesmith.model import answers
from imagesmith.model.progress import Progress
from imagesmith.options.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.options.cells import Cells
from imagesmith.options.groups import read
from imagesmith.workflows import plan as workflow


@command
def plan(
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
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Plan:
    """Lists the cells of a matrix, and why others are excluded. `matrix` is a file or a name."""
    return workflow.plan(read(Cells, locals()), engine_name(engine), progress or Progress())


def schema() -> dict[str, Any]:
    """Returns the JSON Schema of a matrix."""
    return json_schema()
