"""The resolver locks the newest release whose GPU code runs, with the scan as its judge."""

import json
import re

import pytest

from imagesmith import api
from imagesmith._util import paths
from imagesmith.resolve import fetch
from imagesmith.resolve.wheel_code.rules import WheelRules
from tests.scan.made import library
from tests.wheels import LINUX, archive, pure_source, wheel

pytestmark = pytest.mark.tools
NVRTC = "nvidia-cuda-nvrtc-cu12"


def ops(folder, name, version, targets, requires=(), **options):
    files = {f"{name.replace('-', '_')}/_C.so": library(targets, **options)}
    return wheel(folder, name, version, files, requires, LINUX)


@pytest.fixture(scope="module", autouse=True)
def _published(_served_index, tmp_path_factory):
    folder = _served_index.folders["code"] = tmp_path_factory.mktemp("code")
    for name in ("pip", "uv", "tiny"):
        wheel(folder, name, "1.0")
    wheel(folder, "moving-ops", "0.1", tag=LINUX)  # for the CPU alone
    for minor in range(32):  # 1.8 gains sm_90, and 1.21 drops sm_70
        targets = ["70"] * (minor <= 20) + ["80"] + ["90"] * (minor >= 8)
        ops(folder, "moving-ops", f"1.{minor}", " ".join(targets))
    wheel(folder, "moving-app", "1.0", requires=["moving-ops"])
    for version, targets in (("1.0", "80 90"), ("2.0", "80 ptx80")):
        ops(folder, "slimmed-ops", version, targets)
    for version, targets in (("1.0", "90"), ("2.0", "80 ptx80")):
        ops(folder, "split-ops", version, targets)
    for name in ("jit-ops", "open-ops"):
        ops(folder, name, "1.0", "80 ptx80")
    archive(folder, "open_ops-1.0", pure_source("open-ops"))
    ops(folder, "driven-ops", "1.0", "75", needs=["libcudart.so.12"])
    ops(folder, "driven-ops", "2.0", "75", needs=["libcudart.so.13"])
    for cuda in ("12.2", "12.4", "12.9"):
        lib = "nvidia/cuda_nvrtc/lib"
        files = {
            f"{lib}/libnvrtc.so.12": library(soname="libnvrtc.so.12"),
            f"{lib}/libnvrtc-builtins.so.{cuda}": library(),
        }
        wheel(folder, NVRTC, f"{cuda}.1", files, tag=LINUX)
    compiler = library(needs=["libnvrtc.so.12"], imports=["nvrtcGetPTX"])
    wheel(folder, "ptx-maker", "1.0", {"ptx_maker/_C.so": compiler}, [NVRTC], LINUX)
    for name, version, targets in (("nvidia-nccl-cu12", 2, "70 80"), ("nvidia-nccl-cu13", 3, "80")):
        files = {"nvidia/nccl/lib/libnccl.so.2": library(targets, soname="libnccl.so.2")}
        wheel(folder, name, "2.0", files, tag=LINUX)
        wheel(folder, "all-reduce", f"{version}.0", requires=[name])
    wheel(folder, "all-reduce", "1.0")
    ops(folder, "forgetful-ops", "1.0", "80", needs=["libcublas.so.12"])
    cublas = {"nvidia/cublas/lib/libcublas.so.12": library("80", soname="libcublas.so.12")}
    cufft = {"nvidia/cufft/lib/libcufft.so.11": library("80 ptx80", soname="libcufft.so.11")}
    wheel(folder, "nvidia-cufft-cu12", "11.4.1", cufft, tag=LINUX)
    wheel(folder, "nvidia-cublas-cu12", "12.9.1", cublas, tag=LINUX)


