"""The packages choose the framework. The index has stand-ins under real packages' names."""

import pytest

from imagesmith import api
from imagesmith.resolve.metadata import SourceMetadata
from tests import wheels
from tests.scan.made import library
from tests.wheels import LINUX

pytestmark = pytest.mark.tools


@pytest.fixture(scope="module", autouse=True)
def _libraries(_served_index, tmp_path_factory):
    """They are on an index of their own, as other tests count on the releases of the usual one."""
    folder = _served_index.folders["libraries"] = tmp_path_factory.mktemp("libraries")
    wheels.fill_pypi(folder)
    for path in folder.glob("torch-2.1[23]*"):
        path.unlink()
    for version in ("12.8.90", "12.9.79"):
        wheels.wheel(folder, "nvidia-cuda-runtime-cu12", version, tag=LINUX)
    wheels.torch_wheel(folder, "2.10.0", "12.8", ["nvidia-cuda-runtime-cu12==12.8.90"])
    wheels.torch_wheel(folder, "2.14.0", "13.0", ["nvidia-cuda-runtime==13.0.96"])
    wheels.torch_wheel(
        folder,
        "2.7.1",
        "12.6",
        ["nvidia-cuda-runtime-cu12==12.6.77", "nvidia-cuda-nvrtc-cu12==12.6.77"],
    )
    for version, torch in (("0.2.5", ">=2.1"), ("0.19.0", "==2.10.0"), ("0.26.0", "==2.11.0")):
        wheels.wheel(folder, "vllm", version, requires=[f"torch{torch}"], tag=LINUX)
    for name, version, targets in (
        ("ctranslate2", "4.9.5", "80 ptx80"),
        ("onnxruntime-gpu", "1.26.0", "70 80"),
        ("onnxruntime-gpu", "1.28.0", "80 100"),
        ("onnxruntime-gpu", "1.32.0", "80"),
    ):
        files = {f"{name.replace('-', '_')}/_C.so": library(targets)}
        wheels.wheel(folder, name, version, files, tag=LINUX)
    wheels.wheel(folder, "onnxruntime", "1.32.0")
    wheels.wheel(folder, "faster-whisper", "1.2", requires=["ctranslate2", "onnxruntime"])
    for part in (
        "cublas",
        "cuda-cupti",
        "cuda-nvcc",
        "cuda-nvrtc",
        "cudnn",
        "cufft",
        "curand",
        "cusolver",
        "cusparse",
        "nvjitlink",
    ):
        wheels.wheel(
            folder, f"nvidia-{part}-cu12", "9.1" if part == "cudnn" else "12.6.77", tag=LINUX
        )
        if part in ("cuda-nvrtc", "cufft", "curand"):
            wheels.wheel(folder, f"nvidia-{part}", "13.0.1", tag=LINUX)
    wheels.wheel(folder, "nvidia-cuda-nvrtc-cu12", "12.6.85", tag=LINUX)
    wheels.wheel(folder, "cuda-toolkit", "12.6.3", requires=["nvidia-cuda-nvrtc-cu12==12.6.85"])
    for version in ("12.9.1", "13.0.1", "13.2.1"):
        wheels.wheel(folder, "cuda-toolkit", version)
    wheels.wheel(folder, "nvidia-cuda-runtime", "13.2.1", tag=LINUX)
    wheels.wheel(folder, "jax", "0.5.3")
    wheels.wheel(folder, "cupy-cuda12x", "14.3.0")
    wheels.wheel(folder, "old-pin", "1.0", tag="cp311-cp311-manylinux_2_17_x86_64")
    wheels.archive(folder, "old_pin-1.0", wheels.pure_source("old-pin"))
    wheels.archive(folder, "flash_attn-2.8.3", wheels.pure_source("flash-attn", ["torch"], "2.8.3"))
    rusty = wheels.pure_source("rusty")
    rusty["pyproject.toml"] = rusty["pyproject.toml"].replace(
        "requires = []", 'requires = ["maturin"]'
    )
    wheels.archive(folder, "rusty-1.0", rusty)
    wheels.wheel(folder, "psutil", "1.0")
    yield
    del _served_index.folders["libraries"]


