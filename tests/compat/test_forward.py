"""Forward compatibility in `plan`, in `pick` and in the verdict."""

from dataclasses import replace

import pytest

from imagesmith.certify.judge import judge
from imagesmith.compat import forward
from imagesmith.model.driver_floor import CompatDriver
from imagesmith.store.certificate import store
from tests.certify.records import captured, store_record
from tests.cli_runner import codes, imagesmith

COMPAT = CompatDriver("590.44.01", (535, 550, 580))


@pytest.mark.parametrize(
    ("driver", "arch", "model", "holds"),
    [
        ("535.104", 80, "", True),
        ("535.104", 75, "Tesla T4", True),
        ("535.104", 89, "NVIDIA L40S", True),
        ("535.104", 89, "NVIDIA GeForce RTX 4090", False),
        ("535.104", 86, "NVIDIA RTX A4000", False),
        ("535.104", 86, "", False),
        ("545.23", 80, "", False),  # a branch that it does not list
        ("595.45", 80, "", False),
        ("535.104", 100, "", False),  # that kernel module predates the GPU
        ("L4T 36.4", 87, "Orin", False),
    ],
)
def test_where_it_holds(driver, arch, model, holds):
    assert forward.takes_over(COMPAT, driver, arch, model) == holds


def test_plan_counts_on_it_for_data_centre_gpus_alone(matrix):
    text = "frameworks: torch==2.11.0\narch: [80, 86]\ndriver: 535\ncuda: 13.0\n"
    file = matrix(text + "base: nvidia/cuda:13.0.1-base-ubuntu24.04\n")
    planned = imagesmith("plan", "--matrix", file, "--json").json
    (cell,), (excluded,) = planned["cells"], planned["excluded"]
    assert cell["id"].endswith("sm80") and excluded["reasons"][0]["code"] == "driver-too-old"
    assert "forward-compatibility" in [warning["code"] for warning in cell["warnings"]]


def test_pick_takes_it_where_nothing_else_fits(own_record):
    certificate, path = store_record()
    path.unlink()
    store(certificate.model_copy(update={"compat_driver": COMPAT}))

    def pick(driver):
        return imagesmith("pick", "--gpu", "H100", "--driver", driver, "--json").json

    assert "forward-compatibility" in codes(pick("535"))
    assert "forward-compatibility" not in codes(pick("580.178"))
    assert pick("545")["certificates"] == []


def test_the_driver_that_a_matrix_asks_for_is_met_by_it():
    certificate = captured("service")
    question = certificate.question()
    question = replace(question, policy=replace(question.policy, driver="535"))
    assert judge(certificate.record, certificate.scan, question).verdict == "failed"
    scan = certificate.scan.model_copy(update={"compat_driver": COMPAT})
    judgement = judge(certificate.record, scan, question)
    assert judgement.verdict == "certified"
    assert "libcuda-compat" in [finding.code for finding in judgement.findings]


@pytest.mark.parametrize(
    ("gpus", "planned"),
    [("[T4@535, L4@550, A10G@535, V100@550]", 4), ("[L4@550, RTX4090@550]", 0), ("[T4@545]", 0)],
)
def test_plan_goes_by_the_name_of_a_gpu(matrix, gpus, planned):
    text = f"frameworks: torch==2.10.0\narch: {gpus}\ncuda: 12.8\n"
    file = matrix(text + "base: nvidia/cuda:12.8.1-base-ubuntu24.04\n")
    assert len(imagesmith("plan", "--matrix", file, "--json").json["cells"]) == planned
