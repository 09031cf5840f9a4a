"""`policy`."""

import re

from imagesmith.config.flags import read_flag, read_one
from imagesmith.model import answers
from imagesmith.model.errors import InputError
from imagesmith.model.progress import Progress
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Words, command
from imagesmith.publish.policy import BLIND_SPOTS, as_yaml, kyverno_policy
from imagesmith.publish.trust import Trust
from imagesmith.workflows.fleet import named_gpus


@command
def policy(
    *,
    arch: Words = None,
    fleet: File | None = None,
    key: Files = None,
    allow: Words = None,
    namespace: Words = None,
    name: str = "imagesmith-certified",
    audit: bool = False,
    progress: Progress | None = None,
) -> answers.AdmissionPolicy:
    """Returns a Kyverno policy that admits a GPU pod only if its images are certified."""
    progress = progress or Progress()
    gpus = named_gpus(arch, fleet, progress)
    if not gpus:
        raise InputError("No GPU is named.", "Give the cluster's, with --arch or --fleet.")
    document = kyverno_policy(
        read_one("name", _name, arguments.word("name", name)),
        gpus,
        Trust(progress, arguments.words("key", key)).keys,
        read_flag("allow", _image_glob, arguments.words("allow", allow)),
        read_flag("namespace", _name, arguments.words("namespace", namespace)),
        only_reports=audit,
    )
    return answers.AdmissionPolicy(policy=document, text=as_yaml(document), cannot_see=BLIND_SPOTS)


def _name(text: str) -> str:
    if re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", text.strip()):
        return text.strip()
    raise ValueError(
        f"'{text}' is not a name in Kubernetes; use lower-case letters, digits and '-'"
    )


def _image_glob(text: str) -> str:
    """Kyverno would evaluate anything in braces."""
    if re.fullmatch(r"[\w*?./:@-]+", text.strip(), re.ASCII) and text.strip(" *"):
        return text.strip()
    raise ValueError(f"'{text}' is not a glob of some images, such as registry.example.com/proxy:*")
