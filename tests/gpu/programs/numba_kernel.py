"""Runs one of Numba's kernels, which asks for its cache."""

import numpy
from numba import cuda


@cuda.jit(cache=True)
def square(values):
    index = cuda.grid(1)
    values[index] *= values[index]


values = cuda.to_device(numpy.arange(256.0))
square[2, 128](values)
assert (values.copy_to_host() == numpy.arange(256.0) ** 2).all()
