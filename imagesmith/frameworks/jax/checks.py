"""JAX: what XLA compiles at run time, the plugin's own kernels, and NVIDIA's libraries.

No check has a conditional (`lax.cond`): XLA puts those in CUDA graphs with a kernel that it
holds as PTX alone, which the driver has to compile.
"""

from itertools import accumulate
from typing import Any

from imagesmith.frameworks.jax.adapter import JaxDevice
from imagesmith.suite import reference as ref
from imagesmith.suite import shared
from imagesmith.suite.catalog import Checks

checks = Checks()
checks.include(shared.elementwise, shared.reduce_large, shared.reduce_axes, shared.transpose)
checks.include(shared.gather, shared.scatter, shared.atomics, shared.softmax)
checks.include(shared.fft, shared.fft_2d, shared.random_uniform, shared.random_normal)
checks.include(shared.unique, shared.sort.using(dtype="int32"), shared.topk, lane="order")
checks.include(shared.searchsorted, shared.cumsum, shared.where, lane="order")
checks.include(shared.matmul_fp32, shared.matmul_fp16, shared.matmul_bf16, lane="libraries")
checks.include(shared.matmul_fp64, shared.solve, shared.cholesky, lane="libraries")
checks.include(shared.eigenvalues.using(tolerance=1e-6), lane="libraries")
checks.include(shared.conv_forward, shared.conv_backward, shared.conv_fp16, lane="nn")
checks.include(shared.training_step, lane="nn")


@checks.define()
def compiled_loop(t: JaxDevice) -> None:
    """A loop with state, over each row of a batch."""
    values = ref.ints(16 * 50, 0, 999)
    want = ref.flat(accumulate(r, lambda a, b: (a * 31 + b) % 1009) for r in ref.rows(values, 50))

    def hashes(row: Any) -> Any:
        return t.lax.scan(lambda a, b: ((a * 31 + b) % 1009,) * 2, row[0] * 0, row)[1]

    t.expect(t.run(t.jax.vmap(hashes), t.put(values, (16, 50), "int32")), want, "states")
