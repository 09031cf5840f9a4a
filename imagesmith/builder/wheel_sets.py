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
    """Wheels that one command installs: the wheels of one layer that come from one index."""

    layer: Layer
    torch_index: str | None
    packages: tuple[Package, ...]
    are_fetched: bool = False  # by the host, from where the user's files say
    tools_of: str | None = None  # the source package that these wheels build

    @property
    def name(self) -> str:
        """Returns the set's name in the build folder, such as framework-cu126."""
        parts = [self.layer, self.tools_of, self.torch_index]
        if self.are_fetched:
            parts.append("files")
        return "-".join(part for part in parts if part)

    @property
    def digest(self) -> str:
        """Returns a short hash of all the set's files."""
        digest = hashlib.sha256()
        for package in self.packages:
            for file in package.files:
                digest.update(file.sha256.encode())
        return digest.hexdigest()[:16]


def wheel_sets(pins: Pins, cell: Cell, base: BaseImage, offline: bool) -> list[WheelSet]:
    """Groups the cell's wheels by layer and index. Libraries that the base has are left out."""
    by_layer: dict[Layer, list[Package]] = {layer: [] for layer in get_args(Layer)}
    for package in pins.packages:
        if not sources.base_has(package, cell, base, with_headers=cell.needs_nvcc):
            by_layer[package.layer].append(package)
        elif cell.compiles_cuda and not sources.base_has(package, cell, base, with_headers=True):
            by_layer["build"].append(package)  # for its headers
    del by_layer["built"]
    sets = []
    for layer, packages in by_layer.items():
        sets += _split_by_source(layer, packages, offline)
    for name, stack in pins.tools.items():
        sets += _split_by_source("build", stack.packages, offline, name)
    return sets


def _split_by_source(
    layer: Layer, packages: Iterable[Package], offline: bool, tools_of: str | None = None
) -> list[WheelSet]:
    """Splits one layer's packages by where they come from. A wheelhouse has them all."""
    groups: dict[tuple[str | None, bool], list[Package]] = {}
    for package in packages:
        source = (None, False) if offline else (package.torch_index, bool(package.origin))
        groups.setdefault(source, []).append(package)
    sets = []
    for (torch_index, are_fetched), group in groups.items():
        sets.append(WheelSet(layer, torch_index, tuple(group), are_fetched, tools_of))
    return sets


def cuda_stage(cell: Cell, pins: Pins, base: BaseImage, offline: bool) -> str | None:
    """Returns a key that cells have in common if they share their layer of CUDA wheels."""
    sets = wheel_sets(pins, cell, base, offline)
    digests = [wheels.digest for wheels in sets if wheels.layer == "cuda"]
    if not digests:
        return None
    return " ".join([base.name, str(cell.needs_compiler), *digests])


def shared_wheels(cells: Iterable[tuple[Cell, Pins]], default: BaseImage) -> list[str]:
    """Lists the wheels that several layers install, which are worth downloading only once."""
    layers_by_wheel: defaultdict[tuple[str, str], set[str | None]] = defaultdict(set)
    for cell, pins in cells:
        cuda_layer = cuda_stage(cell, pins, cell.base or default, offline=False)
        for package in pins.packages:
            if package.origin:
                continue
            layer = cuda_layer if package.layer == "cuda" else cell.stack
            for file in package.files:
                layers_by_wheel[f"{package.name}=={package.version}", file.sha256].add(layer)
    return sorted({pin for (pin, _), layers in layers_by_wheel.items() if len(layers) > 1})


def system_packages(wanted: Sequence[str], base: BaseImage) -> list[str]:
    """Returns the `wanted` apt packages that the base lacks. Refuses if it has no apt."""
    lacking = [name for name in wanted if name not in base.commands]
    if lacking and not base.has_apt:
        raise UnsatisfiableError(
            f"The base {base.name} lacks {', '.join(lacking)}, and has no apt to install them.",
            "Add them to the base, or use a Debian or Ubuntu one.",
        )
    return lacking
