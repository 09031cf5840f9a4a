"""NumPy and torch behind the few calls of ThrustRTC and Jittor that the checks make.

Neither framework has a quick way to run on a CPU. The records from a GPU cover the real ones.
"""

import contextlib
import re
from types import SimpleNamespace

import numpy
import torch

from imagesmith.frameworks.jittor.adapter import JittorDevice
from imagesmith.frameworks.thrustrtc.adapter import ThrustrtcDevice
from imagesmith.suite.device import Device
from tests.suite.cpu_devices import OnCpu


class NumpyAsThrustrtc(OnCpu, ThrustrtcDevice):
    def __init__(self):
        Device.__init__(self)
        self.trtc = SimpleNamespace(
            Exclusive_Scan=lambda data, out: numpy.copyto(out, data.cumsum() - data, "unsafe"),
            Sort=numpy.ndarray.sort,
            Reduce=lambda data, start=0, join=numpy.add: join.reduce(data, initial=start),
            DVInt32=int,
            Maximum=lambda: numpy.maximum,
            Functor=lambda _, names, body: lambda x: eval(body[len("return") : -1], {"x": x}),
            Transform=lambda data, out, function: numpy.copyto(out, function(data)),
        )

    def put(self, values, shape=(-1,), dtype="float32"):
        return numpy.array(values, dtype)

    def put_in_cupy(self, values):
        return self.put(values, dtype="int32")

    def to_list(self, array):
        return array.tolist()


_SAME_IN_JITTOR = ("unique", "where", "topk", "cumsum", "matmul", "exp", "sin")


class _Var(torch.Tensor):
    def transpose(self, *axes):
        return self.permute(*(axes or (1, 0)))

    def max(self, axis):
        return self.amax(axis)


class _Sgd(torch.optim.SGD):
    def step(self, loss):
        loss.backward()
        super().step()


class TorchAsJittor(OnCpu, JittorDevice):
    def __init__(self):
        Device.__init__(self)
        convolve = lambda x, w, *_: torch.nn.functional.conv2d(x, w)  # noqa: E731
        fft = lambda x, _: torch.view_as_real(torch.fft.fft2(torch.view_as_complex(x)))  # noqa: E731
        self.jt = self.xp = SimpleNamespace(
            **{name: getattr(torch, name) for name in _SAME_IN_JITTOR},
            Var=_Var,
            argmax=lambda data, axis: data.as_subclass(torch.Tensor).max(axis)[::-1],
            grad=torch.autograd.grad,
            set_seed=torch.manual_seed,
            random=torch.rand,
            nn=torch.nn.functional,
            optim=SimpleNamespace(SGD=_Sgd),
            cudnn=SimpleNamespace(ops=SimpleNamespace(cudnn_conv=convolve)),
            cufft=SimpleNamespace(ops=SimpleNamespace(cufft_fft=fft)),
            code=lambda _, __, inputs, cuda_src: (
                inputs[0] + int(re.search(r"\+ (\d+)", cuda_src)[1])
            ),
        )

    def put(self, values, shape=(-1,), dtype="float32"):
        data = torch.from_numpy(numpy.array(values, dtype).reshape(shape)).as_subclass(_Var)
        with contextlib.suppress(RuntimeError):  # integers have no gradient
            data = data.detach().requires_grad_()
        return data

    def to_list(self, array):
        return array.detach().reshape(-1).tolist()
