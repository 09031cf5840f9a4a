"""The adapter through which the checks use CuPy."""

import importlib
from typing import Any, Callable, Dict, List, Optional, Sequence

from imagesmith.suite.compare import RanOnCpu
from imagesmith.suite.operators import ArrayDevice


class CupyDevice(ArrayDevice):
    """A device that runs the checks with CuPy."""

    def __init__(self) -> None:
        super().__init__()
        self.xp: Any = importlib.import_module("cupy")

    def module(self, name: str) -> Any:
        """Imports and returns a part of CuPy's SciPy interface, such as "sparse"."""
        return importlib.import_module("cupyx.scipy." + name)

    def versions(self) -> Dict[str, Any]:
        """Returns the versions of CuPy and of the CUDA toolkit that it uses."""
        # The runtime is linked in statically, so NVRTC tells which toolkit is in use.
        major, minor = importlib.import_module("cupy_backends.cuda.libs.nvrtc").getVersion()
        version = str(self.xp.__version__)
        return {"version": version, "cuda": f"{major}.{minor}", "cudnn": None, "archs": None}

    def open(self) -> None:
        """Starts CUDA, and makes arrays report their copies to the host from now on."""
        if not self.xp.cuda.is_available():
            raise RanOnCpu("cupy.cuda.is_available() is False")
        original = self.xp.ndarray.get

        def watched(array: Any, *arguments: Any, **options: Any) -> Any:
            """Reports the size of a copy to the host, and then makes that copy."""
            self.forbid_detour(array.size)
            return original(array, *arguments, **options)

        try:
            self.xp.ndarray.get = watched
        except TypeError:  # before CuPy 11 ndarray is a built-in type, which cannot be changed
            return

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        """Returns a new array on the GPU, with these flat values in this shape and type."""
        return self.xp.asarray(values, dtype=dtype).reshape(tuple(shape))

    def release_memory(self) -> None:
        """Frees the GPU memory that the framework has cached and does not use."""
        self.xp.get_default_memory_pool().free_all_blocks()

    def address_of(self, array: Any) -> Optional[int]:
        """Returns the address of the array's values, or None if the array is not on the GPU."""
        interface = getattr(array, "__cuda_array_interface__", None)
        return int(interface["data"][0]) if interface else None

    def to_list(self, array: Any) -> List[Any]:
        """Copies the array's values to the host, and returns them as a flat list."""
        return list(array.get().ravel().tolist())

    def capture(self, work: Callable[[], Any]) -> Callable[[], Any]:
        """Records `work` as a CUDA graph, and returns a function that replays the graph.

        The returned function gives the result of `work`, which each replay writes again.
        """
        work()
        with self.xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            result = work()
            graph = stream.end_capture()

        def replay() -> Any:
            """Launches the recorded graph again, and returns the result that it writes."""
            graph.launch()
            return result

        return replay
