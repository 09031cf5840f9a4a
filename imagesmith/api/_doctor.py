"""`doctor`."""

from imagesmith.model.answers import diagnosing as answers
from imagesmith.model.choices import ENGINES
from imagesmith.options import arguments
from imagesmith.options.arguments import engine_name
from imagesmith.options.command import command
from imagesmith.workflows import doctor as workflow


@command
def doctor(*, image: str | None = None, engine: str | None = None) -> answers.HostReport:
    """Checks this host's GPUs, driver, engine and disk. It changes nothing."""
    return workflow.doctor(
        arguments.one_of("engine", engine_name(engine), ENGINES),
        arguments.optional_word("image", image),
    )
