"""What a cell asks the indexes for. Pure."""

from dataclasses import dataclass

from packaging.requirements import Requirement

from imagesmith.frameworks.recipe import toolkit_wheels
from imagesmith.frameworks.torch import source_build
from imagesmith.lock.sources import component
from imagesmith.model.versions import major
from imagesmith.plan.base_image import BaseImage
from imagesmith.plan.cell import Cell

_BUILD_TOOLS = ("ninja", "packaging", "setuptools", "wheel")


@dataclass(frozen=True)
class Requirements:
    core: tuple[str, ...]
    from_source: tuple[str, ...]  # the names, among `core` and `extensions`, to take as source
    supplied: tuple[str, ...]  # names that no index may supply, as the image gets them elsewhere
    tools: tuple[str, ...]  # for the stages that compile
    extensions: tuple[str, ...]  # those whose source is on an index
    conda_nvcc: tuple[str, ...]


def requirements_of(cell: Cell, base: BaseImage) -> Requirements:
    axes, extensions = cell.axes, cell.extras.extensions
    core = [text for recipe, build in cell.recipes for text in recipe.requirements(build)]
    if pinned := {
        part for recipe, build in cell.recipes for part in recipe.pinned_libraries(build)
    }:
        core = [kept for text in core for kept in _leaving(text, pinned, axes.cuda)]
    tools = [text for extension in extensions for text in extension.build_requires]
    tools += _BUILD_TOOLS if extensions else ()
    supplied: tuple[str, ...] = ()
    if cell.wheel or cell.source_edits is not None:
        supplied, release = (axes.framework,), (axes.framework_version, axes.python)
        core = list(cell.wheel.requires) if cell.wheel else []
        core += source_build.run_requirements(*release) if axes.framework == "torch" else []
        tools += [] if cell.wheel else source_build.build_requirements(*release)
    conda: tuple[str, ...] = ()
    if (extensions or cell.needs_nvcc) and "nvcc" not in base.commands:
        if major(axes.cuda) >= 13:
            core.append(toolkit_wheels(axes.cuda, "cccl"))  # NVSHMEM would bring a newer one
            (core if cell.needs_nvcc else tools).append(toolkit_wheels(axes.cuda, "crt,nvcc,nvvm"))
        else:
            conda = (
                f"cuda-version {axes.cuda}.*",
                "cuda-cccl",
                "cuda-cudart-dev",
                "cuda-nvcc-impl",
            )
    on_index = [extension for extension in extensions if not extension.folder]
    sources = [name for recipe, _ in cell.recipes for name in recipe.source_packages]
    return Requirements(
        tuple(dict.fromkeys(core)),
        (*sources, *(extension.name for extension in on_index)),
        (*supplied, *(extension.name for extension in extensions if extension.folder)),
        tuple(dict.fromkeys(tools)),
        tuple(extension.requirement for extension in on_index),
        conda,
    )


def _leaving(text: str, pinned: set[str], cuda: str) -> list[str]:
    """One framework's requirement, with any version of the libraries that another one pins."""
    requirement = Requirement(text)
    if requirement.name != "cuda-toolkit":
        return [requirement.name if component(requirement.name) in pinned else text]
    freed = sorted(part.replace("cupti", "cuda-cupti") for part in requirement.extras & pinned)
    requirement.extras -= pinned
    suffix = f"-cu{major(cuda)}" if major(cuda) < 13 else ""
    return [str(requirement), *(f"nvidia-{part}{suffix}" for part in freed)]
