"""`explain`."""

import io
from typing import BinaryIO, Unpack

from imagesmith.model.answers import diagnosing as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, engine_name
from imagesmith.options.command import command_with_optional_values
from imagesmith.options.facts import FactKeywords, read_facts
from imagesmith.workflows import explain as workflow


@command_with_optional_values
def explain(
    log: File | BinaryIO,
    *,
    image: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[FactKeywords],
) -> answers.Explanation:
    """Names the cause of an error. `log` is a path or a binary file. The keywords win over it.

    `image` is the image or environment that the program ran in, which is scanned for its facts.
    """
    return workflow.explain(
        _convert_log(log),
        read_facts(options),
        arguments.optional_word("image", image),
        engine_name(engine),
        progress or Progress(),
    )


def _convert_log(log: File | BinaryIO) -> str | io.BufferedReader:
    """Converts an open binary file to a buffered reader, and a path to a string."""
    if isinstance(log, io.BytesIO):
        return io.BufferedReader(log)
    if isinstance(log, io.BufferedReader):
        return log
    return arguments.word("log", log)
