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
    """What a check of the user's is handed. This is a public interface."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._readings = 0

    def put(self, values: Any, shape: Sequence[int] = (-1,), dtype: str = "float32") -> Any:
        return self._device.put(list(values), shape, dtype)

    def get(self, array: Any) -> List[Any]:
        values = self._device.get(array)
        self._readings += 1
        return values

    def expect(self, array: Any, want: Any, what: str = "values", tolerance: float = 0) -> None:
        self._device.expect(array, want, what, tolerance)
        self._readings += 1


def user_checks(files: Sequence[Dict[str, Any]], framework: str) -> List[Check]:
    """Lists the checks of one framework, and reads no file yet.

    Each file has its name, framework, functions and sha256, and may have its path and component.
    """
    found = []
    for file in files:
        if file["framework"] != framework:
            continue
        for function in file["functions"]:
            spec = CheckSpec(file["name"] + "." + function, component=file.get("component"))
            body = partial(_run, file.get("path", ""), file["sha256"], function)
            found.append(Check(spec, body, lane="user"))
    return found


def _run(path: str, sha256: str, function: str, device: Device) -> None:
    gpu = Gpu(device)
    try:
        getattr(_load(path, sha256), function)(gpu)
    except AssertionError as error:
        raise WrongValue(f"an assertion failed: {error}".rstrip(": ")) from error
    if not gpu._readings:
        raise WrongValue("it read no result with gpu.expect or gpu.get, so it showed nothing")


def compiled(path: str, sha256: str) -> types.CodeType:
    with open(path, "rb") as file:
        source = file.read()
    if hashlib.sha256(source).hexdigest() != sha256:
        raise RuntimeError(f"{path} is not the file that the image was built with")
    code: types.CodeType = compile(source, path, "exec", optimize=0)  # asserts stay
    return code


@lru_cache(maxsize=None)
def _load(path: str, sha256: str) -> types.ModuleType:
    module = types.ModuleType("checks_" + sha256[:12])
    module.__file__ = path
    sys.modules[module.__name__] = module
    exec(compiled(path, sha256), vars(module))
    return module
