"""`certify` and `recertify`."""

from typing import Unpack

from imagesmith.model.answers import testing as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import Words, engine_name
from imagesmith.options.command import command
from imagesmith.options.testing import (
    CheckKeywords,
    DeploymentKeywords,
    GpuAccessKeywords,
    TestingKeywords,
    WatcherKeywords,
    WorkloadInputKeywords,
    read_testing,
)
from imagesmith.workflows import certify as workflow


class CertifyKeywords(TestingKeywords, DeploymentKeywords):
    """The groups of options that `certify` takes."""


class RecertifyKeywords(CheckKeywords, GpuAccessKeywords, WorkloadInputKeywords, WatcherKeywords):
    """The groups of options that `recertify` takes."""


@command
def certify(
    image: str,
    *,
    arch: Words = None,
    framework: Words = None,
    interpreter: str | None = None,
    extension: Words = None,
    warm: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[CertifyKeywords],
) -> answers.Outcome:
    """Runs the suite in any image, which is pulled if it is not here, or in an environment.

    `workload` is the words that stand after `--`, or one line of them.
    """
    request = workflow.CertifyRequest(
        image=arguments.word("image", image),
        arch=arguments.words("arch", arch),
        framework=arguments.words("framework", framework),
        interpreter=arguments.optional_word("interpreter", interpreter),
        extension=arguments.words("extension", extension),
        warm=warm,
        testing=read_testing(options),
    )
    return workflow.certify(request, engine_name(engine), progress or Progress())


@command
def recertify(
    *,
    dry_run: bool = False,
    engine: str | None = None,
    progress: Progress | None = None,
    **options: Unpack[RecertifyKeywords],
) -> answers.Recertified:
    """Runs the suite again in each stored image that is for one of this host's GPUs."""
    return workflow.recertify(
        read_testing(options), dry_run, engine_name(engine), progress or Progress()
    )
