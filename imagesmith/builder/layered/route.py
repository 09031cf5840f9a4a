"""Reads a build plan as the layer builder needs it. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from imagesmith.builder import steps
from imagesmith.builder.layered.image_config import Setting
from imagesmith.builder.steps import BASE, BuildPlan, Stage, Step

CONDA_ROLES = ("python", "nvcc")
_HELPERS = ("conda", *CONDA_ROLES, "tools")


def image_steps(plan: BuildPlan) -> list[Step]:
    """Lists the steps that lead from the base to the image."""
    by_name = {stage.name: stage for stage in plan.stages}
    found, stage = list(plan.stages[-1].steps), plan.stages[-1]
    while stage.parent != BASE:
        stage = by_name[stage.parent]
        found[:0] = stage.steps
    return found


def is_only_wheels(step: Step) -> bool:
    if not isinstance(step, steps.InstallWheels):
        return False
    names = (name for package in step.wheels.packages for name in package.file_names)
    return all(name.endswith(".whl") for name in names)


def must_run(step: Step) -> bool:
    """Whether it takes an engine."""
    if isinstance(step, steps.Copy):
        return step.stage not in (None, *CONDA_ROLES)
    return not (is_only_wheels(step) or isinstance(step, Setting | steps.AddUser))


def stages_for(plan: BuildPlan, step: Step, image: str) -> list[Stage]:
    """Returns the stages that a step draws on, and last the one that it runs in."""
    helpers = [stage for stage in plan.stages if stage.name in _HELPERS]
    source = step.stage if isinstance(step, steps.Copy | steps.InstallBuiltWheel) else None
    own = [replace(stage, parent=image) for stage in plan.stages if source and stage.name == source]
    return [*([] if isinstance(step, steps.Run) else helpers), *own, Stage("before", image, [])]


def system_stage(earlier: Sequence[steps.InstallDebs]) -> Stage:
    """apt runs on the base alone, so that neither waits for the wheels nor needs them."""
    return Stage("before", BASE, [steps.SetUser("root"), *earlier])


def name_of(step: Step) -> str:
    match step:
        case steps.Run():
            return "the `run` commands"
        case steps.Copy(stage=stage) | steps.InstallBuiltWheel(stage=stage):
            return f"{stage or 'the wheel'}, built from source"
        case steps.InstallWheels():
            return "packages built from source"
        case steps.RunScript(name):
            return name
        case steps.LinkToolkit():
            return "/usr/local/cuda"
        case steps.LoadExtensions():
            return "the check of the extensions"
        case _:
            return "the project's compiled packages"
