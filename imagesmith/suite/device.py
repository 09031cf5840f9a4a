"""What a check is handed: one framework, and the only way to read values back from it."""

import ctypes
import os
import shutil
from contextlib import contextmanager
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

from imagesmith.suite.compare import RanOnCpu, expect

SMALL = 64  # frameworks read status words and scalars back in the ordinary course of things


class Device:
    def __init__(self) -> None:
        self.is_device_memory: Callable[[int], bool] = lambda address: False
        self._reading = False

    def versions(self) -> Dict[str, Any]:
        """`version`, `cuda` and `cudnn` as loaded, and the `archs` built for. Needs no GPU."""
        raise NotImplementedError

    def open(self) -> None:
        """Starts CUDA, or raises RanOnCpu."""
        raise NotImplementedError

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        raise NotImplementedError

    def release_memory(self) -> None:
        """Frees what the framework keeps in a pool, if it can."""

    def address_of(self, array: Any) -> Optional[int]:
        """None unless the framework says that the array is on the GPU."""
        raise NotImplementedError

    def to_list(self, array: Any) -> List[Any]:
        raise NotImplementedError

    def has(self, part: str) -> bool:
        """Whether the image has an optional part that a check needs."""
        ask = getattr(self, "has_" + part, None)
        return ask is None or bool(ask())  # else the check itself finds out, and raises Lacks

    def has_nvcc(self) -> bool:
        homes = (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda")
        places = [os.path.join(home, "bin", "nvcc") for home in homes if home]
        return any(map(shutil.which, ["nvcc", *places])) and bool(shutil.which("c++"))

    def slow_paths(self, on_gpu: bool) -> List[str]:
        """Names what makes it slow as it is set up. Its data's `slow_paths` describes each."""
        return []

    def large(self, *shape: int) -> Tuple[int, ...]:
        """Returns the shape of a large case as it is. Tests of the references shrink it."""
        return shape

    def get(self, array: Any) -> List[Any]:
        """The values as a flat list. The driver must confirm that they lie in GPU memory."""
        address = self.address_of(array)
        if address is None or not (address == 0 or self.is_device_memory(address)):
            raise RanOnCpu("the result is not in GPU memory")
        with self.reading():
            return self.to_list(array)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Allows copies to the host."""
        before, self._reading = self._reading, True
        try:
            yield
        finally:
            self._reading = before

    def expect(self, array: Any, want: Sequence[Any], what: str, tolerance: float = 0) -> None:
        expect(self.get(array), list(want), what, tolerance)

    def forbid_detour(self, elements: int) -> None:
        """Called on a copy to the host: an operator that makes one is computing there."""
        if elements > SMALL and not self._reading:
            raise RanOnCpu(f"the operator copied {elements} values to the CPU")


def cuda_version(number: int) -> str:
    """Turns CUDA's 12080 into '12.8'."""
    return f"{number // 1000}.{number % 1000 // 10}"


def cudnn_version(number: int) -> str:
    """Turns cuDNN's 91002 into '9.10.2', and 8907 into '8.9.7'."""
    scale = 10000 if number >= 90000 else 1000
    return f"{number // scale}.{number % scale // 100}.{number % 100}"


def dlpack_address(capsule: Any) -> int:
    """Reads where the values lie, which is the first field of a DLPack capsule's struct."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    struct = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return ctypes.c_void_p.from_address(struct).value or 0
