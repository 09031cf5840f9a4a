"""TensorFlow's adapter lets no check run on the CPU."""

import ctypes
import importlib
import os

import pytest

from imagesmith.frameworks.tensorflow.adapter import TensorflowDevice
from imagesmith.suite.compare import RanOnCpu
from tests.suite.checks import checks_for
from tests.suite.xla_devices import CpuTensorflow

CHECKS = checks_for("tensorflow")
pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore")]


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


@pytest.fixture
def opened(monkeypatch):
    """A device that takes the CPU for a GPU, with its scope and its watch for detours."""
    device = CpuTensorflow()
    tensor_type = type(device.put([0]))
    monkeypatch.setattr(tensor_type, "numpy", tensor_type.numpy)
    monkeypatch.setattr(device.tf.config, "list_logical_devices", lambda kind: [kind])
    device.open()
    yield device
    device._scope.__exit__(None, None, None)


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_no_check_leaves_its_device_or_makes_a_detour(check, opened):
    check.body(opened)
    assert opened.readings > 0


def test_the_cpu_is_refused():
    device = TensorflowDevice()
    device.is_device_memory = lambda address: True
    with pytest.raises(RanOnCpu):
        device.open()
    with pytest.raises(RanOnCpu):
        device.get(device.put([1, 2, 3]))


def test_an_operator_may_not_move_to_another_device(opened):
    with pytest.raises((RuntimeError, opened.tf.errors.OpError)), opened.tf.device("/GPU:0"):
        opened.put([1, 2, 3])


def test_a_detour_through_numpy_is_refused(opened):
    with pytest.raises(RanOnCpu, match="100 values"):
        opened.put([0] * 100).numpy()


def test_the_address_is_that_of_the_values():
    device = CpuTensorflow()
    tensor = device.put([3, 1, 4], dtype="int64")
    assert list((ctypes.c_int64 * 3).from_address(device.pointer(tensor))) == [3, 1, 4]


def test_a_build_for_the_cpu_has_no_cuda(monkeypatch):
    device = TensorflowDevice()
    monkeypatch.setattr(device.tf.test, "is_built_with_cuda", lambda: False)
    assert device.versions()["cuda"] is None


def test_a_cuda_build_that_found_no_runtime_says_so(monkeypatch):
    device = TensorflowDevice()
    monkeypatch.setattr(device.tf.test, "is_built_with_cuda", lambda: True)
    monkeypatch.setattr(
        "imagesmith.frameworks.tensorflow.adapter.loaded_libraries", lambda prefix: []
    )
    with pytest.raises(OSError, match="libcudart"):
        device.versions()


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.name)
def test_every_operator_has_a_gpu_kernel_that_leaves_big_results_there(check):
    device = CpuTensorflow()
    if not device.tf.test.is_built_with_cuda():
        pytest.skip("only the CUDA build lists its GPU kernels")
    callbacks, kernels, definitions = (
        importlib.import_module("tensorflow.python.framework." + name)
        for name in ("op_callbacks", "kernels", "op_def_registry")
    )
    calls = []

    def record(operator, inputs, attributes, outputs, *names, **rest):
        attributes = dict(zip(attributes[::2], attributes[1::2], strict=True))
        definition = definitions.get(operator)
        if definition and operator != "Placeholder":
            pairs = [*zip(definition.input_arg, inputs), *zip(definition.output_arg, outputs)]  # noqa: B905
            attributes |= {arg.type_attr: tensor.dtype for arg, tensor in pairs}
            big = {arg.name for arg, tensor in pairs if (tensor.shape.num_elements() or 0) > 8}
            calls.append((operator, attributes, big))

    def serves(kernel, attributes, big):
        return (
            kernel.device_type in ("GPU", "DEFAULT")
            and not kernel.label
            and not big & set(kernel.host_memory_arg)
            and all(
                device.tf.as_dtype(attributes[c.name]).as_datatype_enum
                in c.allowed_values.list.type
                for c in kernel.constraint
            )
        )

    callbacks.add_op_callback(record)
    try:
        check.body(device)
    finally:
        callbacks.remove_op_callback(record)
    assert calls
    for operator, attributes, big in calls:
        registered = kernels.get_registered_kernels_for_op(operator).kernel
        assert any(serves(kernel, attributes, big) for kernel in registered), (operator, attributes)
