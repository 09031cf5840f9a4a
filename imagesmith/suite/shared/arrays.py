"""Shared checks that select, order and move values."""

from bisect import bisect_left
from itertools import accumulate

from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import check
from imagesmith.suite.operators import ArrayDevice


@check()
def unique(t: ArrayDevice, dtype: str = "int32", is_sorted: bool = True) -> None:
    """Checks the distinct values of a 2x3x256x256 array, and their counts.

    Without `is_sorted`, the values are expected in the order in which they first occur.
    """
    values = [value * 3 for value in ref.ints(4096, 0, 999)] * 96
    distinct = sorted(set(values), key=None if is_sorted else values.index)
    seen = ref.counts(values, 3000)
    unique_values, counts = t.unique(t.put(values, (2, 3, 256, 256), dtype), len(distinct))
    t.expect(unique_values, distinct, "values")
    t.expect(counts, [seen[value] for value in distinct], "counts")


@check()
def sort(t: ArrayDevice, dtype: str = "float32") -> None:
    """Checks sort and argsort, on a row that is long enough for CUB's radix sort."""
    values = ref.shuffled(100003)
    data = t.put(values, dtype=dtype)
    t.expect(t.sort(data), range(len(values)), "values")
    t.expect(t.argsort(data), ref.argsort(values), "indices")


@check(version=2)
def topk(t: ArrayDevice) -> None:
    """Checks the 17 largest values of each row, and their indices, for two shapes."""
    for height, width in ((1, 50000), (8, 5000)):
        values = ref.shuffled(height * width)
        rows = ref.rows(values, width)
        largest, places = t.topk(t.put(values, (height, width)), 17)
        t.expect(largest, ref.flat(sorted(row)[:-18:-1] for row in rows), "values")
        t.expect(places, ref.flat(ref.argsort(row)[:-18:-1] for row in rows), "indices")


@check()
def searchsorted(t: ArrayDevice) -> None:
    """Checks the positions at which values fit into a sorted array."""
    edges = sorted(ref.ints(500, 0, 9999))
    values = ref.ints(4000, -5, 10005, 2)
    want = [bisect_left(edges, value) for value in values]
    t.expect(t.searchsorted(t.put(edges), t.put(values)), want, "positions")


@check()
def cumsum(t: ArrayDevice, dtype: str = "int64") -> None:
    """Checks the running sums of a long array."""
    values = ref.ints(100003, -50, 50)
    t.expect(t.cumsum(t.put(values, dtype=dtype)), list(accumulate(values)), "sums")


@check(version=2)
def where(t: ArrayDevice, with_mask: bool = False) -> None:
    """Checks choosing values and indices by a condition, and with `with_mask` indexing by one."""
    values = ref.ints(20000, -9, 9)
    data = t.put(values)
    want = [value if value > 2 else -value for value in values]
    t.expect(t.where(data > 2, data, -data), want, "where")
    places = [index for index, value in enumerate(values) if value > 2]
    t.expect(t.flatnonzero(data > 2, len(places)), places, "indices")
    if with_mask:
        t.expect(t.take(data, data > 2), [values[place] for place in places], "mask")


@check()
def transpose(t: ArrayDevice) -> None:
    """Checks the transpose of a matrix with odd sizes."""
    values = ref.ints(257 * 129, -999, 999)
    t.expect(t.transpose(t.put(values, (257, 129))), ref.transpose(values, 129), "values")


@check()
def gather(t: ArrayDevice) -> None:
    """Checks picking rows of a matrix by their indices."""
    rows = ref.rows(ref.ints(500 * 8, -999, 999), 8)
    places = ref.ints(3000, 0, 499, 2)
    picked = t.take(t.put(ref.flat(rows), (500, 8)), t.put(places, dtype="int64"))
    t.expect(picked, ref.flat(rows[place] for place in places), "rows")


@check()
def scatter(t: ArrayDevice) -> None:
    """Checks writing values to shuffled indices."""
    places = ref.shuffled(5000)
    result = t.scatter(t.put(list(range(5000))), t.put(places, dtype="int64"))
    t.expect(result, ref.argsort(places), "values")


@check()
def atomics(t: ArrayDevice, dtype: str = "float32") -> None:
    """Checks atomic additions, by summing 20,000 values into 50 bins."""
    places = ref.ints(20000, 0, 49)
    values = ref.ints(20000, -2, 2, 2)
    sums = t.segment_sum(t.put(values, dtype=dtype), t.put(places, dtype="int64"), 50)
    t.expect(sums, ref.sums_by_index(places, values, 50), "sums in " + dtype)


@check()
def histogram(t: ArrayDevice, dtype: str = "int32") -> None:
    """Checks counting how often each integer occurs."""
    values = ref.ints(20000, 0, 49)
    t.expect(t.bincount(t.put(values, dtype=dtype)), ref.counts(values, 50), "counts")
