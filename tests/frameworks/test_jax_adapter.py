"""JAX's adapter lets no check run on the CPU."""

import os
from unittest.mock import Mock

import pytest

from imagesmith.frameworks.jax.adapter import JaxDevice
from imagesmith.suite.compare import RanOnCpu

pytestmark = pytest.mark.frameworks


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))


def test_the_cpu_is_refused():
    device = JaxDevice()
    device.is_device_memory = lambda address: True
    with pytest.raises(RanOnCpu):
        device.open()
    with pytest.raises(RanOnCpu):
        device.get(device.put([1, 2, 3]))


def test_a_program_that_calls_back_to_the_host_is_refused():
    device = JaxDevice()
    with pytest.raises(RanOnCpu, match="callback"):
        device.run(lambda x: device.jax.pure_callback(abs, x, x), device.put([1, 2, 3]))


def test_a_build_without_the_plugin_has_no_cuda(monkeypatch):
    monkeypatch.setattr("jax._src.lib.cuda_versions", None)
    assert JaxDevice().versions()["cuda"] is None


def test_the_versions_are_those_of_the_loaded_libraries(monkeypatch):
    loaded = Mock(cuda_runtime_get_version=lambda: 12080, cudnn_get_version=lambda: 91002)
    monkeypatch.setattr("jax._src.lib.cuda_versions", loaded)
    versions = JaxDevice().versions()
    assert (versions["cuda"], versions["cudnn"]) == ("12.8", "9.10.2")


def test_memory_is_not_taken_up_front_and_caches_are_off():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "true"
    os.environ["XLA_FLAGS"] = "--xla_gpu_kernel_cache_file=/cache --xla_gpu_autotune_level=2"
    assert not JaxDevice().jax.config.jax_enable_compilation_cache
    assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
    assert os.environ["XLA_FLAGS"] == "--xla_gpu_autotune_level=2"
