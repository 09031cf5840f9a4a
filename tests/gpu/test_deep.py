"""`--deep`, on a healthy torch and on one with three planted faults."""

import json
from pathlib import Path

import pytest

from tests.cli_runner import imagesmith

pytestmark = pytest.mark.gpu


def test_a_healthy_image_gives_no_alarm(built, keep):
    result = keep("deep", imagesmith("certify", built["torch"]["image"], "--deep", "--json").result)
    (sweep,) = json.loads(Path(result["certificate"]).read_text())["sweeps"]
    print(len(sweep["covered"]), "covered, in", result["seconds"])
    assert result["verdict"] == "certified" and len(sweep["covered"]) > 600


def test_each_planted_fault_costs_its_operator_alone(derive, keep):
    """`vecdot` calls `vdot`."""
    result = keep(
        "deep-faults", imagesmith("certify", derive(fault="operators"), "--deep", "--json").result
    )
    failed = {check["name"] for check in result["checks"] if ".op." in check["name"]}
    assert result["verdict"] == "failed"
    assert failed == {f"torch.op.{name}" for name in ("trace", "histc", "vdot", "linalg.vecdot")}
