"""Checks of FlashInfer's attention for one new token."""

import importlib
import importlib.util

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import Lacks

checks = Checks()


@checks.define(min_arch=75, needs=("kernels",), extra_seconds=300)
def decode(t: TorchDevice) -> None:
    """Checks attention for one new token. With a query of zero, that is the mean of the values."""
    if not (importlib.util.find_spec("flashinfer_jit_cache") or t.has_nvcc()):
        raise Lacks("kernels")
    numbers = ref.ints(64 * 128, -9, 9)
    values = t.put(numbers, (64, 1, 128), "float16")
    query = t.put([0] * 128, (1, 128), "float16")
    with t.reading():
        decode = importlib.import_module("flashinfer").single_decode_with_kv_cache
        result = decode(query, values, values)
    t.expect(result, [sum(numbers[column::128]) / 64 for column in range(128)], "values", 2e-3)
