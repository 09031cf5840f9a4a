import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagesmith.cli.main import main
from imagesmith.compat.archs import is_tegra, known_archs
from imagesmith.compat.toolkits import known_toolkits
from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Matrix
from imagesmith.frameworks.recipe import Wheel
from imagesmith.frameworks.registry import recipes
from imagesmith.plan.base_image import BaseImage, BasePython, assume_base
from imagesmith.resolve.candidates.planner import HostVersions
from imagesmith.resolve.resolver import Request, Resolver, make_plan
from tests.cli_runner import codes
from tests.config.test_matrix_file import EXAMPLE


@pytest.fixture
def plan(capsys, tmp_path, monkeypatch, no_index):
    monkeypatch.chdir(tmp_path)

    def run(flags):
        code = main(["plan", "--json", *flags.split()])
        return {"code": code, **json.loads(capsys.readouterr().out)}

    return run


@pytest.mark.parametrize(
    ("flags", "cell"),
    [
        ("torch --arch 80", "torch2.16.0-cuda13.2-cudnn9-py3.12-sm80"),
        ("torch --arch V100", "torch2.14.1-cuda12.6-cudnn9-py3.12-sm70"),
        ("torch --arch 37", "torch2.3.1-cuda11.8-cudnn8-py3.12-sm37"),
        ("torch --arch 80 --driver 470", "torch2.7.1-cuda11.8-cudnn9-py3.12-sm80"),
        ("torch --arch 120 --driver 575", "torch2.13.0-cuda12.9-cudnn9-py3.12-sm120"),
        ("torch --arch 80 --python 3.8", "torch2.4.1-cuda12.1-cudnn9-py3.8-sm80"),
        ("torch --arch 80 --cudnn 8", "torch2.3.1-cuda12.1-cudnn8-py3.12-sm80"),
        ("torch --arch 80 --cuda cu128", "torch2.11.0-cuda12.8-cudnn9-py3.12-sm80"),
        ("torch==2.9 --arch 80 --python latest", "torch2.9.1-cuda12.8-cudnn9-py3.14-sm80"),
        ("torch==2.9 --arch 80 --cuda latest", "torch2.9.1-cuda13.0-cudnn9-py3.12-sm80"),
        ("torch==2.1 --arch 80", "torch2.1.2-cuda12.1-cudnn8-py3.11-sm80"),
        ("torch==1.8.1 --arch 80", "torch1.8.1-cuda11.1-cudnn8-py3.9-sm80"),
        ("torch==1.12.0 --arch 86", "torch1.12.0-cuda11.3-cudnn8-py3.10-sm86"),
        ("torch==2.0.1 --arch 89", "torch2.0.1-cuda11.8-cudnn8-py3.11-sm89"),
        ("torch==1.11 --arch 70", "torch1.11.0-cuda11.5-cudnn8-py3.10-sm70"),
        ("cupy --arch 90 --cuda 13", "cupy14.2.0-cuda13.2-py3.12-sm90"),
        ("cupy --arch 80 --driver 550", "cupy14.3.0-cuda12.4-py3.12-sm80"),
        ("cupy --arch 35", "cupy13.6.0-cuda11.8-py3.12-sm35"),
    ],
)
def test_auto_and_latest(plan, flags, cell):
    assert [found["id"] for found in plan(f"--framework {flags}")["cells"]] == [cell]


@pytest.mark.parametrize(
    ("flags", "code", "alternative"),
    [
        ("torch==1.8.1 --cuda 10.2 --arch 80", "toolkit-too-old", "torch1.8.1-cuda11.1"),
        ("torch==2.11.0 --cuda 13.0 --arch 70", "arch-dropped", "torch2.11.0-cuda12.6"),
        ("torch==2.11.0 --cuda 12.8 --arch 70", "arch-not-built", "torch2.11.0-cuda12.6"),
        (
            "torch==2.11.0 --cuda 13 --arch 80 --driver 535",
            "driver-too-old",
            "torch2.11.0-cuda12.9",
        ),
        ("torch==2.11.0 --python 3.9 --arch 80", "python-unsupported", "torch2.11.0-cuda13.0"),
        ("torch==2.11.0 --cuda 13.0 --cudnn 8 --arch 80", "library-mismatch", "torch2.11.0-cuda13"),
        ("torch==2.11.0 --cuda 12.4 --arch 80", "no-such-build", "torch2.11.0-cuda13.0"),
        ("torch==1.4 --arch 70", "no-such-build", "torch1.7.0"),
        ("cupy --cuda 12.4 --arch 120", "toolkit-too-old", "cupy14.3.0-cuda12.9"),
        ("cupy --arch 120 --driver 535", "driver-too-old", "cupy14.3.0-cuda12.9"),
    ],
)
def test_exclusions_have_a_reason_and_an_alternative_that_plans(plan, flags, code, alternative):
    planned = plan(f"--framework {flags}")
    (excluded,) = planned["excluded"]
    assert (planned["code"], codes(excluded, "reasons")[0]) == (1, code)
    assert excluded["alternative"]["id"].startswith(alternative)
    assert plan(excluded["alternative"]["flags"])["cells"][0]["id"] == excluded["alternative"]["id"]


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("torch==2.19.0 --arch 80", "unknown"),
        ("torch==2.19.0 --cuda 14.0 --cudnn 10 --python 3.16 --arch 80", "unknown"),
        ("cupy==15.0.0 --arch 80", "unknown"),
        ("cupy --cuda 13.5 --arch 80", "unknown"),
        ("torch==2.14.1 --cuda 13.0 --arch 75", "arch-not-built"),
        ("torch --arch 130", "unknown"),
        ("torch==1.12.0 --cuda 11.6 --arch 86", "known-bug"),
        ("torch==1.13.0 --cuda 11.6 --arch 89", "toolkit-too-old"),
        ("torch==2.1.0 --cuda 11.8 --arch 80", "host-compiler"),
    ],
)
def test_doubts_are_warnings(plan, flags, code):
    (cell,) = plan(f"--framework {flags}")["cells"]
    assert code in codes(cell, "warnings")


