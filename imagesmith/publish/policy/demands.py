"""Works out what a policy demands of an image on each kind of node. Both kinds of policy use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from imagesmith.compat.forward import takes_over
from imagesmith.model import node_labels
from imagesmith.model.driver_floor import CompatDriver
from imagesmith.model.fleet import FleetGpu, NodeGroup
from imagesmith.model.platform import Platform
from imagesmith.model.versions import major, numbers
from imagesmith.publish.keys import PublicKey

NO_LABEL = "(none)"  # stands among a label's values if a node lacks it; no real value has brackets
# Kubernetes limits the size of a policy, so it leaves out what would take too much room.
_MOST_VALUES_OF_A_LABEL = 100
_MOST_CHARACTERS_OF_NAMES = 4000


@dataclass(frozen=True)
class NodeKind:
    """Nodes that all demand the same of an image."""

    gpu: FleetGpu
    platform: Platform | None
    runs_newer_libcuda: bool  # by forward compatibility
    # The values that each label has on these nodes. A label that is not here may have any value.
    labels: Mapping[str, Sequence[str]]

    @property
    def description(self) -> str:
        """Returns the kind in words, such as 'sm_80 with driver 535 on linux/amd64'."""
        text = f"sm_{self.gpu.arch}"
        if self.gpu.driver:
            text += f" with driver {self.gpu.driver}"
        if self.platform:
            text += f" on {self.platform}"
        return text

    @property
    def driver_number(self) -> int:
        """Returns the driver as one number: 535.104.05 gives 535104005, and 535 gives 535999999."""
        branch, minor, revision = (*numbers(self.gpu.driver or ""), 999, 999)[:3]
        return branch * 1_000_000 + minor * 1000 + revision

    @property
    def refusal(self) -> str:
        """Returns what a user reads when an image does not meet this kind's demands."""
        return (
            f"the pod may land on {self.description}, and an image is not certified for that. "
            "`imagesmith pick --fleet` gives each image with its node affinity"
        )


@dataclass(frozen=True)
class Demands:
    """All that goes into a policy."""

    name: str
    kinds: Sequence[NodeKind]
    keys: Sequence[PublicKey]
    allowed_images: Sequence[str]  # globs of images that need no certificate, such as sidecars
    namespaces: Sequence[str]
    only_reports: bool  # a pod is reported, and not refused

    @property
    def archs(self) -> list[int]:
        """Returns the archs of all the kinds of node."""
        return sorted({kind.gpu.arch for kind in self.kinds})

    @property
    def node_names(self) -> list[str]:
        """Returns every node's name and hostname that the policy knows."""
        names: set[str] = set()
        for kind in self.kinds:
            for key in node_labels.NAME_KEYS:
                names.update(kind.labels.get(key, ()))
        return sorted(names - {NO_LABEL})


def node_kinds(groups: Sequence[NodeGroup]) -> list[NodeKind]:
    """Sorts nodes into kinds by arch, driver and processor, and gathers each kind's labels."""
    groups_by_demand: dict[tuple[FleetGpu, Platform | None, bool], list[NodeGroup]] = {}
    for group in sorted(groups, key=_sort_key):
        demand = (group.gpu, group.platform, _runs_newer_libcuda(group.gpu))
        groups_by_demand.setdefault(demand, []).append(group)
    keys = _keys_with_few_values(groups)
    all_names = chain.from_iterable(group.names for group in groups)
    has_room_for_names = sum(map(len, all_names)) <= _MOST_CHARACTERS_OF_NAMES
    kinds = []
    for (gpu, platform, runs_newer_libcuda), members in groups_by_demand.items():
        labels = _values_of_labels(members, keys)
        if has_room_for_names:
            labels |= _names_as_labels(members)
        kinds.append(NodeKind(gpu, platform, runs_newer_libcuda, labels))
    return kinds


def _sort_key(group: NodeGroup) -> tuple[object, ...]:
    """Orders nodes so that the same fleet gives the same policy, however its file is ordered."""
    gpu = group.gpu
    return gpu.arch, numbers(gpu.driver or ""), str(group.platform), gpu.is_data_centre


def _runs_newer_libcuda(gpu: FleetGpu) -> bool:
    """Returns True if an image's newer libcuda works on this GPU, if it is made for the driver."""
    if not gpu.driver:
        return False
    branch = major(gpu.driver)
    newer_libcuda = CompatDriver(str(branch + 1), (branch,))
    return takes_over(newer_libcuda, gpu.driver, gpu.arch, gpu.model)


def _keys_with_few_values(groups: Sequence[NodeGroup]) -> list[str]:
    """Returns the keys of the fleet's labels, without those that have too many values to list."""
    values_by_key: dict[str, set[str]] = {}
    for group in groups:
        for key, value in group.labels.items():
            values_by_key.setdefault(key, set()).add(value)
    keys = [key for key, values in values_by_key.items() if len(values) <= _MOST_VALUES_OF_A_LABEL]
    return sorted(keys)


def _values_of_labels(groups: Sequence[NodeGroup], keys: Sequence[str]) -> dict[str, list[str]]:
    """Returns the values that each label may have on these nodes, where that is known for all."""
    labels = {}
    assumed = [group for group in groups if group.has_assumed_labels]
    for key in keys:
        values = {group.labels.get(key, NO_LABEL) for group in groups}
        if assumed:
            # Nothing shows that the cluster sets this label, nor how it spells a model.
            values.add(NO_LABEL)
            if key == node_labels.PRODUCT or any(key not in group.labels for group in assumed):
                continue
        labels[key] = sorted(values)
    return labels


def _names_as_labels(groups: Sequence[NodeGroup]) -> dict[str, list[str]]:
    """Returns the nodes' names and hostnames. NO_LABEL stands for a node that joins later."""
    if any(group.has_assumed_labels for group in groups):
        return {}
    names, hostnames = {NO_LABEL}, {NO_LABEL}
    for group in groups:
        names.update(group.names)
        hostnames.update(filter(None, group.hostnames))
    return {node_labels.NODE_NAME: sorted(names), node_labels.HOSTNAME: sorted(hostnames)}
