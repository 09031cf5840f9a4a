"""Makes cells for the user's own Dockerfile, and fills in placeholders such as {cuda}."""

from collections.abc import Mapping
from dataclasses import replace

from imagesmith.compat.toolkits import driver_floor_of
from imagesmith.config.build_inputs import is_builders_argument
from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Matrix
from imagesmith.config.own_dockerfile import OwnDockerfile
from imagesmith.config.values import PLACEHOLDER
from imagesmith.frameworks.registry import recipes
from imagesmith.model.arch import dotted
from imagesmith.model.cell import Axes
from imagesmith.model.contents import Release
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import oldest_driver
from imagesmith.model.versions import LATEST, numbers, series
from imagesmith.resolve.candidates.fit import against_toolkit
from imagesmith.resolve.cell import Cell, Excluded

# The arguments that a Dockerfile gets if it declares them, each with the axis that it takes.
_USUAL_ARGUMENTS = {
    "CUDA_VERSION": "cuda",
    "CUDNN_VERSION": "cudnn",
    "PYTHON_VERSION": "python",
    "FRAMEWORK_VERSION": "framework_version",
    "CUDA_ARCH": "arch",
    "CUDAARCHS": "arch",
    "TORCH_CUDA_ARCH_LIST": "arch",
}


def placeholder_values(axes: Axes) -> dict[str, str]:
    """Returns what each placeholder stands for. An axis that is `auto` has no value."""
    values = {}
    for axis, version in (("cuda", axes.cuda), ("cudnn", axes.cudnn), ("python", axes.python)):
        if version and numbers(version):
            values[axis] = version
    if axes.releases:
        values["framework"] = axes.framework
        values["framework_version"] = axes.framework_version
        if axes.framework_version == LATEST:
            values["framework_version"] = recipes()[axes.framework].newest_release
    values["arch"] = ";".join(map(str, axes.image_archs))
    return values


def fill_placeholders(template: str, values: Mapping[str, str], place: str) -> str:
    """Replaces each {name} in the template. `place` is the template's line, for the error."""
    for name in PLACEHOLDER.findall(template):
        if name not in values:
            axis = "frameworks" if name.startswith("framework") else name
            message = f"{place}: {{{name}}} has no value, as `{axis}` is left to imagesmith."
            raise InputError(message, f"List versions under `{axis}`.")
    return PLACEHOLDER.sub(lambda match: values[match[1]], template)


def dockerfile_cell(
    wanted: Axes, matrix: Matrix, extras: Extras, dockerfile: OwnDockerfile
) -> Cell | Excluded:
    """Returns the cell that builds the user's Dockerfile with the arguments for `wanted`.

    An axis that reaches no argument makes no difference to the image, so it is not in the name.
    """
    values = placeholder_values(wanted)
    arguments, used_axes = _build_arguments(wanted, values, matrix, dockerfile)
    used = {axis: value for axis, value in values.items() if axis in used_axes}
    axes = replace(
        wanted,
        releases=_releases(used, wanted),
        cuda=used.get("cuda", ""),
        cudnn=used.get("cudnn"),
        python=used.get("python", ""),
        own_dockerfile=True,
    )
    if "arch" not in used and len(matrix.arch) > 1:
        axes = replace(axes, archs=tuple(sorted(matrix.arch)))
    floor = None
    if "." in axes.cuda:
        driver = oldest_driver(map(matrix.drivers.get, wanted.image_archs))
        reasons = against_toolkit(series(axes.cuda), wanted.image_archs, driver)
        if reasons:
            return Excluded(axes, tuple(reasons))
        floor = driver_floor_of((), series(axes.cuda), axes.arch)
    warnings = []
    for argument, axis in _USUAL_ARGUMENTS.items():
        if axis in values and axis not in used and axis != "arch":
            warnings.append(_unused_axis_warning(axis, argument, dockerfile))
    for name in matrix.flag_args:
        if name not in dockerfile.arguments and not is_builders_argument(name):
            message = f"{dockerfile.path.name} has no ARG {name}, which --build-arg gives."
            warnings.append(Finding("argument-unused", message, "Check its name, or leave it out."))
    return Cell(axes, (), floor, extras, tuple(warnings), arguments=arguments)


def _build_arguments(
    wanted: Axes, values: Mapping[str, str], matrix: Matrix, dockerfile: OwnDockerfile
) -> tuple[dict[str, str], set[str]]:
    """Returns the Dockerfile's arguments with their values, and the axes that those use."""
    arguments = {}
    axes_by_argument = {}
    for name, axis in _USUAL_ARGUMENTS.items():
        if name in dockerfile.arguments and axis in values:
            arguments[name] = values[axis]
            axes_by_argument[name] = [axis]
    if "TORCH_CUDA_ARCH_LIST" in arguments:
        arguments["TORCH_CUDA_ARCH_LIST"] = ";".join(map(dotted, wanted.image_archs))
    for name, template in matrix.args.items():
        if name not in matrix.flag_args:
            arguments[name] = fill_placeholders(template, values, matrix.place_of("args", name))
            axes_by_argument[name] = PLACEHOLDER.findall(template)
    arguments |= matrix.flag_args

    effective_names = set(dockerfile.arguments)
    if dockerfile.target:  # an argument of another stage says nothing about this image
        effective_names = dockerfile.needs(arguments).arguments
    used_axes: set[str] = set()
    for name in effective_names.difference(matrix.flag_args):
        used_axes.update(axes_by_argument.get(name, ()))
    for name in axes_by_argument.keys() - effective_names - matrix.flag_args.keys():
        del arguments[name]
    return arguments, used_axes


def _releases(used: Mapping[str, str], wanted: Axes) -> tuple[Release, ...]:
    """Returns the cell's framework, if an argument takes its name or its version."""
    if "framework" not in used and "framework_version" not in used:
        return ()
    return ((wanted.framework, used.get("framework_version", "")),)


def _unused_axis_warning(axis: str, argument: str, dockerfile: OwnDockerfile) -> Finding:
    """Returns the warning that no argument of the Dockerfile takes an axis of the matrix."""
    return Finding(
        "axis-unused",
        f"No argument of {dockerfile.path.name} takes the matrix's {axis.replace('_', ' ')}.",
        f"Declare ARG {argument} in it, or use {{{axis}}} under `args`.",
    )
