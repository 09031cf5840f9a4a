"""`policy`."""

from typing import Unpack

from imagesmith.model.answers import publishing as answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import Files, Word, Words
from imagesmith.options.command import command
from imagesmith.options.gpus import GpuKeywords, read_gpu_choice
from imagesmith.options.picking import POLICY_KINDS
from imagesmith.workflows import policy as workflow


@command
def policy(
    *,
    driver: Word | None = None,
    key: Files = None,
    allow: Words = None,
    namespace: Words = None,
    name: str = "imagesmith-certified",
    kind: str = POLICY_KINDS[0],
    audit: bool = False,
    progress: Progress | None = None,
    **options: Unpack[GpuKeywords],
) -> answers.AdmissionPolicy:
    """Returns a Kyverno policy that admits a GPU pod only if its images are certified."""
    return workflow.admission_policy(
        name=arguments.word("name", name),
        kind=arguments.one_of("kind", arguments.word("kind", kind), POLICY_KINDS),
        gpu_choice=read_gpu_choice(options),
        driver=arguments.optional_word("driver", driver),
        public_keys=arguments.words("key", key),
        allowed_images=arguments.words("allow", allow),
        namespaces=arguments.words("namespace", namespace),
        only_reports=audit,
        progress=progress or Progress(),
    )
