"""Devices that run the checks on the CPU, to test their references. Python 3.6 can run this."""

import importlib

from imagesmith.frameworks.cupy.adapter import CupyDevice
from imagesmith.frameworks.torch.adapter import TorchDevice
from imagesmith.frameworks.tvm.adapter import TvmDevice
from imagesmith.suite.device import Device


class OnCpu:
    spoil = None  # which reading to corrupt
    readings = 0

    def get(self, array):
        values = self.to_list(array)
        if self.readings == self.spoil:
            values[len(values) // 2 :] = [v * 1.5 + 1 for v in values[len(values) // 2 :]]
        self.readings += 1
        return values

    def capture(self, work):
        """A CPU has no graphs, so a replay does the work again."""
        return work

    def large(self, *shape):
        if len(shape) == 4:
            return (2, 3, 8, 16)
        return (2, 50, shape[2] if shape[2] < 10000 else 5000)


class CpuTorch(OnCpu, TorchDevice):
    place = "cpu"

    def __init__(self):
        super().__init__()
        self.torch = _WithoutInductor(self.torch)
        self.torch.distributed = _GlooWithScaledSum(self.torch.distributed)

    def jiterator(self, source):
        formula = source.partition("return ")[2].partition(";")[0]
        return lambda a, b: eval(formula, {"a": a, "b": b, "T": float})

    def scaled_sum(self, factor):
        return factor


class _GlooWithScaledSum:
    def __init__(self, distributed):
        self._distributed = distributed

    def __getattr__(self, name):
        return getattr(self._distributed, name)

    def all_reduce(self, data, op):
        self._distributed.all_reduce(data.mul_(op))


class _WithoutInductor:
    """Compiling for the CPU takes a minute, and says nothing more about the reference."""

    def __init__(self, torch):
        self._torch = torch

    def __getattr__(self, name):
        return getattr(self._torch, name)

    def compile(self, function, **options):
        return self._torch.compile(function, backend="eager", **options)


class CpuTvm(OnCpu, TvmDevice):
    target = "llvm"


class NumpyAsCupy(OnCpu, CupyDevice):
    def __init__(self):
        Device.__init__(self)
        self.xp = _NumpyWithKernels()
        self.scipy = importlib.import_module("scipy")

    def module(self, name):
        return getattr(self.scipy, name)

    def to_list(self, array):
        return self.xp.asarray(array).ravel().tolist()


class _NumpyWithKernels:
    """NumPy, and what each of the suite's custom kernels computes."""

    def __getattr__(self, name):
        return getattr(importlib.import_module("numpy"), name)

    def RawKernel(self, source, name):
        def launch(grid, block, arguments):
            arguments[1][:] = arguments[0].reshape(grid[0], block[0]).sum(axis=1)

        return launch

    def ElementwiseKernel(self, inputs, outputs, operation, name):
        return lambda x, y: eval(operation.partition("=")[2], {"x": x, "y": y})

    def ReductionKernel(self, inputs, outputs, mapping, *rest):
        return lambda x, axis: eval(mapping, {"x": x}).sum(axis=axis)
