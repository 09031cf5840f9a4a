"""Checks of cuBLAS and cuDNN through ONNX Runtime's CUDA provider."""

import importlib
from typing import Any, Dict, Optional, Sequence, Union

from imagesmith.suite import reference as ref
from imagesmith.suite.catalog import Checks
from imagesmith.suite.compare import RanOnCpu
from imagesmith.suite.plain_device import PlainDevice

checks = Checks()
_CUDA = "CUDAExecutionProvider"


def _encode_field(number: int, value: Union[int, bytes]) -> bytes:
    """Returns one encoded field of a protocol buffer.

    These models are so small that every number and length fits in one byte.
    """
    if isinstance(value, int):
        return bytes([number << 3, value])
    return bytes([number << 3 | 2, len(value)]) + value


def _encode_model(operator: str) -> bytes:
    """Returns the ONNX model `c = operator(a, b)`, over floats of any shape."""
    floats = _encode_field(2, _encode_field(1, _encode_field(1, 1)))
    node = (
        _encode_field(1, b"a")
        + _encode_field(1, b"b")
        + _encode_field(2, b"c")
        + _encode_field(4, operator.encode())
    )
    graph = _encode_field(1, node) + _encode_field(2, b"check")
    for number, name in ((11, b"a"), (11, b"b"), (12, b"c")):
        graph += _encode_field(number, _encode_field(1, name) + floats)
    return _encode_field(1, 7) + _encode_field(7, graph) + _encode_field(8, _encode_field(2, 13))


def _run_operator(operator: str, inputs: Dict[str, Any]) -> Any:
    """Runs a model of one ONNX operator on the GPU arrays in `inputs`, and returns its output.

    Raises RanOnCpu unless ONNX Runtime uses its CUDA provider.
    """
    runtime = importlib.import_module("onnxruntime")
    if _CUDA not in runtime.get_available_providers():
        raise RanOnCpu("ONNX Runtime has no CUDA provider")
    options = runtime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = runtime.InferenceSession(
            _encode_model(operator), options, [_CUDA], enable_fallback=0
        )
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


def _check_operator(
    t: PlainDevice, operator: str, inputs: Dict[str, Any], want: Sequence[Any]
) -> Optional[str]:
    """Runs one ONNX operator, and raises unless its output matches `want`.

    NVIDIA's wheels lie off the loader's path. So a run that fails is tried again after
    onnxruntime.preload_dlls(), and a warning is returned if that helped.
    """
    warning = None
    try:
        result = _run_operator(operator, inputs)
    except Exception:
        preload = getattr(importlib.import_module("onnxruntime"), "preload_dlls", None)
        if preload is None:
            raise
        preload()
        result = _run_operator(operator, inputs)
        warning = (
            "it finds its CUDA libraries only after onnxruntime.preload_dlls(), "
            "and takes the CPU in a program that neither calls that nor imports torch"
        )
    t.expect(result, want, "values", 1e-4)
    return warning


@checks.define()
def matmul(t: PlainDevice) -> Optional[str]:
    """Checks a 32x32 matrix product. Returns a warning if the libraries had to be preloaded."""
    a = ref.ints(1024, -9, 9)
    b = ref.ints(1024, -9, 9, 2)
    inputs = {"a": t.put(a, (32, 32)), "b": t.put(b, (32, 32))}
    return _check_operator(t, "MatMul", inputs, ref.matmul(a, b, 32))


@checks.define()
def convolution(t: PlainDevice) -> Optional[str]:
    """Checks a 3x3 convolution. Returns a warning if the libraries had to be preloaded."""
    image = ref.ints(16 * 16, -9, 9)
    weight = ref.ints(9, -3, 3, 2)
    want, _, _ = ref.conv2d(image, weight, [0] * 14 * 14, 1, 16)
    inputs = {"a": t.put(image, (1, 1, 16, 16)), "b": t.put(weight, (1, 1, 3, 3))}
    return _check_operator(t, "Conv", inputs, want)
