"""The variables and labels of a cell's image. Pure."""

from packaging.requirements import Requirement

from imagesmith.compat.toolkits import driver_floor_of
from imagesmith.model.labels import (
    CHECKS_LABEL,
    COMPILED_LABEL,
    DRIVER_FLOOR_LABEL,
    EXTENSIONS_LABEL,
    cell_labels,
    checks_label,
)
from imagesmith.model.versions import numbers
from imagesmith.plan.base_image import BaseImage
from imagesmith.plan.cell import Cell


def arch_env(cell: Cell) -> dict[str, str]:
    archs = cell.axes.image_archs
    env = {"CUDAARCHS": ";".join(map(str, archs))}
    for recipe, build in cell.recipes:
        env |= recipe.env(build, archs)
    return env


def image_env(cell: Cell, base: BaseImage) -> dict[str, str]:
    env = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
    if base.jetpack and not base.jetpack.generic:  # what the runtime mounts there depends on it
        env["NVIDIA_DRIVER_CAPABILITIES"] = "all"
    if not base.sets_library_path:  # where some Kubernetes services mount the driver
        env["LD_LIBRARY_PATH"] = "/usr/local/nvidia/lib64"
    return env | arch_env(cell)


def description_of(cell: Cell) -> str:
    axes = cell.axes
    frameworks = " and ".join(f"{name} {version}" for name, version in axes.releases)
    archs = ", ".join(f"sm_{arch}" for arch in axes.image_archs)
    jetpack = f" with {cell.base.jetpack}" if cell.base else ""
    return f"{frameworks} with CUDA {axes.cuda} on Python {axes.python}, for {archs}{jetpack}"


def image_labels(cell: Cell, matrix: str) -> dict[str, str]:
    axes, extras = cell.axes, cell.extras
    compiled = [extension.name for extension in extras.extensions]
    packages = [Requirement(text).name for text in extras.pip]
    labels = {
        "org.opencontainers.image.title": f"{matrix}-{axes.image}",
        "org.opencontainers.image.description": description_of(cell),
        "org.opencontainers.image.version": axes.framework_version,
        **cell_labels(matrix, axes),
        EXTENSIONS_LABEL: " ".join([*packages, *compiled]),
        DRIVER_FLOOR_LABEL: _driver_floor(cell),
    }
    if compiled:
        labels[COMPILED_LABEL] = " ".join(compiled)
    if extras.checks:
        labels[CHECKS_LABEL] = checks_label(extras.checks)
    return labels


def _driver_floor(cell: Cell) -> str:
    """Returns the plan's. A certificate's also counts what the user's packages turn out to need."""
    axes = cell.axes
    if axes.l4t:  # a Jetson's driver is part of L4T
        return ""
    floors = [driver_floor_of(axes.frameworks, axes.cuda, arch) for arch in axes.image_archs]
    return max(filter(None, [*floors, cell.driver_floor]), key=numbers, default="")
