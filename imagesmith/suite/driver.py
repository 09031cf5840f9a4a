"""Asks the CUDA driver directly, so that no answer rests on the framework's word."""

import ctypes
import os
import uuid
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, Dict, List, Tuple, Union

from imagesmith.suite.device import cuda_version

CUDA_LIBRARIES = (
    "libcuda",
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libnccl",
    "libnvrtc",
    "libnvJitLink",
)

_DEVICE_MEMORY = 2
_MEMORY_TYPE = 2
_OUT_OF_MEMORY = 2
_INTEGRATED, _COMPUTE_MODE, _CAPABILITY_MAJOR, _CAPABILITY_MINOR = 18, 20, 75, 76


class DriverError(Exception):
    def __init__(self, call: str, code: int) -> None:
        name = " (out of memory)" if code == _OUT_OF_MEMORY else ""
        super().__init__(f"{call} failed with CUDA error {code}{name}")
        self.code = code


class Devices:
    """Asks about the GPUs without taking any."""

    def __init__(self) -> None:
        self._cuda = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)

    def _call(self, name: str, *arguments: Any) -> None:
        code = getattr(self._cuda, name)(*arguments)
        if code:
            raise DriverError(name, code)

    def _int(self, name: str, *arguments: Any) -> int:
        value = c_int()
        self._call(name, byref(value), *arguments)
        return value.value

    def all(self) -> List[Dict[str, Any]]:
        return [self._about(index) for index in range(self._int("cuDeviceGetCount"))]

    def _uuid(self, device: int, is_instance: bool) -> str:
        """As NVML writes it. For a MIG instance, the older call gives that of its GPU."""
        raw = ctypes.create_string_buffer(16)
        self._call("cuDeviceGetUuid_v2" if is_instance else "cuDeviceGetUuid", raw, device)
        return f"{'MIG' if is_instance else 'GPU'}-{uuid.UUID(bytes=raw.raw)}"

    def _about(self, index: int) -> Dict[str, Any]:
        device, total = self._int("cuDeviceGet", index), c_size_t()
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), device)
        self._call("cuDeviceTotalMem_v2", byref(total), device)
        major, minor, integrated, mode = (
            self._int("cuDeviceGetAttribute", attribute, device)
            for attribute in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _INTEGRATED, _COMPUTE_MODE)
        )
        return {
            "index": index,
            "uuid": self._uuid(device, is_instance=b" MIG " in name.value),
            "name": name.value.decode(errors="replace"),
            "arch": major * 10 + minor,
            "total_memory": total.value,
            "integrated": bool(integrated),
            "exclusive": bool(mode),
        }


class Driver(Devices):
    """Holds the primary context of the one GPU that is visible."""

    def __init__(self) -> None:
        super().__init__()
        self._context = c_void_p()
        self._call("cuDevicePrimaryCtxRetain", byref(self._context), self._int("cuDeviceGet", 0))
        self._call("cuCtxSetCurrent", self._context)

    def describe(self) -> Dict[str, Any]:
        about, version = self._about(0), self._int("cuDriverGetVersion")
        return {
            **{key: about[key] for key in ("uuid", "arch", "total_memory")},
            "visible": self._int("cuDeviceGetCount"),
            "driver_cuda": cuda_version(version),
            "libcuda": next(iter(loaded_libraries("libcuda.so")), ""),
        }

    def free_memory(self) -> int:
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def synchronize(self) -> None:
        """Raises if any kernel has faulted. Such an error sticks to the process."""
        self._call("cuCtxSynchronize")

    def is_device_memory(self, address: int) -> bool:
        kind = c_int()
        code = self._cuda.cuPointerGetAttribute(byref(kind), _MEMORY_TYPE, c_uint64(address))
        return bool(code == 0 and kind.value == _DEVICE_MEMORY)

    def upload(self, data: bytes) -> int:
        """Copies to new GPU memory, which stays until the process ends. Returns its address."""
        address = c_uint64()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(max(len(data), 1)))
        self._call("cuMemcpyHtoD_v2", address, data, c_size_t(len(data)))
        self.synchronize()
        return address.value

    def download(self, address: int, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self.synchronize()
        self._call("cuMemcpyDtoH_v2", data, c_uint64(address), c_size_t(size))
        return data.raw

    def canary(self, arch: int) -> int:
        """The driver's answer to PTX that no cache can hold: 223 when JIT is off, 0 when on."""
        isa, target = ("6.3", "sm_75") if arch >= 75 else ("5.0", "sm_30")
        ptx = f".version {isa}\n.target {target}\n.address_size 64\n"
        ptx += f".visible .entry canary_{os.urandom(8).hex()}() {{ ret; }}\n"
        return int(self._cuda.cuModuleLoadData(byref(c_void_p()), ptx.encode()))


def loaded_libraries(prefix: Union[str, Tuple[str, ...]]) -> List[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        paths = {line[line.index("/") :].strip() for line in maps if "/" in line}
    return sorted(path for path in paths if os.path.basename(path).startswith(prefix))


def runtime_versions() -> List[str]:
    """The version of each libcudart that this process has loaded."""
    versions = set()
    for path in loaded_libraries("libcudart"):
        version = c_int()
        if ctypes.CDLL(path).cudaRuntimeGetVersion(byref(version)) == 0:
            versions.add(cuda_version(version.value))
    return sorted(versions)
