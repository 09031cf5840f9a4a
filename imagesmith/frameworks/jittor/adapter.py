"""The adapter through which the checks use Jittor."""

import ctypes
import importlib
import re
from typing import Any, Dict, List, Optional, Sequence

from imagesmith.suite.compare import RanOnCpu
from imagesmith.suite.device import cudnn_version
from imagesmith.suite.driver import loaded_libraries
from imagesmith.suite.operators import ArrayDevice


class JittorDevice(ArrayDevice):
    """A device that runs the checks with Jittor."""

    def __init__(self) -> None:
        super().__init__()
        self.jt: Any = importlib.import_module("jittor")
        self.xp = self.jt  # it spells many operators as NumPy does
        self._numpy: Any = importlib.import_module("numpy")

    def versions(self) -> Dict[str, Any]:
        """Returns the versions of Jittor, its nvcc and cuDNN, and the archs it compiles for."""
        jt = self.jt
        nvcc = jt.compiler.nvcc_version if jt.compiler.nvcc_path else None
        cudnn = None
        cudnn_paths = loaded_libraries("libcudnn.so")
        if cudnn_paths:
            cudnn = cudnn_version(ctypes.CDLL(cudnn_paths[0]).cudnnGetVersion())
        return {
            "version": re.sub(r"^(\d+\.\d+\.\d+)\.0$", r"\1", jt.__version__),
            "cuda": f"{nvcc[0]}.{nvcc[1]}" if nvcc else None,
            "cudnn": cudnn,
            "archs": [f"sm_{arch}" for arch in jt.flags.cuda_archs] or None,
        }

    def open(self) -> None:
        """Tells Jittor to use CUDA, or raises RanOnCpu if Jittor finds no GPU."""
        if not self.jt.has_cuda or self.jt.core.get_device_count() < 1:
            raise RanOnCpu("Jittor finds no GPU")
        self.jt.flags.use_cuda = 1  # 2 would forbid the CPU, but it refuses plain constants too

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        """Returns a new array on the GPU, with these flat values in this shape and type."""
        data = self._numpy.array(values, dtype=dtype).reshape(tuple(shape))
        with self.jt.flag_scope(auto_convert_64_to_32=0):
            return self.jt.array(data)

    def release_memory(self) -> None:
        """Frees the GPU memory that the framework has cached and does not use."""
        self.jt.gc()

    def address_of(self, array: Any) -> Optional[int]:
        """Returns the array's address, or None unless Jittor says that it is on the GPU.

        The address is read from Jittor's debug text, because `raw_ptr` would first move the values
        to the CPU.
        """
        array.sync()
        address = re.search(r",([0-9a-f]{6,})\)", array.debug_msg())
        if address and array.location() == "device":
            return int(address.group(1), 16)
        return None

    def to_list(self, array: Any) -> List[Any]:
        """Copies the array's values to the host, and returns them as a flat list."""
        return list(array.numpy().ravel().tolist())

    def has_cutt(self) -> bool:
        """Returns True if Jittor was built with cuTT, its library for transposes."""
        return bool(getattr(self.jt.compile_extern, "cutt_ops", None))

    def has_cudnn(self) -> bool:
        """Returns True if Jittor has found cuDNN."""
        return bool(self.jt.cudnn)

    def argmax(self, data: Any, axis: int) -> Any:
        return self.jt.argmax(data, axis)[0]

    def topk(self, rows: Any, k: int) -> Any:
        """Returns the `k` largest values of each row in falling order, and their indices."""
        return self.jt.topk(rows, k)

    def cumsum(self, data: Any) -> Any:
        return self.jt.cumsum(data, 0)

    def flatnonzero(self, condition: Any, size: int) -> Any:
        """Returns the indices at which the condition is true. `size` is how many there are."""
        return self.jt.where(condition)[0]

    def transpose(self, matrix: Any) -> Any:
        return matrix.transpose()

    def uniform(self, seed: int, count: int) -> Any:
        """Returns `count` random numbers that are spread evenly between 0 and 1."""
        self.jt.set_seed(seed)
        return self.jt.random((count,))

    def conv2d(self, image: Any, weight: Any) -> Any:
        return self.jt.nn.conv2d(image, weight)

    def conv2d_gradients(self, image: Any, weight: Any, upstream: Any) -> Any:
        """Returns the gradients of the image and the weight, given that of the output."""
        return self.jt.grad((self.jt.nn.conv2d(image, weight) * upstream).sum(), [image, weight])

    def descend(self, w: Any, x: Any, y: Any, rate: float) -> Any:
        """Returns the loss of relu(x @ w) against y, and `w` after one gradient step."""
        optimizer = self.jt.optim.SGD([w], rate)
        error = self.jt.nn.relu(self.jt.matmul(x, w)) - y
        loss = (error * error).sum() / 2
        optimizer.step(loss)
        return loss, w
