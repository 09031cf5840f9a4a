"""Decides what goes into each layer of a cell's image. Pure."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from imagesmith.lock import sources
from imagesmith.lock.locker import Pins
from imagesmith.lock.lockfile import Layer, Package
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.plan.base_image import BaseImage
from imagesmith.plan.cell import Cell


@dataclass(frozen=True)
class WheelSet:
    """Wheels that one command installs: those of one layer that come from one index."""

    layer: Layer
    torch_index: str | None
    packages: tuple[Package, ...]

    @property
    def name(self) -> str:
        return f"{self.layer}-{self.torch_index}" if self.torch_index else self.layer

    @property
    def digest(self) -> str:
        hashes = (file.sha256 for package in self.packages for file in package.files)
        return hashlib.sha256("".join(hashes).encode()).hexdigest()[:16]


def wheel_sets(pins: Pins, cell: Cell, base: BaseImage, offline: bool) -> list[WheelSet]:
    groups: dict[tuple[Layer, str | None], list[Package]] = {}
    for layer in get_args(Layer):
        for package in pins.packages:
            if package.layer == layer and not sources.base_has(package, cell, base):
                index = None if offline else package.torch_index
                groups.setdefault((layer, index), []).append(package)
    return [WheelSet(*key, tuple(packages)) for key, packages in groups.items()]


def cuda_stage(cell: Cell, pins: Pins, base: BaseImage, offline: bool) -> str | None:
    """Returns a key that cells have in common if they share their layer of CUDA wheels."""
    groups = [g.digest for g in wheel_sets(pins, cell, base, offline) if g.layer == "cuda"]
    return " ".join([base.name, str(cell.needs_compiler), *groups]) if groups else None


def shared_wheels(cells: Iterable[tuple[Cell, Pins]], default: BaseImage) -> list[str]:
    """Lists the wheels that several layers install, which are worth downloading only once."""
    users: defaultdict[tuple[str, str], set[str | None]] = defaultdict(set)
    for cell, pins in cells:
        shared = cuda_stage(cell, pins, cell.base or default, offline=False)
        for package in pins.packages:
            user = shared if package.layer == "cuda" else cell.axes.stack
            for file in package.files:
                users[f"{package.name}=={package.version}", file.sha256].add(user)
    return sorted({pin for (pin, _), layers in users.items() if len(layers) > 1})


def system_packages(wanted: Sequence[str], base: BaseImage) -> list[str]:
    """Returns those of `wanted` that the base lacks."""
    lacking = [name for name in wanted if name not in base.commands]
    if lacking and not base.has_apt:
        raise UnsatisfiableError(
            f"The base {base.name} lacks {', '.join(lacking)}, and has no apt to install them.",
            "Add them to the base, or use a Debian or Ubuntu one.",
        )
    return lacking
