"""Checks of the kernels behind bitsandbytes' 8-bit and 4-bit layers."""

import importlib
from typing import Any

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import RanOnCpu

checks = Checks()


def _import_functional() -> Any:
    """Imports and returns bitsandbytes.functional. Raises RanOnCpu if it has no CUDA library.

    When its CUDA library does not load, bitsandbytes only warns, and uses the CPU's or a stub.
    """
    library = importlib.import_module("bitsandbytes.cextension").lib
    if not (library and library.compiled_with_cuda):
        raise RanOnCpu("bitsandbytes did not load a CUDA library")
    return importlib.import_module("bitsandbytes.functional")


@checks.define(min_arch=75)
def int8_matmul(t: TorchDevice) -> None:
    """Checks the product of two int8 matrices."""
    a = ref.ints(64 * 64, -127, 127)
    b = ref.ints(64 * 64, -127, 127, 2)
    matrices = t.put(a, (64, 64), "int8"), t.put(b, (64, 64), "int8")
    product = _import_functional().int8_linear_matmul(*matrices)
    t.expect(product, ref.matmul(a, ref.transpose(b, 64), 64), "the product")


@checks.define()
def four_bit(t: TorchDevice) -> None:
    """Checks quantizing values to NF4 and back.

    NF4 holds -1, 0 and 1 exactly, and each block has its own scale, so nothing is lost.
    """
    values = [sign * 2 ** (index // 64 % 5) for index, sign in enumerate(ref.ints(4096, -1, 1))]
    functional = _import_functional()
    packed, state = functional.quantize_4bit(t.put(values), blocksize=64, quant_type="nf4")
    t.expect(state.absmax, [2 ** (block % 5) for block in range(64)], "the scales")
    t.expect(functional.dequantize_4bit(packed, state), values, "the values")
