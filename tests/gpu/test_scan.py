"""What the scan says of a small program is what happens when it runs."""

import os
import subprocess
import sys

import pytest

from imagesmith.gpu.discovery import find_gpus
from tests.cli_runner import imagesmith
from tests.scan.made import SAMPLES

pytestmark = pytest.mark.gpu

TARGETS = ["sm_75", "sm_80", "sm_89", "sm_90", "sm_90a", "sm_100f", "sm_120", "sm_80 sm_90"]
TARGETS += ["compute_75", "compute_90", "compute_90a", "compute_100", "sm_80 compute_80"]

# It loads a sample's fatbin, cubin or PTX through the driver, and runs the kernel.
LOADER = """
import ctypes, sys
from imagesmith.suite.driver import Driver
cuda, data = Driver()._cuda, open(sys.argv[1], "rb").read()
if sys.argv[1].endswith(".so"):
    data = data[data.index(bytes.fromhex("50ed55ba")) :]
module, kernel, memory, host = (ctypes.c_uint64() for _ in range(4))
cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(4))
failed = (
    cuda.cuModuleLoadData(ctypes.byref(module), data)
    or cuda.cuModuleGetFunction(ctypes.byref(kernel), module, b"answer")
    or cuda.cuLaunchKernel(
        kernel, 1, 1, 1, 1, 1, 1, 0, None, (ctypes.c_void_p * 1)(ctypes.addressof(memory)), None
    )
    or cuda.cuMemcpyDtoH_v2(ctypes.byref(host), memory, ctypes.c_size_t(4))
)
print(host.value, failed)
"""
LOADABLE = [
    path
    for path in sorted(SAMPLES.iterdir())
    if path.suffix in (".so", ".cubin", ".fatbin", ".ptx")
    and path.stem not in ("lto80", "relocatable")
    and not path.stem.startswith("empty")  # it has no kernel to run
]


def agree(path, command, arch):
    def works(jit_off):
        env = os.environ | {"CUDA_DISABLE_PTX_JIT": jit_off, "CUDA_CACHE_DISABLE": "1"}
        printed = subprocess.run(
            command, env=env, capture_output=True, text=True, check=True
        ).stdout
        print(path.name, f"JIT off={jit_off}:", printed.strip())
        return printed == "42 0\n"

    happened = "native" if works("1") else "jit-only" if works("0") else "unsupported"
    driver = find_gpus().gpus[0].driver
    report = imagesmith("scan", path, "--arch", arch, "--driver", driver, "--json").json
    assert report["verdict"] == happened


@pytest.mark.parametrize("targets", TARGETS)
def test_programs_compiled_here(targets, arch, tmp_path):
    codes = [f"-gencode=arch=compute_{t.partition('_')[2]},code={t}" for t in targets.split()]
    program = tmp_path / "program"
    subprocess.run(["nvcc", "-DPROGRAM", *codes, SAMPLES / "kernel.cu", "-o", program], check=True)
    agree(program, [program], arch)


@pytest.mark.parametrize("path", LOADABLE, ids=lambda path: path.name)
def test_samples(path, arch):
    agree(path, [sys.executable, "-c", LOADER, path], arch)
