"""The adapter through which the checks use ThrustRTC."""

import ctypes
import importlib
import importlib.util
import os
import re
import tempfile
from typing import Any, Dict, List, Optional, Sequence

from imagesmith.suite.device import Device
from imagesmith.suite.driver import Driver

NVRTC = "/usr/local/cuda/lib64/libnvrtc.so"  # the only place where ThrustRTC looks
_TYPES = {"int32": "int32_t", "int64": "int64_t", "float32": "float", "float64": "double"}


class ThrustrtcDevice(Device):
    """A device that runs the checks with ThrustRTC.

    Importing ThrustRTC starts CUDA, and may end the process with status 0. So the import waits
    until `open`, and the constructor only loads ThrustRTC's library and its dependencies.
    """

    def __init__(self) -> None:
        super().__init__()
        self.trtc: Any = None
        self._origin: Any = getattr(importlib.util.find_spec("ThrustRTC"), "origin", "")
        ctypes.CDLL(os.path.join(os.path.dirname(self._origin), "libPyThrustRTC.so"))
        for dependency in ("cffi", "numpy"):
            importlib.import_module(dependency)

    def versions(self) -> Dict[str, Any]:
        """Returns the versions of ThrustRTC and of its NVRTC, without importing ThrustRTC."""
        nvrtc = ctypes.CDLL(NVRTC)
        major = ctypes.c_int()
        minor = ctypes.c_int()
        nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
        with open(self._origin, encoding="utf-8") as file:
            (version,) = re.findall(r"__version__ = ['\"]([^'\"]+)", file.read())
        cuda = f"{major.value}.{minor.value}"
        return {"version": version, "cuda": cuda, "cudnn": None, "archs": None}

    def open(self) -> None:
        """Starts CUDA through the driver, and then imports ThrustRTC."""
        os.chdir(tempfile.mkdtemp())  # ThrustRTC's cache of PTX is in the working folder
        self._driver = Driver()  # ThrustRTC adopts the current context, which CuPy uses too
        self.trtc = importlib.import_module("ThrustRTC")

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        """Returns a new ThrustRTC vector with these values. A vector has no shape."""
        return self.trtc.device_vector_from_list(list(values), _TYPES[dtype])

    def put_in_cupy(self, values: Sequence[int]) -> Any:
        """Returns a ThrustRTC vector whose int32 values lie in a CuPy array."""
        return self.trtc.DVCupyVector(importlib.import_module("cupy").array(values, dtype="int32"))

    def address_of(self, array: Any) -> Optional[int]:
        """Returns a vector's address, which only a kernel can read, so one is launched."""
        address = self.put([-1], dtype="int64")
        kernel = self.trtc.For(["v", "found"], "i", "found[i] = (int64_t)&v[0];")
        kernel.launch_n(1, [array, address])
        return int(address.to_host()[0])

    def to_list(self, array: Any) -> List[Any]:
        """Copies the array's values to the host, and returns them as a flat list."""
        if hasattr(array, "cparr"):  # the vector wraps a CuPy array
            return list(array.cparr.get().tolist())
        return list(array.to_host().tolist())

    def has_cupy(self) -> bool:
        return importlib.util.find_spec("cupy") is not None
