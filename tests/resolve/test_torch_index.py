"""What a project that names PyTorch's index gets from it. pip and uv are the judges."""

import pytest

from tests import wheels
from tests.resolve.judges import chosen_by_pip, installed_by, locked, restore_uv_lock

pytestmark = pytest.mark.tools

OFFICIAL = "https://download.pytorch.org/whl"
HEAD = "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.10'\n"
RUNTIME = "nvidia-cuda-runtime-cu12"
NIGHTLY = "2.17.0.dev20261201+cu126"


@pytest.fixture
def served(index, tmp_path, monkeypatch):
    """Serves PyTorch's folders under a name that shows it, with builds of `codec` and `gemm`."""
    public = index.folders["simple"]
    for name in ("codec", "gemm", "common"):
        wheels.wheel(public, name, "1.0")
    wheels.wheel(public, "codec", "0.5")
    wheels.wheel(public, "recsys", "1.0", requires=["gemm"])
    folders = {name: tmp_path / name for name in ("cu126", "cu130", "cpu", "nightly/cu126")}
    for name, folder in folders.items():
        monkeypatch.setitem(index.folders, f"pytorch/whl/{name}", folder)
        wheels.wheel(folder, "common", "0.1")
        local = name.removeprefix("nightly/")
        version = "1.1.dev1" if "nightly" in name else "1.0"
        wheels.wheel(folder, "codec", f"{version}+{local}")
        wheels.wheel(folder, "gemm", f"{version}+{local}")
    wheels.torch_wheel(folders["cu126"], "2.11.0+cu126", "12.6", [f"{RUNTIME}==12.6.77"])
    wheels.wheel(folders["cu126"], "only-there", "1.0")
    needs = [f"{RUNTIME}==12.6.77", "pytorch-triton==3.6.0+git1a"]
    wheels.torch_wheel(folders["nightly/cu126"], NIGHTLY, "12.6", needs)
    wheels.wheel(folders["nightly/cu126"], "pytorch-triton", "3.6.0+git1a")
    wheels.wheel(folders["nightly/cu126"], RUNTIME, "12.6.77", tag=wheels.LINUX)
    address = f"{index.address()}/pytorch/whl"
    monkeypatch.setenv("IMAGESMITH_TORCH_INDEX_URL", address)
    return address


def without_ours(versions):
    return {name: version for name, version in versions.items() if name != "numpy"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "--extra-index-url URL/cu126\ntorch==2.11.0\ncodec\nrecsys\ncommon\nonly-there",
            {"codec": "1.0+cu126", "gemm": "1.0+cu126", "common": "1.0", "only-there": "1.0"},
        ),
        ("--extra-index-url URL/cu126\ncodec==0.5\ngemm", {"codec": "0.5", "gemm": "1.0+cu126"}),
        ("-i URL/cu126\ncodec\ncommon", {"codec": "1.0+cu126", "common": "0.1"}),
        ("--extra-index-url URL/nightly/cu126\ncodec", {"codec": "1.0"}),
        (
            "--pre\n--extra-index-url URL/nightly/cu126\ntorch\ncodec\ncommon",
            {"torch": NIGHTLY, "codec": "1.1.dev1+cu126", "common": "1.0"},
        ),
        (f"--extra-index-url URL/nightly/cu126\ntorch=={NIGHTLY}", {"torch": NIGHTLY}),
        ("--pre\n-i URL/nightly/cu126\ntorch", {"torch": NIGHTLY}),
    ],
)
def test_a_requirements_file(project, served, index, text, expected):
    project.write("project: .", {"requirements.txt": text.replace("URL", served)})
    by_pip = chosen_by_pip(project, index)
    project.write("project: .", {"requirements.txt": text.replace("URL", OFFICIAL)})
    assert without_ours(locked(project)) == by_pip
    assert expected.items() <= by_pip.items()
    assert locked(project, locked=True).items() >= by_pip.items()


def named(**folders):
    text = "[tool.uv.sources]\n"
    for package in folders:
        text += f"{package} = {{index = '{package}'}}\n"
    for package, folder in folders.items():
        text += f"[[tool.uv.index]]\nname = '{package}'\nurl = 'URL/{folder}'\nexplicit = true\n"
    return text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (named(codec="cpu", torch="cu126"), {"codec": "1.0+cpu", "torch": "2.11.0+cu126"}),
        (
            "[tool.uv]\noverride-dependencies = ['torch==2.11.0']\n" + named(torch="cu126"),
            {"codec": "1.0", "torch": "2.11.0+cu126"},
        ),
        (named(codec="cu126"), {"codec": "1.0+cu126", "torch": "2.11.0"}),
        (named(codec="cpu"), {"codec": "1.0+cpu", "torch": "2.11.0"}),
        ("[[tool.uv.index]]\nurl = 'URL/cu126'", {"codec": "1.0+cu126", "common": "0.1"}),
        ("[[tool.uv.index]]\nurl = 'URL/nightly/cu126'", {"torch": NIGHTLY}),
    ],
)
def test_a_uv_project(project, served, uv, text, expected):
    torch = "torch" if "nightly" in text else "torch==2.11.0"
    text = f"{HEAD}dependencies = ['codec', '{torch}', 'common']\n{text}"
    project.write("project: .", {"pyproject.toml": text.replace("URL", served)})
    by_uv = installed_by(uv, project)
    assert without_ours(locked(project)) == by_uv
    assert expected.items() <= by_uv.items()
    restore_uv_lock(project)
    assert without_ours(locked(project, upgrade=True)) == by_uv


def test_the_matrixs_cuda_moves_every_build(project, served):
    text = f"--extra-index-url {OFFICIAL}/cu126\ntorch==2.11.0\ncodec"
    versions = locked(project.write("project: .\ncuda: '13.0'", {"requirements.txt": text}))
    assert (versions["torch"], versions["codec"]) == ("2.11.0", "1.0+cu130")


def test_an_index_that_cannot_be_read_is_not_passed_over(project, served, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_TORCH_INDEX_URL", "http://127.0.0.1:1/whl")
    project.write("project: .", {"requirements.txt": f"--extra-index-url {OFFICIAL}/cu130\ncodec"})
    assert project.refusal().code == "index-unreachable"
