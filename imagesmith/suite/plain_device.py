"""The device of checks that need no framework. It has the driver alone."""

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
    """GPU libraries take this by its `__cuda_array_interface__`, and native code by `address`."""

    def __init__(self, address: int, shape: Sequence[int], kind: str) -> None:
        self.address, self.shape = address, tuple(shape)
        self.__cuda_array_interface__ = {
            "data": (address, False),
            "shape": self.shape,
            "typestr": ("|" if kind.endswith("1") else "<") + kind,
            "strides": None,
            "version": 2,
        }


class PlainDevice(Device):
    driver: Driver

    def open(self) -> None:
        self.driver = Driver()

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> GpuArray:
        kind, letter = _TYPES[dtype]
        known = abs(reduce(mul, shape, 1))
        sizes = [len(values) // known if size == -1 else size for size in shape]
        if reduce(mul, sizes, 1) != len(values):
            raise ValueError(f"{len(values)} values do not fill the shape {tuple(shape)}")
        data = struct.pack(f"<{len(values)}{letter}", *values)
        return GpuArray(self.driver.upload(data), sizes, kind)

    def address_of(self, array: Any) -> Optional[int]:
        interface = getattr(array, "__cuda_array_interface__", None)
        if interface:
            return int(interface["data"][0])
        if hasattr(array, "data_ptr") and hasattr(array, "numpy"):  # as ONNX Runtime's OrtValue
            return int(array.data_ptr())
        return None

    def to_list(self, array: Any) -> List[Any]:
        interface: Optional[Dict[str, Any]] = getattr(array, "__cuda_array_interface__", None)
        if not interface:
            return list(array.numpy().ravel().tolist())
        letter = "<" + dict(_TYPES.values())[interface["typestr"][1:]]
        size, shape = struct.calcsize(letter), interface["shape"]
        packed = [size * reduce(mul, shape[axis + 1 :], 1) for axis in range(len(shape))]
        strides = interface.get("strides") or packed
        indices = itertools.product(*map(range, shape))
        offsets = [sum(map(mul, index, strides)) for index in indices]
        if not offsets:
            return []
        low = min(offsets)
        data = self.driver.download(interface["data"][0] + low, max(offsets) - low + size)
        return [struct.unpack_from(letter, data, offset - low)[0] for offset in offsets]
