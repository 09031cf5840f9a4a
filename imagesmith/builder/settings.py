"""Works out the environment variables and labels of a cell's image. Pure."""

import json
from collections.abc import Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from imagesmith.compat import capabilities
from imagesmith.compat.libraries import library_facts
from imagesmith.config.extras import Extras
from imagesmith.model.image_models import models_label
from imagesmith.model.labels import (
    ARCH_FLOORS_LABEL,
    CHECKS_LABEL,
    COMPILED_LABEL,
    DRIVER_FLOOR_LABEL,
    ENTRYPOINT_LABEL,
    EXTENSIONS_LABEL,
    VERSION_LABEL,
    WORKLOADS_LABEL,
    cell_labels,
    checks_label,
    workloads_label,
)
from imagesmith.model.packages import package_name
from imagesmith.model.versions import numbers, series
from imagesmith.plan.base_image import MOUNTED_DRIVER, BaseImage
from imagesmith.resolve.arch_variables import arch_variables_label, arch_variables_of_folder
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.drivers import planned_driver_floor
from imagesmith.resolve.local import local_packages
from imagesmith.resolve.locker import Pins


def arch_env(cell: Cell) -> dict[str, str]:
    """Returns the variables that tell compilers and frameworks the archs of the cell's image."""
    archs = cell.axes.image_archs
    env = {"CUDAARCHS": ";".join(map(str, archs))}
    for recipe, build in cell.recipes:
        env |= recipe.env(build, archs)
    return env


def image_env(cell: Cell, base: BaseImage, needed: Sequence[str] = ()) -> dict[str, str]:
    """Returns the variables that give a container its GPU and driver, and that name the archs.

    `needed` are the driver's capabilities that the image's packages need.
    """
    env = {"NVIDIA_VISIBLE_DEVICES": "all", capabilities.VARIABLE: capabilities.with_usual(needed)}
    if base.jetpack and not base.jetpack.generic:
        env[capabilities.VARIABLE] = "all"  # it decides what a Jetson's runtime mounts
    if not base.sets_library_path:
        env["LD_LIBRARY_PATH"] = MOUNTED_DRIVER
    return env | arch_env(cell)


def libraries_env(cell: Cell, pins: Pins, base: BaseImage) -> dict[str, str]:
    """Returns the variables that keep libraries from compiling at run time, if there is no nvcc."""
    if cell.needs_nvcc or "nvcc" in base.commands:
        return {}
    installed = {package.name for package in pins.stack.packages}
    env: dict[str, str] = {}
    for name in sorted(installed):
        facts = library_facts(name)
        if facts.prebuilt not in installed:
            env.update(facts.env_without_nvcc)
    return env


def description_of(cell: Cell) -> str:
    """Returns a line such as "torch 2.8.0 with CUDA 12.8 on Python 3.12, for sm_90"."""
    axes = cell.axes
    stack = []
    if axes.releases:
        stack.append(" and ".join(f"{name} {version}" for name, version in axes.releases))
    if axes.cuda:
        stack.append(f"CUDA {axes.cuda}")

    archs = ", ".join(f"sm_{arch}" for arch in axes.image_archs)
    text = f"Python {axes.python}, for {archs}"
    if stack:
        text = f"{' with '.join(stack)} on {text}"
    if cell.base and cell.base.jetpack:
        text += f" with {cell.base.jetpack}"
    return text


def image_labels(cell: Cell, pins: Pins, matrix: str) -> dict[str, str]:
    """Returns the labels of the cell's image. `matrix` is the name of its matrix."""
    axes = cell.axes
    compiled = _compiled_packages(cell, pins)
    requested = dict.fromkeys(Requirement(text).name for text in cell.extras.pip)
    not_compiled = [name for name in requested if name not in compiled]
    labels = {
        "org.opencontainers.image.title": f"{matrix}-{axes.image}",
        "org.opencontainers.image.description": description_of(cell),
        VERSION_LABEL: axes.framework_version,
        **cell_labels(matrix, axes),
        EXTENSIONS_LABEL: " ".join(not_compiled + compiled),
        **driver_floor_labels(cell),
    }
    labels |= models_label([model.in_image for model in pins.models])
    labels |= arch_variables_label(_arch_variables(cell, pins))
    if compiled:
        labels[COMPILED_LABEL] = " ".join(compiled)
    if entrypoint := cell.extras.application.entrypoint:
        labels[ENTRYPOINT_LABEL] = json.dumps(list(entrypoint))
    return labels | users_labels(cell)


def _compiled_packages(cell: Cell, pins: Pins) -> list[str]:
    """Returns the names of the packages whose GPU code the build is known to compile.

    Of the source packages, only known libraries count. Any other may hold CUDA files that its
    build leaves alone.
    """
    names = [extension.name for extension in cell.extras.extensions]
    for package in pins.stack.packages:
        if package.layer == "built" and library_facts(package.name).source:
            names.append(package.name)
    return names


def _arch_variables(cell: Cell, pins: Pins) -> dict[str, Sequence[str]]:
    """Returns the variables from which compiled packages take their archs, by package.

    A source package with CUDA files is listed even with none, to show that the build compiled it.
    """
    variables: dict[str, Sequence[str]] = {}
    for package in pins.packages:
        if package.arch_variables or package.compiles == "cuda":
            variables[package.name] = package.arch_variables or ()
    for folder in local_packages(cell.extras.packages):
        if pins.folders.get(folder.name) == "cuda":
            variables[folder.name] = arch_variables_of_folder(folder.folder)
    for extension in cell.extras.extensions:
        names = arch_variables_of_folder(extension.folder) if extension.folder else ()
        if names:
            variables[package_name(extension.name)] = names
    return variables


def users_labels(cell: Cell) -> dict[str, str]:
    """Returns the user's own labels, and labels for their code, checks and workloads."""
    extras = cell.extras
    labels = _source_labels(extras) | dict(extras.application.labels)
    if extras.checks:
        labels[CHECKS_LABEL] = checks_label(extras.checks)
    if extras.workloads:
        labels[WORKLOADS_LABEL] = workloads_label([entry.workload for entry in extras.workloads])
    return labels


def _source_labels(extras: Extras) -> dict[str, str]:
    """Returns the labels for version, commit and repository, but none that a Dockerfile sets."""
    if extras.source is None:
        return {}
    text = extras.dockerfile.text if extras.dockerfile else ""
    return {name: value for name, value in extras.source.labels.items() if name not in text}


def driver_floor_labels(cell: Cell) -> dict[str, str]:
    """Returns the label with the oldest driver that the plan allows on any of the image's archs.

    If a newer GPU needs a newer driver, a second label has the floor of each arch. The floor in a
    certificate also counts what the user's packages turn out to need.
    """
    floors = {arch: _driver_floor(cell, arch) for arch in cell.axes.image_archs}
    known_floors = {arch: floor for arch, floor in floors.items() if floor}
    labels = {DRIVER_FLOOR_LABEL: min(known_floors.values(), key=numbers, default="")}
    if len(set(known_floors.values())) > 1:
        pairs = [f"{arch}={floor}" for arch, floor in known_floors.items()]
        labels[ARCH_FLOORS_LABEL] = " ".join(pairs)
    return labels


def _driver_floor(cell: Cell, arch: int) -> str | None:
    """Returns the oldest driver for one of the image's archs, or None if that is unknown."""
    axes = cell.axes
    if axes.l4t or not cell.driver_floor:  # a Jetson's driver is part of L4T
        return cell.driver_floor
    return planned_driver_floor(replace(axes, arch=arch, cuda=series(axes.cuda)), cell.needs)
