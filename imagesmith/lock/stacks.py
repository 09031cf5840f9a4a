"""Resolves what a cell wants into the packages of its layers."""

from collections.abc import Sequence
from dataclasses import replace

from imagesmith._util.network import Network
from imagesmith.lock import sources
from imagesmith.lock.lockfile import Layer, Package, Stack
from imagesmith.lock.resolve import Resolved, Target, resolve
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.versions import major
from imagesmith.plan.cell import Cell


def image_packages(
    cell: Cell, core: Sequence[str], target: Target, old: Stack | None, network: Network
) -> list[Package]:
    """Changed requirements keep the old versions of everything else, if they can."""
    extras, limits = cell.extras.pip, cell.extras.constraints
    kept = pins_of(old.packages) if old else []
    try:
        found = resolve([*core, *extras], target, network, [*kept, *limits])
    except UnsatisfiableError:
        if not kept:
            raise
        found = resolve([*core, *extras], target, network, limits)
    needed = resolve(core, target, network, pins_of(found)) if extras else found
    names = {package.name for package in needed}
    packages = [as_package(p, _layer(p, target) if p.name in names else "extras") for p in found]
    _check_build(cell, packages)
    return packages


def build_packages(
    requirements: Sequence[str], image: Stack, target: Target, network: Network
) -> list[Package]:
    """What the stages that compile need, beyond the image's own packages."""
    found = resolve([*pins_of(image.packages), *requirements], target, network)
    present = {package.name for package in image.packages}
    return [
        as_package(package, "extensions" if package.name in target.from_source else "build")
        for package in found
        if package.name not in present
    ]


def without(target: Target, names: Sequence[str]) -> Target:
    """A target for which `names` come from elsewhere, whatever asks for them."""
    return replace(target, supplied=(*target.supplied, *names))


def pins_of(packages: Sequence[Package | Resolved]) -> list[str]:
    return [f"{package.name}=={package.version}" for package in packages]


def as_package(found: Resolved, layer: Layer) -> Package:
    return Package(
        name=found.name,
        version=found.version,
        layer=layer,
        torch_index=found.torch_index,
        files=list(found.files.values()),
    )


def _layer(found: Resolved, target: Target) -> Layer:
    if found.name in target.from_source:
        return "source"
    names = (file.name for file in found.files.values())
    return "cuda" if sources.is_cuda_library(found.name, names) else "framework"


def _check_build(cell: Cell, packages: Sequence[Package]) -> None:
    """The wheels must be the build that the cell's name promises."""
    own = [package for package in packages if package.layer == "cuda"]
    cuda = sources.locked_cuda(own)
    cudnn = next((p.version for p in own if sources.component(p.name) == "cudnn"), None)
    if cuda and cuda != cell.axes.cuda:
        problem, remedy = f"CUDA {cuda}", f"Pass --cuda {cuda} if that is the build you want."
    elif cudnn and cell.axes.cudnn and str(major(cudnn)) != cell.axes.cudnn:
        problem, remedy = (
            f"cuDNN {cudnn}",
            f"Pass --cudnn {major(cudnn)} if that is the build you want.",
        )
    else:
        return
    message = f"{cell.id} resolved to wheels for {problem}, which is another build."
    raise UnsatisfiableError(message, remedy, "library-mismatch")
