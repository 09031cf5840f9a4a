"""ONNX Runtime: cuBLAS and cuDNN through its CUDA provider."""

import importlib
from typing import Any, Dict, Optional, Sequence, Union

from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import RanOnCpu
from imagesmith.suite.plain_device import PlainDevice

checks = Checks()
_CUDA = "CUDAExecutionProvider"


def _field(number: int, value: Union[int, bytes]) -> bytes:
    """Encodes a field of a protocol buffer. These models are short, so a number takes a byte."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


def _model(operator: str) -> bytes:
    """Returns the ONNX model `c = operator(a, b)`, over floats of any shape."""
    floats = _field(2, _field(1, _field(1, 1)))
    node = _field(1, b"a") + _field(1, b"b") + _field(2, b"c") + _field(4, operator.encode())
    graph = _field(1, node) + _field(2, b"check")
    for number, name in ((11, b"a"), (11, b"b"), (12, b"c")):
        graph += _field(number, _field(1, name) + floats)
    return _field(1, 7) + _field(7, graph) + _field(8, _field(2, 13))


def _run(operator: str, inputs: Dict[str, Any]) -> Any:
    runtime = importlib.import_module("onnxruntime")
    if _CUDA not in runtime.get_available_providers():
        raise RanOnCpu("ONNX Runtime has no CUDA provider")
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = runtime.InferenceSession(_model(operator), options, [_CUDA], enable_fallback=0)
    except Exception as error:
        if "fallback to CPU" in str(error):
            raise RanOnCpu("its CUDA provider did not load, so it would take the CPU") from error
        raise
    if session.get_providers()[0] != _CUDA:
        raise RanOnCpu("its CUDA provider did not load, so it took the CPU")
    binding = session.io_binding()
    for name, array in inputs.items():
        kind = importlib.import_module("numpy").float32
        binding.bind_input(name, "cuda", 0, kind, array.shape, array.address)
    binding.bind_output("c", "cuda")
    session.run_with_iobinding(binding)
    return binding.get_outputs()[0]


def _compare(
    t: PlainDevice, operator: str, inputs: Dict[str, Any], want: Sequence[Any]
) -> Optional[str]:
    """NVIDIA's wheels lie off the loader's path, where a program can have them loaded first."""
    warning = None
    try:
        result = _run(operator, inputs)
    except Exception:
        preload = getattr(importlib.import_module("onnxruntime"), "preload_dlls", None)
        if preload is None:
            raise
        preload()
        result = _run(operator, inputs)
        warning = (
            "it finds its CUDA libraries only after onnxruntime.preload_dlls(), "
            "and takes the CPU in a program that neither calls that nor imports torch"
        )
    t.expect(result, want, "values", 1e-4)
    return warning


@checks.define()
def matmul(t: PlainDevice) -> Optional[str]:
    a, b = ref.ints(1024, -9, 9), ref.ints(1024, -9, 9, 2)
    inputs = {"a": t.put(a, (32, 32)), "b": t.put(b, (32, 32))}
    return _compare(t, "MatMul", inputs, ref.matmul(a, b, 32))


@checks.define()
def convolution(t: PlainDevice) -> Optional[str]:
    image, weight = ref.ints(16 * 16, -9, 9), ref.ints(9, -3, 3, 2)
    want = [
        sum(image[(y + k // 3) * 16 + x + k % 3] * weight[k] for k in range(9))
        for y in range(14)
        for x in range(14)
    ]
    inputs = {"a": t.put(image, (1, 1, 16, 16)), "b": t.put(weight, (1, 1, 3, 3))}
    return _compare(t, "Conv", inputs, want)
