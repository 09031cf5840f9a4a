"""Plans the user's own Dockerfile: one image for each distinct set of its arguments. Pure."""

from collections.abc import Mapping
from dataclasses import replace

from imagesmith.compat.toolkits import driver_floor_of
from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Matrix
from imagesmith.config.own_dockerfile import OwnDockerfile
from imagesmith.config.values import PLACEHOLDER
from imagesmith.frameworks.registry import recipes
from imagesmith.model.arch import dotted
from imagesmith.model.cell import Axes
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import oldest_driver
from imagesmith.model.versions import LATEST, numbers, series
from imagesmith.resolve.candidates.toolkit import against_toolkit
from imagesmith.resolve.cell import Cell, Excluded

# The arguments that a Dockerfile gets if it declares them, each with the value that it takes.
_USUAL = {
    "CUDA_VERSION": "cuda",
    "CUDNN_VERSION": "cudnn",
    "PYTHON_VERSION": "python",
    "FRAMEWORK_VERSION": "framework_version",
    "CUDA_ARCH": "arch",
    "CUDAARCHS": "arch",
    "TORCH_CUDA_ARCH_LIST": "arch",
}


def values_of(axes: Axes) -> dict[str, str]:
    """Returns what each placeholder stands for. One that is not fixed is left out."""
    version = axes.framework_version
    if version == LATEST:
        version = next(iter(recipes()[axes.framework].releases))
    versions = {"cuda": axes.cuda, "cudnn": axes.cudnn, "python": axes.python}
    values = {name: value for name, value in versions.items() if value and numbers(value)}
    if axes.releases:
        values |= {"framework": axes.framework, "framework_version": version}
    return values | {"arch": ";".join(map(str, axes.image_archs))}


def filled(template: str, values: Mapping[str, str], place: str) -> str:
    for name in (name for name in PLACEHOLDER.findall(template) if name not in values):
        axis = "frameworks" if name.startswith("framework") else name
        message = f"{place}: {{{name}}} has no value, as `{axis}` is left to imagesmith."
        raise InputError(message, f"List versions under `{axis}`.")
    return PLACEHOLDER.sub(lambda found: values[found[1]], template)


def plan_dockerfile(
    wanted: Axes, matrix: Matrix, own: Extras, dockerfile: OwnDockerfile
) -> Cell | Excluded:
    """An axis that reaches no argument makes no difference to the image, and is not in its name."""
    values = values_of(wanted)
    usual = {
        name: axis
        for name, axis in _USUAL.items()
        if name in dockerfile.arguments and axis in values and name not in matrix.args
    }
    arguments = {name: values[axis] for name, axis in usual.items()}
    if "TORCH_CUDA_ARCH_LIST" in arguments:
        arguments["TORCH_CUDA_ARCH_LIST"] = ";".join(map(dotted, wanted.image_archs))
    used = set(usual.values())
    for name, template in matrix.args.items():
        arguments[name] = filled(template, values, matrix.place_of("args", name))
        used.update(PLACEHOLDER.findall(template))

    taken = {axis: value for axis, value in values.items() if axis in used}
    drivers = matrix.drivers
    archs = tuple(sorted(matrix.arch))
    axes = replace(
        wanted,
        releases=_releases(taken, wanted),
        cuda=taken.get("cuda", ""),
        cudnn=taken.get("cudnn"),
        python=taken.get("python", ""),
        archs=wanted.archs if "arch" in used or len(archs) == 1 else archs,
        own_dockerfile=True,
    )
    cuda = series(axes.cuda) if "." in axes.cuda else None
    driver = oldest_driver(map(drivers.get, wanted.image_archs))
    if cuda and (reasons := against_toolkit(cuda, wanted.image_archs, driver)):
        return Excluded(axes, tuple(reasons), None)
    unused = [axis for axis in values if axis in _USUAL.values() and axis not in {*used, "arch"}]
    floor = driver_floor_of((), cuda, axes.arch) if cuda else None
    warnings = tuple(_unused(axis, dockerfile) for axis in unused)
    return Cell(axes, (), floor, own, warnings, arguments=arguments)


def _releases(taken: Mapping[str, str], wanted: Axes) -> tuple[tuple[str, str], ...]:
    if not taken.keys() & {"framework", "framework_version"}:
        return ()
    return ((wanted.framework, taken.get("framework_version", "")),)


def _unused(axis: str, dockerfile: OwnDockerfile) -> Finding:
    argument = next(name for name, value in _USUAL.items() if value == axis)
    return Finding(
        "axis-unused",
        f"No argument of {dockerfile.path.name} takes the matrix's {axis.replace('_', ' ')}.",
        f"Declare ARG {argument} in it, or use {{{axis}}} under `args`.",
    )
