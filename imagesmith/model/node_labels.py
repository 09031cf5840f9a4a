"""The labels of Kubernetes nodes that tell their hardware, and the selectors that ask for them."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

CPU = "kubernetes.io/arch"
HOSTNAME = "kubernetes.io/hostname"
NODE_NAME = "metadata.name"  # a field, which a selector asks for under `matchFields`
NAME_KEYS = (NODE_NAME, HOSTNAME)
KARPENTER_POOL = "karpenter.sh/nodepool"

# NVIDIA's GPU Feature Discovery sets these. It has two spellings for the parts of the driver.
PRODUCT = "nvidia.com/gpu.product"
CAPABILITY = ("nvidia.com/gpu.compute.major", "nvidia.com/gpu.compute.minor")
FULL_DRIVER = "nvidia.com/cuda.driver-version.full"
DRIVER_PARTS = tuple(
    f"nvidia.com/cuda.driver-version.{part}" for part in ("major", "minor", "revision")
)
OLD_DRIVER_PARTS = tuple(f"nvidia.com/cuda.driver.{part}" for part in ("major", "minor", "rev"))

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
KEYS_OF_THE_TERMS = ("affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")  # in a pod's spec

_NVIDIAS_FACTS = re.compile(r"gpu\.(compute\..+|product|family|memory)|cuda\..+|.+\.product")
_HARDWARE_OR_POOL = re.compile(r"gpu|accelerator|instance-(type|family)|(pool|nodegroup)$")


@cache
def tells_hardware(key: str) -> bool:
    """Returns True if a label names a node's GPU, driver, processor, machine type or pool.

    Other labels, such as a zone or a rollout's state, may go with any GPU tomorrow.
    """
    domain, _, name = key.rpartition("/")
    if domain == "nvidia.com":
        return bool(_NVIDIAS_FACTS.fullmatch(name))
    return key == CPU or bool(_HARDWARE_OR_POOL.search(name.lower()))


class Requirement(NamedTuple):
    """One expression of a node selector, such as `kubernetes.io/arch In [amd64]`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds_for(self, value: str | None) -> bool:
        """Returns True if a node with this value meets the requirement. None means no label."""
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0

    def as_expression(self) -> dict[str, Any]:
        """Returns the requirement as an item of `matchExpressions`."""
        expression: dict[str, Any] = {"key": self.key, "operator": self.operator}
        if self.values:
            expression["values"] = list(self.values)
        return expression


def meets_all(labels: Mapping[str, str], requirements: Iterable[Requirement]) -> bool:
    """Returns True if a node with these labels meets every requirement."""
    return all(required.holds_for(labels.get(required.key)) for required in requirements)
