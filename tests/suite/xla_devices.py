"""JAX and TensorFlow on the CPU, to test the references of their checks."""

from imagesmith.frameworks.jax.adapter import JaxDevice
from imagesmith.frameworks.tensorflow.adapter import TensorflowDevice
from imagesmith.suite.device import dlpack_address
from tests.suite.cpu_devices import OnCpu


class CpuJax(OnCpu, JaxDevice):
    """Compiles each program once, and refuses one that a GPU could not run natively."""

    def __init__(self):
        super().__init__()
        self._compiled = {}

    def run(self, function, *arrays):
        traced = self.jax.jit(function).trace(*arrays)
        key = str(traced.jaxpr), str(traced.out_tree)
        if key not in self._compiled:
            for_cuda = traced.lower(lowering_platforms=("cuda",)).as_text()
            # These would need the driver's JIT, or the host.
            assert not any(w in for_cuda for w in ("hlo.case", "hlo.if", "callback", "hybrid"))
            self._compiled[key] = traced.lower().compile()
        return self._compiled[key](*arrays)


class CpuTensorflow(OnCpu, TensorflowDevice):
    place = "/CPU:0"

    def to_list(self, array):
        assert self.pointer(array)  # DLPack takes every type that a check reads
        self._reading = True
        values = super().to_list(array)
        self._reading = False
        return values

    def pointer(self, array):
        return dlpack_address(self.tf.experimental.dlpack.to_dlpack(array))
