import ast
import shutil
import subprocess
import sys

import pytest

from imagesmith.frameworks.torch.source_build import source_facts
from tests.frameworks.jetson.made import (
    EDIT_TORCH,
    EDITS,
    KERNEL_UTILS,
    ROOT,
    THREADS,
    read_tree,
    write_tree,
)

CONTEXT = "aten/src/ATen/cuda/CUDAContext.cpp"
STORE = "  device_properties[device_index] = device_prop;\n"
COPYSIGN = {
    "c10/cuda/CUDAMathCompat.h": """
namespace c10 { namespace cuda { namespace compat {
inline float copysign(float x, float y) {
  return ::copysignf(x, y);
}
inline double copysign(double x, double y) {
  return ::copysign(x, y);
}
}}}
""",
    "aten/src/ATen/native/cpu/BinaryOpsKernel.cpp": """
template <typename T> T on_cpu(T a, T b) {
  return std::copysign(a, b);
}
""",
    "aten/src/ATen/native/cuda/BinaryMulDivKernel.cu": """
#include <ATen/Dispatch.h>
template <typename scalar_t> scalar_t times(scalar_t a, scalar_t inv_b) {
  return std::copysign(scalar_t(0), a * inv_b);
}
template <typename scalar_t> scalar_t over(scalar_t a, scalar_t b) {
  return std::copysign(scalar_t(0), a / b);
}
""",
    "ATen/Dispatch.h": "",
    "main.cpp": """
#include <cmath>
#include <cstring>
#include <initializer_list>
#include "aten/src/ATen/native/cpu/BinaryOpsKernel.cpp"
#include "aten/src/ATen/native/cuda/BinaryMulDivKernel.cu"
template <typename T> bool differ(T a, T b) { return std::memcmp(&a, &b, sizeof a); }
template <typename T> int mistakes() {
  int count = 0;
  std::initializer_list<T> values = {0., -0., 1.5, -2.5, INFINITY, -INFINITY, NAN, -NAN};
  for (T a : values) for (T b : values) {
    count += differ(on_cpu(a, b), std::copysign(a, b));
    count += differ(c10::cuda::compat::copysign(a, b), std::copysign(a, b));
  }
  return count + differ<T>(times<T>(1, -2), -0.) + differ<T>(over<T>(-1, -2), 0.);
}
int main() { return mistakes<float>() || mistakes<double>(); }
""",
}


def edit(root, *names):
    command = [sys.executable, EDIT_TORCH, root, *names]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_facts_and_the_script_know_the_same_edits():
    assert list(EDITS) == list(source_facts()["edits"])


def test_the_script_is_python_36():
    assert ast.parse(EDIT_TORCH.read_text(), feature_version=(3, 6)).body


def test_only_the_edits_named_are_made(tmp_path):
    write_tree(tmp_path, {KERNEL_UTILS: THREADS, CONTEXT: STORE})
    (tmp_path / KERNEL_UTILS).chmod(0o750)
    assert edit(tmp_path, "kernel-threads").returncode == 0
    assert read_tree(tmp_path) == {KERNEL_UTILS: THREADS.replace("1024", "512"), CONTEXT: STORE}
    assert (tmp_path / KERNEL_UTILS).stat().st_mode & 0o777 == 0o750


@pytest.mark.parametrize(
    ("files", "name", "words"),
    [
        ({}, "block-limit", "found 0"),
        ({CONTEXT: "int other;\n"}, "block-limit", "0 times"),
        ({CONTEXT: STORE * 2}, "block-limit", "2 times"),
        ({}, "kernel-threads", "already"),
        ({}, "no-such-edit", "no edit named"),
    ],
)
def test_one_misfit_stops_them_all(tmp_path, files, name, words):
    before = {KERNEL_UTILS: THREADS, **files}
    write_tree(tmp_path, before)
    done = edit(tmp_path, "kernel-threads", name)
    assert done.returncode == 1
    assert name in done.stderr
    assert words in done.stderr
    assert read_tree(tmp_path) == before


def test_the_block_limit_is_not_halved_twice(tmp_path):
    write_tree(tmp_path, {CONTEXT: STORE})
    assert [edit(tmp_path, "block-limit").returncode for _ in range(2)] == [0, 1]
    assert (tmp_path / CONTEXT).read_text().count("/= 2") == 1


def test_a_failed_write_changes_nothing(tmp_path):
    before = {KERNEL_UTILS: THREADS, CONTEXT: STORE}
    write_tree(tmp_path, before)
    (tmp_path / f"{CONTEXT}.edited").mkdir()
    assert edit(tmp_path, "kernel-threads", "block-limit").returncode == 1
    assert read_tree(tmp_path) == before


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_the_new_copysign_gives_the_same_bits(tmp_path):
    write_tree(tmp_path, COPYSIGN)
    assert edit(tmp_path, "copysign").returncode == 0
    subprocess.run(["g++", "-std=c++14", "-O2", "-I.", "main.cpp"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"]).returncode == 0


@pytest.mark.tools
def test_the_edits_apply_to_the_files_in_torchs_wheels():
    command = [sys.executable, "-m", "tools.check_torch_edits"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT)
    if done.returncode == 3:
        pytest.skip("the package index does not serve parts of torch's wheels")
    assert done.returncode == 0, done.stdout + done.stderr
    applied = {line.split()[1] for line in done.stdout.splitlines() if " applies" in line}
    assert applied == set(EDITS) - {"block-limit", "thcunn-threads", "cudnn-rnn"}
