"""What imagesmith itself asks the indexes for, on behalf of a cell. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from imagesmith.config.packages import Packages, name_in
from imagesmith.frameworks.recipe import toolkit_wheels
from imagesmith.frameworks.torch import source_build
from imagesmith.model.packages import component
from imagesmith.model.versions import major
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.libraries import wheel_of

# The extras of `cuda-toolkit`, and the part of the toolkit whose wheel each stands for.
_PARTS = {
    "cccl": "cuda-cccl",
    "crt": "cuda-crt",
    "cublas": "cublas",
    "cudart": "cuda-runtime",
    "cufft": "cufft",
    "cupti": "cuda-cupti",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse": "cusparse",
    "nvcc": "cuda-nvcc",
    "nvjitlink": "nvjitlink",
    "nvml": "nvml-dev",
    "nvrtc": "cuda-nvrtc",
    "nvvm": "nvvm",
}
_PRERELEASE_OF_TORCH = re.compile(r"/torch-[\d.]+(dev|a|b|rc)\d")
_BUILD_TOOLS = ("ninja", "packaging", "setuptools", "wheel")
_CONDA_NVCC = ("cuda-cccl", "cuda-cudart-dev", "cuda-nvcc-impl")


@dataclass(frozen=True)
class Requirements:
    """All that a cell needs beside the user's own requirements."""

    core: tuple[str, ...]  # the frameworks and NVIDIA's libraries
    from_source: tuple[str, ...]  # the names, among `core` and `extensions`, to take as source
    supplied: tuple[str, ...]  # names that no index may supply, as the image gets them elsewhere
    tools: tuple[str, ...]  # for the stages that compile
    extensions: tuple[str, ...]  # the extensions whose source is on an index
    conda_nvcc: tuple[str, ...]
    headers: str | None = None  # the wheel that holds the compiler to its own CCCL


def requirements_of(cell: Cell, base: BaseImage) -> Requirements:
    """Returns what the cell's frameworks, libraries, extensions and compiler need."""
    cuda = cell.axes.cuda
    if cell.wheel or cell.source_edits is not None:
        core, for_framework = _jetson_requirements(cell)
    else:
        core, for_framework = _framework_requirements(cell) + _library_requirements(cell), []
    tools = _extension_tools(cell) + for_framework

    conda_nvcc: tuple[str, ...] = ()
    headers = None
    installed = cell.extras.packages.installed
    has_nvcc = "nvcc" in base.commands or bool(installed and installed.has_nvcc)
    lacks_nvcc = (cell.compiles_cuda or cell.needs_nvcc) and not has_nvcc
    if lacks_nvcc and major(cuda) < 13:
        conda_nvcc = (f"cuda-version {cuda}.*", *_CONDA_NVCC)
    elif lacks_nvcc:
        headers = toolkit_wheels(cuda, "cccl")  # NVSHMEM would bring a newer CCCL
        compiler = [headers, toolkit_wheels(cuda, "crt,nvcc,nvvm")]
        if cell.needs_nvcc:
            core += compiler
        else:
            tools += compiler
        if not cell.builds:
            tools.append(toolkit_wheels(cuda, "cudart"))

    on_index = [extension for extension in cell.extras.extensions if not extension.folder]
    from_source: list[str] = []
    for recipe, _ in cell.recipes:
        from_source += recipe.source_packages
    from_source += [extension.name for extension in on_index]
    return Requirements(
        core=tuple(dict.fromkeys(core)),
        from_source=tuple(from_source),
        supplied=tuple(_supplied_elsewhere(cell)),
        tools=tuple(dict.fromkeys(tools)),
        extensions=tuple(extension.requirement for extension in on_index),
        conda_nvcc=conda_nvcc,
        headers=headers,
    )


