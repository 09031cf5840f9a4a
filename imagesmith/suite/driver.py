"""Calls the CUDA driver directly, so that no result depends on what a framework claims."""

import ctypes
import os
import uuid
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any, Dict, List, Set, Tuple, Union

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

# Values of the enums in cuda.h.
_DEVICE_MEMORY = 2
_MEMORY_TYPE = 2
_OUT_OF_MEMORY = 2
_INTEGRATED = 18
_COMPUTE_MODE = 20
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76


class DriverError(Exception):
    """Raised when a call to the CUDA driver returns an error code."""

    def __init__(self, call: str, code: int) -> None:
        name = " (out of memory)" if code == _OUT_OF_MEMORY else ""
        super().__init__(f"{call} failed with CUDA error {code}{name}")
        self.code = code


class Devices:
    """Describes the visible GPUs, without making a context on any of them."""

    def __init__(self) -> None:
        self._cuda = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)

    def _call(self, name: str, *arguments: Any) -> None:
        """Calls the driver function with this name. Raises DriverError if the call fails."""
        code = getattr(self._cuda, name)(*arguments)
        if code:
            raise DriverError(name, code)

    def _call_for_int(self, name: str, *arguments: Any) -> int:
        """Returns the int that the named driver function writes to its first argument."""
        value = c_int()
        self._call(name, byref(value), *arguments)
        return value.value

    def all(self) -> List[Dict[str, Any]]:
        """Returns a description of every visible GPU."""
        return [
            self._describe_gpu(index) for index in range(self._call_for_int("cuDeviceGetCount"))
        ]

    def _uuid(self, device: int, is_instance: bool) -> str:
        """Returns the UUID of a GPU or MIG instance, spelled as NVML spells it.

        For a MIG instance, the older call would return the UUID of the whole GPU.
        """
        raw = ctypes.create_string_buffer(16)
        if is_instance:
            self._call("cuDeviceGetUuid_v2", raw, device)
            return f"MIG-{uuid.UUID(bytes=raw.raw)}"
        self._call("cuDeviceGetUuid", raw, device)
        return f"GPU-{uuid.UUID(bytes=raw.raw)}"

    def _describe_gpu(self, index: int) -> Dict[str, Any]:
        """Returns the UUID, name, arch, memory and sharing modes of the GPU with this index."""
        device = self._call_for_int("cuDeviceGet", index)
        total = c_size_t()
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), device)
        self._call("cuDeviceTotalMem_v2", byref(total), device)
        major = self._call_for_int("cuDeviceGetAttribute", _CAPABILITY_MAJOR, device)
        minor = self._call_for_int("cuDeviceGetAttribute", _CAPABILITY_MINOR, device)
        integrated = self._call_for_int("cuDeviceGetAttribute", _INTEGRATED, device)
        mode = self._call_for_int("cuDeviceGetAttribute", _COMPUTE_MODE, device)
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
    """Holds the primary context of the one visible GPU, and works with that GPU's memory."""

    def __init__(self) -> None:
        super().__init__()
        self._context = c_void_p()
        self._call(
            "cuDevicePrimaryCtxRetain", byref(self._context), self._call_for_int("cuDeviceGet", 0)
        )
        self._call("cuCtxSetCurrent", self._context)

    def describe(self) -> Dict[str, Any]:
        """Returns the facts about the GPU and the driver that go into the record of a run."""
        gpu = self._describe_gpu(0)
        driver_version = self._call_for_int("cuDriverGetVersion")
        libcuda_paths = loaded_libraries("libcuda.so")
        return {
            "uuid": gpu["uuid"],
            "arch": gpu["arch"],
            "total_memory": gpu["total_memory"],
            "visible": self._call_for_int("cuDeviceGetCount"),
            "driver_cuda": cuda_version(driver_version),
            "libcuda": libcuda_paths[0] if libcuda_paths else "",
        }

    def free_memory(self) -> int:
        """Returns the bytes of GPU memory that are free."""
        free, total = c_size_t(), c_size_t()
        self._call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def synchronize(self) -> None:
        """Waits for all kernels, and raises if one has faulted. Such an error never clears."""
        self._call("cuCtxSynchronize")

    def is_device_memory(self, address: int) -> bool:
        """Returns True if the driver says that the address lies in GPU memory."""
        kind = c_int()
        code = self._cuda.cuPointerGetAttribute(byref(kind), _MEMORY_TYPE, c_uint64(address))
        return bool(code == 0 and kind.value == _DEVICE_MEMORY)

    def upload(self, data: bytes) -> int:
        """Copies the bytes to new GPU memory, which is never freed, and returns its address."""
        address = c_uint64()
        self._call("cuMemAlloc_v2", byref(address), c_size_t(max(len(data), 1)))
        self._call("cuMemcpyHtoD_v2", address, data, c_size_t(len(data)))
        self.synchronize()
        return address.value

    def download(self, address: int, size: int) -> bytes:
        """Waits for all kernels, and returns `size` bytes from this address in GPU memory."""
        data = ctypes.create_string_buffer(size)
        self.synchronize()
        self._call("cuMemcpyDtoH_v2", data, c_uint64(address), c_size_t(size))
        return data.raw

    def canary(self, arch: int) -> int:
        """Tests whether the driver's PTX JIT is on, and returns the driver's error code.

        It loads PTX that no cache can hold. The code is 223 when JIT is off, and 0 when it is on.
        """
        isa, target = ("6.3", "sm_75") if arch >= 75 else ("5.0", "sm_30")
        ptx = f".version {isa}\n.target {target}\n.address_size 64\n"
        ptx += f".visible .entry canary_{os.urandom(8).hex()}() {{ ret; }}\n"
        return int(self._cuda.cuModuleLoadData(byref(c_void_p()), ptx.encode()))


def mapped_files() -> Set[str]:
    """Returns the path of every file that this process has mapped into its memory."""
    paths = set()
    with open("/proc/self/maps", errors="replace") as maps:
        for line in maps:
            if "/" in line:
                paths.add(line[line.index("/") :].rstrip("\n"))
    return paths


def loaded_libraries(prefix: Union[str, Tuple[str, ...]]) -> List[str]:
    """Returns the sorted paths of the loaded libraries whose file names start with a prefix."""
    return sorted(path for path in mapped_files() if os.path.basename(path).startswith(prefix))


def runtime_versions() -> List[str]:
    """Returns the version of each libcudart that this process has loaded."""
    versions = set()
    for path in loaded_libraries("libcudart"):
        version = c_int()
        if ctypes.CDLL(path).cudaRuntimeGetVersion(byref(version)) == 0:
            versions.add(cuda_version(version.value))
    return sorted(versions)
