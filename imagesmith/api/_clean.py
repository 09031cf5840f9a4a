"""`clean`."""

from imagesmith.model.answers import housekeeping as answers
from imagesmith.model.progress import Progress
from imagesmith.options.arguments import engine_name
from imagesmith.options.command import command
from imagesmith.workflows import clean as workflow


@command
def clean(
    *,
    all: bool = False,
    dry_run: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Cleaned:
    """Removes the images that imagesmith built, and its caches. `all` includes certified ones."""
    return workflow.clean(all, dry_run, engine_name(engine), progress or Progress())
