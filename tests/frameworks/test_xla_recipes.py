import json

import pytest

from imagesmith.cli.main import main
from imagesmith.compat.toolkits import against_cudnn, known_toolkits
from imagesmith.frameworks.recipe import Wheel
from imagesmith.frameworks.registry import recipes

JAX, TENSORFLOW = recipes()["jax"], recipes()["tensorflow"]
GUESSED = ["unknown", "index-unreachable"]  # the warnings for an unlisted release with no network


@pytest.fixture
def plan(capsys, tmp_path, monkeypatch, no_index):
    monkeypatch.chdir(tmp_path)

    def run(flags):
        main(["plan", "--json", *flags.split()])
        return json.loads(capsys.readouterr().out)

    return run


def build_of(recipe, version, cuda):
    return next(build for build in recipe.builds(version, cuda) if build.cuda == cuda)


@pytest.mark.parametrize(
    ("flags", "cell", "warnings"),
    [
        ("jax==0.11.2 --arch 90", "jax0.11.2-cuda13.0-cudnn9-py3.12-sm90", []),
        ("jax --arch 90 --driver 580", "jax0.12.1-cuda13.0-cudnn9-py3.12-sm90", []),
        ("jax --arch 80 --driver 570", "jax0.12.1-cuda12.8-cudnn9-py3.12-sm80", []),
        ("jax --arch V100", "jax0.12.1-cuda12.6-cudnn9-py3.12-sm70", []),
        ("jax --arch 80 --python 3.10", "jax0.6.2-cuda12.8-cudnn9-py3.10-sm80", []),
        ("jax==0.9.0.1 --arch 80", "jax0.9.0.1-cuda13.0-cudnn9-py3.12-sm80", []),
        ("jax==0.13 --arch 90 --cuda 13.0", "jax0.13.0-cuda13.0-cudnn9-py3.12-sm90", GUESSED),
        ("tf --arch 80", "tensorflow2.22.0-cuda12.9-cudnn9-py3.12-sm80", []),
        ("tf --arch 86 --driver 555", "tensorflow2.22.0-cuda12.5-cudnn9-py3.12-sm86", []),
        ("tf --arch V100", "tensorflow2.22.0-cuda12.6-cudnn9-py3.12-sm70", []),
        ("tf --arch 52", "tensorflow2.16.2-cuda12.3-cudnn8-py3.12-sm52", []),
        ("tf --arch 90", "tensorflow2.22.0-cuda12.9-cudnn9-py3.12-sm90", ["ptx-jit"]),
        ("tf --arch 120", "tensorflow2.22.0-cuda12.9-cudnn9-py3.12-sm120", ["ptx-jit"]),
        ("tf==2.15 --arch 80", "tensorflow2.15.1-cuda12.2-cudnn8-py3.11-sm80", ["ptx-jit"]),
        (
            "tf==2.23 --arch 80 --cuda 13.0",
            "tensorflow2.23.0-cuda13.0-cudnn9-py3.12-sm80",
            GUESSED,
        ),
    ],
)
def test_plans(plan, flags, cell, warnings):
    (found,) = plan(f"--framework {flags}")["cells"]
    assert (found["id"], [warning["code"] for warning in found["warnings"]]) == (cell, warnings)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("jax==0.5.3 --arch 120", "arch-not-built"),
        ("jax --arch 70 --cuda 13.0", "arch-dropped"),
        ("jax --arch 70 --cuda 12.9", "arch-dropped"),
        ("jax --arch 121 --cuda 12.8", "toolkit-too-old"),
        ("jax --arch 80 --cuda 12.4", "no-such-build"),
        ("jax==0.6.1 --arch 80 --cuda 12.9", "no-such-build"),
        ("tf==2.19 --arch 120", "toolkit-too-old"),
        ("tf==2.22 --arch 52", "arch-not-built"),
        ("tf==2.22 --arch 80 --cuda 13.0", "no-such-build"),
    ],
)
def test_refuses(plan, flags, reason):
    planned = plan(f"--framework {flags}")
    assert not planned["cells"]
    assert reason in [finding["code"] for finding in planned["excluded"][0]["reasons"]]


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_bundled_matrix(plan, name):
    assert [cell["framework"] for cell in plan(f"--matrix {name} --arch 80")["cells"]] == [name]


