"""Defines the device that a check gets: one framework, and the only way to read its results."""

import ctypes
import os
import shutil
from contextlib import contextmanager
from typing import Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

from imagesmith.suite.compare import RanOnCpu, expect

SMALL = 64  # values; frameworks copy this few to the host in normal work, such as scalars


class Device:
    """The base of every adapter. It makes a framework's arrays on the GPU, and reads them back."""

    def __init__(self) -> None:
        self.is_device_memory: Callable[[int], bool] = lambda address: False
        self._reading = False

    def versions(self) -> Dict[str, Any]:
        """Returns the loaded `version`, `cuda` and `cudnn`, and the `archs` with machine code.

        It must work without a GPU.
        """
        raise NotImplementedError

    def open(self) -> None:
        """Starts CUDA in the framework, or raises RanOnCpu if the framework finds no GPU."""
        raise NotImplementedError

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        """Returns a new array on the GPU, with these flat values in this shape and type."""
        raise NotImplementedError

    def release_memory(self) -> None:
        """Frees the GPU memory that the framework keeps in a pool, if it can."""

    def address_of(self, array: Any) -> Optional[int]:
        """Returns the array's address, or None unless the framework says that it is on the GPU."""
        raise NotImplementedError

    def to_list(self, array: Any) -> List[Any]:
        """Returns the array's values as a flat list, without checking where the array lies."""
        raise NotImplementedError

    def has(self, part: str) -> bool:
        """Returns True if the image has an optional part, by calling the method `has_PART`.

        Without such a method it returns True. The check must then find out, and raise Lacks.
        """
        has_part = getattr(self, "has_" + part, None)
        return has_part is None or bool(has_part())

    def has_nvcc(self) -> bool:
        """Returns True if the image has both nvcc and a C++ compiler."""
        candidates = ["nvcc"]
        for home in (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"):
            if home:
                candidates.append(os.path.join(home, "bin", "nvcc"))
        return any(map(shutil.which, candidates)) and bool(shutil.which("c++"))

    def slow_paths(self, on_gpu: bool) -> List[str]:
        """Returns the names of the settings that make the framework slow in this image.

        `slow_paths` in the framework's data.toml describes each name.
        """
        return []

    def large(self, *shape: int) -> Tuple[int, ...]:
        """Returns the shape of a large test case unchanged. Tests on the CPU shrink it here."""
        return shape

    def get(self, array: Any) -> List[Any]:
        """Returns the array's values as a flat list.

        Raises RanOnCpu unless the driver confirms that the array lies in GPU memory.
        """
        address = self.address_of(array)
        if address is None or not (address == 0 or self.is_device_memory(address)):
            raise RanOnCpu("the result is not in GPU memory")
        with self.reading():
            return self.to_list(array)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Allows copies from the GPU to the host inside the `with` block."""
        was_reading = self._reading
        self._reading = True
        try:
            yield
        finally:
            self._reading = was_reading

    def expect(self, array: Any, want: Sequence[Any], what: str, tolerance: float = 0) -> None:
        """Raises unless the array lies in GPU memory and matches `want`, within the tolerance."""
        expect(self.get(array), list(want), what, tolerance)

    def forbid_detour(self, elements: int) -> None:
        """Raises RanOnCpu if more than a few values are copied to the host outside `reading`.

        An adapter calls this on every copy to the host. An operator that makes such a copy is
        computing on the CPU.
        """
        if elements > SMALL and not self._reading:
            raise RanOnCpu(f"the operator copied {elements} values to the CPU")


def cuda_version(number: int) -> str:
    """Returns CUDA's version number as text: 12080 gives '12.8'."""
    return f"{number // 1000}.{number % 1000 // 10}"


def cudnn_version(number: int) -> str:
    """Returns cuDNN's version number as text: 91002 gives '9.10.2', and 8907 gives '8.9.7'."""
    scale = 10000 if number >= 90000 else 1000
    return f"{number // scale}.{number % scale // 100}.{number % 100}"


def dlpack_address(capsule: Any) -> int:
    """Returns the address of the values in a DLPack capsule: the first field of its struct."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    struct = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    return ctypes.c_void_p.from_address(struct).value or 0
