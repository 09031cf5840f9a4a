"""Joins the workloads that an image carries with those that the user gives. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from imagesmith.model.errors import InputError
from imagesmith.model.workload import Inputs, ReadyWorkload, Workload
from imagesmith.runners.interface import Options


def workloads_for(carried: Sequence[Workload], options: Options) -> tuple[ReadyWorkload, ...]:
    """A label only names what a workload needs, or else an image could take a host's secrets."""
    given = {each.workload: each.inputs for each in options.workloads}
    ready: dict[str, ReadyWorkload] = {}
    for workload in dict.fromkeys([*carried, *given]):
        own = given.get(workload, Inputs())
        variables = {**own.variables, **options.inputs.variables}
        mounts = {**own.mounts, **options.inputs.mounts}
        lacking = [f"--env {name}" for name in workload.variables if name not in variables]
        lacking += [f"--mount PATH:{place}" for place in workload.mounts if place not in mounts]
        if lacking:
            message = (
                f"The workload {workload.name} needs variables or files that the image does not "
                "carry."
            )
            raise InputError(message, f"Pass {' '.join(lacking)}.")
        inputs = Inputs(
            {name: variables[name] for name in workload.variables},
            {place: mounts[place] for place in workload.mounts},
        )
        name = workload.name
        while name in ready:
            name += "-again"
        ready[name] = ReadyWorkload(replace(workload, name=name), inputs)
    _require_one_path_each(ready.values())
    return tuple(ready.values())


def _require_one_path_each(workloads: Iterable[ReadyWorkload]) -> None:
    """They all run in one container."""
    mounts: dict[str, str] = {}
    for each in workloads:
        for place, path in each.inputs.mounts.items():
            if mounts.setdefault(place, path) != path:
                message = f"Two workloads mount different paths at {place}."
                raise InputError(message, "Give each a place of its own.")


def require_harmless_mounts(workloads: Iterable[ReadyWorkload], env: Mapping[str, str]) -> None:
    """The suite sees the mounts too, so none may supply what the image lacks."""
    for name in ("LD_LIBRARY_PATH", "PYTHONPATH", "PATH"):
        folders = [
            each.rstrip("/") + "/" for each in env.get(name, "").split(":") if each.startswith("/")
        ]
        for place in (f"{place}/" for each in workloads for place in each.workload.mounts):
            if any(
                folder.startswith(place) or (name != "PYTHONPATH" and place.startswith(folder))
                for folder in folders
            ):
                message = (
                    f"A mount at {place[:-1]} would change what the image finds on its {name}."
                )
                raise InputError(message, "Choose another place.")
