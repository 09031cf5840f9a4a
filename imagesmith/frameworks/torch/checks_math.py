"""Checks of torch's arithmetic, and of NVIDIA's mathematical libraries."""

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
    """Runs the shared elementwise check, and also checks tanh, erf and scaling."""
    shared.elementwise.body(t)
    values = ref.fractions(4099)
    data = t.put(values)
    t.expect(data.tanh(), list(map(math.tanh, values)), "tanh", 1e-5)
    t.expect(data.erf(), list(map(math.erf, values)), "erf", 1e-5)
    t.expect(data * 3, [value * 3 for value in values], "a multiple")


@checks.define()
def integer_arithmetic(t: TorchDevice) -> None:
    """Checks remainders and xor on integers that need more than 32 bits."""
    values = [value << 20 for value in ref.ints(4099, 1, 99999)]
    data = t.put(values, dtype="int64")
    t.expect((data * 7 + 5) % 1009, [(value * 7 + 5) % 1009 for value in values], "remainder")
    t.expect(data ^ 0x5555555, [value ^ 0x5555555 for value in values], "xor")


@checks.define()
def casts(t: TorchDevice) -> None:
    """Checks converting small integers from float32 to five other types and back."""
    values = ref.ints(4099, -120, 120)
    for dtype in ("float16", "bfloat16", "float64", "int8", "int32"):
        t.expect(t.put(values).to(getattr(t.torch, dtype)).float(), values, dtype)


@checks.define()
def reduce_large(t: TorchDevice) -> None:
    """Checks the sum and the maximum of ten million integers."""
    shared.reduce_large.body(t)
    t.expect(t.arange(10000019).max(), [10000018], "max")


@checks.define()
def reduce_axes(t: TorchDevice) -> None:
    """Runs the shared check of reductions, and also checks the variance of each row."""
    shared.reduce_axes.body(t)
    values = ref.shuffled(96 * 257)
    want = [ref.moments(row)[1] for row in ref.rows(values, 257)]
    t.expect(t.put(values, (96, 257)).var(1, unbiased=False), want, "variance", 1e-4)


def _check_matmul(t: TorchDevice, dtype: str) -> None:
    """Checks a small and a 1024x1024 matrix product in this type."""
    shared.multiply_matrices(t, dtype)
    # A size that gets the large tensor-core kernels: a permutation matrix reorders the rows.
    order = ref.shuffled(1024)
    rows = t.put(order, (-1, 1), "int64")
    index = t.arange(1024)
    kind = getattr(t.torch, dtype)
    product = t.matmul((rows == index).to(kind), ((index[:, None] + 3 * index) % 251).to(kind))
    want = []
    for place in range(0, 1 << 20, 101):
        row, column = divmod(place, 1024)
        want.append((order[row] + 3 * column) % 251)
    t.expect(product.view(-1)[::101], want, "a sample of the large product")
    all_wanted = ((rows + 3 * index) % 251).to(kind)
    t.expect((product != all_wanted).sum(), [0], "the count of wrong values in the large product")


def _check_matmul_float32(t: TorchDevice, tf32: bool) -> None:
    """Checks matrix products in float32, with TF32 turned on or off meanwhile."""
    settings = t.torch.backends.cuda.matmul
    before = settings.allow_tf32
    settings.allow_tf32 = tf32
    try:
        _check_matmul(t, "float32")
    finally:
        settings.allow_tf32 = before


@checks.define(version=2, since="1.7")
def matmul_fp32(t: TorchDevice) -> None:
    """Checks matrix products in float32, with TF32 off."""
    _check_matmul_float32(t, tf32=False)


@checks.define(version=2, since="1.7", min_arch=80)
def matmul_tf32(t: TorchDevice) -> None:
    """Checks matrix products in float32, with TF32 on."""
    _check_matmul_float32(t, tf32=True)


@checks.define(version=2)
def matmul_fp16(t: TorchDevice) -> None:
    """Checks matrix products in float16."""
    _check_matmul(t, "float16")


@checks.define(version=2, since="1.10", min_arch=80)
def matmul_bf16(t: TorchDevice) -> None:
    """Checks matrix products in bfloat16."""
    _check_matmul(t, "bfloat16")