@pytest.fixture(autouse=True)
def _their_index(index, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_INDEX_URL", f"{index.address()}/libraries")


@pytest.mark.parametrize("frameworks", ["", "frameworks: [torch]\n"])
def test_the_newest_vllm_that_fits_brings_its_torch(project, frameworks):
    (cell,) = project.write(f"{frameworks}pip: [vllm]").plan().cells
    assert (cell.framework_version, cell.chosen[0].version, cell.chosen[0].newest) == (
        "2.11.0",
        "0.26.0",
        None,
    )
    (cell,) = project.plan(driver=535).cells
    assert (cell.id, cell.chosen[0].version) == (
        "torch2.10.0-cuda12.8-cudnn9-py3.12-sm80",
        "0.19.0",
    )
    assert cell.chosen[0].newest == "0.26.0" and "needs driver 580" in cell.chosen[0].why
    assert not (project.folder / "imagesmith.lock").exists()


def test_a_pinned_release_that_cannot_fit_is_refused(project):
    finding = project.write("pip: [vllm==0.26.0]").refusal(driver=535)
    assert (
        finding.code == "driver-too-old"
        and "vllm 0.26.0 is built for torch 2.11.0" in finding.message
    )


def test_the_choice_is_locked(project, index):
    first = project.write("pip: [vllm]").versions(driver=535)
    index.requests.clear()
    assert project.versions(driver=535, locked=True) == first
    assert (project.plan(driver=535).cells[0].framework_version, index.requests) == ("2.10.0", [])
    project.write("pip: [vllm, tiny]")
    assert project.refusal(driver=535, locked=True).code == "lock-outdated"
    assert project.versions(driver=535) == first | {"tiny": "1.0"}


def test_a_pin_is_honoured_even_with_no_index(project, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_INDEX_URL", "http://127.0.0.1:1/simple")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    (cell,) = project.write("frameworks: [torch]\npip: [torch==2.4.1]").plan().cells
    assert (cell.id, cell.warnings[-1].code) == (
        "torch2.4.1-cuda12.1-cudnn9-py3.12-sm80",
        "index-unreachable",
    )
    assert project.refusal().code == "index-unreachable"
    assert project.refusal(framework="torch==2.9.1").code == "pin-conflict"


def test_an_exclusion_by_the_files_alone_names_the_index_that_failed(project, monkeypatch):
    monkeypatch.setenv("IMAGESMITH_INDEX_URL", "http://127.0.0.1:1/simple")
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    (excluded,) = project.write("pip: [tensorflow==2.4.0]").plan().excluded
    outage, by_the_files = excluded.reasons
    assert outage.code == "index-unreachable" and "127.0.0.1:1" in outage.message
    assert "tensorflow" in by_the_files.message


def test_a_release_that_the_index_lacks_is_not_called_a_conflict(project):
    refusal = project.write("pip: [tiny==0.1.dev5]").refusal()
    assert refusal.code == "unresolvable"
    assert refusal.remedy.startswith("The index has no tiny==0.1.dev5. ")


def test_a_cupy_package_names_its_cuda(project):
    (cell,) = project.write("pip: [cupy-cuda12x]").plan().cells
    assert (cell.framework, cell.cuda) == ("cupy", "12.9")


def test_our_own_pins_give_way(project):
    found = project.write("pip: ['jax[cuda12]==0.5.3', torch==2.7.1]").versions()
    assert (found["jax"], found["nvidia-cuda-nvrtc-cu12"]) == ("0.5.3", "12.6.77")


def test_an_image_with_no_framework_gets_the_libraries_that_its_packages_open(project):
    (cell,) = project.write("pip: [faster-whisper]").plan().cells
    assert (cell.id, cell.framework, cell.framework_version) == ("cuda12.9-py3.12-sm80", None, None)
    assert project.packages()["nvidia-cublas-cu12"]["layer"] == "cuda"
    assert project.plan(arch=90).excluded[0].reasons[0].code == "ptx-jit"


def test_a_library_is_held_to_a_release_for_the_gpu_and_replaces_its_cpu_twin(project):
    project.write("pip: [onnxruntime-gpu, onnxruntime]")
    assert project.plan(arch=70).cells[0].chosen[0].version == "1.26.0"  # by its CUDA alone
    project.lock(arch=[70, 80, 100])
    chosen = {cell.arch: cell.chosen[0].version for cell in project.plan(arch=[70, 80, 100]).cells}
    (project.folder / "imagesmith.lock").unlink()
    assert chosen == {"70": "1.26.0", "80": "1.32.0", "100": "1.28.0"}
    found = project.versions()
    assert "onnxruntime" not in found and {"nvidia-cudnn-cu13", "nvidia-cublas"} <= set(found)


def test_python_follows_the_wheels_and_the_project(project):
    assert project.write("pip: [old-pin]").plan().cells[0].python == "3.11"
    assert project.plan(python="3.12").cells[0].warnings[0].code == "no-wheel"
    files = {
        "pyproject.toml": "[project]\nname = 'a'\ndependencies = ['torch']\n"
        "requires-python = '<3.11'"
    }
    assert project.write("project: .", files).plan().cells[0].python == "3.10"
    assert project.refusal(python="3.12").code == "python-unsupported"


def test_cuda_source_gets_its_own_switches(project, tmp_path):
    project.write("pip: [flash-attn, torch==2.10.0]")
    (cell,) = api.render(project.matrix, arch=86, out=tmp_path / "out").cells
    text = (cell.folder / "Dockerfile").read_text()
    assert "FLASH_ATTENTION_FORCE_BUILD=TRUE FLASH_ATTN_CUDA_ARCHS=80 " in text
    assert "imagesmith.compiled=flash-attn" in text and "psutil" in project.text
    assert project.refusal(arch=75).code == "arch-not-built"


def test_cuda_source_gets_a_torch_that_it_compiles_against(project):
    assert project.write("pip: [flash-attn]").plan().cells[0].framework_version == "2.11.0"
    assert project.refusal(framework="torch==2.14.0").code == "abi-mismatch"


def test_source_that_cannot_be_built_is_refused_at_lock(project):
    assert "needs Rust" in project.write("pip: [rusty]").refusal().message


def test_no_source_archive_is_read_only_to_say_why_a_release_lost(project, index, monkeypatch):
    folder = index.folders["libraries"]
    wheels.wheel(folder, "adapter", "2.0", requires=["client<2"])
    wheels.archive(folder, "adapter-1.0", {"setup.py": "import setuptools; setuptools.setup()"})
    for version in ("1.0", "2.0"):
        wheels.wheel(folder, "client", version)
    monkeypatch.setattr(SourceMetadata, "learn", lambda _, source: pytest.fail(f"read {source}"))
    (cell,) = project.write("pip: [adapter, client]").plan().cells
    adapter, client = cell.chosen
    assert (adapter.version, client.version, client.newest) == ("2.0", "1.0", "2.0")
    assert "source archives" in client.why
