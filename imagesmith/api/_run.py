"""`run`."""

import subprocess
from collections.abc import Callable
from typing import Unpack

from imagesmith.model.answers import picking as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import Words, engine_name
from imagesmith.options.command import command
from imagesmith.options.picking import (
    ContainerKeywords,
    ContentKeywords,
    SourceKeywords,
    read_container_flags,
    read_wish,
)
from imagesmith.options.testing import GpuAccessKeywords, read_gpu_access
from imagesmith.workflows import run as workflow


class RunKeywords(ContentKeywords, SourceKeywords, GpuAccessKeywords, ContainerKeywords):
    """The groups of options that `run` takes."""


@command
def run(
    words: Words = None,
    *,
    tty: bool = False,
    dry_run: bool = False,
    start: Callable[[list[str]], int] = subprocess.call,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[RunKeywords],
) -> answers.Run:
    """Runs `words` in the best certified image, with this host's GPUs.

    `start` is given the engine's command line, and returns its exit code.
    """
    request = workflow.RunRequest(
        wish=read_wish(options),
        command=arguments.words("words", words),
        container_flags=read_container_flags(options),
        gpu_access=read_gpu_access(options),
        tty=tty,
        dry_run=dry_run,
        start=start,
    )
    return workflow.run(request, engine_name(engine), progress or Progress())
