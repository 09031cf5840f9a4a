"""`diff`."""

from typing import Unpack

from imagesmith.model.answers import upgrading as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, engine_name
from imagesmith.options.command import command
from imagesmith.options.gpus import GpuKeywords, read_gpu_choice
from imagesmith.workflows import diff as workflow


@command
def diff(
    old: File,
    new: File,
    *,
    platform: str | None = None,
    key: Files = None,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[GpuKeywords],
) -> answers.Diff:
    """Lists what differs between two targets of `scan`. What could explain a failure is first."""
    return workflow.diff(
        arguments.word("old", old),
        arguments.word("new", new),
        engine_name(engine),
        progress or Progress(),
        gpu_choice=read_gpu_choice(options),
        platform=arguments.optional_word("platform", platform),
        public_keys=arguments.words("key", key),
    )
