"""The adapter through which the checks use JAX."""

import importlib
import os
import re
from typing import Any, Callable, Dict, List, Optional, Sequence

from imagesmith.suite.compare import RanOnCpu
from imagesmith.suite.device import cuda_version, cudnn_version
from imagesmith.suite.operators import ArrayDevice

_CACHE_FLAGS = r"--xla_gpu_\w*cache_(file|dir)=\S*"
_HOST_WORK = r'@xla_\w*python_\w+_callback|@\w+hybrid\w*|_xla_compute_type = "host"'


class JaxDevice(ArrayDevice):
    """A device that runs the checks with JAX, with its compile caches off and 64-bit types on."""

    def __init__(self) -> None:
        super().__init__()
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # lanes share the GPU
        os.environ["XLA_FLAGS"] = re.sub(_CACHE_FLAGS, "", os.environ.get("XLA_FLAGS", "")).strip()
        self.jax: Any = importlib.import_module("jax")
        self.xp = importlib.import_module("jax.numpy")
        self.lax: Any = importlib.import_module("jax.lax")
        self._numpy: Any = importlib.import_module("numpy")
        self.jax.config.update("jax_enable_compilation_cache", False)
        self.jax.config.update("jax_enable_x64", True)

    def versions(self) -> Dict[str, Any]:
        """Returns the versions of JAX, and of the CUDA and cuDNN that its plugin loads."""
        # The plugin's own module asks the libraries that it loads, and needs no driver for that.
        loaded = importlib.import_module("jax._src.lib").cuda_versions
        cuda = cudnn = None
        if loaded:
            cuda = cuda_version(loaded.cuda_runtime_get_version())
            cudnn = cudnn_version(loaded.cudnn_get_version())
        return {"version": str(self.jax.__version__), "cuda": cuda, "cudnn": cudnn, "archs": None}

    def open(self) -> None:
        """Makes a first array, and raises RanOnCpu unless JAX put that array on a GPU."""
        if self.address_of(self.put([0])) is None:
            raise RanOnCpu("JAX's default device is not a GPU")

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        """Returns a new array on the GPU, with these flat values in this shape and type."""
        array = self._numpy.asarray(values, dtype=self.xp.dtype(dtype))
        return self.jax.device_put(array.reshape(tuple(shape)))

    def run(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """Compiles the function as one program, runs it on the arrays, and returns its result.

        Raises RanOnCpu if any part of the program would run on the host.
        """
        program = self.jax.jit(function).lower(*arrays)
        detour = re.search(_HOST_WORK, program.as_text())
        if detour:
            raise RanOnCpu(f"the program leaves work to the CPU ({detour.group()})")
        return program.compile()(*arrays)

    def address_of(self, array: Any) -> Optional[int]:
        """Returns the address of the array's values, or None if the array is not on the GPU."""
        if not isinstance(array, self.jax.Array):
            return None
        if any(device.platform != "gpu" for device in array.devices()):
            return None
        return int(array.block_until_ready().unsafe_buffer_pointer())

    def to_list(self, array: Any) -> List[Any]:
        """Copies the array's values to the host, and returns them as a flat list."""
        values = self._numpy.asarray(array).ravel()
        if values.dtype.name == "bfloat16":
            values = values.astype(float)
        return list(values.tolist())

    def unique(self, data: Any, size: int) -> Any:
        """Returns the distinct values, and the count of each. `size` is how many there are."""
        return self.run(lambda x: self.xp.unique(x, return_counts=True, size=size), data)

    def topk(self, rows: Any, k: int) -> Any:
        """Returns the `k` largest values of each row in falling order, and their indices."""
        return self.run(lambda x: self.lax.top_k(x, k), rows)

    def flatnonzero(self, condition: Any, size: int) -> Any:
        """Returns the indices at which the condition is true. `size` is how many there are."""
        return self.run(lambda x: self.xp.flatnonzero(x, size=size), condition)

    def transpose(self, matrix: Any) -> Any:
        return self.run(self.xp.transpose, matrix)

    def scatter(self, data: Any, places: Any) -> Any:
        """Returns a new array that has `data[i]` at index `places[i]`."""
        return self.run(lambda x, i: self.xp.zeros_like(x).at[i].set(x), data, places)

    def segment_sum(self, data: Any, places: Any, bins: int) -> Any:
        """Returns `bins` sums, in which `data[i]` is added to the sum at index `places[i]`."""
        return self.run(lambda x, i: self.jax.ops.segment_sum(x, i, bins), data, places)

    def uniform(self, seed: int, count: int) -> Any:
        """Returns `count` random numbers that are spread evenly between 0 and 1."""
        return self._draw_random(self.jax.random.uniform, seed, count)

    def normal(self, seed: int, count: int) -> Any:
        """Returns `count` random numbers from the standard normal distribution."""
        return self._draw_random(self.jax.random.normal, seed, count)

    def _draw_random(self, distribution: Any, seed: int, count: int) -> Any:
        """Returns `count` float32 values from one of jax.random's distributions."""

        def draw(seed: Any) -> Any:
            """Returns the random values for a seed that is given as an array."""
            return distribution(self.jax.random.PRNGKey(seed), (count,), "float32")

        return self.run(draw, self.put([seed], (), "int32"))

    def softmax(self, rows: Any) -> Any:
        return self.run(self.jax.nn.softmax, rows)

    def conv2d(self, image: Any, weight: Any) -> Any:
        return self.run(self._convolve, image, weight)

    def conv2d_gradients(self, image: Any, weight: Any, upstream: Any) -> Any:
        """Returns the gradients of the image and the weight, given that of the output."""

        def gradients(x: Any, w: Any, pushed: Any) -> Any:
            """Returns the gradients of `x` and `w`, given the output's gradient `pushed`."""
            _, pull_back = self.jax.vjp(self._convolve, x, w)
            return pull_back(pushed)

        return self.run(gradients, image, weight, upstream)

    def _convolve(self, image: Any, weight: Any) -> Any:
        """Returns the convolution of the image and the weight, with stride 1 and no padding."""
        return self.lax.conv(image, weight, (1, 1), "VALID")

    def descend(self, w: Any, x: Any, y: Any, rate: float) -> Any:
        """Returns the loss of relu(x @ w) against y, and `w` after one gradient step."""

        def loss(w: Any, x: Any, y: Any) -> Any:
            """Returns half the sum of the squares of relu(x @ w) - y."""
            return self.xp.square(self.jax.nn.relu(x @ w) - y).sum() / 2

        def step(w: Any, x: Any, y: Any) -> Any:
            """Returns the loss, and `w` after one step of gradient descent."""
            value, gradient = self.jax.value_and_grad(loss)(w, x, y)
            return value, w - rate * gradient

        return self.run(step, w, x, y)
