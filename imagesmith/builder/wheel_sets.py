"""Decides what goes into each layer of a cell's image. Pure."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from imagesmith.model.errors import UnsatisfiableError
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve import sources
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import Layer, Package


@dataclass(frozen=True)
class WheelSet:
    """Wheels that one command installs: those of one layer that come from one index."""

    layer: Layer
    torch_index: str | None
    packages: tuple[Package, ...]
    are_fetched: bool = False  # by the host, from where the user's files say
    tools_of: str | None = None  # the source package that they build

    @property
    def name(self) -> str:
        parts = [self.layer, self.tools_of, self.torch_index, "files" if self.are_fetched else None]
        return "-".join(filter(None, parts))

    @property
    def digest(self) -> str:
        hashes = (file.sha256 for package in self.packages for file in package.files)
        return hashlib.sha256("".join(hashes).encode()).hexdigest()[:16]


def wheel_sets(pins: Pins, cell: Cell, base: BaseImage, offline: bool) -> list[WheelSet]:
    by_layer: dict[Layer, list[Package]] = {layer: [] for layer in get_args(Layer)}
    for package in pins.packages:
        if not sources.base_has(package, cell, base, with_headers=cell.needs_nvcc):
            by_layer[package.layer].append(package)
        elif cell.compiles_cuda and not sources.base_has(package, cell, base, with_headers=True):
            by_layer["build"].append(package)  # for its headers
    del by_layer["built"]
    found = [each for layer, listed in by_layer.items() for each in _sets(layer, listed, offline)]
    for name, stack in pins.tools.items():
        found += _sets("build", stack.packages, offline, name)
    return found


def _sets(
    layer: Layer, packages: Iterable[Package], offline: bool, tools_of: str | None = None
) -> list[WheelSet]:
    groups: dict[tuple[str | None, bool], list[Package]] = {}
    for package in packages:
        source = (None, False) if offline else (package.torch_index, bool(package.origin))
        groups.setdefault(source, []).append(package)
    return [
        WheelSet(layer, index, tuple(group), are_fetched, tools_of)
        for (index, are_fetched), group in groups.items()
    ]


def cuda_stage(cell: Cell, pins: Pins, base: BaseImage, offline: bool) -> str | None:
    """Returns a key that cells have in common if they share their layer of CUDA wheels."""
    groups = [g.digest for g in wheel_sets(pins, cell, base, offline) if g.layer == "cuda"]
    return " ".join([base.name, str(cell.needs_compiler), *groups]) if groups else None


def shared_wheels(cells: Iterable[tuple[Cell, Pins]], default: BaseImage) -> list[str]:
    """Lists the wheels that several layers install, which are worth downloading only once."""
    users: defaultdict[tuple[str, str], set[str | None]] = defaultdict(set)
    for cell, pins in cells:
        shared = cuda_stage(cell, pins, cell.base or default, offline=False)
        for package in (package for package in pins.packages if not package.origin):
            user = shared if package.layer == "cuda" else cell.stack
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
