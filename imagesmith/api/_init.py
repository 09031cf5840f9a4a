"""`init`."""

from typing import Unpack

from imagesmith.model.answers import housekeeping as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Words
from imagesmith.options.command import command
from imagesmith.options.gpus import GpuKeywords, read_gpu_choice
from imagesmith.workflows import init as workflow


@command
def init(
    *,
    framework: Words = None,
    out: File | None = None,
    progress: Progress | None = None,
    **options: Unpack[GpuKeywords],
) -> answers.NewMatrix:
    """Writes a commented matrix for this host and this folder. It replaces no file."""
    return workflow.init(
        read_gpu_choice(options),
        arguments.words("framework", framework),
        arguments.optional_file("out", out),
        progress or Progress(),
    )
