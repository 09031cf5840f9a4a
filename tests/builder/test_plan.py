"""The build plan is data, which says what a Dockerfile will."""

from pathlib import Path

from imagesmith.builder import steps
from imagesmith.builder.dockerfile import dockerfile
from imagesmith.builder.stages import plan_build
from imagesmith.config.matrix import Matrix
from imagesmith.model.labels import Origin, read_origin
from imagesmith.plan.base_image import assume_base
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import read_lock
from imagesmith.resolve.resolver import make_plan

(STACK,) = read_lock(Path(__file__).parents[1] / "stored/format-1.lock").stacks.values()


def planned(**keys):
    matrix = Matrix.model_validate({"frameworks": "torch==2.16.0", "arch": "80", **keys})
    (cell,) = make_plan(matrix, assume_base()).cells
    return cell, plan_build(cell, Pins(STACK, "3.12.1", {}, None), matrix, assume_base(), False)


def test_each_stage_comes_after_those_that_it_uses():
    known = {steps.BASE, "scratch", None}
    for stage in planned()[1].stages:
        used = [step.stage for step in stage.steps if isinstance(step, steps.Copy)]
        assert {stage.parent, *used} <= known
        known.add(stage.name)


def test_its_labels_say_what_the_cell_holds():
    cell, plan = planned(name="team")
    labels = {k: v for step in plan.steps_of(steps.SetLabels) for k, v in step.labels.items()}
    assert read_origin(labels) == Origin("team", cell.axes)


def test_a_users_text_is_quoted_only_in_the_dockerfile():
    _, plan = planned(env={"NOTE": 'a "$b"'})
    assert any(step.variables.get("NOTE") == 'a "$b"' for step in plan.steps_of(steps.SetEnv))
    assert r'NOTE="a \"\$b\""' in dockerfile(plan)
