"""The GPUs that images are meant for, each with the driver that it has."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from imagesmith.model.finding import Finding
from imagesmith.model.platform import Platform
from imagesmith.model.versions import numbers


@dataclass(frozen=True)
class FleetGpu:
    """A kind of GPU that the user has, with its driver if that is known."""

    arch: int
    driver: str | None = None
    model: str = field(default="", compare=False)  # such as A100, if it was given by name
    is_data_centre: bool = field(default=False, compare=False)  # as far as its name shows

    @property
    def label(self) -> str:
        """Returns the name to show to the user, such as 'A100@535' or 'sm_80'."""
        name = self.model or f"sm_{self.arch}"
        return f"{name}@{self.driver}" if self.driver else name

    def __str__(self) -> str:
        return f"{self.arch}@{self.driver}" if self.driver else str(self.arch)


@dataclass(frozen=True, eq=False)
class NodeGroup:
    """Nodes that have the same GPU, driver and processor, and the same labels for them."""

    gpu: FleetGpu
    platform: Platform | None  # None if the file does not tell
    labels: Mapping[str, str]  # only those that tell the hardware
    names: Sequence[str]
    hostnames: Sequence[str] = ()  # their label kubernetes.io/hostname, or ""
    model_key: str | None = None  # of the label that names the GPU
    has_assumed_labels: bool = False  # the labels were not read from a cluster

    def with_label(self, key: str, value: str) -> "NodeGroup":
        """Returns a copy that has one more label."""
        return replace(self, labels={**self.labels, key: value})


@dataclass(frozen=True)
class UnreadNodes:
    """Nodes that have GPUs, but whose labels do not tell which."""

    names: Sequence[str]
    label_sets: Sequence[Mapping[str, str]]
    problem: Finding


@dataclass(frozen=True)
class Fleet:
    """The nodes with GPUs that a fleet's file lists."""

    groups: Sequence[NodeGroup]
    unread: Sequence[UnreadNodes] = ()


def node_names(groups: Iterable[NodeGroup]) -> tuple[str, ...]:
    """Returns the names of the groups' nodes, sorted and without repeats."""
    names: set[str] = set()
    for group in groups:
        names.update(group.names)
    return tuple(sorted(names))


def archs_of(gpus: Iterable[FleetGpu]) -> tuple[int, ...]:
    """Returns the archs of the GPUs, in order and without repeats."""
    return tuple(dict.fromkeys(gpu.arch for gpu in gpus))


def with_driver(gpus: Iterable[FleetGpu], driver: str | None) -> tuple[FleetGpu, ...]:
    """Returns the GPUs without repeats, with `driver` set on each GPU that has no driver."""
    return distinct_gpus(replace(gpu, driver=gpu.driver or driver) for gpu in gpus)


def distinct_gpus(gpus: Iterable[FleetGpu]) -> tuple[FleetGpu, ...]:
    """Returns one GPU for each arch and driver, in order.

    A data-centre GPU gives way to any other, which runs fewer images on the same driver.
    """
    kept: dict[FleetGpu, FleetGpu] = {}
    for gpu in gpus:
        if gpu not in kept or (kept[gpu].is_data_centre and not gpu.is_data_centre):
            kept[gpu] = gpu
    return tuple(kept.values())


def data_centre_archs(gpus: Sequence[FleetGpu]) -> tuple[int, ...]:
    """Returns the archs whose GPUs are all named as data-centre models."""
    other_archs = {gpu.arch for gpu in gpus if not gpu.is_data_centre}
    return tuple(arch for arch in archs_of(gpus) if arch not in other_archs)


def oldest_driver(drivers: Iterable[str | None]) -> str | None:
    """Returns the lowest of the driver versions, or None if no version is known."""
    return min(filter(None, drivers), key=numbers, default=None)


def drivers_by_arch(gpus: Iterable[FleetGpu]) -> dict[int, str]:
    """Returns the oldest driver of each arch. An arch with no known driver is left out."""
    oldest: dict[int, str] = {}
    for gpu in gpus:
        driver = oldest_driver([gpu.driver, oldest.get(gpu.arch)])
        if driver:
            oldest[gpu.arch] = driver
    return oldest
