"""Checks, before anything is built, that the images will fit."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import get_args

from imagesmith._util.text import size
from imagesmith.lock.locker import Pins
from imagesmith.lock.lockfile import Layer, Package
from imagesmith.model.errors import HostError

# Wheels unpack to about twice their size, and the build cache or the engine may hold a copy.
_GROWTH = 3
_PER_IMAGE = 500_000_000  # the system, Python and bytecode
_UNKNOWN_SIZE = {"cuda": 200_000_000, "framework": 50_000_000}


def space_needed(stacks: Iterable[Pins]) -> int:
    layers: set[tuple[tuple[str, int], ...]] = set()
    for pins in stacks:
        for layer in get_args(Layer):
            files = (p.files[0] for p in pins.packages if p.layer == layer and p.files)
            guess = _UNKNOWN_SIZE.get(layer, 20_000_000)
            layers.add(tuple((file.name, file.size or guess) for file in files))
    wheels = sum(count for layer in layers for _, count in layer)
    return wheels * _GROWTH + _PER_IMAGE if layers else 0


def space_for_layers(packages: Iterable[Package]) -> int:
    """The cache holds each wheel once, and the largest twice while it is being read."""
    sizes = [package.files[0].size or 0 for package in packages]
    return sum(sizes) + max(sizes) + _PER_IMAGE if sizes else 0


def check_space(storage: Path | None, needed: int) -> None:
    """`storage` is None for an engine on another host, which cannot be asked."""
    for folder in (storage, *storage.parents) if storage else ():
        try:
            free = shutil.disk_usage(folder).free
        except OSError:  # Docker's own folder is closed to other users
            continue
        if free < needed:
            raise HostError(
                f"These images need about {size(needed)}, and {storage} has {size(free)} free.",
                "Free some space, choose fewer cells with --only, or pass --no-disk-check.",
                "disk-full",
            )
        return
