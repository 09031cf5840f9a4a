"""The variables and labels of a cell's image. Pure."""

import json
import re
from collections.abc import Sequence

from packaging.requirements import Requirement

from imagesmith.compat.libraries import library_facts
from imagesmith.compat.toolkits import driver_floor_of
from imagesmith.model.labels import (
    CHECKS_LABEL,
    COMPILED_LABEL,
    DRIVER_FLOOR_LABEL,
    ENTRYPOINT_LABEL,
    EXTENSIONS_LABEL,
    WORKLOADS_LABEL,
    cell_labels,
    checks_label,
    workloads_label,
)
from imagesmith.model.versions import numbers
from imagesmith.plan.base_image import MOUNTED_DRIVER, BaseImage
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins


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
    if not base.sets_library_path:
        env["LD_LIBRARY_PATH"] = MOUNTED_DRIVER
    return env | arch_env(cell)


def libraries_env(cell: Cell, pins: Pins, base: BaseImage) -> dict[str, str]:
    """Keeps libraries from compiling at run time, where the image has no nvcc."""
    names = {package.name for package in pins.stack.packages}
    env: dict[str, str] = {}
    if not (cell.needs_nvcc or "nvcc" in base.commands):
        for facts in map(library_facts, sorted(names)):
            env.update({} if facts.prebuilt in names else facts.env_without_nvcc)
    return env


def description_of(cell: Cell) -> str:
    axes = cell.axes
    frameworks = " and ".join(f"{name} {version}" for name, version in axes.releases)
    stack = " with ".join(filter(None, [frameworks, axes.cuda and f"CUDA {axes.cuda}"]))
    archs = ", ".join(f"sm_{arch}" for arch in axes.image_archs)
    jetpack = f" with {cell.base.jetpack}" if cell.base and cell.base.jetpack else ""
    return f"{stack} on Python {axes.python}, for {archs}{jetpack}".removeprefix(" on ")


def image_labels(cell: Cell, pins: Pins, matrix: str) -> dict[str, str]:
    axes, extras = cell.axes, cell.extras
    compiled = [extension.name for extension in extras.extensions]
    # Other source may hold CUDA files that its build leaves alone.
    compiled += [
        p.name for p in pins.stack.packages if p.layer == "built" and library_facts(p.name).source
    ]
    packages = [
        name
        for name in dict.fromkeys(Requirement(text).name for text in extras.pip)
        if name not in compiled
    ]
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
    return labels | users_labels(cell, extras.application.entrypoint, extras.application.cmd)


def users_labels(
    cell: Cell, entrypoint: Sequence[str] | None, cmd: Sequence[str] | None
) -> dict[str, str]:
    labels = dict(cell.extras.application.labels)
    if cell.extras.checks:
        labels[CHECKS_LABEL] = checks_label(cell.extras.checks)
    if cell.extras.workloads:
        labels[WORKLOADS_LABEL] = workloads_label([each.workload for each in cell.extras.workloads])
    if entrypoint and _starts_an_application(entrypoint, cmd or ()):
        labels[ENTRYPOINT_LABEL] = json.dumps(list(entrypoint))
    return labels


def _starts_an_application(entrypoint: Sequence[str], cmd: Sequence[str]) -> bool:
    """Whether it plainly takes no command to run, unlike a script that prepares one."""
    program = entrypoint[0].rpartition("/")[2]
    may_prepare = re.search(r"sh$|entry|init|^(tini|env|uv|conda|micromamba|gosu)$", program)
    is_script = len(entrypoint) == 1 and "/" in entrypoint[0]
    return not (may_prepare or is_script or (cmd and not cmd[0].startswith("-")))


def _driver_floor(cell: Cell) -> str:
    """Returns the plan's. A certificate's also counts what the user's packages turn out to need."""
    axes = cell.axes
    if axes.l4t or not axes.cuda:  # a Jetson's driver is part of L4T
        return cell.driver_floor or ""
    floors = [driver_floor_of(axes.frameworks, axes.cuda, arch) for arch in axes.image_archs]
    return max(filter(None, [*floors, cell.driver_floor]), key=numbers, default="")
