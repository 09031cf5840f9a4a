"""Sets the variables that turn the driver's PTX JIT off, and that keep every cache empty."""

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
    """Makes an empty folder in `folder` for each compile cache, and returns their variables."""
    caches = {name: os.path.join(folder, name.lower()) for name in CACHES}
    for path in caches.values():
        os.mkdir(path)
    return caches


def jit_switches(jit: bool, cache: str) -> Switches:
    """Returns the variables that turn the driver's JIT on or off, and disable its cache.

    Both the general and the PTX-specific variables are set. The specific ones override the general
    ones, so an image could undo a single variable.
    """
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
    """Sets each variable in this process's environment, and removes those whose value is None."""
    for name, value in switches.items():
        if value is None:
            os.environ.pop(name, None)
            os.unsetenv(name)
        else:
            os.environ[name] = value


def intact(switches: Switches) -> bool:
    """Returns True if every variable still has the value that `switches` gives it.

    The C library is asked, as the driver does. Native code can change a variable without
    changing os.environ.
    """
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    for name, value in switches.items():
        expected = None if value is None else os.fsencode(value)
        if getenv(name.encode()) != expected:
            return False
    return True
