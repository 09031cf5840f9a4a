"""What a cell asks the indexes for. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from packaging.requirements import Requirement

from imagesmith.frameworks.recipe import toolkit_wheels
from imagesmith.frameworks.torch import source_build
from imagesmith.model.packages import component
from imagesmith.model.versions import major
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.libraries import wheel_of

# The extras of `cuda-toolkit`, and the wheel that each stands for.
_PARTS = {"cudart": "cuda-runtime", "nvvm": "nvvm", "nvjitlink": "nvjitlink", "nvml": "nvml-dev"}
_PARTS |= {name: f"cuda-{name}" for name in ("cccl", "crt", "cupti", "nvcc", "nvrtc")}
_PARTS |= {name: name for name in ("cublas", "cufft", "curand", "cusolver", "cusparse")}
_BUILD_TOOLS = ("ninja", "packaging", "setuptools", "wheel")


@dataclass(frozen=True)
class Requirements:
    core: tuple[str, ...]
    from_source: tuple[str, ...]  # the names, among `core` and `extensions`, to take as source
    supplied: tuple[str, ...]  # names that no index may supply, as the image gets them elsewhere
    tools: tuple[str, ...]  # for the stages that compile
    extensions: tuple[str, ...]  # those whose source is on an index
    conda_nvcc: tuple[str, ...]
    headers: str | None = None  # the wheel that holds the compiler to its own CCCL


def requirements_of(cell: Cell, base: BaseImage) -> Requirements:
    axes, extensions = cell.axes, cell.extras.extensions
    core = [text for recipe, build in cell.recipes for text in recipe.requirements(build)]
    if pinned := {
        part for recipe, build in cell.recipes for part in recipe.pinned_libraries(build)
    }:
        core = [kept for text in core for kept in _leaving(text, pinned, axes.cuda)]
    core += _libraries(cell)
    tools = [text for extension in extensions for text in extension.build_requires]
    tools += _BUILD_TOOLS if extensions else ()
    supplied: tuple[str, ...] = ()
    if cell.wheel or cell.source_edits is not None:
        supplied, release = (axes.framework,), (axes.framework_version, axes.python)
        core = list(cell.wheel.requires) if cell.wheel else []
        core += source_build.run_requirements(*release) if axes.framework == "torch" else []
        tools += [] if cell.wheel else source_build.build_requirements(*release)
    conda: tuple[str, ...] = ()
    headers = None
    if (cell.compiles_cuda or cell.needs_nvcc) and "nvcc" not in base.commands:
        if major(axes.cuda) >= 13:
            headers = toolkit_wheels(axes.cuda, "cccl")  # NVSHMEM would bring a newer one
            (core if cell.needs_nvcc else tools).extend(
                [headers, toolkit_wheels(axes.cuda, "crt,nvcc,nvvm")]
            )
            tools += [] if cell.builds else [toolkit_wheels(axes.cuda, "cudart")]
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
        (
            *supplied,
            *(extension.name for extension in extensions if extension.folder),
            *_replaced(cell),
        ),
        tuple(dict.fromkeys(tools)),
        tuple(extension.requirement for extension in on_index),
        conda,
        headers,
    )


def _libraries(cell: Cell) -> list[str]:
    """With no framework to do so, the toolkit's own list holds NVIDIA's wheels to one version."""
    wheels, cuda = list(cell.needs.libraries), cell.axes.cuda
    if cell.builds or not (cuda and cell.needs.uses_toolkit):
        return wheels
    own = {wheel_of(part, major(cuda)): extra for extra, part in _PARTS.items()}
    extras = sorted(own[name] for name in wheels if name in own)
    return [*wheels, toolkit_wheels(cuda, ",".join(extras))] if extras else wheels


def _replaced(cell: Cell) -> list[str]:
    """Names the packages in whose place the image gets others."""
    names = [name for recipe, _ in cell.recipes for name in recipe.stands_in_for]
    return [*names, *cell.needs.left_out, *(each.name for each in cell.extras.packages.folders)]


def loosened(core: Sequence[str], cuda: str) -> list[str]:
    """Returns the same libraries, in any version that the packages agree on."""
    found = []
    for requirement in map(Requirement, core):
        if requirement.name == "cuda-toolkit":
            parts = (_PARTS.get(extra, extra) for extra in sorted(requirement.extras))
            for part in parts:  # the runtime is what makes it this toolkit
                found.append(
                    wheel_of(part, major(cuda)) + (f"=={cuda}.*" if part == "cuda-runtime" else "")
                )
        elif component(requirement.name) not in (None, "cudnn", "cuda-runtime"):
            found.append(requirement.name)
        else:
            found.append(str(requirement))
    return found


def _leaving(text: str, pinned: set[str], cuda: str) -> list[str]:
    """One framework's requirement, with any version of the libraries that another one pins."""
    requirement = Requirement(text)
    if requirement.name != "cuda-toolkit":
        return [requirement.name if component(requirement.name) in pinned else text]
    freed = sorted(_PARTS[extra] for extra in requirement.extras & pinned)
    requirement.extras -= pinned
    return [str(requirement), *(wheel_of(part, major(cuda)) for part in freed)]
