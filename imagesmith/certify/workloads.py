"""Joins the workloads that an image carries with those that the user gives. Pure."""

from collections.abc import Sequence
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
    return tuple(ready.values())
