"""Runs the user's own checks."""

import hashlib
import sys
import types
from functools import lru_cache, partial
from typing import Any, Dict, List, Sequence

from imagesmith.suite.catalog import Check, CheckSpec
from imagesmith.suite.compare import WrongValue
from imagesmith.suite.device import Device


class Gpu:
    """The `gpu` argument of a user's check. Its methods are a public interface."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._readings = 0

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        """Returns a new array on the GPU, with these flat values in this shape and type."""
        return self._device.put(list(values), shape, dtype)

    def get(self, array: Any) -> List[Any]:
        """Returns the array's values as a flat list. Raises unless the array is in GPU memory."""
        values = self._device.get(array)
        self._readings += 1
        return values

    def expect(self, array: Any, want: Any, what: str = "values", tolerance: float = 0) -> None:
        """Raises unless the array lies in GPU memory and matches `want`, within the tolerance."""
        self._device.expect(array, want, what, tolerance)
        self._readings += 1


def user_checks(files: Sequence[Dict[str, Any]], framework: str) -> List[Check]:
    """Returns the user's checks for one framework. No file is read until a check runs.

    Each entry of `files` has a name, framework, functions and sha256, and may have a path and a
    component.
    """
    checks = []
    for file in files:
        if file["framework"] != framework:
            continue
        for function in file["functions"]:
            spec = CheckSpec(file["name"] + "." + function, component=file.get("component"))
            body = partial(_run_user_check, file.get("path", ""), file["sha256"], function)
            checks.append(Check(spec, body, lane="user"))
    return checks


def _run_user_check(path: str, sha256: str, function: str, device: Device) -> None:
    """Runs one function of a user's checks file.

    Raises WrongValue if an assertion fails, or if the function reads no result from the GPU.
    """
    gpu = Gpu(device)
    try:
        getattr(_import_checks_file(path, sha256), function)(gpu)
    except AssertionError as error:
        raise WrongValue(f"an assertion failed: {error}".rstrip(": ")) from error
    if not gpu._readings:
        raise WrongValue("it read no result with gpu.expect or gpu.get, so it showed nothing")


def compile_checks_file(path: str, sha256: str) -> types.CodeType:
    """Compiles a user's checks file and returns the code. Raises if the file's hash has changed."""
    with open(path, "rb") as file:
        source = file.read()
    if hashlib.sha256(source).hexdigest() != sha256:
        raise RuntimeError(f"{path} is not the file that the image was built with")
    code: types.CodeType = compile(source, path, "exec", optimize=0)  # asserts stay
    return code


@lru_cache(maxsize=None)
def _import_checks_file(path: str, sha256: str) -> types.ModuleType:
    """Runs a user's checks file as a module, once in each process, and returns the module."""
    module = types.ModuleType("checks_" + sha256[:12])
    module.__file__ = path
    sys.modules[module.__name__] = module
    exec(compile_checks_file(path, sha256), vars(module))
    return module
