"""Checks of FlashAttention 2, forward and backward."""

import importlib
from itertools import accumulate

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks

checks = Checks()


@checks.define(min_arch=80)
def attention(t: TorchDevice) -> None:
    """Checks causal attention and the gradient of its values.

    With queries of zero, causal attention gives the running mean of the values.
    """
    length = 96
    shape = (1, 96, 1, 64)
    numbers = ref.ints(length * 64, -9, 9)
    query = t.put([0] * len(numbers), shape, "float16")
    values = t.put(numbers, shape, "float16").requires_grad_()
    attend = importlib.import_module("flash_attn").flash_attn_func
    result = attend(query, t.put(numbers, shape, "float16"), values, causal=True)
    sums = [list(accumulate(numbers[column::64])) for column in range(64)]
    means = []
    for row in range(length):
        means += [column_sums[row] / (row + 1) for column_sums in sums]
    t.expect(result, means, "values", 4e-3)
    result.backward(t.put([1] * len(numbers), shape, "float16"))
    gradient = []
    for row in range(length):
        share = sum(1 / (later + 1) for later in range(row, length))
        gradient += [share] * 64
    t.expect(values.grad, gradient, "gradient", 4e-3)