def loosened(core: Sequence[str], cuda: str) -> list[str]:
    """Returns the same requirements, with NVIDIA's libraries in any version.

    The runtime stays pinned, as it is what makes the image this toolkit. So does cuDNN.
    """
    loose = []
    for requirement in map(Requirement, core):
        if requirement.name == "cuda-toolkit":
            for extra in sorted(requirement.extras):
                wheel = wheel_of(_PARTS.get(extra, extra), major(cuda))
                loose.append(f"{wheel}=={cuda}.*" if extra == "cudart" else wheel)
        elif component(requirement.name) in (None, "cudnn", "cuda-runtime"):
            loose.append(str(requirement))
        else:
            loose.append(requirement.name)
    return loose


def _framework_requirements(cell: Cell) -> list[str]:
    """Lists the recipes' requirements. A library that one framework pins is left to that one."""
    requirements = []
    pinned: set[str] = set()
    for recipe, build in cell.recipes:
        requirements += recipe.requirements(build)
        pinned.update(recipe.pinned_libraries(build))
    if cell.needs.own_torch and _may_have_a_nightly(cell.extras.packages):
        # A nightly comes before the release whose number it has, so no pin of that fits it.
        requirements = ["torch" if name_in(text) == "torch" else text for text in requirements]
    if not pinned:
        return requirements
    freed = []
    for text in requirements:
        freed += _without_versions_of(pinned, text, cell.axes.cuda)
    return freed


def _may_have_a_nightly(files: Packages) -> bool:
    """Returns True if the files name PyTorch's nightlies, or the address of a pre-release."""
    if any(folder.has_prereleases for folder in files.torch_folders):
        return True
    return any(_PRERELEASE_OF_TORCH.search(address) for address in files.addresses)


def _without_versions_of(libraries: set[str], text: str, cuda: str) -> list[str]:
    """Rewrites a requirement so that it allows any version of these parts of the toolkit."""
    requirement = Requirement(text)
    if component(requirement.name) in libraries:
        return [requirement.name]
    if requirement.name != "cuda-toolkit":
        return [text]
    parts = sorted(_PARTS[extra] for extra in requirement.extras & libraries)
    requirement.extras -= libraries
    return [str(requirement), *(wheel_of(part, major(cuda)) for part in parts)]


def _library_requirements(cell: Cell) -> list[str]:
    """Lists the NVIDIA wheels that the user's packages use and do not declare.

    In an image with no framework, the package `cuda-toolkit` holds those wheels to one toolkit.
    """
    wheels, cuda = list(cell.needs.libraries), cell.axes.cuda
    installed = cell.extras.packages.installed
    if installed and installed.has_cuda and not cell.compiles_cuda:
        return []  # the environment says which of NVIDIA's libraries it wants
    if cell.builds or not (cuda and cell.needs.uses_toolkit):
        return wheels
    extra_of_wheel = {wheel_of(part, major(cuda)): extra for extra, part in _PARTS.items()}
    extras = sorted(extra_of_wheel[name] for name in wheels if name in extra_of_wheel)
    if extras:
        wheels.append(toolkit_wheels(cuda, ",".join(extras)))
    return wheels


def _jetson_requirements(cell: Cell) -> tuple[list[str], list[str]]:
    """Returns what a Jetson's own wheel or source build needs: to run, and to be compiled."""
    version, python = cell.axes.framework_version, cell.axes.python
    to_run, to_compile = [], []
    if cell.wheel:
        to_run = list(cell.wheel.requires)
    else:
        to_compile = source_build.build_requirements(version, python)
    if cell.axes.framework == "torch":
        to_run += source_build.run_requirements(version, python)
    return to_run, to_compile


def _extension_tools(cell: Cell) -> list[str]:
    """Lists the packages that build the cell's extensions."""
    tools: list[str] = []
    for extension in cell.extras.extensions:
        tools += extension.build_requires
    if cell.extras.extensions:
        tools += _BUILD_TOOLS
    return tools


def _supplied_elsewhere(cell: Cell) -> list[str]:
    """Names the packages that the image builds itself, or replaces with other packages."""
    names = []
    if cell.wheel or cell.source_edits is not None:
        names.append(cell.axes.framework)
    names += [extension.name for extension in cell.extras.extensions if extension.folder]
    for recipe, _ in cell.recipes:
        names += recipe.stands_in_for
    names += cell.needs.left_out
    names += [folder.name for folder in cell.extras.packages.folders]
    return names
