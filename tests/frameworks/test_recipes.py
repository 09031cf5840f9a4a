"""Planning Jittor, TVM and ThrustRTC, several frameworks or archs in one image, and arm64."""

import pytest

from imagesmith.compat.tables import table
from imagesmith.config.matrix import Matrix
from imagesmith.frameworks.registry import recipes
from imagesmith.model.labels import Origin, cell_labels, read_origin
from imagesmith.plan.base_image import assume_base
from imagesmith.resolve.resolver import make_plan
from imagesmith.store.tags import build_tag
from tests.cli_runner import codes, imagesmith
from tests.suite.checks import checks_for


def plan(base=None, **keys):
    return make_plan(Matrix.model_validate({"arch": "80", **keys}), assume_base(base))


def reasons(planned):
    assert not planned.cells
    return [reason.code for reason in planned.excluded[0].reasons]


def test_all_holds_every_framework_and_each_has_checks_and_a_matrix():
    cells = imagesmith("plan", "--matrix", "all", "--arch", 80, "--json").json["cells"]
    assert {cell["framework"] for cell in cells} == set(recipes())
    for name in set(recipes()) - {"torch", "cupy"}:
        ran = imagesmith("plan", "--matrix", name, "--arch", 80, "--json")
        assert [cell["framework"] for cell in ran.json["cells"]] == [name]


def test_every_known_bug_is_tied_to_a_check():
    for row in table("bugs")["bugs"]:
        assert row["check"] in [check.name for check in checks_for(row["framework"])]


@pytest.mark.parametrize("release", ["1.12.0", "1.12.1", "1.13.1"])
def test_no_build_of_a_release_with_a_topk_bug_goes_unremarked(release):
    (warning,) = plan(frameworks={"torch": release}, arch="86").cells[0].warnings
    assert "may have a known bug" in warning.message


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ({"cuda": "10.2", "base": "nvidia/cuda:10.2-cudnn8-devel-ubuntu18.04"}, "toolkit-too-old"),
        ({"cuda": "10.2"}, "toolkit-too-old"),
        ({"cuda": "13.0"}, "library-mismatch"),
        ({"cudnn": "9"}, "no-such-build"),
        ({"arch": "120", "cuda": "12.8"}, "arch-not-built"),
        ({"cuda": "11.8"}, "library-missing"),
        ({"cuda": "12.2", "base": "ubuntu:24.04"}, "host-compiler"),
        ({"python": "3.13"}, "python-unsupported"),
    ],
)
def test_jittor_is_refused(keys, code):
    assert reasons(plan(frameworks="jittor", **keys))[0] == code


def test_jittor_takes_a_toolkit_that_fits_the_driver_or_the_base():
    assert plan(frameworks="jittor").cells[0].id == "jittor1.3.11-cuda12.4-cudnn8-py3.12-sm80"
    assert plan(frameworks="jittor", driver="535").cells[0].axes.cuda == "12.2"
    devel = "nvidia/cuda:11.8.0-cudnn8-devel-ubuntu22.04"
    assert plan(devel, frameworks="jittor").cells[0].axes.cuda == "11.8"


def test_thrustrtc_needs_the_driver_of_its_nvrtc():
    assert plan(frameworks="thrustrtc", cuda="12.8").cells[0].driver_floor == "570.26"
    assert plan(frameworks="cupy", cuda="12.8").cells[0].driver_floor == "525.60.13"
    assert reasons(plan(frameworks="thrustrtc", cuda="12.8", driver="535")) == ["driver-too-old"]
    assert plan(frameworks="thrustrtc", driver="535").cells[0].axes.cuda == "12.2"


def test_frameworks_in_one_image_agree_on_cuda():
    (cell,) = plan(frameworks={"torch": "2.11.0", "cupy": ""}, combine="frameworks").cells
    assert cell.id == "torch2.11.0-cupy14.2.0-cuda13.0-cudnn9-py3.12-sm80"
    assert read_origin(cell_labels("m", cell.axes)) == Origin("m", cell.axes)
    (cell,) = plan(frameworks=["torch", "jittor"], combine="frameworks").cells
    assert cell.id == "torch2.3.1-jittor1.3.11-cuda12.1-cudnn8-py3.12-sm80"
    assert reasons(plan(frameworks=["jittor", "tvm"], combine="frameworks")) == ["library-mismatch"]


def test_one_build_must_serve_every_arch_of_an_image():
    volta, hopper = plan(frameworks="torch", arch=["70", "90"], combine="arch").cells
    assert volta.axes.image == hopper.axes.image and volta.axes.cuda.startswith("12.")
    assert (volta.id[-4:], hopper.id[-4:]) == ("sm70", "sm90")
    assert not plan(frameworks={"torch": "2.16"}, arch=["70", "90"], combine="arch").cells
    assert reasons(plan(frameworks="tvm", arch=["80", "90"], combine="arch")) == ["arch-undetected"]


def test_long_names_stay_apart_within_a_tags_length():
    frameworks = ["torch", "cupy", "jax", "tvm", "thrustrtc"]
    cells = plan(frameworks=frameworks, combine="frameworks", python=["3.12", "3.13"]).cells
    tags = {build_tag("m" * 50, cell.axes).partition(":")[2] for cell in cells}
    assert len(tags) == 2 and max(map(len, tags)) == 128


def test_grace():
    flags = ["--matrix", "all", "--arch", "GH200", "--platform", "linux/arm64", "--json"]
    found = imagesmith("plan", *flags).json
    assert {cell["platform"] for cell in found["cells"]} == {"linux/arm64"}
    assert found["cells"][0]["id"].endswith("-py3.12-arm64-sm90")
    refused = {out["framework"]: codes(out, "reasons") for out in found["excluded"]}
    assert refused["jittor"] == refused["thrustrtc"] == ["platform-unsupported"]
