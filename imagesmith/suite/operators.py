"""The operators that the shared checks use, as NumPy spells them."""

from typing import Any, Callable

from imagesmith.suite.device import Device


class ArrayDevice(Device):
    """A device whose framework has array operators. An adapter overrides those that differ."""

    xp: Any  # the framework's counterpart of the module numpy

    def run(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Calls it. A framework that compiles whole programs does that here."""
        return function(*arrays)

    def arange(self, count: int, dtype: str = "int64") -> Any:
        return self.xp.arange(count, dtype=dtype)

    def add(self, a: Any, b: Any) -> Any:
        return a + b

    def multiply(self, a: Any, b: Any) -> Any:
        return a * b

    def exp(self, data: Any) -> Any:
        return self.xp.exp(data)

    def sin(self, data: Any) -> Any:
        return self.xp.sin(data)

    def sum(self, data: Any, axis: int) -> Any:
        return self.run(lambda x: x.sum(axis), data)

    def argmax(self, data: Any, axis: int) -> Any:
        return self.run(lambda x: x.argmax(axis), data)

    def unique(self, data: Any, size: int) -> Any:
        """Returns the `size` distinct values, and the count of each."""
        return self.xp.unique(data, return_counts=True)

    def sort(self, data: Any) -> Any:
        return self.run(self.xp.sort, data)

    def argsort(self, data: Any) -> Any:
        return self.run(self.xp.argsort, data)

    def topk(self, rows: Any, k: int) -> Any:
        """Returns the largest values of each row in falling order, and their indices."""
        largest = -self.xp.sort(self.xp.partition(-rows, k)[:, :k])
        return largest, self.xp.argsort(-rows)[:, :k]

    def searchsorted(self, edges: Any, data: Any) -> Any:
        return self.run(self.xp.searchsorted, edges, data)

    def cumsum(self, data: Any) -> Any:
        return self.run(self.xp.cumsum, data)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        return self.run(self.xp.where, condition, a, b)

    def flatnonzero(self, condition: Any, size: int) -> Any:
        return self.xp.flatnonzero(condition)

    def transpose(self, matrix: Any) -> Any:
        return self.xp.ascontiguousarray(matrix.T)

    def take(self, data: Any, index: Any) -> Any:
        return self.run(lambda x, i: x[i], data, index)

    def scatter(self, data: Any, places: Any) -> Any:
        result = self.xp.zeros_like(data)
        result[places] = data
        return result

    def segment_sum(self, data: Any, places: Any, bins: int) -> Any:
        sums = self.xp.zeros(bins, dtype=data.dtype)
        self.xp.add.at(sums, places, data)
        return sums

    def bincount(self, data: Any) -> Any:
        return self.xp.bincount(data)

    def matmul(self, a: Any, b: Any) -> Any:
        return self.run(self.xp.matmul, a, b)

    def fft(self, data: Any) -> Any:
        return self.run(self.xp.fft.fft, data)

    def fft2(self, data: Any) -> Any:
        return self.run(self.xp.fft.fft2, data)

    def solve(self, matrix: Any, right: Any) -> Any:
        return self.run(self.xp.linalg.solve, matrix, right)

    def cholesky(self, matrix: Any) -> Any:
        return self.run(self.xp.linalg.cholesky, matrix)

    def eigvalsh(self, matrix: Any) -> Any:
        return self.run(self.xp.linalg.eigvalsh, matrix)

    def svdvals(self, matrix: Any) -> Any:
        return self.run(lambda x: self.xp.linalg.svd(x, compute_uv=False), matrix)

    def uniform(self, seed: int, count: int) -> Any:
        return self.xp.random.RandomState(seed).random_sample(count)

    def normal(self, seed: int, count: int) -> Any:
        return self.xp.random.default_rng(seed).standard_normal(count)

    # NumPy has none of the following.

    def softmax(self, rows: Any) -> Any:
        raise NotImplementedError

    def conv2d(self, image: Any, weight: Any) -> Any:
        """Convolves with no padding. The channels come before the height and the width."""
        raise NotImplementedError

    def conv2d_gradients(self, image: Any, weight: Any, upstream: Any) -> Any:
        """Returns the gradients of the image and of the weight."""
        raise NotImplementedError

    def descend(self, w: Any, x: Any, y: Any, rate: float) -> Any:
        """Returns half the sum of (relu(x @ w) - y) squared, and `w` after one step down it."""
        raise NotImplementedError
