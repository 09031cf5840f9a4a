"""Defines the array operators that the shared checks use, with NumPy's spelling as default."""

from typing import Any, Callable

from imagesmith.suite.device import Device


class ArrayDevice(Device):
    """A device whose framework has array operators.

    An adapter sets `xp`, and overrides the operators that its framework spells differently.
    """

    xp: Any  # the framework's counterpart of the module numpy

    def run(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Returns `function(*arrays)`. A framework that compiles whole programs compiles here."""
        return function(*arrays)

    def arange(self, count: int, dtype: str = "int64") -> Any:
        """Returns the integers from 0 to `count` - 1, as an array on the GPU."""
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
        """Returns the distinct values, and the count of each. `size` is how many there are."""
        return self.xp.unique(data, return_counts=True)

    def sort(self, data: Any) -> Any:
        return self.run(self.xp.sort, data)

    def argsort(self, data: Any) -> Any:
        return self.run(self.xp.argsort, data)

    def topk(self, rows: Any, k: int) -> Any:
        """Returns the `k` largest values of each row in falling order, and their indices."""
        largest = -self.xp.sort(self.xp.partition(-rows, k)[:, :k])
        return largest, self.xp.argsort(-rows)[:, :k]

    def searchsorted(self, edges: Any, data: Any) -> Any:
        """Returns, for each value, the first index at which it fits into the sorted `edges`."""
        return self.run(self.xp.searchsorted, edges, data)

    def cumsum(self, data: Any) -> Any:
        return self.run(self.xp.cumsum, data)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        """Returns the values of `a` where the condition is true, and those of `b` elsewhere."""
        return self.run(self.xp.where, condition, a, b)

    def flatnonzero(self, condition: Any, size: int) -> Any:
        """Returns the indices at which the condition is true. `size` is how many there are."""
        return self.xp.flatnonzero(condition)

    def transpose(self, matrix: Any) -> Any:
        """Returns the transposed matrix as a new array, so that a kernel must move the values."""
        return self.xp.ascontiguousarray(matrix.T)

    def take(self, data: Any, index: Any) -> Any:
        """Returns `data[index]`, for an array of indices or a mask."""
        return self.run(lambda x, i: x[i], data, index)

    def scatter(self, data: Any, places: Any) -> Any:
        """Returns a new array that has `data[i]` at index `places[i]`."""
        result = self.xp.zeros_like(data)
        result[places] = data
        return result

    def segment_sum(self, data: Any, places: Any, bins: int) -> Any:
        """Returns `bins` sums, in which `data[i]` is added to the sum at index `places[i]`."""
        sums = self.xp.zeros(bins, dtype=data.dtype)
        self.xp.add.at(sums, places, data)
        return sums

    def bincount(self, data: Any) -> Any:
        """Returns how often each integer from 0 upwards occurs in the data."""
        return self.xp.bincount(data)

    def matmul(self, a: Any, b: Any) -> Any:
        return self.run(self.xp.matmul, a, b)

    def fft(self, data: Any) -> Any:
        return self.run(self.xp.fft.fft, data)

    def fft2(self, data: Any) -> Any:
        return self.run(self.xp.fft.fft2, data)

    def solve(self, matrix: Any, right: Any) -> Any:
        """Returns the x for which `matrix @ x` equals `right`."""
        return self.run(self.xp.linalg.solve, matrix, right)

    def cholesky(self, matrix: Any) -> Any:
        """Returns the lower Cholesky factor of a positive definite matrix."""
        return self.run(self.xp.linalg.cholesky, matrix)

    def eigvalsh(self, matrix: Any) -> Any:
        """Returns the eigenvalues of a symmetric matrix, in rising order."""
        return self.run(self.xp.linalg.eigvalsh, matrix)

    def svdvals(self, matrix: Any) -> Any:
        """Returns the singular values of a matrix, in falling order."""
        return self.run(lambda x: self.xp.linalg.svd(x, compute_uv=False), matrix)

    def uniform(self, seed: int, count: int) -> Any:
        """Returns `count` random numbers that are spread evenly between 0 and 1."""
        return self.xp.random.RandomState(seed).random_sample(count)

    def normal(self, seed: int, count: int) -> Any:
        """Returns `count` random numbers from the standard normal distribution."""
        return self.xp.random.default_rng(seed).standard_normal(count)

    # NumPy has none of the following.

    def softmax(self, rows: Any) -> Any:
        """Returns the softmax of each row."""
        raise NotImplementedError

    def conv2d(self, image: Any, weight: Any) -> Any:
        """Returns the convolution of images in NCHW layout with the weight, with no padding."""
        raise NotImplementedError

    def conv2d_gradients(self, image: Any, weight: Any, upstream: Any) -> Any:
        """Returns the gradients of the image and the weight, given that of the output."""
        raise NotImplementedError

    def descend(self, w: Any, x: Any, y: Any, rate: float) -> Any:
        """Takes one step of gradient descent, and returns the loss before it and the new `w`.

        The loss is half the sum of the squares of relu(x @ w) - y.
        """
        raise NotImplementedError
