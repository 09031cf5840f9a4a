"""Checks of CuPy's own kernels, of kernels compiled at run time, and of NVIDIA's libraries."""

from bisect import bisect_left
from itertools import product

from imagesmith.frameworks.cupy.adapter import CupyDevice
from imagesmith.suite import reference as ref
from imagesmith.suite import shared
from imagesmith.suite.catalog import Checks

checks = Checks()
checks.include(shared.elementwise, shared.reduce_large, shared.reduce_axes)
checks.include(shared.transpose, shared.scatter, shared.histogram, shared.fft, shared.fft_2d)
checks.include(shared.atomics, since="12")
checks.include(shared.unique, shared.sort, shared.topk, shared.searchsorted, lane="order")
checks.include(shared.cumsum, shared.where.using(with_mask=True), lane="order")
checks.include(shared.matmul_fp32, shared.matmul_fp16, shared.matmul_fp64, lane="libraries")
checks.include(shared.solve, shared.cholesky, shared.eigenvalues, lane="libraries")
checks.include(shared.random_uniform, lane="libraries")
checks.include(shared.random_normal, since="9", lane="libraries")


@checks.define(lane="libraries")
def sparse(t: CupyDevice) -> None:
    """Checks the product of a sparse matrix in CSR format and a vector."""
    dense, row, column, values = ref.sparse_matrix(48)
    vector = ref.ints(48, -3, 3)
    starts = [bisect_left(row, index) for index in range(49)]
    parts = (t.put(values), t.put(column, dtype="int32"), t.put(starts, dtype="int32"))
    matrix = t.module("sparse").csr_matrix(parts, shape=(48, 48))
    t.expect(matrix @ t.put(vector), ref.matmul(dense, vector, 48), "product")


@checks.define(version=2)
def convolution(t: CupyDevice) -> None:
    """Checks a 3x3 correlation of an image that is padded with zeros."""
    image = ref.ints(64 * 64, -9, 9)
    weight = ref.ints(9, -3, 3, 2)
    correlate = t.module("ndimage").correlate
    result = correlate(t.put(image, (64, 64)), t.put(weight, (3, 3)), mode="constant")
    padded = [0] * 66
    for row in ref.rows(image, 64):
        padded += [0, *row, 0]
    padded += [0] * 66
    t.expect(result, ref.conv2d(padded, weight, [0] * 64 * 64, 1, 66)[0], "output")


_BLOCK_SUMS = """
extern "C" __global__ void block_sums(const int* values, int* sums) {
    __shared__ int total;
    if (threadIdx.x == 0) total = 0;
    __syncthreads();
    atomicAdd(&total, values[blockIdx.x * blockDim.x + threadIdx.x]);
    __syncthreads();
    if (threadIdx.x == 0) sums[blockIdx.x] = total;
}
"""


@checks.define()
def raw_kernel(t: CupyDevice) -> None:
    """Checks a CUDA C kernel with shared memory and atomics, in the largest thread block."""
    values = ref.ints(16 * 1024, -99, 99)
    sums = t.xp.zeros(16, dtype="int32")
    kernel = t.xp.RawKernel(_BLOCK_SUMS, "block_sums")
    kernel((16,), (1024,), (t.put(values, dtype="int32"), sums))
    t.expect(sums, list(map(sum, ref.rows(values, 1024))), "sums")


@checks.define()
def elementwise_kernel(t: CupyDevice) -> None:
    """Checks a custom elementwise kernel whose inputs are broadcast."""
    kernel = t.xp.ElementwiseKernel("T x, T y", "T z", "z = x * y + 3 * x", "mix")
    a = ref.ints(64, -99, 99)
    b = ref.ints(65, -99, 99, 2)
    t.expect(kernel(t.put(a, (64, 1)), t.put(b)), [x * y + 3 * x for x, y in product(a, b)], "z")


@checks.define()
def reduction_kernel(t: CupyDevice) -> None:
    """Checks a custom reduction kernel that sums the squares in each row."""
    kernel = t.xp.ReductionKernel("T x", "T y", "x * x", "a + b", "y = a", "0", "squares")
    values = ref.ints(32 * 500, -9, 9)
    squares = [value * value for value in values]
    want = [sum(row) for row in ref.rows(squares, 500)]
    t.expect(kernel(t.put(values, (32, 500)), axis=1), want, "sums of squares")


@checks.define(since="11")
def cuda_graph(t: CupyDevice) -> None:
    """Checks that replaying a CUDA graph computes new results from new inputs.

    A replay repeats only GPU kernels, so work that was done anywhere else would give stale values.
    """
    data = t.put([0] * 1024)
    result = t.put([0] * 1024)
    values = ref.ints(1024, -9, 9)
    replay = t.capture(lambda: t.xp.multiply(data, data, out=result))
    data[...] = t.put(values)
    t.expect(replay(), [value * value for value in values], "squares")
