"""Eight releases of a small CUDA package, whose kernel is wrong from the sixth on."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.cli_runner import imagesmith
from tests.wheels import wheel

pytestmark = pytest.mark.gpu

KERNEL = """
__global__ void twice(int* value) { *value *= FACTOR; }
extern "C" int run(int value) {
    int* place;
    cudaMalloc(&place, sizeof value);
    cudaMemcpy(place, &value, sizeof value, cudaMemcpyHostToDevice);
    twice<<<1, 1>>>(place);
    cudaMemcpy(&value, place, sizeof value, cudaMemcpyDeviceToHost);
    return value;
}
"""
MODULE = "import ctypes, os\nrun = ctypes.CDLL(os.path.dirname(__file__) + '/kernel.so').run\n"


def test_the_first_bad_release_is_found_in_five_runs(arch, gpu_engine, tmp_path, matrix):
    if not (given := os.environ.get("IMAGESMITH_TEST_WHEELHOUSE")):
        pytest.skip("needs a wheelhouse to add releases to")
    house = tmp_path / "wheels"
    house.mkdir()
    for file in Path(given).iterdir():
        (house / file.name).symlink_to(file)
    (tmp_path / "kernel.cu").write_text(KERNEL)
    for factor, minors in ((2, range(5)), (3, range(5, 8))):
        nvcc = ["nvcc", "-shared", "-Xcompiler=-fPIC", f"-arch=sm_{arch}", f"-DFACTOR={factor}"]
        subprocess.run([*nvcc, "kernel.cu", "-o", "kernel.so"], cwd=tmp_path, check=True)
        code = (tmp_path / "kernel.so").read_bytes()
        for minor in minors:
            wheel(
                house, "twice", f"1.{minor}", {"twice/__init__.py": MODULE, "twice/kernel.so": code}
            )
    path = matrix(f"pip: [twice]\narch: {arch}\nbase: {os.environ['IMAGESMITH_TEST_BASE']}")
    flags = ["--good=1.0", "--bad=1.7", "--matrix", path, "--wheelhouse", house, "--json"]
    workload = ["python", "-c", "import twice; assert twice.run(21) == 42"]
    ran = imagesmith("bisect", "twice", *flags, "--", *workload)
    print(ran.err, ran.json["diff"])
    assert (ran.code, ran.json["first_bad"], len(ran.json["steps"])) == (0, "1.5", 5)
    assert ran.json["diff"]["changes"][0]["name"] == f"workload.python on sm_{arch}"
