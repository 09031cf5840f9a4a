"""conda's solve takes the newest release whose GPU code runs, with the scan as its judge."""

import json
import shutil

import pytest

from imagesmith import api
from imagesmith._util import paths
from imagesmith.resolve.lockfile import Lock, read_lock, write_lock
from imagesmith.resolve.wheelhouse import CONDA_LIST
from tests.conda.channel import SITE, distribution, package
from tests.conda.conftest import locked_conda
from tests.scan.made import library

pytestmark = [pytest.mark.tools, pytest.mark.usefixtures("channels")]

CUDA_12 = ["cuda-version >=12,<13"]


@pytest.fixture(scope="module", autouse=True)
def _published(_channels):
    def kernels(name, version, targets, build="cuda12", depends=CUDA_12, **more):
        files = {f"lib/lib{name}.so": library(targets)}
        package(_channels / "code", name, version, build, depends, files, **more)

    for minor in range(16):  # 1.4 gains sm_90, and 1.11 drops sm_70
        targets = ["70"] * (minor <= 10) + ["80"] + ["90"] * (minor >= 4)
        kernels("mover", f"1.{minor}", " ".join(targets), build_number=1)
        package(_channels / "code", "mover", f"1.{minor}", "cpu")
        package(_channels / "code", "rider", f"5.{minor}", depends=[f"mover 1.{minor}.*"])
    kernels("twin", "1.0", "80 90", "cuda13", ["cuda-version >=13,<14"], build_number=1)
    kernels("twin", "2.0", "90", "cuda13", ["cuda-version >=13,<14"], build_number=1)
    kernels("twin", "2.0", "80 90")
    kernels("stale", "1.0", "80", "cuda11", ["cuda-version >=11,<12"], build_number=1)
    kernels("stale", "1.0", "80 100")
    files = distribution("lazy", "1.0", site=SITE) | {f"{SITE}/lazy/_C.so": library("80 ptx80")}
    package(_channels / "code", "py-lazy", "1.0", "cuda12", CUDA_12, files)


def asking(project, specs, matrix=""):
    text = f"channels: [code, conda-forge]\ndependencies: [{specs}]"
    return project.write(f"project: .\n{matrix}", {"environment.yml": text})


@pytest.mark.parametrize(
    ("spec", "passed_over"),
    [("mover", {"mover": "1.15"}), ("rider", {"rider": "5.15", "mover": "1.15"})],
)
def test_the_newest_release_that_runs_is_locked(project, index, monkeypatch, spec, passed_over):
    monkeypatch.setattr("imagesmith.builder.renderer.Renderer.lock_system", lambda *_, **__: None)
    assert "mover-1.10-cuda12" in locked_conda(asking(project, spec), arch=70)
    downloads = [path for path in index.requests if "/mover-" in path]
    assert len(set(downloads)) == len(downloads) <= 6
    kept = [path.name for path in paths.cache_dir().glob("fetched/files/*/mover-*")]
    assert kept == ["mover-1.10-cuda12.tar.bz2"]

    index.requests.clear()
    (chosen,) = project.lock(arch=70, locked=True).chosen.values()
    assert {package.name: package.newest for package in chosen} == passed_over
    assert all("no machine code for sm_70" in package.why for package in chosen)
    assert not index.requests
    assert api.scan(project.folder / "imagesmith.lock", arch=70).verdict == "native"


def test_gpus_share_an_environment_only_where_it_runs_on_them(project):
    asking(project, "twin").lock(arch=90)
    project.lock(arch=[80, 86])
    builds = []
    for environment in json.loads(project.text)["environments"].values():
        builds.append(environment["packages"][-1]["name"])
    assert builds == ["twin-2.0-cuda13.tar.bz2", "twin-2.0-cuda12.tar.bz2"]
    assert len(project.lock(arch=[80, 86, 90], locked=True).cells) == 3


@pytest.mark.parametrize(
    ("spec", "arch", "remedy"),
    [
        ("mover=1.14", 70, "Use mover 1.10=cuda12, the nearest release that runs natively"),
        ("mover<1.3", 90, "Use mover 1.4=cuda12, the nearest release that runs natively"),
        ("mover", 60, "No build of mover in its channel runs natively on sm_60"),
    ],
)
def test_a_refusal_names_the_nearest_release_and_takes_no_cpu_build(project, spec, arch, remedy):
    for is_frozen in (False, True):
        (excluded,) = asking(project, spec).lock(arch=[80, arch], locked=is_frozen).excluded
        (reason,) = excluded.reasons
        assert reason.code == "arch-not-built" and reason.remedy.startswith(remedy)


def test_a_build_whose_cuda_predates_the_gpu_gives_way_to_a_later_one(project):
    cells = asking(project, "stale").lock(arch=[80, 100]).cells
    assert [cell.id.partition("-")[0] for cell in cells] == ["cuda11.8", "cuda12.9"]
    assert project.lock(arch=[80, 100], locked=True).cells == cells


def test_a_wheelhouse_gives_each_gpu_its_own_release(project, channels, tmp_path):
    house = tmp_path / "house"
    asking(project, "twin").lock(arch=[80, 90])
    lock = read_lock(project.folder / "imagesmith.lock")
    (project.folder / "imagesmith.lock").unlink()
    house.mkdir()
    write_lock(house / CONDA_LIST, Lock(environments=lock.environments))
    for file in channels.glob("*/linux-64/*.tar.bz2"):
        shutil.copy(file, house)
    cells = project.plan(arch=[80, 90], wheelhouse=house).cells
    assert [cell.id.partition("-")[0] for cell in cells] == ["cuda12.9", "cuda13.0"]


def test_an_explicit_list_is_refused_and_not_changed(project):
    names = ["conda-forge/linux-64/cuda-version-12.4-0", "code/linux-64/mover-1.14-cuda12"]
    lines = [f"https://conda.anaconda.org/{name}.tar.bz2" for name in names]
    project.write("project: .", {"spec-file.txt": "\n".join(["@EXPLICIT", *lines])})
    assert project.refusal(arch=70).remedy.startswith("Use mover 1.10=cuda12")
    assert "mover-1.14-cuda12" in locked_conda(project, arch=80)


def test_the_waiver_of_the_jit_has_the_name_that_the_scan_uses(project):
    reason = asking(project, "py-lazy").refusal(arch=90)
    assert reason.code == "ptx-jit" and "`waive: [jit:lazy]`" in reason.remedy
    waived = asking(project, "py-lazy", "waive: [jit:lazy]")
    assert "py-lazy-1.0-cuda12" in locked_conda(waived, arch=90)


def test_plan_downloads_nothing_and_is_sure_of_what_has_been_read(project):
    (cell,) = asking(project, "mover").plan(arch=70).cells
    assert [warning.message[:12] for warning in cell.warnings] == ["Unconfirmed:"]
    assert not list(paths.cache_dir().glob("fetched/files/*"))
    project.lock(arch=70)
    (project.folder / "imagesmith.lock").unlink()
    (cell,) = project.plan(arch=70).cells
    assert (cell.chosen[0].version, cell.warnings) == ("1.10", ())
