"""Checks of a kernel that Triton compiles to machine code."""

import importlib
from typing import Any

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import RanOnCpu

checks = Checks()
tl: Any = None  # a global, because Triton looks a kernel's names up in the module


# The kernel: stores the product of the 32x32 matrices `a` and `b` in `out`.
def _multiply(a, b, out):  # type: ignore[no-untyped-def]
    places = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    tl.store(out + places, tl.dot(tl.load(a + places), tl.load(b + places)))


@checks.define(min_arch=80, needs=("compiler",), lane="compile")
def dot(t: TorchDevice) -> None:
    """Checks a Triton kernel that multiplies float16 matrices, and that a cubin was made."""
    global tl
    tl = importlib.import_module("triton.language")
    a = ref.ints(1024, -9, 9)
    b = ref.ints(1024, -9, 9, 2)
    out = t.put([0] * 1024)
    kernel = importlib.import_module("triton").jit(_multiply)
    compiled = kernel[(1,)](t.put(a, dtype="float16"), t.put(b, dtype="float16"), out)
    if not (compiled and compiled.asm.get("cubin")):
        raise RanOnCpu("Triton interpreted the kernel, as it does with TRITON_INTERPRET=1")
    t.expect(out, ref.matmul(a, b, 32), "the product")
