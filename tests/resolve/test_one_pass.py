"""`plan` shows what `lock` stores, and a current lock needs no run of uv."""

import json
from dataclasses import replace

import pytest

from imagesmith import api
from imagesmith.frameworks.registry import recipes
from imagesmith.gpu.discovery import Host
from imagesmith.workflows import selection
from tests import wheels
from tests.cli_runner import imagesmith
from tests.wheels import LINUX

pytestmark = pytest.mark.tools


@pytest.fixture(scope="module", autouse=True)
def _packages(_served_index, tmp_path_factory):
    folder = _served_index.folders["one-pass"] = tmp_path_factory.mktemp("one-pass")
    for name, version in (("pip", "1.0"), ("numpy", "1.0"), ("numpy", "2.5"), ("fussy", "1.0")):
        wheels.wheel(folder, name, version)
    wheels.wheel(folder, "fussy", "2.0", requires=["numpy<2"])
    wheels.wheel(folder, "uv", "0.99")
    runtimes = {
        "2.10.0": "nvidia-cuda-runtime-cu12==12.8.90",
        "2.11.0": "nvidia-cuda-runtime==13.0.1",
    }
    for torch, runtime in runtimes.items():
        wheels.wheel(folder, *runtime.split("=="), tag=LINUX)
        wheels.wheel(folder, "torch", torch, requires=[runtime])
        wheels.wheel(folder, "torchvision", f"0.{torch}", requires=[f"torch=={torch}", "numpy"])
    wheels.wheel(folder, "vllm", "0.19.0", requires=["torch==2.10.0"], tag=LINUX)
    wheels.wheel(folder, "vllm", "0.26.0", requires=["torch==2.11.0"], tag=LINUX)
    yield
    del _served_index.folders["one-pass"]


