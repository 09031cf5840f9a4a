"""The steps of `policy`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from imagesmith._util.text import some
from imagesmith._util.yaml_text import as_yaml
from imagesmith.compat.archs import is_tegra
from imagesmith.config import values
from imagesmith.config.flags import read_flag, read_gpus, read_one
from imagesmith.config.fleet_file import group_of_gpu
from imagesmith.model.answers import publishing as answers
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import NodeGroup
from imagesmith.model.progress import Progress
from imagesmith.options.gpus import GpuChoice
from imagesmith.publish.policy.cluster_policy import cluster_policy
from imagesmith.publish.policy.demands import Demands, node_kinds
from imagesmith.publish.policy.image_policy import image_policy
from imagesmith.publish.trust import Trust
from imagesmith.workflows.fleet import node_groups

_BLIND_SPOTS = (
    "A node that joins later with another GPU or an older driver. Make the policy again then.",
    "A pod that gets a GPU without asking for an nvidia.com/ resource: through "
    "NVIDIA_VISIBLE_DEVICES, a resource claim, or as a privileged one.",
    "Whether a node loads the image's own libcuda, where the image needs forward compatibility.",
    "Pods that run already. A withdrawal stops only new ones.",
    "A withdrawal that never reached the registry, or a certificate that was pushed again after "
    "one. Withdrawing removes the certificate, and nothing signed says that it was removed.",
    "Bugs that became known after the signing, and what a certificate waives.",
    "Code that a pod mounts or downloads.",
)
_CACHED = (
    "A withdrawal in the last hour, unless Kyverno runs with --imageVerifyCacheEnabled=false. "
    "This kind of policy cannot turn that cache off."
)
_WHICH_KIND = {
    "ClusterPolicy": "This is for Kyverno up to 1.19. For 1.20, add --kind ImageValidatingPolicy.",
    "ImageValidatingPolicy": "This is for Kyverno 1.19 and later. Start Kyverno with "
    "--imageVerifyCacheEnabled=false, or a withdrawal takes up to an hour to count.",
}


def admission_policy(
    *,
    name: str,
    kind: str,
    gpu_choice: GpuChoice,
    driver: str | None,
    public_keys: Sequence[str],
    allowed_images: Sequence[str],
    namespaces: Sequence[str],
    only_reports: bool,
    progress: Progress,
) -> answers.AdmissionPolicy:
    """Returns a Kyverno policy that admits a GPU pod only if its images are certified."""
    groups = [*node_groups(gpu_choice.fleet), *map(group_of_gpu, read_gpus(gpu_choice.arch))]
    if not groups:
        raise InputError("No GPU is named.", "Give the cluster's, with --arch or --fleet.")
    demands = Demands(
        name=read_one("name", _parse_kubernetes_name, name),
        kinds=node_kinds(_with_drivers(groups, driver, progress)),
        keys=Trust(progress, public_keys).keys,
        allowed_images=read_flag("allow", _parse_image_glob, allowed_images),
        namespaces=read_flag("namespace", _parse_kubernetes_name, namespaces),
        only_reports=only_reports,
    )
    blind_spots: tuple[str, ...]
    if kind == "ClusterPolicy":
        document, blind_spots = cluster_policy(demands), _BLIND_SPOTS
    else:
        document, blind_spots = image_policy(demands), (*_BLIND_SPOTS, _CACHED)
    progress.notice(_WHICH_KIND[kind])
    comment = "\n- ".join(["Made by imagesmith. This policy cannot see:", *blind_spots])
    text = as_yaml(document, comment)
    return answers.AdmissionPolicy(policy=document, text=text, cannot_see=blind_spots)


def _with_drivers(
    groups: Sequence[NodeGroup], driver_flag: str | None, progress: Progress
) -> list[NodeGroup]:
    """Gives --driver to the nodes that have none. Without that flag, a notice names them."""
    lacking = [group for group in groups if not (group.gpu.driver or is_tegra(group.gpu.arch))]
    if not driver_flag:
        if lacking:
            gpus = some(dict.fromkeys(group.gpu.label for group in lacking))
            progress.notice(f"The driver of {gpus} is not checked. Give it with --driver.")
        return list(groups)
    driver = read_one("driver", values.driver, driver_flag)
    completed = {group: replace(group, gpu=replace(group.gpu, driver=driver)) for group in lacking}
    return [completed.get(group, group) for group in groups]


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