@checks.define(version=2)
def matmul_fp64(t: TorchDevice) -> None:
    """Checks matrix products in float64."""
    _check_matmul(t, "float64")


@checks.define()
def matmul_batched(t: TorchDevice) -> None:
    """Checks a batch of six 16x16 matrix products."""
    a = ref.ints(6 * 256, -3, 3)
    b = ref.ints(6 * 256, -3, 3, 2)
    want = ref.flat(ref.matmul(x, y, 16) for x, y in zip(ref.rows(a, 256), ref.rows(b, 256)))
    t.expect(t.torch.bmm(t.put(a, (6, 16, 16)), t.put(b, (6, 16, 16))), want, "products")


@checks.define()
def linear_with_bias(t: TorchDevice) -> None:
    """Checks a linear layer with a bias, which torch runs through cuBLASLt."""
    a, b, product = ref.matmul_case()
    bias = ref.ints(96, -9, 9)
    result = t.F.linear(t.put(a, (128, 64)), t.put(ref.transpose(b, 96), (96, 64)), t.put(bias))
    t.expect(result, [value + bias[i % 96] for i, value in enumerate(product)], "output")


@checks.define(since="1.8", component="cufft")
def fft(t: TorchDevice) -> None:
    """Checks the Fourier transform of real values, and its inverse."""
    for count in (256, 97):  # a prime length takes another algorithm
        values = ref.fractions(count)
        spectrum = t.torch.fft.rfft(t.put(values))
        t.expect(spectrum, ref.dft(values)[: count // 2 + 1], f"rfft of {count}", 1e-4)
        t.expect(t.torch.fft.irfft(spectrum, count), values, f"irfft of {count}", 1e-4)


@checks.define(since="1.8", needs=("solvers",))
def qr(t: TorchDevice) -> None:
    """Checks the factor R of a QR decomposition.

    The input is an upper triangular matrix with its rows reversed. So R is that triangular matrix
    again, apart from signs.
    """
    lower = ref.positive_definite(16)[1]
    upper = ref.transpose(lower, 16)
    matrix = t.put(ref.flat(ref.rows(upper, 16)[::-1]), (16, 16), "float64")
    t.expect(t.torch.linalg.qr(matrix)[1].abs(), list(map(abs, upper)), "R", 1e-9)


@checks.define(since="1.8", needs=("solvers",))
def svd(t: TorchDevice) -> None:
    """Checks a matrix's singular values, and that its three factors multiply back to it."""
    matrix, want = ref.tridiagonal(32)
    u, singular, vh = t.torch.linalg.svd(t.put(matrix, (32, 32), "float64"))
    t.expect(singular, want[::-1], "singular values", 1e-8)
    t.expect((u * singular) @ vh, matrix, "product of the factors", 1e-8)


@checks.define()
def sparse_coo(t: TorchDevice) -> None:
    """Checks the product of a sparse matrix in COO format and a dense matrix."""
    dense, row, column, values = ref.sparse_matrix(48)
    other = ref.ints(48 * 8, -3, 3)
    index = t.put(row + column, (2, -1), "int64")
    matrix = t.torch.sparse_coo_tensor(index, t.put(values), (48, 48))
    product = t.torch.sparse.mm(matrix, t.put(other, (48, 8)))
    t.expect(product, ref.matmul(dense, other, 48), "product")


@checks.define(since="1.13")
def sparse_csr(t: TorchDevice) -> None:
    """Checks the product of a sparse matrix in CSR format and a vector."""
    dense = ref.sparse_matrix(48)[0]
    vector = ref.ints(48, -3, 3)
    product = t.put(dense, (48, 48)).to_sparse_csr() @ t.put(vector)
    t.expect(product, ref.matmul(dense, vector, 48), "product")


@checks.define()
def random_permutation(t: TorchDevice) -> None:
    """Checks that randperm returns every number once, in a well-mixed order."""
    t.torch.manual_seed(7)
    values = t.get(t.torch.randperm(50000, device=t.place))
    expect(sorted(values), list(range(50000)), "values")
    rising = sum(a < b for a, b in zip(values, values[1:])) / len(values)
    expect([rising], [0.5], "share of rising pairs", 0.02)
