"""Checks of torch's run-time compilation, CUDA graphs, and work across processes."""

import glob
import importlib
import math
import os
import tempfile
from itertools import accumulate
from typing import Any, Tuple

from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import RanOnCpu

checks = Checks()


@checks.define(since="1.12")
def jiterator(t: TorchDevice) -> None:
    """Checks an elementwise kernel that torch compiles from source with NVRTC."""
    source = "template <typename T> T mix(T a, T b) { return a * b + T(3) * a; }"
    kernel = t.jiterator(source)
    a = ref.ints(4099, -99, 99)
    b = ref.ints(4099, -99, 99, 2)
    t.expect(kernel(t.put(a), t.put(b)), [x * y + 3 * x for x, y in zip(a, b)], "values")


@checks.define()
def special_functions(t: TorchDevice) -> None:
    """Checks lgamma and erfc, which torch 1.11 and later compile with NVRTC at first use."""
    values = [value + 2 for value in ref.fractions(1000)]
    t.expect(t.put(values).lgamma(), list(map(math.lgamma, values)), "lgamma", 1e-5)
    t.expect(t.put(values).erfc(), list(map(math.erfc, values)), "erfc", 1e-5)


@checks.define(since="2.0")
def cuda_graph(t: TorchDevice) -> None:
    """Checks that replaying a CUDA graph computes new results from new inputs.

    A replay repeats only GPU kernels, so work that was done anywhere else would give stale values.
    """
    data = t.put([0] * 1024)

    def work() -> Tuple[Any, ...]:
        """Runs the five operators that the graph records, and returns their results."""
        square = data.view(32, 32)
        return data * 2, data.cumsum(0), data.sort()[0], data.topk(5)[0], square @ square

    replay = t.capture(work)
    values = ref.ints(1024, -9, 9)
    data.copy_(t.put(values))
    doubled, sums, ordered, top, product = replay()
    t.expect(doubled, [2 * value for value in values], "doubled")
    t.expect(sums, list(accumulate(values)), "cumsum")
    t.expect(ordered, sorted(values), "sort")
    t.expect(top, sorted(values)[:-6:-1], "topk")
    t.expect(product, ref.matmul(values, values, 32), "matmul")


@checks.define(since="2.0", min_arch=70, needs=("compiler", "triton", "dynamo"), lane="compile")
def compile_(t: TorchDevice) -> None:
    """Checks the result of a function under torch.compile, and that a GPU kernel was made."""

    def work(x: Any) -> Any:
        """Returns the sum of 2 sin(x) + x along each row. This is the code to compile."""
        return (x.sin() * 2 + x).sum(1)

    values = ref.fractions(64 * 128)
    result = t.torch.compile(work, fullgraph=True)(t.put(values, (64, 128)))
    terms = [2 * math.sin(value) + value for value in values]
    want = [sum(row) for row in ref.rows(terms, 128)]
    t.expect(result, want, "row sums", 1e-4)
    cubins = os.path.join(glob.escape(tempfile.gettempdir()), "**", "*.cubin")
    if result.is_cuda and not glob.glob(cubins, recursive=True):
        raise RanOnCpu("torch.compile made no GPU kernel")


@checks.define(version=2, needs=("nccl",), lane="workers")
def nccl(t: TorchDevice) -> None:
    """Checks all_gather and all_reduce through NCCL, with a single rank.

    A plain sum over one rank changes nothing, so the reduction also scales the values.
    """
    distributed = t.torch.distributed  # `has_nccl` imported it
    store = "file://" + os.path.join(tempfile.mkdtemp(), "rendezvous")
    backend = "nccl" if t.place == "cuda" else "gloo"
    distributed.init_process_group(backend, init_method=store, rank=0, world_size=1)
    try:
        values = ref.ints(4096, -99, 99)
        data = t.put(values)
        gathered = t.torch.zeros_like(data)
        distributed.all_gather([gathered], data)
        t.expect(gathered, values, "all_gather")
        tripled = t.scaled_sum(3.0)
        if tripled is not None:
            distributed.all_reduce(data, op=tripled)
            t.expect(data, [3 * value for value in values], "all_reduce")
    finally:
        distributed.destroy_process_group()


@checks.define(lane="workers")
def data_loader(t: TorchDevice) -> None:
    """Checks that a DataLoader with two worker processes delivers the right batches.

    The workers hand batches over in shared memory. At 96 MB, those outgrow a default /dev/shm.
    """
    data = importlib.import_module("torch.utils.data")
    samples = t.torch.tensor(list(range(24)), dtype=t.torch.float32)[:, None].expand(24, 1 << 20)
    loader = data.DataLoader(
        data.TensorDataset(samples), batch_size=4, num_workers=2, pin_memory=t.place == "cuda"
    )
    means = [batch.to(t.place, non_blocking=True).mean(1) for (batch,) in loader]
    t.expect(t.torch.cat(means), range(24), "mean of each sample", 1e-5)
