"""Reads the nodes with GPUs from the JSON that `kubectl get nodes` prints."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from imagesmith.compat.gpu_names import parse_arch
from imagesmith.config.fleet_csv import REMEDY
from imagesmith.model import node_labels
from imagesmith.model.errors import InputError

_KEY_OF_A_MODEL = re.compile(
    r"(accelerator|gpu)([-._]?(name|model|type))?$|instance-type$|\.product$", re.IGNORECASE
)
# A cloud sets these as it starts the node, before the GPUs are among the node's resources.
_CLOUDS_KEY = re.compile(r"(gke-accelerator|gpu-name)$")
_NAME_OR_LABEL = re.compile(r"[\w./-]*", re.ASCII)
# Most of a node's text is under these keys. Dropping them early saves time and memory.
_BULKY_KEYS = ("images", "conditions", "annotations", "managedFields")


@dataclass
class AlikeNodes:
    """Nodes that agree in all the labels that tell their hardware."""

    labels: Mapping[str, str]
    has_gpu_resource: bool
    names: list[str] = field(default_factory=list)
    hostnames: list[str] = field(default_factory=list)

    @property
    def capability(self) -> str:
        """Returns the compute capability, such as '8.0', or "" if a label for it is missing."""
        if all(key in self.labels for key in node_labels.CAPABILITY):
            return self._join(node_labels.CAPABILITY)
        return ""

    @property
    def driver(self) -> str:
        """Returns the driver's version, or "" if no label has it."""
        return (
            self.labels.get(node_labels.FULL_DRIVER)
            or self._join(node_labels.DRIVER_PARTS)
            or self._join(node_labels.OLD_DRIVER_PARTS)
        )

    def model_key(self) -> str | None:
        """Returns the key of the label that names the GPU. Returns None if no label surely does."""
        if self.labels.get(node_labels.PRODUCT):
            return node_labels.PRODUCT
        archs_by_key = {}
        for key, value in self.labels.items():
            if self._may_name_the_gpu(key, value):
                with suppress(ValueError):
                    archs_by_key[key] = parse_arch(value)
        if len(set(archs_by_key.values())) != 1:
            return None
        return min(archs_by_key, key=lambda key: (not _CLOUDS_KEY.search(key), key))

    def _may_name_the_gpu(self, key: str, value: str) -> bool:
        """Returns True if a label may hold a GPU's name. A number may be a count or a size."""
        if not re.search("[a-zA-Z]", value):
            return False
        if self.has_gpu_resource:
            return bool(_KEY_OF_A_MODEL.search(key))
        return bool(_CLOUDS_KEY.search(key))

    def _join(self, keys: tuple[str, ...]) -> str:
        """Joins the values of these labels with dots, up to the first label that is missing."""
        parts = []
        for key in keys:
            if not self.labels.get(key):
                break
            parts.append(self.labels[key])
        return ".".join(parts)


def read_nodes(path: Path, text: str) -> list[AlikeNodes]:
    """Returns the nodes that have NVIDIA GPUs, grouped by their labels."""
    try:
        document = json.loads(text, object_hook=_drop_bulky_parts)
        groups = _group_by_labels(document.get("items", [document]))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{path} is not a list of nodes ({error}).", REMEDY) from None
    with_gpus = []
    for nodes in groups:
        if nodes.has_gpu_resource or nodes.capability or nodes.model_key():
            _require_valid_words(path, nodes)
            with_gpus.append(nodes)
    return with_gpus


def _drop_bulky_parts(fields: dict[str, Any]) -> dict[str, Any]:
    """Removes from a node's metadata or status what says nothing about its hardware."""
    if "labels" in fields or "capacity" in fields:
        for key in _BULKY_KEYS:
            fields.pop(key, None)
    return fields


def _group_by_labels(nodes: Any) -> list[AlikeNodes]:
    """Groups the nodes by the labels that tell their hardware. Raises an error for a non-node."""
    groups: dict[object, AlikeNodes] = {}
    for node in nodes:
        if node.get("kind", "Node") != "Node":
            raise ValueError(f"it has a {node['kind']}")
        name = str(node["metadata"]["name"])
        all_labels = node["metadata"].get("labels") or {}
        keys = sorted(filter(node_labels.tells_hardware, all_labels))
        labels = {key: str(all_labels[key]) for key in keys}
        has_gpu_resource = _has_gpu_resource(node)
        identity = (has_gpu_resource, *labels.items())
        if identity not in groups:
            groups[identity] = AlikeNodes(labels, has_gpu_resource)
        groups[identity].names.append(name)
        groups[identity].hostnames.append(str(all_labels.get(node_labels.HOSTNAME, "")))
    return list(groups.values())


def _has_gpu_resource(node: Any) -> bool:
    """Returns True if the node offers a GPU, a share of a GPU or a MIG instance."""
    capacity = (node.get("status") or {}).get("capacity") or {}
    for resource, count in capacity.items():
        if resource.startswith("nvidia.com/") and str(count) != "0":
            return True
    return False


def _require_valid_words(path: Path, nodes: AlikeNodes) -> None:
    """Refuses a name or a label that Kubernetes would refuse. They end up in policies."""
    for word in chain(nodes.names, nodes.hostnames, nodes.labels, nodes.labels.values()):
        if not _NAME_OR_LABEL.fullmatch(word):
            message = f"{path}: Kubernetes allows no name or label such as {word!r}."
            raise InputError(message, REMEDY)
