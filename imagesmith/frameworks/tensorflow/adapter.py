"""The adapter through which the checks use TensorFlow."""

import ctypes
import importlib
import os
import re
from typing import Any, Dict, List, Optional, Sequence

from imagesmith.suite.compare import RanOnCpu
from imagesmith.suite.device import cudnn_version, dlpack_address
from imagesmith.suite.driver import loaded_libraries, runtime_versions
from imagesmith.suite.operators import ArrayDevice

_CACHE_FLAGS = {
    "TF_XLA_FLAGS": r"--tf_xla_persistent_cache_directory=\S*",
    "XLA_FLAGS": r"--xla_gpu_\w*cache_(file|dir)=\S*",
}


class TensorflowDevice(ArrayDevice):
    """A device that runs the checks with TensorFlow, with its compile caches off."""

    place = "/GPU:0"

    def __init__(self) -> None:
        super().__init__()
        os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # lanes share the GPU
        os.environ.pop("TF_JIT_CACHE_DIR", None)
        for name, flags in _CACHE_FLAGS.items():
            os.environ[name] = re.sub(flags, "", os.environ.get(name, "")).strip()
        self.tf: Any = importlib.import_module("tensorflow")
        self.xp = self.tf  # it spells many operators as NumPy does
        self._numpy: Any = importlib.import_module("numpy")

    def versions(self) -> Dict[str, Any]:
        """Returns the versions of TensorFlow, CUDA and cuDNN, and the archs it is built for."""
        version = str(self.tf.__version__)
        if not self.tf.test.is_built_with_cuda():
            return {"version": version, "cuda": None, "cudnn": None, "archs": None}
        # TensorFlow opens the runtime at import, and goes on with the CPU if there is none.
        if not loaded_libraries("libcudart"):
            raise OSError("libcudart: TensorFlow cannot open shared object file")
        built = self.tf.sysconfig.get_build_info()  # from 2.22 on, it names no version and no arch
        runtimes = runtime_versions()
        return {
            "version": version,
            "cuda": runtimes[0] if runtimes else built["cuda_version"],
            "cudnn": _cudnn_version(built),
            "archs": built.get("cuda_compute_capabilities"),
        }

    def open(self) -> None:
        """Pins all operators to the GPU, and makes tensors report their copies to the host."""
        self.tf.config.set_soft_device_placement(False)
        if not self.tf.config.list_logical_devices("GPU"):
            raise RanOnCpu("TensorFlow finds no GPU that it can use")
        # Outside such a scope, an operator with no GPU kernel runs on the CPU with no warning.
        self._scope = self.tf.device(self.place)
        self._scope.__enter__()
        tensor_type = type(self.put([0]))
        original = tensor_type.numpy

        def watched(tensor: Any) -> Any:
            """Reports the size of a copy to the host, and then makes that copy."""
            self.forbid_detour(tensor.shape.num_elements())
            return original(tensor)

        tensor_type.numpy = watched

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        """Returns a new tensor on the GPU, with these flat values in this shape and type.

        Do not use int32, which TensorFlow keeps in host memory and computes on there.
        """
        array = self._numpy.asarray(values, dtype=self.tf.as_dtype(dtype).as_numpy_dtype)
        return self.tf.identity(array.reshape(tuple(shape)))

    def address_of(self, array: Any) -> Optional[int]:
        """Returns the address of the array's values, or None if the array is not on the GPU."""
        # `device` says where the operator was placed, and `backing_device` where the values lie.
        if ":GPU:" not in getattr(array, "backing_device", ""):
            return None
        return dlpack_address(self.tf.experimental.dlpack.to_dlpack(array))

    def to_list(self, array: Any) -> List[Any]:
        """Copies the array's values to the host, and returns them as a flat list."""
        values = self._numpy.ravel(array.numpy())
        if values.dtype.name == "bfloat16":
            values = values.astype(float)
        return list(values.tolist())

    def arange(self, count: int, dtype: str = "int64") -> Any:
        start = self.put([0], (), dtype)
        limit = self.put([count], (), dtype)
        step = self.put([1], (), dtype)
        return self.tf.range(start, limit, step)

    def sum(self, data: Any, axis: int) -> Any:
        return self.tf.reduce_sum(data, axis)

    def argmax(self, data: Any, axis: int) -> Any:
        return self.tf.argmax(data, axis)

    def unique(self, data: Any, size: int) -> Any:
        """Returns the distinct values, and the count of each. `size` is how many there are."""
        result = self.tf.unique_with_counts(self.tf.reshape(data, [-1]), out_idx=self.tf.int64)
        return result.y, result.count

    def topk(self, rows: Any, k: int) -> Any:
        """Returns the `k` largest values of each row in falling order, and their indices."""
        return self.tf.math.top_k(rows, k)

    def searchsorted(self, edges: Any, data: Any) -> Any:
        return self.tf.searchsorted(edges, data, out_type=self.tf.int64)

    def flatnonzero(self, condition: Any, size: int) -> Any:
        """Returns the indices at which the condition is true. `size` is how many there are."""
        return self.tf.where(condition)

    def transpose(self, matrix: Any) -> Any:
        return self.tf.transpose(matrix)

    def take(self, data: Any, index: Any) -> Any:
        """Returns the elements or rows of `data` at the indices in `index`."""
        return self.tf.gather(data, index)

    def scatter(self, data: Any, places: Any) -> Any:
        """Returns a new array that has `data[i]` at index `places[i]`."""
        return self.tf.scatter_nd(self.tf.reshape(places, [-1, 1]), data, list(data.shape))

    def segment_sum(self, data: Any, places: Any, bins: int) -> Any:
        """Returns `bins` sums, in which `data[i]` is added to the sum at index `places[i]`."""
        return self.tf.math.unsorted_segment_sum(data, places, bins)

    def fft(self, data: Any) -> Any:
        return self.tf.signal.fft(data)

    def fft2(self, data: Any) -> Any:
        return self.tf.signal.fft2d(data)

    def uniform(self, seed: int, count: int) -> Any:
        """Returns `count` random numbers that are spread evenly between 0 and 1."""
        return self.tf.random.stateless_uniform([count], [seed, 0])

    def normal(self, seed: int, count: int) -> Any:
        """Returns `count` random numbers from the standard normal distribution."""
        return self.tf.random.stateless_normal([count], [seed, 0])

    def softmax(self, rows: Any) -> Any:
        return self.tf.nn.softmax(rows)

    def conv2d(self, image: Any, weight: Any) -> Any:
        """Returns the convolution in NCHW layout. TensorFlow itself takes the channels last."""
        x = self.tf.transpose(image, (0, 2, 3, 1))
        w = self.tf.transpose(weight, (2, 3, 1, 0))
        return self.tf.transpose(self.tf.nn.conv2d(x, w, 1, "VALID"), (0, 3, 1, 2))

    def conv2d_gradients(self, image: Any, weight: Any, upstream: Any) -> Any:
        """Returns the gradients of the image and the weight, given that of the output."""
        with self.tf.GradientTape() as tape:
            tape.watch([image, weight])
            output = self.conv2d(image, weight)
        return tape.gradient(output, [image, weight], upstream)

    def descend(self, w: Any, x: Any, y: Any, rate: float) -> Any:
        """Returns the loss of relu(x @ w) against y, and `w` after one gradient step."""
        weights = self.tf.Variable(w)
        with self.tf.GradientTape() as tape:
            loss = self.tf.nn.l2_loss(self.tf.nn.relu(x @ weights) - y)
        weights.assign_sub(rate * tape.gradient(loss, weights))
        return loss, weights.value()


def _cudnn_version(built: Dict[str, Any]) -> Optional[str]:
    """Returns the version of the cuDNN that TensorFlow loads, or None if it finds none.

    TensorFlow's stub opens the same cuDNN as its operators would. Without such a stub, the version
    in the build information `built` is returned.
    """
    for path in loaded_libraries("libtensorflow_framework"):
        get_version = getattr(ctypes.CDLL(path), "cudnnGetVersion", None)
        if get_version:
            number = get_version()
            return cudnn_version(number) if number else None
    return built.get("cudnn_version")