@pytest.fixture(autouse=True)
def _their_index(index, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_INDEX_URL", f"{index.address()}/one-pass")


def _without_doubts(warnings):
    """Drops the note about unread wheels, which `lock` reads."""
    return tuple(w for w in warnings if (w.code, w.severity) != ("unknown", "note"))


def versions(chosen):
    return {package.name: package.version for package in chosen}


@pytest.mark.parametrize(
    "matrix", ["pip: [fussy, torch]", "pip: [fussy]\nframeworks: {torch: 2.11.0}"]
)
def test_the_numpy_that_we_add_pushes_no_package_back(project, matrix):
    (cell,) = project.write(matrix).plan().cells
    locked = project.versions()
    assert (locked["fussy"], locked["numpy"]) == ("2.0", "1.0")
    assert versions(cell.chosen).items() <= locked.items()


def test_that_also_holds_when_only_the_choice_is_locked(project):
    project.write("pip: [fussy, torch]").lock()
    lock = json.loads(project.text)
    (project.folder / "imagesmith.lock").write_text(json.dumps(lock | {"stacks": {}}))
    assert project.versions()["fussy"] == "2.0"


def test_a_plan_shows_the_locks_versions_where_an_old_lock_disagrees_with_itself(project, uv_runs):
    project.write("pip: [fussy, torch]").lock()
    lock = json.loads(project.text)
    (stack,) = lock["stacks"].values()
    stack["packages"][0]["version"] = "1.0"
    (project.folder / "imagesmith.lock").write_text(json.dumps(lock))
    uv_runs.clear()
    assert (versions(project.plan().cells[0].chosen)["fussy"], uv_runs) == ("1.0", [])


def test_torch_with_torchvision_takes_three_runs_for_any_number_of_gpus(project, uv_runs):
    assert len(project.write("pip: [torch, torchvision]").lock([80, 86, 90]).cells) == 3
    assert len([run for run in uv_runs if run != ["uv>=0.12"]]) == 3  # the image gets a uv too


@pytest.mark.parametrize(
    "matrix",
    [
        "pip: [torch==2.11.0, torchvision==0.2.10.0]\npython: 3.12",
        "pip: [torchvision==0.2.10.0]\nframeworks: {torch: 2.11.0}",
        "pip: [absent]\npython: 3.12",
    ],
)
def test_packages_that_conflict_are_an_error(project, matrix):
    planned = project.write(matrix).plan()
    assert planned.cells == () and planned.errors == project.lock().errors
    assert planned.errors[0].findings[0].code == "unresolvable"


def test_one_conflict_fails_the_whole_plan(matrix, own_record):
    path = matrix("frameworks: {torch: [2.10.0, 2.11.0]}\npip: [torchvision==0.2.10.0]\narch: 80")
    ran = imagesmith("plan", "--matrix", path)
    assert (ran.code, "1 to build, 0 excluded, 1 with errors." in ran.out) == (1, True)
    ran = imagesmith("plan", "--matrix", path, "--format", "github")
    assert (ran.code, ran.out) == (1, "")


@pytest.mark.parametrize(
    ("matrix", "arch", "images"),
    [
        ("pip: [vllm]\ncombine: fewest", "A100@535,H100@580", {("80", "90")}),
        # The tables suggest one image, and only the index shows that the A100 can have none.
        ("pip: [vllm==0.26.0]\ncombine: fewest", "A100@535,L4@580,H100@580", {("89", "90")}),
        ("pip: [vllm==0.26.0]", "A100@535,H100@580", {("90",)}),
        ("pip: [vllm]\nexclude: [{arch: 80}]", "80,90", {("90",)}),
    ],
)
def test_a_current_lock_takes_no_run(project, uv_runs, matrix, arch, images):
    planned = project.write(matrix).plan(arch)
    assert {cell.image_archs for cell in planned.cells} == images
    first = project.lock(arch)
    text = project.text
    uv_runs.clear()
    read = [replace(cell, warnings=_without_doubts(cell.warnings)) for cell in planned.cells]
    assert project.plan(arch) == replace(planned, cells=tuple(read))
    assert project.lock(arch) == project.lock(arch, locked=True) == first
    assert (uv_runs, first.errors, project.text) == ([], (), text)


def test_a_lock_made_for_this_hosts_driver_takes_no_run(project, uv_runs, monkeypatch):
    gpu = type("Gpu", (), {"arch": 80, "driver": "535.104"})
    monkeypatch.setattr(selection, "find_gpus", lambda: Host(gpus=(gpu,)))
    first = project.write("pip: [vllm]").lock()
    assert versions(*first.chosen.values()) == {"vllm": "0.19.0"}
    uv_runs.clear()
    assert project.lock() == project.lock(locked=True) == first
    assert uv_runs == []


def test_a_locked_refusal_ends_with_the_files_that_it_was_for(project):
    arch = "A100@535,H100@580"
    assert project.write("pip: [vllm==0.26.0]").lock(arch).excluded
    assert not project.write("pip: [vllm]").lock(arch).excluded
    assert "refusals" not in json.loads(project.text)


def test_a_plain_plan_asks_no_index(own_record, uv_runs):
    assert api.plan("all", arch="80,90", combine="fewest").cells and uv_runs == []


def test_a_named_framework_with_packages_is_planned_with_no_network(project, no_index):
    planned = project.write("frameworks: {torch: [2.10.0, 2.11.0]}\npip: [fussy]").plan()
    assert [cell.warnings[-1].code for cell in planned.cells] == ["index-unreachable"] * 2
    assert planned.errors == ()


def test_a_pin_that_holds_torch_is_refused_with_its_own_nearest_release(project):
    remedy = project.write("pip: [vllm==0.26.0]").refusal(arch="A100@535").remedy
    assert remedy.startswith("The nearest release that fits is torch 2.10.0, with vllm 0.19.0.")
    remedy = project.write("pip: [torch==2.11.0]\ncuda: 12.4").refusal().remedy
    assert remedy.startswith("The nearest release that fits is torch 2.6.0.")


@pytest.mark.parametrize(("asked", "newest"), [("torch", None), ("torch, numpy", "2.5")])
def test_a_bound_that_a_framework_sets_is_announced(project, monkeypatch, asked, newest):
    monkeypatch.setattr(recipes()["torch"], "limits", lambda build: ["numpy<2"])
    (chosen,) = project.write(f"pip: [{asked}]").lock().chosen.values()
    (numpy,) = [package for package in chosen if package.name == "numpy"]
    assert (numpy.version, numpy.newest) == (project.versions()["numpy"], newest) == ("1.0", newest)
    assert numpy.why.startswith("torch 2.11.0 needs numpy<2")
