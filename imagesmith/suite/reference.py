"""Computes inputs and right answers in plain Python, without the image's own kernels.

Matrices and images are flat lists in row-major order.
"""

import cmath
import math
from collections import Counter
from functools import lru_cache
from itertools import chain, product
from operator import mul
from typing import Any, Iterable, List, Sequence, Tuple

Numbers = Sequence[Any]


@lru_cache(maxsize=None)
def ints(count: int, low: int, high: int, seed: int = 1) -> List[int]:
    """Returns `count` pseudo-random integers from `low` to `high`, the same on every Python."""
    values = []
    state = seed * 7919
    span = high - low + 1
    for _ in range(count):
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        values.append(low + (state >> 8) % span)
    return values


def fractions(count: int, seed: int = 1) -> List[float]:
    """Returns `count` pseudo-random sixteenths from -1 to 1. They are exact in any float type."""
    return [value / 16 for value in ints(count, -16, 16, seed)]


def shuffled(count: int) -> List[int]:
    """Returns the integers from 0 to `count` - 1, each once, in a fixed scattered order."""
    # A step that shares no factor with the count reaches every number.
    step = int(count * 0.618)
    while math.gcd(step, count) != 1:
        step += 1
    return [(index * step + 3) % count for index in range(count)]


def argsort(values: Numbers) -> List[int]:
    """Returns the indices that would put the values in rising order."""
    return sorted(range(len(values)), key=values.__getitem__)


def counts(values: Numbers, bins: int) -> List[int]:
    """Returns how often each integer from 0 to `bins` - 1 occurs among the values."""
    seen = Counter(values)
    return [seen[value] for value in range(bins)]


def sums_by_index(indices: Numbers, values: Numbers, bins: int) -> List[Any]:
    """Returns `bins` sums, in which each value is added to the sum at its index."""
    sums = [0] * bins
    for index, value in zip(indices, values):
        sums[index] += value
    return sums


def rows(values: Numbers, width: int) -> List[Numbers]:
    """Splits a flat list into rows of `width` values."""
    return [values[start : start + width] for start in range(0, len(values), width)]


def flat(lists: Iterable[Iterable[Any]]) -> List[Any]:
    """Joins the lists into one flat list."""
    return list(chain.from_iterable(lists))


def transpose(values: Numbers, width: int) -> List[Any]:
    """Returns the transpose of a flat matrix whose rows have `width` values."""
    return flat(values[column::width] for column in range(width))


