"""Releases that the tables lack. The torch table ends at 2.10 here, and the index goes on."""

import pytest

from imagesmith.frameworks.registry import recipes
from imagesmith.model.versions import numbers
from imagesmith.resolve.candidates import alternative, offer, stated
from tests import wheels
from tests.wheels import LINUX

pytestmark = pytest.mark.tools

CACHES = (
    offer.is_unlisted,
    offer._published_builds,
    alternative._release_ranks,
    alternative._rank_of,
    stated.newest_python,
)
# The CUDA and cuDNN of 2.11.0 are those of the published wheels. The later releases are made up.
TORCH = {
    "2.10.0": ("12.8", "9.10.2"),
    "2.11.0": ("13.0", "9.19.0"),
    "2.11.0+cu126": ("12.6", "9.10.2"),
    "2.11.0+cu128": ("12.8", "9.19.0"),
    "2.11.0+cu129": ("12.9", "9.17.1"),
    "2.30.0": ("13.9", "9.40.0"),
    "2.40.1": ("14.0", "10.0.1"),
}


def nvidia_wheels(folder, cuda, cudnn):
    """Publishes a CUDA runtime and a cuDNN, and returns their pins."""
    runtime = "nvidia-cuda-runtime" + ("-cu12" if cuda < "13" else "")
    pins = {runtime: f"{cuda}.1", f"nvidia-cudnn-cu{cuda[:2]}": cudnn}
    for name, version in pins.items():
        wheels.wheel(folder, name, version, tag=LINUX)
    return [f"{name}=={version}" for name, version in pins.items()]


@pytest.fixture(scope="module", autouse=True)
def _packages(_served_index, tmp_path_factory):
    root = tmp_path_factory.mktemp("new")
    folders = {"new": root / "pypi"}
    pypi = folders["new"]
    for version, libraries in TORCH.items():
        local = version.partition("+")[2]
        folder = folders.setdefault(f"torch/{local}", root / local) if local else pypi
        wheels.wheel(folder, "torch", version, requires=nvidia_wheels(pypi, *libraries))
    for name in ("pip", "numpy", "uv"):
        wheels.wheel(pypi, name, "1.0")
    wheels.wheel(pypi, "tensorflow", "2.40.0", requires=nvidia_wheels(pypi, "13.0", "9.19.0"))
    wheels.wheel(pypi, "nvidia-cudnn-cu12", "8.9.7.29", tag=LINUX)
    wheels.wheel(pypi, "jax", "0.4.23", requires=["nvidia-cudnn-cu12>=8.9"])
    for cuda, suffix in (("12.6", "-cu12"), ("13.0", "")):
        wheels.wheel(pypi, "cuda-toolkit", f"{cuda}.1")
        wheels.wheel(pypi, f"nvidia-nvjitlink{suffix}", f"{cuda}.1", tag=LINUX)
    _served_index.folders |= folders
    yield
    for name in folders:
        del _served_index.folders[name]


