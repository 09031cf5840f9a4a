"""`policy`."""

from typing import Unpack

from imagesmith.model import answers
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import Files, Words
from imagesmith.options.command import command
from imagesmith.options.gpus import GpuKeywords, read_gpu_choice
from imagesmith.workflows import policy as workflow


@command
def policy(
    *,
    key: Files = None,
    allow: Words = None,
    namespace: Words = None,
    name: str = "imagesmith-certified",
    audit: bool = False,
    progress: Progress | None = None,
    **options: Unpack[GpuKeywords],
) -> answers.AdmissionPolicy:
    """Returns a Kyverno policy that admits a GPU pod only if its images are certified."""
    return workflow.admission_policy(
        name=arguments.word("name", name),
        gpu_choice=read_gpu_choice(options),
        public_keys=arguments.words("key", key),
        allowed_images=arguments.words("allow", allow),
        namespaces=arguments.words("namespace", namespace),
        only_reports=audit,
        progress=progress or Progress(),
    )
