"""Checks of ThrustRTC. All of its kernels are PTX by design."""

from itertools import accumulate
from typing import Any, Callable, List

from imagesmith.frameworks.thrustrtc.adapter import ThrustrtcDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks

checks = Checks()

Put = Callable[[List[int]], Any]


def _put_in_thrustrtc(t: ThrustrtcDevice) -> Put:
    """Returns a function that puts int32 values in a vector that ThrustRTC allocates."""
    return lambda values: t.put(values, dtype="int32")


def _check_exclusive_scan(t: ThrustrtcDevice, put: Put) -> None:
    """Checks the running sums of a short and a long vector. `put` makes the vectors."""
    many = ref.ints(100003, -50, 50)
    short_case = ([3, 4, 1, 1], [0, 3, 7, 8])
    long_case = (many, [0, *accumulate(many[:-1])])
    for values, want in (short_case, long_case):
        sums = put([-1] * len(values))
        t.trtc.Exclusive_Scan(put(values), sums)
        t.expect(sums, want, "sums")


def _check_sort(t: ThrustrtcDevice, put: Put) -> None:
    """Checks sorting a long vector in place. `put` makes the vector."""
    data = put(ref.shuffled(100003))
    t.trtc.Sort(data)
    t.expect(data, range(100003), "values")


def _check_reduce(t: ThrustrtcDevice, put: Put) -> None:
    """Checks the sum and the maximum of a long vector. `put` makes the vector."""
    values = ref.ints(100003, -50, 99)
    data = put(values)
    totals = [t.trtc.Reduce(data), t.trtc.Reduce(data, t.trtc.DVInt32(-99), t.trtc.Maximum())]
    # The totals come back as plain numbers. They are put on the GPU to be read like any result.
    t.expect(put(totals), [sum(values), max(values)], "sum and maximum")


@checks.define(component="thrustrtc")
def exclusive_scan(t: ThrustrtcDevice) -> None:
    """Checks running sums in ThrustRTC's own memory."""
    _check_exclusive_scan(t, _put_in_thrustrtc(t))


@checks.define(component="thrustrtc")
def sort(t: ThrustrtcDevice) -> None:
    """Checks sorting in ThrustRTC's own memory."""
    _check_sort(t, _put_in_thrustrtc(t))


@checks.define(component="thrustrtc")
def reduce(t: ThrustrtcDevice) -> None:
    """Checks a sum and a maximum in ThrustRTC's own memory."""
    _check_reduce(t, _put_in_thrustrtc(t))


@checks.define(component="thrustrtc")
def transform(t: ThrustrtcDevice) -> None:
    """Checks applying a function, given as C source, to each element."""
    values = ref.fractions(4099)
    results = t.put([0] * 4099)
    t.trtc.Transform(t.put(values), results, t.trtc.Functor({}, ["x"], "return x * x + x;"))
    t.expect(results, [value * value + value for value in values], "values")


@checks.define(component="thrustrtc", needs=("cupy",))
def exclusive_scan_on_cupy(t: ThrustrtcDevice) -> None:
    """Checks running sums in the memory of a CuPy array."""
    _check_exclusive_scan(t, t.put_in_cupy)


@checks.define(component="thrustrtc", needs=("cupy",))
def sort_on_cupy(t: ThrustrtcDevice) -> None:
    """Checks sorting in the memory of a CuPy array."""
    _check_sort(t, t.put_in_cupy)


@checks.define(component="thrustrtc", needs=("cupy",))
def reduce_on_cupy(t: ThrustrtcDevice) -> None:
    """Checks a sum and a maximum in the memory of a CuPy array."""
    _check_reduce(t, t.put_in_cupy)
