"""Tells which steps of a build plan the layer builder does itself, and which need an engine.

Pure.
"""

from collections.abc import Sequence
from dataclasses import replace

from imagesmith.builder import steps
from imagesmith.builder.layered.image_config import Setting
from imagesmith.builder.steps import BASE, BuildPlan, Stage, Step

CONDA_ROLES = ("python", "nvcc")  # the conda environments that go into the image
_HELPER_STAGES = ("conda", *CONDA_ROLES, "tools")


def image_steps(plan: BuildPlan) -> list[Step]:
    """Returns the steps that lead from the base to the image, without those of side stages."""
    stages_by_name = {stage.name: stage for stage in plan.stages}
    stage = plan.stages[-1]
    all_steps = list(stage.steps)
    while stage.parent != BASE:
        stage = stages_by_name[stage.parent]
        all_steps = [*stage.steps, *all_steps]
    return all_steps


def installs_only_wheels(step: Step) -> bool:
    """Returns True if the step installs Python packages, and none must be built from source."""
    if not isinstance(step, steps.InstallWheels):
        return False
    for package in step.wheels.packages:
        if not all(name.endswith(".whl") for name in package.file_names):
            return False
    return True


def needs_engine(step: Step) -> bool:
    """Returns True if the step must run in a container, so the layer builder cannot do it."""
    if isinstance(step, steps.Copy):
        return step.stage is not None and step.stage not in CONDA_ROLES
    if isinstance(step, Setting | steps.AddUser | steps.Remove):
        return False
    if isinstance(step, steps.InstallModel | steps.InstallEnvironment):
        return False
    return not installs_only_wheels(step)


def command_key(step: Step) -> str | None:
    """Returns the matrix's key that a command comes from, or None if the step is no command."""
    return step.key if isinstance(step, steps.Run) else None


def stages_for(plan: BuildPlan, step: Step, image: str) -> list[Stage]:
    """Returns the stages that an engine needs in order to run `step` on top of `image`.

    The last stage is named `before`, and is the one that the step runs on.
    """
    stages = []
    if not isinstance(step, steps.Run):
        stages += [stage for stage in plan.stages if stage.name in _HELPER_STAGES]
    if isinstance(step, steps.Copy | steps.InstallBuiltWheel) and step.stage:
        for stage in plan.stages:
            if stage.name == step.stage:
                stages.append(replace(stage, parent=image))
    stages.append(Stage("before", image, []))
    return stages


def system_stage(earlier_steps: Sequence[steps.InstallDebs]) -> Stage:
    """Returns the stage that an apt step runs on: the base, after only the earlier apt steps.

    The stage has no wheels, so apt does not wait for them, and they need not be in the engine.
    """
    return Stage("before", BASE, [steps.SetUser("root"), *earlier_steps])


def layer_name(step: Step) -> str:
    """Returns the name, for progress and logs, of the layer that an engine makes from a step."""
    match step:
        case steps.Run(key=key):
            return f"the `{key or 'run'}` commands"
        case steps.Copy(stage=stage) | steps.InstallBuiltWheel(stage=stage):
            return f"{stage or 'the wheel'}, built from source"
        case steps.InstallWheels():
            return "packages built from source"
        case steps.RunScript(name):
            return name
        case steps.InstallEnvironment():
            return "the conda environment"
        case steps.LinkToolkit():
            return "/usr/local/cuda"
        case steps.LoadExtensions():
            return "the check of the extensions"
        case _:
            return "the project's compiled packages"
