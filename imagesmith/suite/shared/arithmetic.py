"""Shared checks of arithmetic, and of NVIDIA's mathematical libraries."""

import math

from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import check
from imagesmith.suite.compare import expect
from imagesmith.suite.operators import ArrayDevice


@check(version=2)
def elementwise(t: ArrayDevice) -> None:
    """Checks exp, sin, multiplication and addition on each element of an array."""
    values = ref.fractions(4099)
    data = t.put(values)
    t.expect(t.exp(data), list(map(math.exp, values)), "exp", 1e-5)
    t.expect(t.sin(data), list(map(math.sin, values)), "sin", 1e-5)
    want = [value * value + value for value in values]
    t.expect(t.add(t.multiply(data, data), data), want, "arithmetic")


@check()
def reduce_large(t: ArrayDevice) -> None:
    """Checks the sum of ten million integers."""
    count = 10000019
    t.expect(t.sum(t.arange(count), 0), [count * (count - 1) // 2], "sum")


@check()
def reduce_axes(t: ArrayDevice) -> None:
    """Checks a sum down the columns of a matrix, and an argmax along its rows."""
    values = ref.shuffled(96 * 257)
    data = t.put(values, (96, 257))
    column_sums = [sum(values[column::257]) for column in range(257)]
    t.expect(t.sum(data, 0), column_sums, "sum")
    largest_places = [row.index(max(row)) for row in ref.rows(values, 257)]
    t.expect(t.argmax(data, 1), largest_places, "argmax")


def multiply_matrices(t: ArrayDevice, dtype: str) -> None:
    """Checks the product of a 128x64 and a 64x96 matrix in this type. It must be exact."""
    a, b, want = ref.matmul_case()
    t.expect(t.matmul(t.put(a, (128, 64), dtype), t.put(b, (64, 96), dtype)), want, "product")


@check()
def matmul_fp32(t: ArrayDevice) -> None:
    """Checks a matrix product in float32."""
    multiply_matrices(t, "float32")


@check()
def matmul_fp16(t: ArrayDevice) -> None:
    """Checks a matrix product in float16."""
    multiply_matrices(t, "float16")


@check(min_arch=80)
def matmul_bf16(t: ArrayDevice) -> None:
    """Checks a matrix product in bfloat16."""
    multiply_matrices(t, "bfloat16")


@check()
def matmul_fp64(t: ArrayDevice) -> None:
    """Checks a matrix product in float64."""
    multiply_matrices(t, "float64")


@check(component="cufft")
def fft(t: ArrayDevice) -> None:
    """Checks one-dimensional Fourier transforms in complex64."""
    for count in (256, 97):  # a prime length takes another algorithm
        values = ref.fractions(count)
        t.expect(t.fft(t.put(values, dtype="complex64")), ref.dft(values), "spectrum", 1e-4)


@check(version=2, component="cufft")
def fft_2d(t: ArrayDevice) -> None:
    """Checks a two-dimensional Fourier transform in complex128."""
    values = list(map(complex, ref.fractions(24 * 32), ref.fractions(24 * 32, 2)))
    t.expect(t.fft2(t.put(values, (24, 32), "complex128")), ref.dft2(values, 32), "spectrum", 1e-9)


@check(version=2)
def solve(t: ArrayDevice) -> None:
    """Checks the solution of a linear system in float64.

    The matrix's rows are reversed, so that the kernel that swaps rows has work to do.
    """
    positive_definite, _ = ref.positive_definite(32)
    matrix = ref.flat(ref.rows(positive_definite, 32)[::-1])
    solution = ref.ints(32 * 4, -9, 9)
    right = t.put(ref.matmul(matrix, solution, 32), (32, 4), "float64")
    t.expect(t.solve(t.put(matrix, (32, 32), "float64"), right), solution, "x", 1e-9)


@check()
def cholesky(t: ArrayDevice) -> None:
    """Checks the Cholesky factor of a matrix in float64."""
    matrix, lower = ref.positive_definite(32)
    t.expect(t.cholesky(t.put(matrix, (32, 32), "float64")), lower, "factor", 1e-9)


@check()
def eigenvalues(t: ArrayDevice, tolerance: float = 1e-9, with_svd: bool = True) -> None:
    """Checks the eigenvalues of a symmetric matrix, and with `with_svd` its singular values."""
    matrix, want = ref.tridiagonal(32)
    data = t.put(matrix, (32, 32), "float64")
    t.expect(t.eigvalsh(data), want, "eigenvalues", tolerance)
    if with_svd:
        t.expect(t.svdvals(data), want[::-1], "singular values", tolerance)


@check(version=2)
def random_uniform(t: ArrayDevice, is_repeatable: bool = True) -> None:
    """Checks that random numbers are spread evenly from 0 to 1, and that a seed repeats them."""
    values = t.get(t.uniform(7, 100000))
    expect([min(values), max(values)], [0, 1], "least and greatest", 0.001)
    tenths = [min(int(value * 10), 9) for value in values]  # cuRAND may give 1
    shares = [count / len(values) for count in ref.counts(tenths, 10)]
    expect(shares, [0.1] * 10, "share of each tenth", 0.006)  # six standard deviations
    if is_repeatable:
        t.expect(t.uniform(7, 100000), values, "the same seed again")


@check()
def random_normal(t: ArrayDevice) -> None:
    """Checks the mean, variance and spread of random numbers from the normal distribution."""
    values = t.get(t.normal(7, 100000))
    within = sum(abs(value) < 1 for value in values) / len(values)
    expect([*ref.moments(values), within], [0, 1, 0.6827], "mean, variance, share within 1", 0.03)
