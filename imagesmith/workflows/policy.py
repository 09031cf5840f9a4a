"""The steps of `policy`."""

import re
from collections.abc import Sequence

from imagesmith.config.flags import read_flag, read_one
from imagesmith.model import answers
from imagesmith.model.errors import InputError
from imagesmith.model.progress import Progress
from imagesmith.options.gpus import GpuChoice
from imagesmith.publish.policy import BLIND_SPOTS, as_yaml, kyverno_policy
from imagesmith.publish.trust import Trust
from imagesmith.workflows.fleet import named_gpus


def admission_policy(
    *,
    name: str,
    gpu_choice: GpuChoice,
    public_keys: Sequence[str],
    allowed_images: Sequence[str],
    namespaces: Sequence[str],
    only_reports: bool,
    progress: Progress,
) -> answers.AdmissionPolicy:
    """Returns a Kyverno policy that admits a GPU pod only if its images are certified."""
    gpus = named_gpus(gpu_choice.arch, gpu_choice.fleet, progress)
    if not gpus:
        raise InputError("No GPU is named.", "Give the cluster's, with --arch or --fleet.")
    document = kyverno_policy(
        read_one("name", _parse_kubernetes_name, name),
        gpus,
        Trust(progress, public_keys).keys,
        read_flag("allow", _parse_image_glob, allowed_images),
        read_flag("namespace", _parse_kubernetes_name, namespaces),
        only_reports=only_reports,
    )
    return answers.AdmissionPolicy(policy=document, text=as_yaml(document), cannot_see=BLIND_SPOTS)


def _parse_kubernetes_name(text: str) -> str:
    """Returns the text without spaces around it. Raises ValueError if it is no Kubernetes name."""
    name = text.strip()
    if re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        return name
    raise ValueError(
        f"'{text}' is not a name in Kubernetes; use lower-case letters, digits and '-'"
    )


def _parse_image_glob(text: str) -> str:
    """Returns the text as a glob over image names. Raises ValueError if it is not a safe one.

    A glob that matches every image is refused. So are braces, since Kyverno would evaluate them.
    """
    glob = text.strip()
    if re.fullmatch(r"[\w*?./:@-]+", glob, re.ASCII) and text.strip(" *"):
        return glob
    raise ValueError(f"'{text}' is not a glob of some images, such as registry.example.com/proxy:*")
