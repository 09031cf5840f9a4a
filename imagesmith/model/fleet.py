"""The GPUs that images are meant for, each with the driver that it has."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from imagesmith.model.versions import numbers


@dataclass(frozen=True)
class FleetGpu:
    """A kind of GPU that the user has, with its driver if that is known."""

    arch: int
    driver: str | None = None
    model: str = field(default="", compare=False)  # such as A100, if it was given by name

    @property
    def label(self) -> str:
        """Returns the name to show to the user, such as 'A100@535' or 'sm_80'."""
        name = self.model or f"sm_{self.arch}"
        return f"{name}@{self.driver}" if self.driver else name

    def __str__(self) -> str:
        return f"{self.arch}@{self.driver}" if self.driver else str(self.arch)


def archs_of(gpus: Iterable[FleetGpu]) -> tuple[int, ...]:
    """Returns the archs of the GPUs, in order and without repeats."""
    return tuple(dict.fromkeys(gpu.arch for gpu in gpus))


def with_driver(gpus: Iterable[FleetGpu], driver: str | None) -> tuple[FleetGpu, ...]:
    """Returns the GPUs without repeats, with `driver` set on each GPU that has no driver."""
    return tuple(dict.fromkeys(replace(gpu, driver=gpu.driver or driver) for gpu in gpus))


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
