"""TVM: kernels that it schedules and compiles, here and in workers such as its tuner starts."""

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


def _matmul(t: TvmDevice, dtype: str = "float32") -> Any:
    """Tiled, with both inputs staged in shared memory."""
    te = t.te
    a, b = te.placeholder((128, 64), dtype, "a"), te.placeholder((64, 96), dtype, "b")
    k = te.reduce_axis((0, 64), "k")
    c = te.compute((128, 96), lambda i, j: te.sum(a[i, k] * b[k, j], axis=k), "c")
    plan = t.schedule(a, b, c)
    if t.target == "cuda":
        block = plan.get_sblock("c")
        (i, y), (j, x), (step, _) = [plan.split(n, [None, 16]) for n in plan.get_loops(block)]
        plan.reorder(i, j, y, x, step)
        for loop, axis in zip(
            (i, j, y, x), ("blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x")
        ):
            plan.bind(loop, axis)
        for index in (0, 1):
            staged = plan.cache_read(block, index, "shared")
            plan.compute_at(staged, step)
            for loop, axis in zip(plan.get_loops(staged)[-2:], ("threadIdx.y", "threadIdx.x")):
                plan.bind(loop, axis)
    return t.build(plan)


def _multiply(t: TvmDevice, module: Any, dtype: str = "float32") -> Any:
    a, b, _ = ref.matmul_case()
    product = t.put([0] * 128 * 96, (128, 96), dtype)
    module(t.put(a, (128, 64), dtype), t.put(b, (64, 96), dtype), product)
    return product


@checks.define()
def matmul(t: TvmDevice) -> None:
    t.expect(_multiply(t, _matmul(t)), ref.matmul_case()[2], "product")


@checks.define(min_arch=53)
def matmul_fp16(t: TvmDevice) -> None:
    """It takes the CUDA headers, which float32 does without."""
    t.expect(_multiply(t, _matmul(t, "float16"), "float16"), ref.matmul_case()[2], "product")


@checks.define()
def reduction(t: TvmDevice) -> None:
    """Across the threads of a block."""
    data, k = t.te.placeholder((32, 4096), "int32", "data"), t.te.reduce_axis((0, 4096), "k")
    plan = t.schedule(data, t.te.compute((32,), lambda i: t.te.sum(data[i, k], axis=k), "sums"))
    if t.target == "cuda":
        row, column = plan.get_loops(plan.get_sblock("sums"))
        plan.bind(row, "blockIdx.x")
        plan.bind(plan.split(column, [None, 256])[1], "threadIdx.x")
    values, sums = ref.ints(32 * 4096, -99, 99), t.put([0] * 32, dtype="int32")
    t.build(plan)(t.put(values, (32, 4096), "int32"), sums)
    t.expect(sums, list(map(sum, ref.rows(values, 4096))), "sums")


@checks.define()
def elementwise(t: TvmDevice) -> None:
    data = t.te.placeholder((4099,), "float32", "data")
    plan = t.schedule(data, t.te.compute((4099,), lambda i: t.te.exp(data[i]), "powers"))
    if t.target == "cuda":
        (loop,) = plan.get_loops(plan.get_sblock("powers"))
        for part, axis in zip(plan.split(loop, [None, 1024]), ("blockIdx.x", "threadIdx.x")):
            plan.bind(part, axis)
    values, powers = ref.fractions(4099), t.put([0] * 4099)
    t.build(plan)(t.put(values), powers)
    t.expect(powers, list(map(math.exp, values)), "exp", 1e-5)


def _device_for(target: str) -> TvmDevice:
    device = TvmDevice()
    device.target = target
    return device


def build_in_worker(target: str, path: str, blind: bool) -> str:
    """Returns the arch that it compiled for."""
    if blind:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    t = _device_for(target)
    arch = str(t.tvm.target.Target(target).attrs.get("arch"))
    if not (blind and arch == "sm_50"):  # TVM's guess, for which it may not even compile
        _matmul(t).export_library(path)
    return arch


def run_in_worker(target: str, path: str) -> List[Any]:
    t = _device_for(target)
    t.open()
    return t.to_list(_multiply(t, t.tvm.runtime.load_module(path)))


def _in_worker(function: str, *arguments: Any) -> Any:
    """In a new process of the pool that the tuner uses."""
    pool = importlib.import_module("tvm.support.popen_pool").PopenPoolExecutor(1)
    call = f"__import__('importlib').import_module({__name__!r}).{function}(*{arguments!r})"
    try:
        pool.submit(exec, f"import sys; sys.path[:] = {sys.path!r}", {}).result()
        return pool.submit(eval, call, {}).result()
    finally:
        pool.shutdown()


@checks.define(lane="workers")
def workers(t: TvmDevice) -> None:
    """One builds and another runs, after this process has started CUDA."""
    path = os.path.join(tempfile.mkdtemp(), "matmul.so")
    _in_worker("build_in_worker", t.target, path, False)
    product = _in_worker("run_in_worker", t.target, path)
    t.expect(t.put(product), ref.matmul_case()[2], "the worker's product")
    t.expect(_multiply(t, t.tvm.runtime.load_module(path)), ref.matmul_case()[2], "product")


@checks.define(lane="blind")
def arch_without_gpu(t: TvmDevice) -> None:
    """What a worker that sees no GPU builds must run on this one."""
    path = os.path.join(tempfile.mkdtemp(), "matmul.so")
    arch = _in_worker("build_in_worker", t.target, path, True)
    if not os.path.exists(path):
        raise RuntimeError(f"with no GPU in sight, TVM falls back to {arch}")
    t.expect(_multiply(t, t.tvm.runtime.load_module(path)), ref.matmul_case()[2], "product")
