"""Joins the workloads that an image carries with those that the user gives. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from imagesmith.model.errors import InputError
from imagesmith.model.workload import Inputs, ReadyWorkload, Workload
from imagesmith.runners.interface import Options


def workloads_for(carried: Sequence[Workload], options: Options) -> tuple[ReadyWorkload, ...]:
    """Returns the image's workloads and the user's, each with its inputs and a name of its own.

    The inputs come only from `options`. An image's label merely names what a workload needs, or
    else an image could take a host's secrets.
    """
    user_inputs = {ready.workload: ready.inputs for ready in options.workloads}
    by_name: dict[str, ReadyWorkload] = {}
    for workload in dict.fromkeys([*carried, *user_inputs]):
        inputs = _inputs_for(workload, user_inputs.get(workload, Inputs()), options.inputs)
        name = workload.name
        while name in by_name:
            name += "-again"
        by_name[name] = ReadyWorkload(replace(workload, name=name), inputs)
    _require_one_path_per_mount(by_name.values())
    return tuple(by_name.values())


def _inputs_for(workload: Workload, defaults: Inputs, overrides: Inputs) -> Inputs:
    """Picks the variables and mounts that a workload needs. Raises InputError if any is missing."""
    variables = {**defaults.variables, **overrides.variables}
    mounts = {**defaults.mounts, **overrides.mounts}
    missing_flags = []
    for name in workload.variables:
        if name not in variables:
            missing_flags.append(f"--env {name}")
    for place in workload.mounts:
        if place not in mounts:
            missing_flags.append(f"--mount PATH:{place}")
    if missing_flags:
        message = (
            f"The workload {workload.name} needs variables or files that the image does not carry."
        )
        raise InputError(message, f"Pass {' '.join(missing_flags)}.")
    return Inputs(
        {name: variables[name] for name in workload.variables},
        {place: mounts[place] for place in workload.mounts},
    )


def _require_one_path_per_mount(workloads: Iterable[ReadyWorkload]) -> None:
    """Raises InputError if two workloads mount different paths at one place.

    All workloads run in one container.
    """
    mounts: dict[str, str] = {}
    for workload in workloads:
        for place, path in workload.inputs.mounts.items():
            if mounts.setdefault(place, path) != path:
                message = f"Two workloads mount different paths at {place}."
                raise InputError(message, "Give each a place of its own.")


def require_harmless_mounts(workloads: Iterable[ReadyWorkload], env: Mapping[str, str]) -> None:
    """Raises InputError if a mount would change which libraries or programs the image finds.

    The suite sees the mounts too, so no mount may supply what the image lacks.
    """
    places: list[str] = []
    for ready in workloads:
        places += ready.workload.mounts
    for variable in ("LD_LIBRARY_PATH", "PYTHONPATH", "PATH"):
        for place in places:
            if _changes_search_path(place, variable, env.get(variable, "")):
                message = f"A mount at {place} would change what the image finds on its {variable}."
                raise InputError(message, "Choose another place.")


def _changes_search_path(place: str, variable: str, search_path: str) -> bool:
    """Returns True if a mount at `place` covers a folder on a search path, or lies inside one.

    A mount inside a folder on PYTHONPATH is allowed.
    """
    mount = f"{place}/"
    for entry in search_path.split(":"):
        if not entry.startswith("/"):
            continue
        folder = entry.rstrip("/") + "/"
        if folder.startswith(mount):
            return True
        if variable != "PYTHONPATH" and mount.startswith(folder):
            return True
    return False
