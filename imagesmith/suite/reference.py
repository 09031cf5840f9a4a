"""Inputs and right answers in plain Python, so that none rests on the image's own kernels.

Matrices and images are flat lists in row-major order.
"""

import cmath
import math
from collections import Counter
from functools import lru_cache
from itertools import product
from operator import mul
from typing import Any, Iterable, List, Sequence, Tuple

Numbers = Sequence[Any]


@lru_cache(maxsize=None)
def ints(count: int, low: int, high: int, seed: int = 1) -> List[int]:
    """The same scattered integers from low to high, on every Python."""
    values, state, span = [], seed * 7919, high - low + 1
    for _ in range(count):
        state = (state * 1103515245 + 12345) & 0x7FFFFFFF
        values.append(low + (state >> 8) % span)
    return values


def fractions(count: int, seed: int = 1) -> List[float]:
    """From -1 to 1 in sixteenths, which every floating-point type holds exactly."""
    return [value / 16 for value in ints(count, -16, 16, seed)]


def shuffled(count: int) -> List[int]:
    """0 to count - 1, each once."""
    step = next(s for s in range(int(count * 0.618), count) if math.gcd(s, count) == 1)
    return [(index * step + 3) % count for index in range(count)]


def argsort(values: Numbers) -> List[int]:
    return sorted(range(len(values)), key=values.__getitem__)


def counts(values: Numbers, bins: int) -> List[int]:
    seen = Counter(values)
    return [seen[value] for value in range(bins)]


def sums_by_index(indices: Numbers, values: Numbers, bins: int) -> List[Any]:
    sums = [0] * bins
    for index, value in zip(indices, values):
        sums[index] += value
    return sums


def rows(values: Numbers, width: int) -> List[Numbers]:
    return [values[start : start + width] for start in range(0, len(values), width)]


def flat(lists: Iterable[Iterable[Any]]) -> List[Any]:
    return [value for values in lists for value in values]


def transpose(values: Numbers, width: int) -> List[Any]:
    return flat(values[column::width] for column in range(width))


