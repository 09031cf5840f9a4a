"""Checks of kernels that TVM compiles, in this process and in workers like those of its tuner."""

import importlib
import math
import os
import sys
import tempfile
from typing import Any, List

from imagesmith.frameworks.tvm.adapter import TvmDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks

checks = Checks()


def _compile_matmul(t: TvmDevice, dtype: str = "float32") -> Any:
    """Compiles and returns a module that multiplies a 128x64 matrix by a 64x96 matrix.

    On a GPU the product is computed in 16x16 tiles, with both inputs staged in shared memory.
    """
    te = t.te
    a = te.placeholder((128, 64), dtype, "a")
    b = te.placeholder((64, 96), dtype, "b")
    k = te.reduce_axis((0, 64), "k")
    c = te.compute((128, 96), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "c")
    plan = t.schedule(a, b, c)
    if t.target == "cuda":
        block = plan.get_sblock("c")
        rows, columns, inner = plan.get_loops(block)
        tile_row, y = plan.split(rows, [None, 16])
        tile_column, x = plan.split(columns, [None, 16])
        step, _ = plan.split(inner, [None, 16])
        plan.reorder(tile_row, tile_column, y, x, step)
        plan.bind(tile_row, "blockIdx.y")
        plan.bind(tile_column, "blockIdx.x")
        plan.bind(y, "threadIdx.y")
        plan.bind(x, "threadIdx.x")
        for index in (0, 1):
            staged = plan.cache_read(block, index, "shared")
            plan.compute_at(staged, step)
            for loop, axis in zip(plan.get_loops(staged)[-2:], ("threadIdx.y", "threadIdx.x")):
                plan.bind(loop, axis)
    return t.build(plan)


def _run_matmul(t: TvmDevice, module: Any, dtype: str = "float32") -> Any:
    """Runs a compiled matrix product on the reference inputs, and returns the result's array."""
    a, b, _ = ref.matmul_case()
    product = t.put([0] * 128 * 96, (128, 96), dtype)
    module(t.put(a, (128, 64), dtype), t.put(b, (64, 96), dtype), product)
    return product


@checks.define()
def matmul(t: TvmDevice) -> None:
    """Checks a tiled matrix product in float32."""
    t.expect(_run_matmul(t, _compile_matmul(t)), ref.matmul_case()[2], "product")


@checks.define(min_arch=53)
def matmul_fp16(t: TvmDevice) -> None:
    """Checks a tiled matrix product in float16, which needs the CUDA headers to compile."""
    module = _compile_matmul(t, "float16")
    t.expect(_run_matmul(t, module, "float16"), ref.matmul_case()[2], "product")


@checks.define()
def reduction(t: TvmDevice) -> None:
    """Checks row sums that are reduced across the threads of a block."""
    data = t.te.placeholder((32, 4096), "int32", "data")
    k = t.te.reduce_axis((0, 4096), "k")
    plan = t.schedule(data, t.te.compute((32,), lambda i: t.te.sum(data[i, k], axis=k), "sums"))
    if t.target == "cuda":
        row, column = plan.get_loops(plan.get_sblock("sums"))
        plan.bind(row, "blockIdx.x")
        plan.bind(plan.split(column, [None, 256])[1], "threadIdx.x")
    values = ref.ints(32 * 4096, -99, 99)
    sums = t.put([0] * 32, dtype="int32")
    t.build(plan)(t.put(values, (32, 4096), "int32"), sums)
    t.expect(sums, list(map(sum, ref.rows(values, 4096))), "sums")


@checks.define()
def elementwise(t: TvmDevice) -> None:
    """Checks exp on each element of an array."""
    data = t.te.placeholder((4099,), "float32", "data")
    plan = t.schedule(data, t.te.compute((4099,), lambda i: t.te.exp(data[i]), "powers"))
    if t.target == "cuda":
        (loop,) = plan.get_loops(plan.get_sblock("powers"))
        for part, axis in zip(plan.split(loop, [None, 1024]), ("blockIdx.x", "threadIdx.x")):
            plan.bind(part, axis)
    values = ref.fractions(4099)
    powers = t.put([0] * 4099)
    t.build(plan)(t.put(values), powers)
    t.expect(powers, list(map(math.exp, values)), "exp", 1e-5)


def _device_for(target: str) -> TvmDevice:
    """Returns a new TvmDevice that compiles for this target."""
    device = TvmDevice()
    device.target = target
    return device


def build_in_worker(target: str, path: str, blind: bool) -> str:
    """Compiles the matrix product into a library at `path`, and returns the arch that TVM chose.

    With `blind`, the GPU is hidden first, and nothing is compiled if TVM then guesses sm_50.
    """
    if blind:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    t = _device_for(target)
    arch = str(t.tvm.target.Target(target).attrs.get("arch"))
    if not (blind and arch == "sm_50"):  # TVM's guess, for which it may not even compile
        _compile_matmul(t).export_library(path)
    return arch


def run_in_worker(target: str, path: str) -> List[Any]:
    """Loads the library at `path`, runs its matrix product, and returns the values."""
    t = _device_for(target)
    t.open()
    return t.to_list(_run_matmul(t, t.tvm.runtime.load_module(path)))


def _in_worker(function: str, *arguments: Any) -> Any:
    """Calls a function of this module, by name, in a new worker of TVM's process pool.

    The tuner uses the same kind of pool. Returns what the function returns.
    """
    pool = importlib.import_module("tvm.support.popen_pool").PopenPoolExecutor(1)
    call = f"__import__('importlib').import_module({__name__!r}).{function}(*{arguments!r})"
    try:
        pool.submit(exec, f"import sys; sys.path[:] = {sys.path!r}", {}).result()
        return pool.submit(eval, call, {}).result()
    finally:
        pool.shutdown()


@checks.define(lane="workers")
def workers(t: TvmDevice) -> None:
    """Checks that one worker can compile a kernel and another can run it.

    Both start after this process has started CUDA.
    """
    path = os.path.join(tempfile.mkdtemp(), "matmul.so")
    _in_worker("build_in_worker", t.target, path, False)
    product = _in_worker("run_in_worker", t.target, path)
    t.expect(t.put(product), ref.matmul_case()[2], "the worker's product")
    t.expect(_run_matmul(t, t.tvm.runtime.load_module(path)), ref.matmul_case()[2], "product")


@checks.define(lane="blind")
def arch_without_gpu(t: TvmDevice) -> None:
    """Checks that a kernel compiled by a worker that sees no GPU runs on this GPU."""
    path = os.path.join(tempfile.mkdtemp(), "matmul.so")
    arch = _in_worker("build_in_worker", t.target, path, True)
    if not os.path.exists(path):
        raise RuntimeError(f"with no GPU in sight, TVM falls back to {arch}")
    t.expect(_run_matmul(t, t.tvm.runtime.load_module(path)), ref.matmul_case()[2], "product")
