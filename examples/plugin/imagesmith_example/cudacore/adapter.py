"""cuda.core, as its checks use it. This runs inside the image."""

import importlib
from typing import NamedTuple

from imagesmith.suite import Device


class Array(NamedTuple):
    buffer: object
    dtype: str


class CudaCoreDevice(Device):
    def __init__(self):
        super().__init__()
        self.core = importlib.import_module("cuda.core")
        self.driver = importlib.import_module("cuda.bindings.driver")
        self.numpy = importlib.import_module("numpy")

    def versions(self):
        _, major, minor = importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
        return {"version": self.core.__version__, "cuda": f"{major}.{minor}", "cudnn": None}

    def open(self):
        self.gpu = self.core.Device()
        self.gpu.set_current()
        self.stream = self.gpu.create_stream()

    def put(self, values, shape=(-1,), dtype="float32"):
        data = self.numpy.array(values, dtype)
        array = Array(self.gpu.allocate(data.nbytes, stream=self.stream), dtype)
        self.stream.sync()
        self.driver.cuMemcpyHtoD(self.address_of(array), data.ctypes.data, data.nbytes)
        self.gpu.sync()
        return array

    def address_of(self, array):
        return int(array.buffer.handle)

    def to_list(self, array):
        data = self.numpy.zeros(array.buffer.size, "uint8")
        self.driver.cuMemcpyDtoH(data.ctypes.data, self.address_of(array), data.nbytes)
        return data.view(array.dtype).tolist()

    def launch(self, source, name, threads, *arrays):
        """Compiles a kernel to machine code, and runs it in one block."""
        options = self.core.ProgramOptions(arch=f"sm_{self.gpu.arch}")
        kernel = self.core.Program(source, "c++", options).compile("cubin").get_kernel(name)
        config = self.core.LaunchConfig(grid=1, block=threads)
        self.core.launch(self.stream, config, kernel, *(array.buffer for array in arrays))
        self.stream.sync()
