"""`pick`."""

from typing import Unpack

from imagesmith.model import answers
from imagesmith.model.progress import Progress
from imagesmith.options.arguments import engine_name
from imagesmith.options.command import command
from imagesmith.options.picking import PickKeywords, read_wish
from imagesmith.workflows import pick as workflow


@command
def pick(
    *,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[PickKeywords],
) -> answers.Pick:
    """Finds the best certified image for this host, or for one with `gpu`. `sources` is --from."""
    return workflow.pick(read_wish(options), engine_name(engine), progress or Progress())
