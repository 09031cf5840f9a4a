"""Checks of TensorFlow's own kernels, of what XLA compiles, and of NVIDIA's libraries.

Integers are int64, because most kernels for int32 run on the host even when placed on the GPU.
"""

import math
from typing import Any

from imagesmith.frameworks.tensorflow.adapter import TensorflowDevice
from imagesmith.suite import reference as ref
from imagesmith.suite import shared
from imagesmith.suite.catalog import Checks

checks = Checks()
checks.include(shared.elementwise, shared.reduce_large, shared.reduce_axes, shared.transpose)
checks.include(shared.gather, shared.scatter, shared.atomics, shared.softmax)
checks.include(shared.fft, shared.fft_2d, shared.random_uniform, shared.random_normal)
checks.include(shared.unique.using(dtype="int64", is_sorted=False), shared.sort, lane="order")
checks.include(shared.topk, shared.searchsorted, shared.where, lane="order")
checks.include(shared.cumsum.using(dtype="float64"), lane="order")
checks.include(shared.matmul_fp32, shared.matmul_fp16, shared.matmul_fp64, lane="libraries")
checks.include(shared.matmul_bf16, since="2.12", lane="libraries")
checks.include(shared.solve, shared.cholesky, shared.eigenvalues, lane="libraries")
checks.include(shared.conv_forward, shared.conv_backward, shared.conv_fp16, lane="nn")
checks.include(shared.training_step, lane="nn")


def _check_tf_function(t: TensorflowDevice, **options: Any) -> None:
    """Checks the result of a small tf.function that is made with these options."""

    def sums_of_sines(x: Any) -> Any:
        """Returns the sum of sin(x) * x along each row."""
        with t.tf.device(t.place):  # a traced function does not inherit the caller's scope
            return t.tf.reduce_sum(t.tf.sin(x) * x, 1)

    values = ref.fractions(32 * 100)
    terms = [math.sin(value) * value for value in values]
    want = [sum(row) for row in ref.rows(terms, 100)]
    function = t.tf.function(sums_of_sines, autograph=False, **options)
    t.expect(function(t.put(values, (32, 100))), want, "sums", 1e-4)


@checks.define()
def graph_function(t: TensorflowDevice) -> None:
    """Checks a function that TensorFlow traces into a graph."""
    _check_tf_function(t)


@checks.define(since="2.5")
def xla_function(t: TensorflowDevice) -> None:
    """Checks a function that XLA compiles. That needs ptxas, and libdevice for the sine."""
    _check_tf_function(t, jit_compile=True)
