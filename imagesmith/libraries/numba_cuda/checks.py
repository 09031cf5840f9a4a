"""Checks of a kernel that numba-cuda compiles to machine code."""

import importlib
from typing import Any

from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import RanOnCpu
from imagesmith.suite.plain_device import PlainDevice

checks = Checks()


@checks.define()
def atomic_sums(t: PlainDevice) -> None:
    """Checks a Numba kernel that adds 4096 values into 16 bins with atomics."""
    cuda = importlib.import_module("numba.cuda")
    if not hasattr(cuda, "as_cuda_array") or "simulator" in cuda.jit.__module__:
        raise RanOnCpu("Numba simulates the GPU, as it does with NUMBA_ENABLE_CUDASIM=1")

    def add_up(values: Any, places: Any, sums: Any) -> None:
        """Adds one value to its bin. This is the kernel, which runs once in each thread."""
        index = cuda.grid(1)
        cuda.atomic.add(sums, places[index], values[index])

    values = ref.ints(4096, -99, 99)
    places = ref.ints(4096, 0, 15, 2)
    arrays = [t.put(numbers, dtype="int32") for numbers in (values, places, [0] * 16)]
    cuda.jit(add_up)[32, 128](*map(cuda.as_cuda_array, arrays))
    t.expect(arrays[2], ref.sums_by_index(places, values, 16), "the sums")