def matmul(a: Numbers, b: Numbers, inner: int) -> List[Any]:
    """Returns the product of two flat matrices. `a` has `inner` columns, and `b` as many rows."""
    columns = rows(transpose(b, len(b) // inner), inner)
    result = []
    for row in rows(a, inner):
        for column in columns:
            result.append(sum(map(mul, row, column)))
    return result


@lru_cache(maxsize=None)
def matmul_case() -> Tuple[List[int], List[int], List[int]]:
    """Returns a 128x64 matrix, a 64x96 matrix, and their product.

    Every sum is an integer of at most 256, and so is exact even in bf16.
    """
    a, b = ints(128 * 64, -2, 2, 1), ints(64 * 96, -2, 2, 2)
    return a, b, matmul(a, b, 64)


def positive_definite(size: int) -> Tuple[List[int], List[int]]:
    """Returns a well-conditioned positive definite matrix, and its lower Cholesky factor."""
    noise = ints(size * size, -1, 1)
    lower = []
    for row, column in product(range(size), repeat=2):
        if column == row:
            lower.append(size)
        elif column < row:
            lower.append(noise[row * size + column])
        else:
            lower.append(0)
    return matmul(lower, transpose(lower, size), size), lower


def tridiagonal(size: int) -> Tuple[List[int], List[float]]:
    """Returns the matrix with 2 on its diagonal and -1 beside it, and its rising eigenvalues."""
    value_by_distance = {0: 2, 1: -1}
    cells = product(range(size), repeat=2)
    matrix = [value_by_distance.get(abs(row - column), 0) for row, column in cells]
    eigenvalues = [2 - 2 * math.cos(k * math.pi / (size + 1)) for k in range(1, size + 1)]
    return matrix, eigenvalues


def sparse_matrix(size: int) -> Tuple[List[int], List[int], List[int], List[int]]:
    """Returns a sparse square matrix in full, and the row, column and value of each nonzero."""
    dense = [0] * (size * size)
    row_indices, column_indices, values = [], [], []
    for index, value in enumerate(ints(size * size, -9, 9)):
        if abs(value) > 7:
            dense[index] = value
            row_indices.append(index // size)
            column_indices.append(index % size)
            values.append(value)
    return dense, row_indices, column_indices, values


def softmax(values: Numbers) -> List[float]:
    """Returns the softmax of one row of values."""
    powers = [math.exp(value) for value in values]
    total = sum(powers)
    return [power / total for power in powers]


def moments(values: Numbers) -> Tuple[float, float]:
    """Returns the mean and the variance of the values."""
    mean = sum(values) / len(values)
    return mean, sum((value - mean) ** 2 for value in values) / len(values)


def normalized(values: Numbers, epsilon: float = 1e-5) -> List[float]:
    """Returns the values shifted and scaled to a mean of 0 and a variance of 1."""
    mean, variance = moments(values)
    return [(value - mean) / math.sqrt(variance + epsilon) for value in values]


def sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


def dft(values: Numbers) -> List[complex]:
    """Returns the discrete Fourier transform of the values."""
    count = len(values)
    roots = [cmath.exp(-2j * math.pi * k / count) for k in range(count)]
    spectrum = []
    for k in range(count):
        spectrum.append(sum(value * roots[k * n % count] for n, value in enumerate(values)))
    return spectrum


def dft2(values: Numbers, width: int) -> List[complex]:
    """Returns the two-dimensional Fourier transform of a flat matrix."""
    height = len(values) // width
    transformed_rows = flat(map(dft, rows(values, width)))
    columns = rows(transpose(transformed_rows, width), height)
    return transpose(flat(map(dft, columns)), height)


def conv2d(
    image: Numbers, weight: Numbers, upstream: Numbers, channels: int, side: int
) -> Tuple[List[Any], List[Any], List[Any]]:
    """Returns a 3x3 convolution's output, and the gradients of the image and of the weight.

    The image is square, with `side` pixels a side. `upstream` is the gradient of the output.
    """
    out = side - 2
    output = [0] * len(upstream)
    d_image = [0] * len(image)
    d_weight = [0] * len(weight)
    filters = range(len(weight) // (channels * 9))
    # w is the index in the weight of filter k, channel c, and the offsets dy and dx.
    for w, (k, c, dy, dx) in enumerate(product(filters, range(channels), range(3), range(3))):
        for y, x in product(range(out), repeat=2):
            o = (k * out + y) * out + x  # the index in the output
            i = (c * side + y + dy) * side + x + dx  # the index in the image
            output[o] += image[i] * weight[w]
            d_image[i] += upstream[o] * weight[w]
            d_weight[w] += upstream[o] * image[i]
    return output, d_image, d_weight


def lstm(steps: Sequence[Numbers], w_input: Numbers, w_hidden: Numbers, size: int) -> List[float]:
    """Returns the hidden state of an LSTM with no bias after each step, as one flat list.

    The order of the gates in the weights is input, forget, cell, output.
    """
    hidden = [0.0] * size
    cell = [0.0] * size
    outputs = []
    for step in steps:
        sums = zip(matmul(w_input, step, len(step)), matmul(w_hidden, hidden, size))
        i, f, g, o = rows([a + b for a, b in sums], size)
        cell = [sigmoid(f[n]) * cell[n] + sigmoid(i[n]) * math.tanh(g[n]) for n in range(size)]
        hidden = [sigmoid(o[n]) * math.tanh(cell[n]) for n in range(size)]
        outputs += hidden
    return outputs


def gru(steps: Sequence[Numbers], w_input: Numbers, w_hidden: Numbers, size: int) -> List[float]:
    """Returns the hidden state of a GRU with no bias after each step, as one flat list.

    The order of the gates in the weights is reset, update, new.
    """
    hidden = [0.0] * size
    outputs = []
    for step in steps:
        xr, xz, xn = rows(matmul(w_input, step, len(step)), size)
        hr, hz, hn = rows(matmul(w_hidden, hidden, size), size)
        keep = [sigmoid(xz[n] + hz[n]) for n in range(size)]
        new = [math.tanh(xn[n] + sigmoid(xr[n] + hr[n]) * hn[n]) for n in range(size)]
        hidden = [(1 - keep[n]) * new[n] + keep[n] * hidden[n] for n in range(size)]
        outputs += hidden
    return outputs


def causal_attention(query: Numbers, key: Numbers, value: Numbers, width: int) -> List[float]:
    """Returns the output of one attention head, in which no position sees a later position."""
    output = []
    for position, row in enumerate(rows(query, width)):
        seen = (position + 1) * width
        scores = [score / math.sqrt(width) for score in matmul(key[:seen], row, width)]
        output += matmul(softmax(scores), value[:seen], position + 1)
    return output


def causal_attention_gradients(
    query: Numbers, key: Numbers, value: Numbers, width: int
) -> Tuple[List[float], List[float], List[float]]:
    """Returns the gradients of the query, key and value, for the sum of `causal_attention`."""
    size = len(query) // width
    scale = 1 / math.sqrt(width)
    totals = [sum(row) for row in rows(value, width)]
    weights: List[float] = []
    slopes: List[float] = []  # the gradients of the scores
    for position, row in enumerate(rows(query, width)):
        scores = matmul(key[: (position + 1) * width], row, width)
        shares = softmax([score * scale for score in scores]) + [0.0] * (size - position - 1)
        mean = sum(share * total for share, total in zip(shares, totals))
        weights += shares
        slopes += [share * (total - mean) * scale for share, total in zip(shares, totals)]
    return (
        matmul(slopes, key, size),
        matmul(transpose(slopes, size), query, size),
        matmul(transpose(weights, size), [1] * len(value), size),
    )
