"""The GPUs that images are meant for, each with the driver that it has."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from imagesmith.model.versions import numbers


@dataclass(frozen=True)
class FleetGpu:
    arch: int
    driver: str | None = None
    model: str = field(default="", compare=False)  # such as A100, if it was given by name

    @property
    def label(self) -> str:
        return (self.model or f"sm_{self.arch}") + (f"@{self.driver}" if self.driver else "")

    def __str__(self) -> str:
        return f"{self.arch}@{self.driver}" if self.driver else str(self.arch)


def archs_of(gpus: Iterable[FleetGpu]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(gpu.arch for gpu in gpus))


def with_driver(gpus: Iterable[FleetGpu], driver: str | None) -> tuple[FleetGpu, ...]:
    """Gives `driver` to those that have none of their own."""
    return tuple(dict.fromkeys(replace(gpu, driver=gpu.driver or driver) for gpu in gpus))


def oldest_driver(drivers: Iterable[str | None]) -> str | None:
    return min(filter(None, drivers), key=numbers, default=None)


def drivers_by_arch(gpus: Iterable[FleetGpu]) -> dict[int, str]:
    """Returns the oldest driver of each arch that has one."""
    found: dict[int, str] = {}
    for gpu in gpus:
        if driver := oldest_driver([gpu.driver, found.get(gpu.arch)]):
            found[gpu.arch] = driver
    return found
