"""Says what a build will download and store, and checks that it will fit."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import get_args

from imagesmith._util.text import size
from imagesmith.config.conda_request import archive_parts
from imagesmith.model.errors import HostError
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import Layer, Package
from imagesmith.resolve.models.pinned import PinnedModel

# Wheels unpack to about twice their size, and the build cache or the engine may hold a copy.
_GROWTH = 3
_MODEL_COPIES = 2  # an engine has a model as a layer, and for a while also as it was sent
_PER_IMAGE = 500_000_000  # the system, Python and bytecode
# Guesses of a wheel's size, for an index that states no sizes.
_USUAL_SIZE_BY_LAYER = {"cuda": 170_000_000, "framework": 150_000_000}
_USUAL_BINARY_SIZE = 20_000_000
_USUAL_PURE_SIZE = 1_000_000


def space_needed(stacks: Sequence[Pins]) -> int:
    """Returns the bytes that the images take in an engine. A shared layer counts once."""
    layers = set()
    for pins in stacks:
        for layer in get_args(Layer):
            layers.add(_files_in_layer(pins, layer))
    if not layers:
        return 0
    download_size = 0
    for files in layers:
        download_size += sum(file_size for _, file_size in files)
    models_size = sum(model.size for model in distinct_models(stacks))
    return download_size * _GROWTH + models_size * _MODEL_COPIES + _PER_IMAGE


def _files_in_layer(pins: Pins, layer: Layer) -> tuple[tuple[str, int], ...]:
    """Returns the file name and download size of each package in one layer of an image."""
    files = []
    for package in _with_conda(pins):
        if package.layer == layer and package.files:
            files.append((package.files[0].name, _download_size(package)))
    return tuple(files)


def _with_conda(pins: Pins) -> list[Package]:
    """Returns an image's Python packages, and its conda packages in the same form."""
    packages = list(pins.packages)
    for file in pins.from_conda:
        name, version, _ = archive_parts(file.name)
        packages.append(Package(name=name, version=version, layer="framework", files=[file]))
    return packages


def space_for_layers(packages: Iterable[Package], fetches_at_once: int, keeps_gzip: bool) -> int:
    """Returns the bytes that the layer builder's cache needs.

    It holds each wheel's layer, perhaps a gzip copy, and the downloads that are being converted.
    """
    sizes = sorted((_download_size(package) for package in packages), reverse=True)
    if not sizes:
        return 0
    copies = 2 if keeps_gzip else 1
    return copies * sum(sizes) + sum(sizes[:fetches_at_once]) + _PER_IMAGE


def distinct_models(stacks: Iterable[Pins]) -> list[PinnedModel]:
    """Returns the models of the stacks, each once."""
    by_target: dict[str, PinnedModel] = {}
    for pins in stacks:
        by_target |= {model.target: model for model in pins.models}
    return list(by_target.values())


def distinct_packages(stacks: Iterable[Pins]) -> list[Package]:
    """Returns the packages that the stacks download. A file that several share is listed once."""
    by_hash = {}
    for pins in stacks:
        for package in _with_conda(pins):
            if package.files:
                by_hash[package.files[0].sha256] = package
    return list(by_hash.values())


def describe(downloads: Sequence[Package], space_needs: Mapping[Path | None, int]) -> str:
    """Returns a notice of how much a build downloads, and how much it stores in each folder."""
    parts = []
    if downloads:
        total = sum(_download_size(package) for package in downloads)
        parts.append(f"downloads up to {size(total)}")
    for folder, needed in space_needs.items():
        if needed:
            parts.append(f"stores about {size(needed)} in {folder or 'the engine'}")
    text = f"This build {', and '.join(parts)}."
    if any(package.files[0].size is None for package in downloads):
        text += " These are estimates, as the package index states no sizes."
    return text


def check_space(storage: Path | None, needed: int) -> None:
    """Raises if the disk of the folder `storage` has fewer than `needed` bytes free.

    `storage` is None for an engine on another host, whose disk cannot be checked.
    """
    if storage is None:
        return
    free = _free_bytes(storage)
    if free is not None and free < needed:
        raise HostError(
            f"These images need about {size(needed)}, and {storage} has {size(free)} free.",
            "Free some space, build fewer images with --only, or pass --no-disk-check.",
            "disk-full",
        )


def _free_bytes(path: Path) -> int | None:
    """Returns the free space at `path` or at its nearest readable parent, or None if unknown."""
    for folder in (path, *path.parents):
        try:
            return shutil.disk_usage(folder).free
        except OSError:  # Docker's own folder is closed to other users
            continue
    return None


def _download_size(package: Package) -> int:
    """Returns the size of the package's first file, or a guess if the lock does not have it."""
    file = package.files[0]
    if file.size is not None:
        return file.size
    if file.name.endswith("-none-any.whl"):
        return _USUAL_PURE_SIZE
    return _USUAL_SIZE_BY_LAYER.get(package.layer, _USUAL_BINARY_SIZE)
