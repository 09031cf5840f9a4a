"""Says what a build will download and store, and checks that it will fit."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import get_args

from imagesmith._util.text import size
from imagesmith.model.errors import HostError
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import Layer, Package

# Wheels unpack to about twice their size, and the build cache or the engine may hold a copy.
_GROWTH = 3
_PER_IMAGE = 500_000_000  # the system, Python and bytecode
# For an index that states no sizes.
_USUAL_SIZE = {"cuda": 170_000_000, "framework": 150_000_000}
_USUAL_BINARY, _USUAL_PURE = 20_000_000, 1_000_000


def space_needed(stacks: Iterable[Pins]) -> int:
    """Returns the bytes that the images take in an engine. A shared layer counts once."""
    layers: set[tuple[tuple[str, int], ...]] = set()
    for pins in stacks:
        for layer in get_args(Layer):
            packages = [each for each in pins.packages if each.layer == layer and each.files]
            layers.add(tuple((each.files[0].name, _size_of(each)) for each in packages))
    wheels = sum(count for layer in layers for _, count in layer)
    return wheels * _GROWTH + _PER_IMAGE if layers else 0


def space_for_layers(packages: Iterable[Package]) -> int:
    """Returns the bytes that the cache needs: each wheel once, and the largest twice."""
    sizes = list(map(_size_of, packages))
    return sum(sizes) + max(sizes) + _PER_IMAGE if sizes else 0


def distinct_packages(stacks: Iterable[Pins]) -> list[Package]:
    by_hash = {p.files[0].sha256: p for pins in stacks for p in pins.packages if p.files}
    return list(by_hash.values())


def describe(downloads: Sequence[Package], needs: Mapping[Path | None, int]) -> str:
    """Words the download, and the space that is needed in each folder."""
    parts = []
    if downloads:
        parts.append(f"downloads up to {size(sum(map(_size_of, downloads)))}")
    for folder, needed in needs.items():
        if needed:
            parts.append(f"stores about {size(needed)} in {folder or 'the engine'}")
    is_guess = any(package.files[0].size is None for package in downloads)
    caveat = " These are estimates, as the package index states no sizes." if is_guess else ""
    return f"This build {', and '.join(parts)}.{caveat}"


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
                "Free some space, build fewer images with --only, or pass --no-disk-check.",
                "disk-full",
            )
        return


def _size_of(package: Package) -> int:
    file = package.files[0]
    if file.size is not None:
        return file.size
    if file.name.endswith("-none-any.whl"):
        return _USUAL_PURE
    return _USUAL_SIZE.get(package.layer, _USUAL_BINARY)
