"""Each check passes on a framework on the CPU, and fails whatever is wrong with it."""

import os
from functools import cache
from types import SimpleNamespace

import pytest

from imagesmith.frameworks.tvm import checks as tvm_checks
from imagesmith.suite.compare import WrongValue
from tests.suite import sabotage
from tests.suite.checks import every_check
from tests.suite.cpu_devices import CpuTorch, CpuTvm, NumpyAsCupy
from tests.suite.stand_ins import NumpyAsThrustrtc, TorchAsJittor
from tests.suite.xla_devices import CpuJax, CpuTensorflow

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]

DEVICES = {
    "torch": CpuTorch,
    "cupy": NumpyAsCupy,
    "jax": CpuJax,
    "tensorflow": CpuTensorflow,
    "jittor": TorchAsJittor,
    "thrustrtc": NumpyAsThrustrtc,
    "tvm": CpuTvm,
}
# The operators that a check calls directly, by their paths from its device.
DIRECT = {
    "torch.unique": "torch.unique",
    "torch.sort_rows": "torch.sort",
    "torch.topk_huge": "torch.topk",
    "torch.topk_rows": "torch.topk",
    "torch.topk_long_rows": "torch.topk",
    "torch.median": "torch.Tensor.median torch.Tensor.kthvalue",
    "torch.scan_rows": "torch.Tensor.cumsum torch.Tensor.cummax",
    "torch.permute": "torch.Tensor.contiguous",
    "torch.cat_flip_roll": "torch.cat torch.Tensor.flip torch.Tensor.roll",
    "torch.gather": "torch.Tensor.gather torch.Tensor.index_select",
    "torch.atomics": "torch.Tensor.scatter_add torch.Tensor.index_put",
    "torch.histogram": "torch.histc",
    "torch.elementwise": "torch.Tensor.tanh torch.Tensor.erf",
    "torch.integer_arithmetic": "torch.Tensor.__mod__ torch.Tensor.__xor__",
    "torch.casts": "torch.Tensor.float",
    "torch.reduce_large": "torch.Tensor.max",
    "torch.reduce_axes": "torch.Tensor.var",
    "torch.matmul_batched": "torch.bmm",
    "torch.linear_with_bias": "F.linear",
    "torch.fft": "torch.fft.rfft torch.fft.irfft",
    "torch.qr": "torch.linalg.qr",
    "torch.svd": "torch.linalg.svd",
    "torch.sparse_coo": "torch.sparse.mm",
    "torch.sparse_csr": "torch.Tensor.__matmul__",
    "torch.random_permutation": "torch.randperm",
    "torch.lstm": "torch.nn.LSTM.forward",
    "torch.gru": "torch.nn.GRU.forward",
    "torch.attention": "F.scaled_dot_product_attention torch.Tensor.backward",
    "torch.attention_fp16": "F.scaled_dot_product_attention torch.Tensor.backward",
    "torch.layer_norm": "F.layer_norm",
    "torch.batch_norm": "F.batch_norm",
    "torch.embedding": "F.embedding torch.Tensor.backward",
    "torch.cross_entropy": "F.cross_entropy torch.Tensor.backward",
    "torch.upsample_bilinear": "F.interpolate torch.Tensor.backward",
    "torch.unfold": "F.unfold torch.Tensor.backward",
    "torch.max_pool": "F.max_pool2d torch.Tensor.backward",
    "torch.average_pool": "F.avg_pool2d F.adaptive_avg_pool2d torch.Tensor.backward",
    "torch.training_step": "torch.Tensor.backward torch.optim.SGD.step",
    "torch.jiterator": "jiterator()",
    "torch.special_functions": "torch.Tensor.lgamma torch.Tensor.erfc",
    "torch.cuda_graph": "capture()",
    "torch.compile": "torch.compile()",
    "torch.nccl": "torch.distributed.all_reduce torch.distributed.all_gather",
    "torch.data_loader": "torch.Tensor.mean",
    "cupy.sparse": "scipy.sparse.csr_matrix.__matmul__",
    "cupy.convolution": "scipy.ndimage.correlate",
    "cupy.raw_kernel": "xp.RawKernel()",
    "cupy.elementwise_kernel": "xp.ElementwiseKernel()",
    "cupy.reduction_kernel": "xp.ReductionKernel()",
    "cupy.cuda_graph": "capture()",
    "jax.compiled_loop": "run",
    "tensorflow.graph_function": "tf.function()",
    "tensorflow.xla_function": "tf.function()",
    "jittor.unique": "jt.unique",
    "jittor.transpose_cutt": "jt.Var.transpose",
    "jittor.where": "jt.where",
    "jittor.convolution_cudnn": "jt.cudnn.ops.cudnn_conv",
    "jittor.new_kernel": "jt.code",
    "jittor.fft_2d": "jt.cufft.ops.cufft_fft",
    "thrustrtc.exclusive_scan": "trtc.Exclusive_Scan",
    "thrustrtc.sort": "trtc.Sort",
    "thrustrtc.reduce": "trtc.Reduce",
    "thrustrtc.transform": "trtc.Transform",
    "thrustrtc.exclusive_scan_on_cupy": "trtc.Exclusive_Scan",
    "thrustrtc.sort_on_cupy": "trtc.Sort",
    "thrustrtc.reduce_on_cupy": "trtc.Reduce",
    "tvm.matmul": "build()",
    "tvm.matmul_fp16": "build()",
    "tvm.reduction": "build()",
    "tvm.elementwise": "build()",
    "tvm.workers": "tvm.runtime.load_module()",
    "tvm.arch_without_gpu": "tvm.runtime.load_module()",
}


@pytest.fixture(params=every_check(), ids=lambda check: check.name)
def check(request, monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    if request.param.name.startswith("tvm."):  # its workers take seconds, so each runs once
        monkeypatch.setattr(tvm_checks, "tempfile", SimpleNamespace(mkdtemp=lambda: tmp_path))
        monkeypatch.setattr(tvm_checks, "_in_worker", cache(tvm_checks._in_worker))
    return request.param


def operators_called(check, device):
    called = set()

    def spy(name, operator):
        return lambda *given, **options: called.add(name) or operator(*given, **options)

    with pytest.MonkeyPatch.context() as patch:
        for name in sabotage.ADAPTERS:
            if hasattr(device, name):
                patch.setattr(device, name, spy(name, getattr(device, name)))
        check.body(device)
    return called


def notices(check, device):
    device.readings = 0
    try:
        check.body(device)
    except WrongValue:
        return True
    return False


def test_it_passes_only_if_all_is_right(check):
    device = DEVICES[check.name.partition(".")[0]]()
    called = operators_called(check, device)
    readings, missed = device.readings, []
    operators = [*sorted(called), *DIRECT.get(check.name, "").split()]
    if "reduce_large" not in check.name:
        operators = [name for name in operators if name != "arange"]  # it only makes inputs
    assert operators and readings

    for path in operators:
        for fault in ("does nothing", "is slightly wrong"):
            with pytest.MonkeyPatch.context() as patch:
                sabotage.sabotage(patch, device, path, fault)
                if not notices(check, device):
                    missed.append(f"{path} {fault}")
    for device.spoil in range(readings):
        if not notices(check, device):
            missed.append(f"result {device.spoil} is spoiled")
    assert missed == []