def matmul(a: Numbers, b: Numbers, inner: int) -> List[Any]:
    columns = rows(transpose(b, len(b) // inner), inner)
    return [sum(map(mul, row, column)) for row in rows(a, inner) for column in columns]


@lru_cache(maxsize=None)
def matmul_case() -> Tuple[List[int], List[int], List[int]]:
    """128x64 times 64x96. Every sum is an integer of at most 256, and so exact even in bf16."""
    a, b = ints(128 * 64, -2, 2, 1), ints(64 * 96, -2, 2, 2)
    return a, b, matmul(a, b, 64)


def positive_definite(size: int) -> Tuple[List[int], List[int]]:
    """A well-conditioned matrix, and its Cholesky factor."""
    noise = ints(size * size, -1, 1)
    cells = product(range(size), repeat=2)
    lower = [size if i == j else noise[i * size + j] if j < i else 0 for i, j in cells]
    return matmul(lower, transpose(lower, size), size), lower


def tridiagonal(size: int) -> Tuple[List[int], List[float]]:
    """The matrix of second differences, and its eigenvalues in rising order."""
    cells = product(range(size), repeat=2)
    matrix = [{0: 2, 1: -1}.get(abs(i - j), 0) for i, j in cells]
    return matrix, [2 - 2 * math.cos(k * math.pi / (size + 1)) for k in range(1, size + 1)]


def sparse_matrix(size: int) -> Tuple[List[int], List[int], List[int], List[int]]:
    """A square matrix in full, then the row, column and value of each entry that is not zero."""
    dense = [value if abs(value) > 7 else 0 for value in ints(size * size, -9, 9)]
    places = [index for index, value in enumerate(dense) if value]
    return (
        dense,
        [p // size for p in places],
        [p % size for p in places],
        [dense[p] for p in places],
    )


def softmax(values: Numbers) -> List[float]:
    powers = [math.exp(value) for value in values]
    total = sum(powers)
    return [power / total for power in powers]


def moments(values: Numbers) -> Tuple[float, float]:
    mean = sum(values) / len(values)
    return mean, sum((value - mean) ** 2 for value in values) / len(values)


def normalized(values: Numbers, epsilon: float = 1e-5) -> List[float]:
    mean, variance = moments(values)
    return [(value - mean) / math.sqrt(variance + epsilon) for value in values]


def sigmoid(value: float) -> float:
    return 1 / (1 + math.exp(-value))


def dft(values: Numbers) -> List[complex]:
    count = len(values)
    roots = [cmath.exp(-2j * math.pi * k / count) for k in range(count)]
    return [sum(v * roots[k * n % count] for n, v in enumerate(values)) for k in range(count)]


def dft2(values: Numbers, width: int) -> List[complex]:
    height = len(values) // width
    columns = rows(transpose(flat(map(dft, rows(values, width))), width), height)
    return transpose(flat(map(dft, columns)), height)


def conv2d(
    image: Numbers, weight: Numbers, upstream: Numbers, channels: int, side: int
) -> Tuple[List[Any], List[Any], List[Any]]:
    """A 3x3 convolution of one square image: the output, and the image's and weight's gradients."""
    out = side - 2
    output, d_image, d_weight = [0] * len(upstream), [0] * len(image), [0] * len(weight)
    filters = range(len(weight) // (channels * 9))
    for w, (k, c, dy, dx) in enumerate(product(filters, range(channels), range(3), range(3))):
        for y, x in product(range(out), repeat=2):
            o, i = (k * out + y) * out + x, (c * side + y + dy) * side + x + dx
            output[o] += image[i] * weight[w]
            d_image[i] += upstream[o] * weight[w]
            d_weight[w] += upstream[o] * image[i]
    return output, d_image, d_weight


def lstm(steps: Sequence[Numbers], w_input: Numbers, w_hidden: Numbers, size: int) -> List[float]:
    """The hidden state after each step, with no bias. The gates are input, forget, cell, output."""
    hidden, cell, outputs = [0.0] * size, [0.0] * size, []
    for step in steps:
        sums = zip(matmul(w_input, step, len(step)), matmul(w_hidden, hidden, size))
        i, f, g, o = rows([a + b for a, b in sums], size)
        cell = [sigmoid(f[n]) * cell[n] + sigmoid(i[n]) * math.tanh(g[n]) for n in range(size)]
        hidden = [sigmoid(o[n]) * math.tanh(cell[n]) for n in range(size)]
        outputs += hidden
    return outputs


def gru(steps: Sequence[Numbers], w_input: Numbers, w_hidden: Numbers, size: int) -> List[float]:
    """As `lstm`. The gates are reset, update, new."""
    hidden, outputs = [0.0] * size, []
    for step in steps:
        xr, xz, xn = rows(matmul(w_input, step, len(step)), size)
        hr, hz, hn = rows(matmul(w_hidden, hidden, size), size)
        keep = [sigmoid(xz[n] + hz[n]) for n in range(size)]
        new = [math.tanh(xn[n] + sigmoid(xr[n] + hr[n]) * hn[n]) for n in range(size)]
        hidden = [(1 - keep[n]) * new[n] + keep[n] * hidden[n] for n in range(size)]
        outputs += hidden
    return outputs


def causal_attention(query: Numbers, key: Numbers, value: Numbers, width: int) -> List[float]:
    output = []
    for position, row in enumerate(rows(query, width)):
        seen = (position + 1) * width
        scores = [score / math.sqrt(width) for score in matmul(key[:seen], row, width)]
        output += matmul(softmax(scores), value[:seen], position + 1)
    return output


def causal_attention_gradients(
    query: Numbers, key: Numbers, value: Numbers, width: int
) -> Tuple[List[float], List[float], List[float]]:
    """Returns the gradients of the sum of the output: of the query, the key and the value."""
    size, scale = len(query) // width, 1 / math.sqrt(width)
    totals = [sum(row) for row in rows(value, width)]
    weights: List[float] = []
    slopes: List[float] = []  # of the scores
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
