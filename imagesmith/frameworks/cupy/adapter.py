"""CuPy, as the checks use it."""

import importlib
from typing import Any, Callable, Dict, List, Optional, Sequence

from imagesmith.suite.compare import RanOnCpu
from imagesmith.suite.operators import ArrayDevice


class CupyDevice(ArrayDevice):
    def __init__(self) -> None:
        super().__init__()
        self.xp: Any = importlib.import_module("cupy")

    def module(self, name: str) -> Any:
        """A part of CuPy's SciPy interface, such as `sparse`."""
        return importlib.import_module("cupyx.scipy." + name)

    def versions(self) -> Dict[str, Any]:
        # The runtime is linked in statically, so NVRTC tells which toolkit is in use.
        major, minor = importlib.import_module("cupy_backends.cuda.libs.nvrtc").getVersion()
        version = str(self.xp.__version__)
        return {"version": version, "cuda": f"{major}.{minor}", "cudnn": None, "archs": None}

    def open(self) -> None:
        if not self.xp.cuda.is_available():
            raise RanOnCpu("cupy.cuda.is_available() is False")
        original = self.xp.ndarray.get

        def watched(array: Any, *arguments: Any, **options: Any) -> Any:
            self.forbid_detour(array.size)
            return original(array, *arguments, **options)

        try:
            self.xp.ndarray.get = watched
        except TypeError:  # before CuPy 11 it is a built-in type
            return

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        return self.xp.asarray(values, dtype=dtype).reshape(tuple(shape))

    def release_memory(self) -> None:
        self.xp.get_default_memory_pool().free_all_blocks()

    def address_of(self, array: Any) -> Optional[int]:
        interface = getattr(array, "__cuda_array_interface__", None)
        return int(interface["data"][0]) if interface else None

    def to_list(self, array: Any) -> List[Any]:
        return list(array.get().ravel().tolist())

    def capture(self, work: Callable[[], Any]) -> Callable[[], Any]:
        """Records a CUDA graph. The function that it returns replays it, and gives the result."""
        work()
        with self.xp.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            result = work()
            graph = stream.end_capture()

        def replay() -> Any:
            graph.launch()
            return result

        return replay
