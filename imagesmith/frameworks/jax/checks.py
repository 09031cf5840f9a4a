"""Checks of what XLA compiles for JAX, of the plugin's own kernels, and of NVIDIA's libraries.

No check has a conditional (`lax.cond`). XLA puts conditionals in CUDA graphs with a kernel that it
holds only as PTX, which the driver would have to compile.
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
    """Checks a compiled loop that carries a state along each row of a batch."""
    values = ref.ints(16 * 50, 0, 999)

    def next_state(state: Any, value: Any) -> Any:
        """Returns the running hash after one more value."""
        return (state * 31 + value) % 1009

    def step(state: Any, value: Any) -> Any:
        """Returns the next state twice: once to carry on, and once as this step's output."""
        state = next_state(state, value)
        return state, state

    def hashes(row: Any) -> Any:
        """Returns the state after each value of the row, starting from a state of zero."""
        _, states = t.lax.scan(step, row[0] * 0, row)
        return states

    want = ref.flat(accumulate(row, next_state) for row in ref.rows(values, 50))
    t.expect(t.run(t.jax.vmap(hashes), t.put(values, (16, 50), "int32")), want, "states")
