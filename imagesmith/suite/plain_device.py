"""The device for checks that need no framework. It uses only the CUDA driver."""

import itertools
import struct
from functools import reduce
from operator import mul
from typing import Any, Dict, List, Optional, Sequence

from imagesmith.suite.device import Device
from imagesmith.suite.driver import Driver

# For each type: its name in the array interface, and in `struct`.
_TYPES = {
    "bool": ("b1", "?"),
    "int8": ("i1", "b"),
    "uint8": ("u1", "B"),
    "int16": ("i2", "h"),
    "uint16": ("u2", "H"),
    "int32": ("i4", "i"),
    "uint32": ("u4", "I"),
    "int64": ("i8", "q"),
    "uint64": ("u8", "Q"),
    "float16": ("f2", "e"),
    "float32": ("f4", "f"),
    "float64": ("f8", "d"),
}


class GpuArray:
    """An array in GPU memory.

    GPU libraries take it by its `__cuda_array_interface__`, and native code by its `address`.
    """

    def __init__(self, address: int, shape: Sequence[int], kind: str) -> None:
        self.address = address
        self.shape = tuple(shape)
        byte_order = "|" if kind.endswith("1") else "<"  # a single byte has none
        self.__cuda_array_interface__ = {
            "data": (address, False),
            "shape": self.shape,
            "typestr": byte_order + kind,
            "strides": None,
            "version": 2,
        }


class PlainDevice(Device):
    """A device that makes and reads arrays through the driver, with no framework."""

    driver: Driver

    def open(self) -> None:
        """Starts CUDA through the driver."""
        self.driver = Driver()

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> GpuArray:
        """Copies the values to the GPU, and returns the array. One size in `shape` may be -1."""
        kind, letter = _TYPES[dtype]
        fixed_size = abs(_product(shape))
        sizes = [len(values) // fixed_size if size == -1 else size for size in shape]
        if _product(sizes) != len(values):
            raise ValueError(f"{len(values)} values do not fill the shape {tuple(shape)}")
        data = struct.pack(f"<{len(values)}{letter}", *values)
        return GpuArray(self.driver.upload(data), sizes, kind)

    def address_of(self, array: Any) -> Optional[int]:
        """Returns the address of any array with the CUDA array interface, or of an OrtValue."""
        interface = getattr(array, "__cuda_array_interface__", None)
        if interface:
            return int(interface["data"][0])
        if hasattr(array, "data_ptr") and hasattr(array, "numpy"):  # as ONNX Runtime's OrtValue
            return int(array.data_ptr())
        return None

    def to_list(self, array: Any) -> List[Any]:
        """Copies an array from the GPU, and returns its values as a flat list, row by row."""
        interface: Optional[Dict[str, Any]] = getattr(array, "__cuda_array_interface__", None)
        if not interface:
            return list(array.numpy().ravel().tolist())
        struct_letters = dict(_TYPES.values())
        item_format = "<" + struct_letters[interface["typestr"][1:]]
        item_size = struct.calcsize(item_format)
        offsets = _byte_offsets(interface["shape"], interface.get("strides"), item_size)
        if not offsets:
            return []
        lowest = min(offsets)  # strides can be negative
        size = max(offsets) - lowest + item_size
        data = self.driver.download(interface["data"][0] + lowest, size)
        return [struct.unpack_from(item_format, data, offset - lowest)[0] for offset in offsets]


def _byte_offsets(
    shape: Sequence[int], strides: Optional[Sequence[int]], item_size: int
) -> List[int]:
    """Returns the offset of each element of an array, row by row. No strides means no gaps."""
    if not strides:
        strides = [item_size * _product(shape[axis + 1 :]) for axis in range(len(shape))]
    indices = itertools.product(*map(range, shape))
    return [sum(map(mul, index, strides)) for index in indices]


def _product(sizes: Sequence[int]) -> int:
    """Returns the sizes multiplied together. Python 3.6 has no math.prod."""
    return reduce(mul, sizes, 1)