def test_the_matrix_in_this_folder_with_flags_and_globs(plan, matrix):
    matrix(EXAMPLE, "imagesmith.yaml")
    whole = plan("")
    assert (len(whole["cells"]), len(whole["excluded"]), whole["schema"]) == (10, 2, 1)
    assert {cell["driver_floor"] for cell in whole["cells"]} == {"525.60.13"}
    (cell,) = plan("--arch 86 --python 3.11 --framework torch --only *2.10*")["cells"]
    assert (cell["arch"], cell["framework_version"], cell["python"]) == ("86", "2.10.0", "3.11")
    assert plan("--only nothing")["code"] == 1


@pytest.mark.parametrize(
    "flags", ["", "--arch 8", "--arch 80 --matrix none", "--arch 80 --framework caffe", "--ach 80"]
)
def test_bad_usage(plan, flags):
    planned = plan(flags)
    assert (planned["code"], planned["error"]["code"]) == (2, "bad-input")


def test_the_hosts_driver_steers_but_excludes_nothing():
    def cell(**keys):
        matrix = Matrix.model_validate({"frameworks": "torch", "arch": "80", **keys})
        request = Request(matrix, assume_base(), Extras(), host=HostVersions({80: "535.104"}))
        return Resolver(request).choose_versions().cells[0]

    assert cell().axes.cuda == "12.6"
    assert cell(driver="580").axes.cuda == "13.2"
    assert cell(cuda="13.0").warnings[0].code == "driver-too-old"


def test_a_cuda_base_and_a_wheelhouse_narrow_the_choice():
    matrix = Matrix.model_validate({"frameworks": ["torch", "cupy"], "arch": "90"})
    nvidia = assume_base("nvidia/cuda:12.8.1-cudnn-runtime-ubuntu24.04")
    assert [cell.axes.cuda for cell in make_plan(matrix, nvidia).cells] == ["12.8", "12.8"]

    base = BaseImage(
        "mine", pythons={"3.11": BasePython("/usr/bin/python3", "3.11.2", True, False)}
    )
    wheels = [Wheel("torch", "2.13.0+cpu", ()), Wheel("torch", "2.9.1+cu130", ("3.11",))]

    def offline(wheels):
        return Resolver(Request(matrix, base, Extras(), wheels)).choose_versions()

    planned = offline(wheels)
    assert [cell.id for cell in planned.cells] == ["torch2.9.1-cuda13.0-cudnn9-py3.11-sm90"]
    assert offline(wheels[:1]).excluded[0].reasons[0].code == "cpu-only-build"


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    release=st.sampled_from(
        [(n, v) for n, r in recipes().items() for v in [*r.releases, "latest"]]
    ),
    arch=st.sampled_from([arch for arch in known_archs() if arch > 35 and not is_tegra(arch)]),
    cuda=st.sampled_from(["auto", "latest", "12", *known_toolkits()]),
    python=st.sampled_from(["auto", "3.7", "3.10", "3.14"]),
    driver=st.sampled_from(["418", "470", "535", "580"]),
)
def test_every_combination_is_a_cell_or_has_a_way_out(release, arch, cuda, python, driver):
    def planned(name, version, cuda, python, driver):
        keys = {"arch": str(arch), "cuda": cuda, "python": python, "driver": driver}
        return make_plan(
            Matrix.model_validate({"frameworks": {name: version}, **keys}), assume_base()
        )

    plan = planned(*release, cuda, python, driver)
    assert len(plan.cells) + len(plan.excluded) == 1
    for cell in plan.cells:
        assert int(cell.driver_floor[:3]) <= int(driver)
    for excluded in plan.excluded:
        assert excluded.reasons
        if excluded.alternative is None:  # no release of it is for that GPU
            latest = Matrix.model_validate({"frameworks": release[0], "arch": str(arch)})
            assert not make_plan(latest, assume_base()).cells
            continue
        to, newer = excluded.alternative.axes, excluded.alternative.driver
        assert planned(
            to.framework, to.framework_version, to.cuda, to.python, newer or driver
        ).cells