@pytest.mark.parametrize("recipe", [JAX, TENSORFLOW], ids=lambda recipe: recipe.name)
def test_every_release_has_builds_that_agree_with_the_tables(recipe):
    for version in recipe.releases:
        builds = recipe.builds(version)
        assert len({build.cuda for build in builds}) == len(builds) > 0
        for build in builds:
            assert build.cuda in known_toolkits()
            assert against_cudnn(build.cuda, build.cudnn, 75) is None


def test_the_compilers_are_held_to_the_toolkit():
    assert JAX.requirements(build_of(JAX, "0.11.2", "13.0")) == [
        "jax[cuda13]==0.11.2",
        "cuda-toolkit[crt,cublas,cudart,cufft,cupti,cusolver,cusparse,nvcc,nvrtc,nvvm]==13.0.*",
        "nvidia-nvjitlink==13.0.*",
    ]
    by_name = TENSORFLOW.requirements(build_of(TENSORFLOW, "2.22.0", "12.5"))
    assert "nvidia-cuda-nvcc-cu12==12.5.82" in by_name
    assert TENSORFLOW.requirements(TENSORFLOW.builds("2.19.1")[0]) == [
        "tensorflow[and-cuda]==2.19.1"
    ]


@pytest.mark.parametrize(("recipe", "version"), [(JAX, "0.12.1"), (TENSORFLOW, "2.22.0")])
def test_the_toolkit_for_old_gpus_keeps_a_cudnn_that_has_them(recipe, version):
    assert "nvidia-cudnn-cu12<9.11" in recipe.requirements(build_of(recipe, version, "12.6"))
    assert "nvidia-cudnn-cu12<9.11" not in recipe.requirements(build_of(recipe, version, "12.8"))


@pytest.mark.parametrize(
    ("wheels", "offered"),
    [
        ("jax=0.11.2 jax-cuda13-plugin=0.11.2 cuda-toolkit=13.0.3.0", ["13.0"]),
        ("jax=0.5.2 jax-cuda12-plugin=0.5.1 cuda-toolkit=12.6.3", ["12.6"]),
        ("jax=0.11.2 jax-cuda12-plugin=0.11.2 cuda-toolkit=13.0.3.0", []),
        ("jax=0.11.2 jax-cuda13-plugin=0.11.1 cuda-toolkit=13.0.3.0", []),
        ("jax=0.11.2 jaxlib=0.11.2 cuda-toolkit=13.0.3.0", []),
        ("tensorflow=2.19.1 nvidia-cuda-runtime-cu12=12.5.82", ["12.5"]),
        ("tensorflow=2.22.0 nvidia-cuda-runtime-cu12=12.5.82", ["12.5"]),
        ("tensorflow=2.22.0 nvidia-cuda-runtime-cu12=12.9.79 cuda-toolkit=12.9.1", ["12.9"]),
        ("tensorflow=2.22.0 nvidia-cuda-runtime-cu12=12.9.79", []),
        ("tensorflow-cpu=2.22.0 nvidia-cuda-runtime-cu12=12.5.82", []),
    ],
)
def test_what_a_wheelhouse_can_supply(wheels, offered):
    held = [Wheel(*wheel.split("="), ("3.12",)) for wheel in wheels.split()]
    builds = [*JAX.builds_in(held), *TENSORFLOW.builds_in(held)]
    assert [(build.cuda, build.pythons) for build in builds] == [(c, ("3.12",)) for c in offered]


def test_arm64():
    assert JAX.on_arm(JAX.builds("0.11.2")[0])
    assert JAX.on_arm(JAX.builds("0.4.38")[0]) is None
    assert TENSORFLOW.on_arm(TENSORFLOW.builds("2.22.0")[0]) is None
