"""Images that are broken on purpose are not certified, and the findings say why."""

import os
import subprocess
import sys

import pytest

from tests.cli_runner import codes, imagesmith

pytestmark = pytest.mark.gpu

PTX_ONLY = "arch=compute_75,code=compute_75"
RUN_SCAN = "import ctypes; assert not ctypes.CDLL('./scan.so').run_scan(0, 0, ctypes.c_long(0))"


@pytest.fixture
def refused(keep, gpu_engine):
    def certify(name, image, verdict, findings, culprits=None, flags=()):
        ran = imagesmith("certify", image, "--json", *flags)
        result = keep(name, ran.result)
        assert (ran.code, result["verdict"]) == (3 if verdict == "error" else 1, verdict)
        assert set(findings) <= set(codes(result))
        assert not any("certified" in tag for tag in gpu_engine.image(image).tags)
        if culprits is not None:
            fine = ("native", "runtime-ptx", "not-applicable")
            assert {c["name"] for c in result["checks"] if c["status"] not in fine} == culprits

    return certify


def warm_cache(folder):
    """Fills the cache, and shows that it does defeat the switch."""
    env = os.environ | {"CUDA_CACHE_PATH": str(folder / "cache")}
    for switch in ("0", "1"):
        command = [sys.executable, "-c", RUN_SCAN]
        subprocess.run(command, cwd=folder, env=env | {"CUDA_DISABLE_PTX_JIT": switch}, check=True)


def test_ptx_only(derive, refused):
    image = derive(fault="own-kernel", gencode=PTX_ONLY)
    refused("ptx-only", image, "jit-only", ["ptx-jit"], {"torch.cumsum"})


def test_ptx_only_with_a_warm_cache(derive, refused):
    baked = "ENV CUDA_CACHE_PATH=/faults/cache CUDA_DISABLE_PTX_JIT=0"
    image = derive(baked, fault="own-kernel-unchecked", gencode=PTX_ONLY, prepare=warm_cache)
    refused("ptx-warm-cache", image, "jit-only", ["ptx-jit"], {"torch.cumsum"})


@pytest.mark.parametrize("fault", ["cache-at-import", "jit-at-import"])
def test_import_that_undoes_the_switches(derive, refused, fault):
    image = derive(fault=f"own-kernel-{fault}", gencode=PTX_ONLY, prepare=warm_cache)
    refused(fault, image, "error", ["jit-not-disabled"])


def test_kernel_for_another_arch(derive, refused, arch):
    other = 80 if arch // 10 != 8 else 90
    image = derive(fault="own-kernel", gencode=f"arch=compute_{other},code=sm_{other}")
    refused("other-arch-kernel", image, "failed", ["arch-not-built"], {"torch.cumsum"})


def test_a_required_library_that_the_suite_never_touches(derive, refused, arch):
    other = 80 if arch // 10 != 8 else 90
    line = "COPY faults/scan.so /opt/venv/lib/python3/site-packages/torch/lib/libunused.so"
    image = derive(line, gencode=f"arch=compute_{other},code=sm_{other}")
    refused("untouched-library", image, "failed", ["arch-not-built"], culprits=set())


def test_wrong_topk(derive, refused):
    culprits = {f"torch.topk{case}" for case in ("", "_huge", "_rows", "_long_rows")}
    refused("wrong-topk", derive(fault="wrong-topk"), "failed", ["wrong-value"], culprits)


def test_framework_without_the_gpu(derive, refused):
    refused("no-cuda", derive(fault="no-cuda"), "failed", ["cpu-fallback"])


def test_operator_that_computes_on_the_cpu(derive, refused):
    refused("cpu-detour", derive(fault="cpu-detour"), "failed", ["cpu-fallback"], {"torch.unique"})


def test_crash_and_sticky_error(derive, refused, arch):
    image = derive(fault="crash", gencode=f"arch=compute_{arch},code=sm_{arch}")
    refused("crash", image, "failed", ["crash"], {"torch.sort", "torch.sort_rows", "torch.cumsum"})


def test_hang(derive, refused):
    image = derive(fault="hang")
    refused("hang", image, "failed", ["hang"], {"torch.searchsorted"}, ["--timeout", "25"])


def test_cupy_told_to_compile_ptx(derive, refused):
    image = derive("ENV CUPY_COMPILE_WITH_PTX=1", framework="cupy")
    refused("cupy-ptx", image, "jit-only", ["ptx-jit"])


def test_operators_that_do_nothing(derive, refused):
    culprits = {"torch.nccl", "torch.cuda_graph"}
    refused("no-ops", derive(fault="no-ops"), "failed", ["wrong-value"], culprits)