@pytest.fixture(autouse=True)
def _own_index(index, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_INDEX_URL", f"{index.address()}/code")


@pytest.mark.parametrize("asked", ["moving-ops", "moving-app"])
def test_the_newest_release_that_runs_is_locked(project, asked):
    project.write(f"pip: [{asked}]")
    assert project.versions(arch=70)["moving-ops"] == "1.20"
    (chosen,) = project.lock(arch=70, locked=True).chosen.values()
    (passed_over,) = [package for package in chosen if package.newest]
    assert (passed_over.name, passed_over.newest) == ("moving-ops", "1.31")
    assert "no machine code for sm_70" in passed_over.why
    assert api.scan(project.folder / "imagesmith.lock", arch=70).verdict == "native"


def test_releases_are_bisected_and_no_wheel_is_downloaded_twice(project, index, monkeypatch):
    fetched, download = [], fetch.download_into

    def counted(out, url, name, *more):
        fetched.append(name)
        return download(out, url, name, *more)

    monkeypatch.setattr(fetch, "download_into", counted)
    project.write("pip: [moving-ops]").lock(arch=70)
    assert 2 <= len(fetched) <= 7
    kept = [path.name for path in (paths.cache_dir() / "fetched/files").glob("*/*.whl")]
    assert kept == [f"moving_ops-1.20-{LINUX}.whl"]
    project.lock(arch=70, upgrade=True)
    api.scan(project.folder / "imagesmith.lock", arch=70)  # it installs wheels as a build does
    assert len(fetched) == len(set(fetched))


def test_each_gpu_gets_its_own_release_and_one_image_a_release_for_all(project):
    def versions(**flags):
        locked = project.lock(arch=[70, 90], **flags)
        return [chosen[0].version for chosen in locked.chosen.values()]

    project.write("pip: [moving-ops]")
    assert versions() == ["1.20", "1.31"]
    assert versions(combine="arch") == ["1.20", "1.20"]


@pytest.mark.parametrize(
    ("pin", "arch", "remedy"),
    [
        ("moving-ops==1.30", 70, "Use moving-ops 1.20, the nearest release that runs natively"),
        ("moving-ops<1.5", 90, "Use moving-ops 1.8, the nearest release that runs natively"),
        ("moving-ops", 60, "No release of moving-ops for Python 3.12 runs natively on sm_60."),
        ("moving-ops", 120, "No release of moving-ops for Python 3.12 runs natively on sm_120."),
    ],
)
def test_a_refusal_names_the_nearest_release_or_says_that_there_is_none(project, pin, arch, remedy):
    reason = project.write(f"pip: ['{pin}']").refusal(arch=arch)
    assert reason.code == "arch-not-built" and reason.remedy.startswith(remedy)


def test_the_lock_of_the_projects_own_tool_is_refused_and_not_changed(project, index):
    path = index.folders["code"] / f"moving_ops-1.30-{LINUX}.whl"
    url = f"{index.address()}/code/{path.name}"
    pylock = f"""lock-version = "1.0"
created-by = "uv"
[[packages]]
name = "moving-ops"
version = "1.30"
wheels = [{{url = "{url}", hashes = {{sha256 = "{fetch.file_sha256(path)}"}}}}]
"""
    project.write("requirements: [pylock.toml]", {"pylock.toml": pylock})
    remedy = project.refusal(arch=70).remedy
    assert "moving-ops 1.20" in remedy and "does not change your project's lock" in remedy
    assert project.versions(arch=80)["moving-ops"] == "1.30"


def test_the_driver_chooses_the_release(project):
    project.write("pip: [driven-ops]")
    for driver, version, floor in (("535", "1.0", "525"), ("580", "2.0", "580")):
        (chosen,) = project.lock(arch=f"T4@{driver}").chosen.values()
        (cell,) = project.plan(arch=f"T4@{driver}").cells
        assert (chosen[0].version, cell.driver_floor[:3]) == (version, floor)


def test_a_library_that_a_wheel_links_to_and_does_not_declare_is_added(project):
    assert project.write("pip: [forgetful-ops]").packages()["nvidia-cublas-cu12"]["layer"] == "cuda"
    assert api.scan(project.folder / "imagesmith.lock", arch=80).verdict == "native"


def test_nvrtc_is_held_to_the_driver_and_its_user_is_not(project):
    assert project.write("pip: [ptx-maker]").versions(arch="T4@550")[NVRTC] == "12.4.1"


def test_a_library_that_never_fits_gives_way_to_its_twin_and_not_to_the_cpu(project):
    project.write("pip: [all-reduce]")
    assert project.versions(arch=70)["all-reduce"] == "2.0"
    assert project.refusal(arch=60).code == "arch-not-built"


@pytest.mark.parametrize(
    ("waive", "arch", "version"),
    [("[]", 90, "1.0"), ("[jit:slimmed-ops]", 90, "2.0"), ("[package:slimmed-ops]", 70, "2.0")],
)
def test_a_waiver_keeps_the_newest_release(project, waive, arch, version):
    project.write(f"pip: [slimmed-ops]\nwaive: {waive}")
    assert project.versions(arch=arch)["slimmed-ops"] == version
    assert not project.lock(arch=arch).warnings


def test_a_new_waiver_ends_a_locked_refusal(project):
    assert project.write("pip: [slimmed-ops]").lock(arch=[70, 80]).excluded
    project.write("pip: [slimmed-ops]\nwaive: [package:slimmed-ops]")
    assert not project.lock(arch=[70, 80]).excluded


@pytest.mark.parametrize(("name", "has_source"), [("jit-ops", False), ("open-ops", True)])
def test_a_source_build_is_advised_only_where_there_is_source(project, name, has_source):
    reason = project.write(f"pip: [{name}]").refusal(arch=90)
    assert reason.code == "ptx-jit" and f"No release of {name}" in reason.remedy
    assert ("from source" in reason.remedy) == has_source


def test_packages_that_need_the_jit_are_refused_with_the_waivers_that_lock_them(project):
    matrix = "pip: [jit-ops, slimmed-ops==2.0]"
    (excluded,) = project.write(matrix).lock(arch=90).excluded
    remedies = " ".join(reason.remedy for reason in excluded.reasons)
    waivers = re.findall(r"`waive: \[(.+?)\]`", remedies)
    assert waivers == ["jit:jit-ops", "jit:slimmed-ops"] and "Use slimmed-ops 1.0" in remedies
    assert project.write(f"{matrix}\nwaive: {waivers}").versions(arch=90)["jit-ops"] == "1.0"
    scanned = api.scan(project.folder / "imagesmith.lock", arch=90, waive=waivers)
    assert scanned.verdict == "native"


def test_the_waiver_of_the_jit_is_not_advised_where_it_would_not_give_a_lock(project):
    reason = project.write("pip: [jit-ops, moving-ops]").refusal(arch=120)
    assert (reason.package, reason.code) == ("moving-ops", "arch-not-built")


def test_a_scan_judges_a_package_that_the_lock_has_refused(project):
    assert project.write("project: .", {"requirements.txt": "jit-ops"}).lock(arch=[80, 90]).excluded
    project.matrix.unlink()  # its base is not there to be scanned
    assert api.scan([], project=project.folder, arch=90).verdict == "jit-only"


def test_a_library_that_uses_ptx_by_design_is_locked(project):
    assert "nvidia-cufft-cu12" in project.write("pip: [nvidia-cufft-cu12]").versions(arch=90)


def test_plan_downloads_nothing_and_says_what_it_has_not_read(project):
    project.write("pip: [moving-ops]")
    (cell,) = project.plan(arch=70).cells
    assert cell.chosen[0].version == "1.31"
    assert [w.message[:12] for w in cell.warnings] == ["Unconfirmed:"]
    assert not list(paths.cache_dir().glob("fetched/files/*"))
    project.lock(arch=70)
    (project.folder / "imagesmith.lock").unlink()
    (cell,) = project.plan(arch=70).cells
    assert (cell.chosen[0].version, cell.warnings) == ("1.20", ())


def test_outdated_says_yes_only_of_what_it_has_read(project):
    def fits(**flags):
        package = api.outdated(matrix=project.matrix, **flags).packages[0]
        return package.newer[0].fits

    project.write("pip: [moving-ops==1.20]")
    assert fits(arch=80) == "unconfirmed"
    project.write("pip: [moving-ops]").lock(arch=80)  # this reads the newest release
    project.write("pip: [moving-ops==1.20, open-ops]")  # no trial changes that unread wheel
    assert (fits(arch=80), fits(arch=70)) == ("yes", "no")


def test_a_wheel_that_cannot_be_downloaded_is_not_locked_unread(project, index):
    index.faults["jit_ops"] = "wrong"
    assert project.write("pip: [jit-ops]").refusal().code == "hash-mismatch"


@pytest.mark.parametrize(("name", "images"), [("jit-ops", 1), ("moving-ops", 1), ("split-ops", 2)])
def test_fewest_makes_only_the_images_that_gain_something(project, name, images):
    waivers = "[jit:jit-ops]"
    project.write(f"pip: [{name}]\ncombine: fewest\nwaive: {waivers}").lock(arch=[80, 90])
    assert not project.lock(arch=[80, 90], locked=True).errors
    cells = project.plan(arch=[80, 90]).cells
    assert len({cell.image for cell in cells}) == images


def test_a_lock_with_an_image_for_each_gpu_stays_current_under_fewest(project, monkeypatch):
    with monkeypatch.context() as earlier_release:  # which only warned of the JIT
        earlier_release.setattr(WheelRules, "needs_of_jit", lambda self: [])
        project.write("pip: [jit-ops]").lock(arch=[80, 90])
    before = json.loads(project.text)
    locked = project.lock(arch=[80, 90], combine="fewest", locked=True)
    assert len(locked.cells) == 2 and json.loads(project.text) == before


def test_a_project_without_gpu_code_is_not_told_to_scan_itself(project):
    project.write("", {"requirements.txt": "tiny"})
    project.matrix.unlink()
    assert "not-scanned" in [f.code for f in api.scan(project.folder, arch=80).findings]
    scanned = api.scan([], project=project.folder, arch=80)
    assert (scanned.verdict, scanned.findings) == ("no-gpu-code", ())


def test_nothing_is_refused_for_the_wheels_of_a_build_that_cannot_be_listed(project, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_TORCH_INDEX_URL", "http://127.0.0.1:1/whl")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    project.write("pip: [driven-ops==2.0]").lock(arch="T4@580")  # this reads the wheel
    project.write("pip: [driven-ops==2.0]\nframeworks: {torch: 2.11.0}\ncuda: 12.6")
    (cell,) = project.plan(arch="T4@560").cells
    assert {"unknown", "index-unreachable"} <= {warning.code for warning in cell.warnings}
