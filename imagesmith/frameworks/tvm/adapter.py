"""The adapter through which the checks use Apache TVM."""

import importlib
import os
from typing import Any, Dict, List, Optional, Sequence

from imagesmith.suite.compare import RanOnCpu
from imagesmith.suite.device import Device, dlpack_address


class TvmDevice(Device):
    """A device that runs the checks with TVM."""

    target = "cuda"

    def __init__(self) -> None:
        super().__init__()
        self.tvm: Any = importlib.import_module("tvm")
        self.te: Any = importlib.import_module("tvm.te")
        self._numpy: Any = importlib.import_module("numpy")

    def versions(self) -> Dict[str, Any]:
        """Returns the versions of TVM and of its NVRTC. `cuda` is None for a build without CUDA."""
        folder = os.path.join(os.path.dirname(self.tvm.__file__), "lib")
        cuda = None
        has_runtime = os.path.exists(os.path.join(folder, "libtvm_runtime_cuda.so"))
        if has_runtime or self.tvm.runtime.enabled("cuda"):
            _, major, minor = importlib.import_module("cuda.bindings.nvrtc").nvrtcVersion()
            cuda = f"{major}.{minor}"
        version = str(self.tvm.__version__).partition(".post")[0]
        return {"version": version, "cuda": cuda, "cudnn": None, "archs": None}

    def open(self) -> None:
        """Raises RanOnCpu unless TVM finds a GPU."""
        if not self._device().exist:
            raise RanOnCpu("tvm.cuda().exist is False")

    def _device(self) -> Any:
        """Returns TVM's device for the target: the GPU, or the CPU in tests."""
        return self.tvm.cuda() if self.target == "cuda" else self.tvm.cpu()

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        """Returns a new array on the GPU, with these flat values in this shape and type."""
        data = self._numpy.array(values, dtype=dtype).reshape(tuple(shape))
        return self.tvm.runtime.tensor(data, self._device())

    def schedule(self, *tensors: Any) -> Any:
        """Returns a new schedule for the computation over these input and output tensors."""
        return importlib.import_module("tvm.s_tir").Schedule(self.te.create_prim_func(tensors))

    def build(self, schedule: Any) -> Any:
        """Compiles the schedule for the target with no arch named, as most programs do."""
        return self.tvm.compile(schedule.mod, target=self.target)

    def address_of(self, array: Any) -> Optional[int]:
        """Returns the address of the array's values, wherever they lie."""
        return dlpack_address(array.__dlpack__())

    def to_list(self, array: Any) -> List[Any]:
        """Copies the array's values to the host, and returns them as a flat list."""
        return list(array.numpy().ravel().tolist())
