"""The variables that turn the driver's PTX JIT off, and keep every cache empty."""

import ctypes
import os
from typing import Dict, Optional

Switches = Dict[str, Optional[str]]  # None for a variable that must not be set

CACHES = (
    "CUDA_CACHE_PATH",
    "CUPY_CACHE_DIR",
    "PYTORCH_KERNEL_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
)


def new_caches(folder: str) -> Dict[str, str]:
    caches = {name: os.path.join(folder, name.lower()) for name in CACHES}
    for path in caches.values():
        os.mkdir(path)
    return caches


def jit_switches(jit: bool, cache: str) -> Switches:
    """The PTX-specific variables override the general ones, so an image could undo just one."""
    off = "0" if jit else "1"
    return {
        "CUDA_DISABLE_PTX_JIT": off,
        "CUDA_DISABLE_JIT": off,
        "CUDA_FORCE_PTX_JIT": None,
        "CUDA_FORCE_JIT": None,
        "CUDA_CACHE_PATH": cache,
        "CUDA_CACHE_DISABLE": "1",
    }


def apply(switches: Switches) -> None:
    for name, value in switches.items():
        if value is None:
            os.environ.pop(name, None)
            os.unsetenv(name)
        else:
            os.environ[name] = value


def intact(switches: Switches) -> bool:
    """Asks the C library, as the driver does: native code can change it behind Python's back."""
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    return all(
        getenv(name.encode()) == (None if value is None else os.fsencode(value))
        for name, value in switches.items()
    )
