"""Checks of torch that select, order and move values."""

from itertools import accumulate
from typing import Any

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite import shared
from imagesmith.suite.catalog import GIB, Checks

checks = Checks()
checks.include(shared.sort, shared.topk, shared.searchsorted, shared.cumsum)
checks.include(shared.transpose, shared.where.using(with_mask=True), shared.scatter)


@checks.define()
def unique(t: TorchDevice) -> None:
    """Runs the shared check of unique, and also checks the inverse indices."""
    shared.unique.body(t)
    values = ref.ints(4096, 0, 999)
    _, inverse = t.torch.unique(t.put(values * 96, dtype="int32"), return_inverse=True)
    rank = {value: index for index, value in enumerate(sorted(set(values)))}
    t.expect(inverse, [rank[value] for value in values] * 96, "inverse")


@checks.define()
def sort_rows(t: TorchDevice) -> None:
    """Checks sorting each row of an int64 matrix in falling order."""
    values = ref.ints(64 * 500, -9999, 9999)
    ordered = t.torch.sort(t.put(values, (64, 500), "int64"), descending=True)[0]
    t.expect(ordered, ref.flat(sorted(row)[::-1] for row in ref.rows(values, 500)), "values")


@checks.define(memory=7 * GIB, old_memory=56 * GIB)  # old builds sort the whole of one long row
def topk_huge(t: TorchDevice) -> None:
    """Checks the 512 largest of 7000x7000x25 floats.

    Those values are planted in random noise, at places that reach to the last element.
    """
    noise = t.torch.empty(t.large(7000, 7000, 25), device=t.place).uniform_().view(-1)
    last = noise.numel() - 1
    places = [last - step * (last // 511) for step in ref.shuffled(512)]
    noise[t.put(places, dtype="int64")] = t.put(list(range(513, 1, -1)))
    top, indices = t.torch.topk(noise, 512)
    t.expect(top, range(513, 1, -1), "values")
    t.expect(indices, places, "indices")


def _check_topk_of_rows(t: TorchDevice, shape: Any, k: int) -> None:
    """Checks the `k` largest values, and their indices, in each row of a large 3D array.

    Row r holds (7 * column + r) mod width, so every value and index is known without sorting.
    """
    count = shape[0] * shape[1]
    width = shape[2]
    data = t.arange(count, "float32")[:, None] + 7 * t.arange(width, "float32")
    top, indices = t.torch.topk(data.fmod_(width).view(shape), k)
    largest = range(width - 1, width - 1 - k, -1)
    # Multiplying by this number undoes the multiplication by 7, modulo the width.
    inverse = next(n for n in range(1, 7 * width, width) if n % 7 == 0) // 7
    t.expect(top, list(largest) * count, "values")
    columns = []
    for row in range(count):
        columns += [(value - row) * inverse % width for value in largest]
    t.expect(indices, columns, "indices")


@checks.define(memory=GIB)
def topk_rows(t: TorchDevice) -> None:
    """Checks the 10 largest values in each row of a 60x1000x1000 array."""
    _check_topk_of_rows(t, t.large(60, 1000, 1000), 10)


@checks.define(memory=7 * GIB)
def topk_long_rows(t: TorchDevice) -> None:
    """Checks the 20 largest values in each row of a 10x212x500000 array."""
    _check_topk_of_rows(t, t.large(10, 212, 500000), 20)


@checks.define()
def median(t: TorchDevice) -> None:
    """Checks the median and the seventh smallest value of each row."""
    values = ref.ints(32 * 101, -999, 999)
    data = t.put(values, (32, 101))
    ordered = [sorted(row) for row in ref.rows(values, 101)]
    t.expect(data.median(dim=1)[0], [row[50] for row in ordered], "median")
    t.expect(data.kthvalue(7, dim=1)[0], [row[6] for row in ordered], "kthvalue")


@checks.define()
def scan_rows(t: TorchDevice) -> None:
    """Checks running sums and running maxima along rows, and running sums down columns."""
    values = ref.ints(40 * 300, -50, 50)
    data = t.put(values, (40, 300))
    rows = ref.rows(values, 300)
    t.expect(data.cumsum(1), ref.flat(map(accumulate, rows)), "cumsum")
    t.expect(data.cummax(1)[0], ref.flat(accumulate(row, max) for row in rows), "cummax")
    columns = ref.rows(ref.transpose(values, 300), 40)
    t.expect(data.cumsum(0).t(), ref.flat(map(accumulate, columns)), "cumsum down columns")


@checks.define(version=2)
def permute(t: TorchDevice) -> None:
    """Checks moving the channels of a 2x29x256x512 array to the last axis.

    A sample is compared on the host, and every value is compared on the GPU.
    """
    data = t.arange(2 * 29 * 256 * 512, "float32").view(2, 29, 256, 512)
    moved = data.permute(0, 2, 3, 1).contiguous().view(-1)
    want = []
    for index in range(0, data.numel(), 997):
        pixel, channel = divmod(index, 29)
        batch, pixel = divmod(pixel, 256 * 512)
        want.append((batch * 29 + channel) * 256 * 512 + pixel)
    t.expect(moved[::997], want, "a sample of the values")
    starts = t.arange(2)[:, None] * 29 + t.arange(29)
    all_wanted = starts[:, None, :] * (256 * 512) + t.arange(256 * 512)[:, None]
    t.expect((moved != all_wanted.view(-1).float()).sum(), [0], "the count of wrong values")


@checks.define()
def cat_flip_roll(t: TorchDevice) -> None:
    """Checks joining two arrays, and then reversing and rotating the result."""
    a = ref.ints(1000, -99, 99)
    b = ref.ints(777, -99, 99, 2)
    joined = t.torch.cat([t.put(a), t.put(b)])
    t.expect(joined.flip(0), (a + b)[::-1], "flip")
    t.expect(joined.roll(777), b + a, "roll")


@checks.define(version=2)
def gather(t: TorchDevice) -> None:
    """Runs the shared check of gather, and also checks Tensor.gather and index_select."""
    shared.gather.body(t)
    values = ref.ints(1000, -999, 999)
    places = ref.ints(5000, 0, 999, 2)
    data = t.put(values)
    index = t.put(places, dtype="int64")
    want = [values[p] for p in places]
    t.expect(data.gather(0, index), want, "gather")
    t.expect(data.index_select(0, index), want, "index_select")


@checks.define()
def atomics(t: TorchDevice) -> None:
    """Checks the atomic sums of index_add, scatter_add and index_put, in three types."""
    places = ref.ints(20000, 0, 49)
    values = ref.ints(20000, -2, 2, 2)
    index = t.put(places, dtype="int64")
    want = ref.sums_by_index(places, values, 50)
    for dtype in ("float32", "float64", "int64"):
        shared.atomics.body(t, dtype)
        source = t.put(values, dtype=dtype)
        zeros = t.put([0] * 50, dtype=dtype)
        t.expect(zeros.scatter_add(0, index, source), want, "scatter_add in " + dtype)
        t.expect(zeros.index_put((index,), source, accumulate=True), want, "index_put in " + dtype)


@checks.define()
def histogram(t: TorchDevice) -> None:
    """Runs the shared check of bincount, and also checks histc."""
    shared.histogram.body(t, "int64")
    values = ref.ints(20000, 0, 49)
    want = ref.counts(values, 50)
    t.expect(t.torch.histc(t.put(values) + 0.5, bins=50, min=0, max=50), want, "histc")
