"""Real programs under the watcher."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from imagesmith.engine.build_job import BuildJob
from tests.cli_runner import codes, imagesmith

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).with_name("programs")
MOUNTED = ["--mount", f"{PROGRAMS}:/programs"]


@pytest.fixture(scope="module")
def no_python(arch, gpu_engine, tmp_path_factory):
    """An image of glibc and one program. The others are mounted, or the scan would refuse it."""
    folder, older = tmp_path_factory.mktemp("bare"), {12: 100, 10: 90}.get(arch // 10, 80)
    (folder / "root").mkdir()
    (folder / "others").mkdir()
    own = f"arch=compute_{arch},code=sm_{arch}"
    old, ptx = f"arch=compute_{older},code=sm_{older}", "arch=compute_75,code=compute_75"
    targets = {
        "root/healthy": (own, own),
        "others/old": (old, old),
        "others/ptx": (ptx, ptx),
        "others/half": (own, old),
    }

    def build(name):
        first, second = targets[name]
        nvcc = ["nvcc", "-gencode", second, "-c", PROGRAMS / "other.cu", "-o", f"{name}.o"]
        subprocess.run(nvcc, cwd=folder, check=True)
        nvcc = ["nvcc", "-gencode", first, PROGRAMS / "kernels.cu", f"{name}.o", "-o", name]
        subprocess.run(nvcc, cwd=folder, check=True)
        (folder / f"{name}.o").unlink()

    with ThreadPoolExecutor() as pool:
        list(pool.map(build, targets))
    listed = subprocess.check_output(["ldd", folder / "root/healthy"], text=True)
    paths = list(map(Path, re.findall(r"(/\S+) \(", listed)))
    (libc,) = [path for path in paths if path.name == "libc.so.6"]
    paths += [
        libc.with_name(name)
        for name in ("libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1")
    ]
    for path in paths:
        (folder / f"root{path.parent}").mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"root{path}")
    (folder / "Dockerfile").write_text("FROM scratch\nCOPY root /\nUSER 1000\n")
    gpu_engine.build(BuildJob(folder, "imagesmith-test:no-python", {}, offline=True), print)
    return ["imagesmith-test:no-python", "--mount", f"{folder}/others:/others"]


@pytest.mark.parametrize(
    ("name", "command", "verdict", "code", "words"),
    [
        ("healthy", "/healthy own-other", "certified", None, ""),
        ("old", "/others/old own", "failed", "arch-not-built", "add_one in /others/old"),
        ("ptx", "/others/ptx own", "jit-only", "ptx-jit", "add_one in /others/ptx"),
        ("idle", "/healthy nothing", "failed", "cpu-fallback", "launched no kernel"),
        ("half", "/others/half own-other", "failed", "arch-not-built", "add_ten in /others/half"),
        ("huge", "/healthy own-huge", "failed", "launch-failed", "add_one in /healthy"),
        ("stray", "/healthy own-stray", "failed", "crash", "CUDA error 700"),
        ("late-fault", "/healthy own-stray-leave", "failed", "crash", "did not wait"),
        ("fault-and-flee", "/healthy own-stray-flee", "failed", "crash", "did not wait"),
        ("fault-and-reset", "/healthy own-stray-reset-leave", "failed", "crash", "error 700"),
        ("asks-in-vain", "/others/half own-ask-other", "failed", "arch-not-built", "add_ten"),
        ("cub", "/others/half own-cub", "failed", "arch-not-built", "EmptyKernel"),
        ("tuner", "/healthy tune", "certified", "launch-failed", "timed candidates"),
        ("no-tuner", "/healthy time", "failed", "launch-failed", "ignored that"),
        ("mostly-cpu", "/healthy own-other-cpu", "certified", "gpu-idle", "almost none"),
    ],
)
def test_a_program_with_no_python(no_python, keep, name, command, verdict, code, words):
    ran = imagesmith("certify", *no_python, "--json", "--", *command.split())
    result = keep(f"workload-{name}", ran.result)
    assert (result["verdict"], codes(result)) == (verdict, [code] if code else [])
    assert words in "".join(finding["message"] for finding in result["findings"])


def test_asking_about_a_kernel_is_not_launching_it(no_python, keep):
    ran = imagesmith("certify", *no_python, "--json", "--", "/others/half", "own-ask")
    result = keep("workload-asks", ran.result)
    assert (result["verdict"], codes(result)) == ("certified", ["module-refused", "not-checked"])


def test_busy_time_and_peak_memory_are_measured(no_python, keep):
    ran = imagesmith("certify", *no_python, "--json", "--", "/healthy", "busy")
    (workload,) = keep("workload-busy", ran.result)["workloads"]
    print(workload)
    assert workload["gpu_busy_seconds"] == pytest.approx(1, rel=0.35)
    assert workload["peak_gpu_memory"] == pytest.approx(1e9, rel=0.01)


def test_a_cache_of_the_programs_own_hides_no_ptx(no_python, built, keep):
    image, *mounts = [built["torch"]["image"], *no_python[1:]]
    cache = Path(mounts[1].partition(":")[0], "cache")
    subprocess.run([cache.with_name("ptx"), "own"], env=os.environ | {"CUDA_CACHE_PATH": cache})
    assert any(path.is_file() for path in cache.rglob("*"))
    script = "cp -r /others/cache /tmp/own && CUDA_CACHE_PATH=/tmp/own /others/ptx own"
    ran = imagesmith("certify", image, *mounts, "--json", "--", "sh", "-c", script)
    assert keep("workload-warm-cache", ran.result)["verdict"] == "jit-only"


def test_a_program_with_a_cache_of_its_own_runs(built, keep):
    script = (
        "import os; os.environ['CUDA_CACHE_PATH'] = '/tmp/own'; import torch;"
        "torch.fft.fft(torch.ones(64, device='cuda')).sum().item()"
    )
    ran = imagesmith("certify", built["torch"]["image"], "--json", "--", "python", "-c", script)
    assert keep("workload-own-cache", ran.result)["verdict"] == "certified"


def test_nccl_may_ask_about_kernels_that_it_does_not_launch(built, keep):
    torchrun = ["python", "-m", "torch.distributed.run", "--nproc-per-node", "1"]
    command = [*torchrun, "--master-addr", "127.0.0.1", "/programs/all_reduce.py"]
    ran = imagesmith("certify", built["torch"]["image"], *MOUNTED, "--json", "--", *command)
    assert keep("workload-nccl", ran.result)["verdict"] == "certified"


@pytest.mark.parametrize(
    ("ending", "verdict", "code"),
    [("check", "failed", "workload-failed"), ("memory", "error", "gpu-memory")],
)
def test_only_the_last_trouble_counts(built, keep, ending, verdict, code):
    command = ["python", "/programs/gets_over_troubles.py", ending]
    ran = imagesmith("certify", built["torch"]["image"], *MOUNTED, "--json", "--", *command)
    result = keep(f"workload-ends-by-{ending}", ran.result)
    assert (result["verdict"], codes(result)[0]) == (verdict, code)


def test_a_waiver_lets_the_ptx_of_one_package_run(no_python, derive, keep):
    def make_package(folder):
        (folder / "site/oldops").mkdir(parents=True)
        (info := folder / "site/oldops-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: oldops\nVersion: 1\n")
        (info / "RECORD").write_text("oldops/libops.so,,\n")
        nvcc = ["nvcc", "-shared", "-Xcompiler=-fPIC", "-arch=sm_75", PROGRAMS / "other.cu"]
        subprocess.run([*nvcc, "-o", folder / "site/oldops/libops.so"], check=True)

    site = "/opt/venv/lib/python3.12/site-packages"
    image = derive(f"COPY faults/site {site}", prepare=make_package)
    work = (
        "import ctypes, torch; values = torch.zeros(32, dtype=torch.int32, device='cuda');"
        f"ops = ctypes.CDLL('{site}/oldops/libops.so');"
        "ops._Z12launch_otherPi(ctypes.c_void_p(values.data_ptr())); assert values.sum() == 320"
    )
    words = ["certify", image, *no_python[1:], "--waive", "jit:oldops", "--json", "--", "sh", "-c"]
    waived = keep("workload-jit-waived", imagesmith(*words, f'python -c "{work}"').result)
    more = imagesmith(*words, f'/others/ptx own; python -c "{work}"').result
    assert (waived["verdict"], keep("workload-jit-beyond", more)["verdict"]) == (
        "certified",
        "jit-only",
    )


def test_a_training_script_with_an_fft_and_workers(built, keep):
    words = [
        "certify",
        built["torch"]["image"],
        *MOUNTED,
        "--json",
        "--",
        "python",
        "/programs/train.py",
    ]
    on_cpu = keep("workload-cpu", imagesmith(*words, "cpu").result)
    assert (on_cpu["verdict"], codes(on_cpu)[0]) == ("failed", "cpu-fallback")
    result = keep("workload-torch", imagesmith(*words, "cuda").result)
    launched = {
        Path(library).name.partition(".")[0] for library in result["workloads"][0]["launches"]
    }
    assert result["verdict"] == "certified" and {"libtorch_cuda", "libcufft"} <= launched


def test_a_child_that_clears_its_variables_is_noticed(built, keep):
    work = "import torch; torch.ones(9).cuda().sum().item()"
    cleared = "env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH PATH=$PATH"
    script = f'python -c "{work}"; {cleared} python -c "{work}"'
    ran = imagesmith("certify", built["torch"]["image"], "--json", "--", "sh", "-c", script)
    result = keep("workload-unwatched", ran.result)
    assert (result["verdict"], codes(result)[0]) == ("error", "not-watched")


def test_this_environment_with_a_jax_script(keep, gpu_engine):
    """IMAGESMITH_TEST_ENVIRONMENT names another than the one that runs the tests."""
    folder = os.environ.get("IMAGESMITH_TEST_ENVIRONMENT", sys.prefix)
    waived = ["--waive", "package:numba-cuda"]  # 0.30 does not work with NumPy 2.5
    words = ["certify", folder, *waived, "--json", "--", "python", PROGRAMS / "fit.py"]
    result = keep("environment", imagesmith(*words, env={"DOCKER_HOST": "unix:///none"}).result)
    assert result["verdict"] == "certified" and result["environment"]
    assert any(path.startswith(folder) and "libcublas" in path for path in result["cuda_libraries"])
