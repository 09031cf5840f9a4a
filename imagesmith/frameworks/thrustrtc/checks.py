"""ThrustRTC. All of its kernels are PTX by design."""

from itertools import accumulate
from typing import Any, Callable, List

from imagesmith.frameworks.thrustrtc.adapter import ThrustrtcDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks

checks = Checks()

Put = Callable[[List[int]], Any]


def _own(t: ThrustrtcDevice) -> Put:
    return lambda values: t.put(values, dtype="int32")


def _exclusive_scan(t: ThrustrtcDevice, put: Put) -> None:
    long = ref.ints(100003, -50, 50)
    for values, want in (([3, 4, 1, 1], [0, 3, 7, 8]), (long, [0, *accumulate(long[:-1])])):
        sums = put([-1] * len(values))
        t.trtc.Exclusive_Scan(put(values), sums)
        t.expect(sums, want, "sums")


def _sort(t: ThrustrtcDevice, put: Put) -> None:
    data = put(ref.shuffled(100003))
    t.trtc.Sort(data)
    t.expect(data, range(100003), "values")


def _reduce(t: ThrustrtcDevice, put: Put) -> None:
    values = ref.ints(100003, -50, 99)
    data = put(values)
    totals = [t.trtc.Reduce(data), t.trtc.Reduce(data, t.trtc.DVInt32(-99), t.trtc.Maximum())]
    # They come back as plain numbers, which the same reading as any other result then checks.
    t.expect(put(totals), [sum(values), max(values)], "sum and maximum")


@checks.define(component="thrustrtc")
def exclusive_scan(t: ThrustrtcDevice) -> None:
    _exclusive_scan(t, _own(t))


@checks.define(component="thrustrtc")
def sort(t: ThrustrtcDevice) -> None:
    _sort(t, _own(t))


@checks.define(component="thrustrtc")
def reduce(t: ThrustrtcDevice) -> None:
    _reduce(t, _own(t))


@checks.define(component="thrustrtc")
def transform(t: ThrustrtcDevice) -> None:
    values, results = ref.fractions(4099), t.put([0] * 4099)
    t.trtc.Transform(t.put(values), results, t.trtc.Functor({}, ["x"], "return x * x + x;"))
    t.expect(results, [value * value + value for value in values], "values")


@checks.define(component="thrustrtc", needs=("cupy",))
def exclusive_scan_on_cupy(t: ThrustrtcDevice) -> None:
    _exclusive_scan(t, t.put_in_cupy)


@checks.define(component="thrustrtc", needs=("cupy",))
def sort_on_cupy(t: ThrustrtcDevice) -> None:
    _sort(t, t.put_in_cupy)


@checks.define(component="thrustrtc", needs=("cupy",))
def reduce_on_cupy(t: ThrustrtcDevice) -> None:
    _reduce(t, t.put_in_cupy)
