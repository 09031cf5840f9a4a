"""Selecting, ordering and moving values."""

from bisect import bisect_left
from itertools import accumulate

from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import check
from imagesmith.suite.operators import ArrayDevice


@check()
def unique(t: ArrayDevice, dtype: str = "int32", is_sorted: bool = True) -> None:
    values = [value * 3 for value in ref.ints(4096, 0, 999)] * 96
    distinct = sorted(set(values), key=None if is_sorted else values.index)
    seen = ref.counts(values, 3000)
    found, counts = t.unique(t.put(values, (2, 3, 256, 256), dtype), len(distinct))
    t.expect(found, distinct, "values")
    t.expect(counts, [seen[value] for value in distinct], "counts")


@check()
def sort(t: ArrayDevice, dtype: str = "float32") -> None:
    """The row is long enough for CUB's radix sort."""
    values = ref.shuffled(100003)
    data = t.put(values, dtype=dtype)
    t.expect(t.sort(data), range(len(values)), "values")
    t.expect(t.argsort(data), ref.argsort(values), "indices")


@check(version=2)
def topk(t: ArrayDevice) -> None:
    for height, width in ((1, 50000), (8, 5000)):
        values = ref.shuffled(height * width)
        rows = ref.rows(values, width)
        largest, places = t.topk(t.put(values, (height, width)), 17)
        t.expect(largest, ref.flat(sorted(row)[:-18:-1] for row in rows), "values")
        t.expect(places, ref.flat(ref.argsort(row)[:-18:-1] for row in rows), "indices")


@check()
def searchsorted(t: ArrayDevice) -> None:
    edges = sorted(ref.ints(500, 0, 9999))
    values = ref.ints(4000, -5, 10005, 2)
    want = [bisect_left(edges, value) for value in values]
    t.expect(t.searchsorted(t.put(edges), t.put(values)), want, "positions")


@check()
def cumsum(t: ArrayDevice, dtype: str = "int64") -> None:
    values = ref.ints(100003, -50, 50)
    t.expect(t.cumsum(t.put(values, dtype=dtype)), list(accumulate(values)), "sums")


@check(version=2)
def where(t: ArrayDevice, with_mask: bool = False) -> None:
    values = ref.ints(20000, -9, 9)
    data = t.put(values)
    t.expect(t.where(data > 2, data, -data), [v if v > 2 else -v for v in values], "where")
    places = [index for index, value in enumerate(values) if value > 2]
    t.expect(t.flatnonzero(data > 2, len(places)), places, "indices")
    if with_mask:
        t.expect(t.take(data, data > 2), [values[place] for place in places], "mask")


@check()
def transpose(t: ArrayDevice) -> None:
    values = ref.ints(257 * 129, -999, 999)
    t.expect(t.transpose(t.put(values, (257, 129))), ref.transpose(values, 129), "values")


@check()
def gather(t: ArrayDevice) -> None:
    rows = ref.rows(ref.ints(500 * 8, -999, 999), 8)
    places = ref.ints(3000, 0, 499, 2)
    picked = t.take(t.put(ref.flat(rows), (500, 8)), t.put(places, dtype="int64"))
    t.expect(picked, ref.flat(rows[place] for place in places), "rows")


@check()
def scatter(t: ArrayDevice) -> None:
    places = ref.shuffled(5000)
    result = t.scatter(t.put(list(range(5000))), t.put(places, dtype="int64"))
    t.expect(result, ref.argsort(places), "values")


@check()
def atomics(t: ArrayDevice, dtype: str = "float32") -> None:
    places = ref.ints(20000, 0, 49)
    values = ref.ints(20000, -2, 2, 2)
    sums = t.segment_sum(t.put(values, dtype=dtype), t.put(places, dtype="int64"), 50)
    t.expect(sums, ref.sums_by_index(places, values, 50), "sums in " + dtype)


@check()
def histogram(t: ArrayDevice, dtype: str = "int32") -> None:
    values = ref.ints(20000, 0, 49)
    t.expect(t.bincount(t.put(values, dtype=dtype)), ref.counts(values, 50), "counts")
