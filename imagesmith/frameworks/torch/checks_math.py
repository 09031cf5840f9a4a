"""torch: arithmetic, and NVIDIA's mathematical libraries."""

import math

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite import shared
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import expect

checks = Checks()
checks.include(shared.random_uniform, shared.random_normal)
checks.include(shared.fft_2d, since="1.8")
checks.include(shared.solve, shared.cholesky, since="1.8", needs=("solvers",))
checks.include(shared.eigenvalues.using(with_svd=False), since="1.8", needs=("solvers",))


@checks.define(version=2)
def elementwise(t: TorchDevice) -> None:
    shared.elementwise.body(t)
    values = ref.fractions(4099)
    data = t.put(values)
    t.expect(data.tanh(), list(map(math.tanh, values)), "tanh", 1e-5)
    t.expect(data.erf(), list(map(math.erf, values)), "erf", 1e-5)
    t.expect(data * 3, [value * 3 for value in values], "a multiple")


@checks.define()
def integer_arithmetic(t: TorchDevice) -> None:
    values = [value << 20 for value in ref.ints(4099, 1, 99999)]
    data = t.put(values, dtype="int64")
    t.expect((data * 7 + 5) % 1009, [(value * 7 + 5) % 1009 for value in values], "remainder")
    t.expect(data ^ 0x5555555, [value ^ 0x5555555 for value in values], "xor")


@checks.define()
def casts(t: TorchDevice) -> None:
    values = ref.ints(4099, -120, 120)
    for dtype in ("float16", "bfloat16", "float64", "int8", "int32"):
        t.expect(t.put(values).to(getattr(t.torch, dtype)).float(), values, dtype)


@checks.define()
def reduce_large(t: TorchDevice) -> None:
    shared.reduce_large.body(t)
    t.expect(t.arange(10000019).max(), [10000018], "max")


@checks.define()
def reduce_axes(t: TorchDevice) -> None:
    shared.reduce_axes.body(t)
    values = ref.shuffled(96 * 257)
    want = [ref.moments(row)[1] for row in ref.rows(values, 257)]
    t.expect(t.put(values, (96, 257)).var(1, unbiased=False), want, "variance", 1e-4)


def _matmul(t: TorchDevice, dtype: str) -> None:
    shared.multiply_matrices(t, dtype)
    # A size that gets the large tensor-core kernels: a permutation matrix reorders the rows.
    order = ref.shuffled(1024)
    rows, index, kind = t.put(order, (-1, 1), "int64"), t.arange(1024), getattr(t.torch, dtype)
    product = t.matmul((rows == index).to(kind), ((index[:, None] + 3 * index) % 251).to(kind))
    want = [(order[place // 1024] + 3 * (place % 1024)) % 251 for place in range(0, 1 << 20, 101)]
    t.expect(product.view(-1)[::101], want, "a sample of the large product")
    every = ((rows + 3 * index) % 251).to(kind)
    t.expect((product != every).sum(), [0], "the count of wrong values in the large product")


def _matmul_float32(t: TorchDevice, tf32: bool) -> None:
    settings = t.torch.backends.cuda.matmul
    before, settings.allow_tf32 = settings.allow_tf32, tf32
    try:
        _matmul(t, "float32")
    finally:
        settings.allow_tf32 = before


@checks.define(version=2, since="1.7")
def matmul_fp32(t: TorchDevice) -> None:
    _matmul_float32(t, tf32=False)


@checks.define(version=2, since="1.7", min_arch=80)
def matmul_tf32(t: TorchDevice) -> None:
    _matmul_float32(t, tf32=True)


@checks.define(version=2)
def matmul_fp16(t: TorchDevice) -> None:
    _matmul(t, "float16")


@checks.define(version=2, since="1.10", min_arch=80)
def matmul_bf16(t: TorchDevice) -> None:
    _matmul(t, "bfloat16")


@checks.define(version=2)
def matmul_fp64(t: TorchDevice) -> None:
    _matmul(t, "float64")


@checks.define()
def matmul_batched(t: TorchDevice) -> None:
    a, b = ref.ints(6 * 256, -3, 3), ref.ints(6 * 256, -3, 3, 2)
    want = ref.flat(ref.matmul(x, y, 16) for x, y in zip(ref.rows(a, 256), ref.rows(b, 256)))
    t.expect(t.torch.bmm(t.put(a, (6, 16, 16)), t.put(b, (6, 16, 16))), want, "products")


@checks.define()
def linear_with_bias(t: TorchDevice) -> None:
    """The fused bias goes through cuBLASLt."""
    (a, b, product), bias = ref.matmul_case(), ref.ints(96, -9, 9)
    result = t.F.linear(t.put(a, (128, 64)), t.put(ref.transpose(b, 96), (96, 64)), t.put(bias))
    t.expect(result, [value + bias[i % 96] for i, value in enumerate(product)], "output")


@checks.define(since="1.8", component="cufft")
def fft(t: TorchDevice) -> None:
    for count in (256, 97):  # a prime length takes another algorithm
        values = ref.fractions(count)
        spectrum = t.torch.fft.rfft(t.put(values))
        t.expect(spectrum, ref.dft(values)[: count // 2 + 1], f"rfft of {count}", 1e-4)
        t.expect(t.torch.fft.irfft(spectrum, count), values, f"irfft of {count}", 1e-4)


@checks.define(since="1.8", needs=("solvers",))
def qr(t: TorchDevice) -> None:
    """The R of a matrix whose Gram matrix is L times L transposed is L transposed, signs aside."""
    lower = ref.positive_definite(16)[1]
    upper = ref.transpose(lower, 16)
    matrix = t.put(ref.flat(ref.rows(upper, 16)[::-1]), (16, 16), "float64")
    t.expect(t.torch.linalg.qr(matrix)[1].abs(), list(map(abs, upper)), "R", 1e-9)


@checks.define(since="1.8", needs=("solvers",))
def svd(t: TorchDevice) -> None:
    matrix, want = ref.tridiagonal(32)
    u, singular, vh = t.torch.linalg.svd(t.put(matrix, (32, 32), "float64"))
    t.expect(singular, want[::-1], "singular values", 1e-8)
    t.expect((u * singular) @ vh, matrix, "product of the factors", 1e-8)


@checks.define()
def sparse_coo(t: TorchDevice) -> None:
    (dense, row, column, values), other = ref.sparse_matrix(48), ref.ints(48 * 8, -3, 3)
    index = t.put(row + column, (2, -1), "int64")
    matrix = t.torch.sparse_coo_tensor(index, t.put(values), (48, 48))
    product = t.torch.sparse.mm(matrix, t.put(other, (48, 8)))
    t.expect(product, ref.matmul(dense, other, 48), "product")


@checks.define(since="1.13")
def sparse_csr(t: TorchDevice) -> None:
    dense, vector = ref.sparse_matrix(48)[0], ref.ints(48, -3, 3)
    product = t.put(dense, (48, 48)).to_sparse_csr() @ t.put(vector)
    t.expect(product, ref.matmul(dense, vector, 48), "product")


@checks.define()
def random_permutation(t: TorchDevice) -> None:
    t.torch.manual_seed(7)
    values = t.get(t.torch.randperm(50000, device=t.place))
    expect(sorted(values), list(range(50000)), "values")
    rising = sum(a < b for a, b in zip(values, values[1:])) / len(values)
    expect([rising], [0.5], "share of rising pairs", 0.02)