@pytest.fixture(autouse=True)
def _cut_table(index, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_INDEX_URL", f"{index.address()}/new")
    monkeypatch.setenv("IMAGESMITH_TORCH_INDEX_URL", f"{index.address()}/torch")
    torch = recipes()["torch"]
    rows = {version: row for version, row in torch.releases.items() if numbers(version) < (2, 11)}
    monkeypatch.setattr(torch, "releases", rows)
    for cached in CACHES:
        cached.cache_clear()
    yield
    for cached in CACHES:
        cached.cache_clear()


@pytest.mark.parametrize("matrix", ["frameworks: {torch: 2.11.0}", "pip: [torch==2.11.0]"])
def test_each_build_is_judged_by_its_own_metadata(project, uv_runs, matrix):
    fleet = "V100@535,H100@580"
    planned = project.write(matrix).plan(fleet)
    # PyPI's wheel is for CUDA 13.0. The cuDNN of the builds for 12.8 and 12.9 has dropped the V100.
    assert [cell.id for cell in planned.cells] == [
        "torch2.11.0-cuda12.6-cudnn9-py3.12-sm70",
        "torch2.11.0-cuda13.0-cudnn9-py3.12-sm90",
    ]
    assert [cell.id for cell in project.lock(fleet).cells] == [cell.id for cell in planned.cells]
    assert '"2.11.0+cu126"' in project.text
    uv_runs.clear()
    assert (project.plan(fleet), uv_runs) == (planned, [])


@pytest.mark.parametrize("matrix", ["frameworks: {torch: 2.11.0}", "pip: [torch==2.11.0]"])
def test_no_build_is_guessed_where_pytorchs_index_is_down(project, monkeypatch, matrix):
    monkeypatch.setenv("IMAGESMITH_TORCH_INDEX_URL", "http://127.0.0.1:1/whl")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    locked = project.write(matrix).lock("V100@535,H100@580")
    (excluded,) = locked.excluded
    assert "CUDA 13.0 no longer supports sm_70" in excluded.reasons[0].message
    assert excluded.reasons[-1].code == "index-unreachable"
    assert len(locked.cells) == 1 and "refusals" not in project.text


@pytest.mark.parametrize(
    ("matrix", "cell"),
    [
        ("frameworks: {torch: 2.30.0}", "torch2.30.0-cuda13.9-cudnn9"),
        ("frameworks: {torch: '2.40'}", "torch2.40.1-cuda14.0-cudnn10"),
        ("pip: [torch>2.30]\ncuda: 14", "torch2.40.1-cuda14.0-cudnn10"),
        ("frameworks: {tensorflow: 2.40.0}", "tensorflow2.40.0-cuda13.0-cudnn9"),
        ("pip: ['jax[cuda12]==0.4.23', nvidia-cudnn-cu12==8.9.7.29]", "jax0.4.23-cuda12.6-cudnn8"),
        (
            "frameworks: {jax: 0.4.23}\ncudnn: 8\npip: [nvidia-cudnn-cu12<9]",
            "jax0.4.23-cuda12.6-cudnn8",
        ),
    ],
)
def test_the_metadata_names_the_cuda_and_the_cudnn(project, matrix, cell):
    locked = project.write(matrix).lock()
    assert [each.id for each in locked.cells] == [f"{cell}-py3.12-sm80"]
    assert "unknown" in [warning.code for warning in locked.warnings[f"{cell}-py3.12-sm80"]]


@pytest.mark.parametrize("version", ["2.30.0", "2.40.1"])
def test_a_new_cuda_is_not_planned_for_a_driver_that_came_before_its_major(project, version):
    (excluded,) = project.write(f"frameworks: {{torch: {version}}}").plan("A100@535").excluded
    assert excluded.reasons[0].code == "driver-too-old"


def test_an_open_version_stays_with_the_listed_releases(project):
    (cell,) = project.write("pip: [torch]").plan().cells
    assert (cell.framework_version, cell.chosen[0].newest) == ("2.10.0", "2.40.1")


def test_a_release_that_does_not_exist_is_an_error(project):
    planned = project.write("frameworks: {torch: 2.19.0}\npython: 3.12").plan()
    assert (planned.cells, planned.errors[0].findings[0].code) == ((), "unresolvable")


def test_a_pin_of_one_build_reads_only_that_build(project, uv_runs):
    (cell,) = project.write("pip: [torch==2.11.0+cu129]").plan().cells
    assert cell.id == "torch2.11.0-cuda12.9-cudnn9-py3.12-sm80"
    assert ["torch===2.11.0"] not in uv_runs
    assert project.plan(70).excluded[0].reasons[0].code == "arch-dropped"


def test_a_wheel_in_a_wheelhouse_is_read_too(project, tmp_path):
    house = tmp_path / "house"
    wheels.wheel(house, "torch", "2.11.0", requires=nvidia_wheels(house, *TORCH["2.11.0"]))
    wheels.wheel(house, "numpy", "1.0")
    locked = project.write("frameworks: torch").lock(wheelhouse=house)
    assert [cell.id for cell in locked.cells] == ["torch2.11.0-cuda13.0-cudnn9-py3.12-sm80"]
    assert project.lock(wheelhouse=house, locked=True) == locked


def test_a_limit_that_a_framework_gains_outdates_only_a_lock_that_breaks_it(project, monkeypatch):
    assert project.write("frameworks: {torch: 2.10.0}").versions()["numpy"] == "1.0"
    monkeypatch.setattr(recipes()["torch"], "limits", lambda build: ["numpy<2"])
    assert project.versions(locked=True)["numpy"] == "1.0"
    monkeypatch.setattr(recipes()["torch"], "limits", lambda build: ["numpy<1"])
    assert project.refusal(locked=True).code == "lock-outdated"
    assert "numpy<1" in project.refusal().message
