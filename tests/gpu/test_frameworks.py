"""JAX, TensorFlow, TVM and ThrustRTC: healthy, and with the faults that they are known for."""

import pytest

from tests.cli_runner import codes, imagesmith

pytestmark = pytest.mark.gpu

SITE = "/opt/venv/lib/python3/site-packages"


@pytest.fixture
def certify(derive, built_from, keep):
    def run(framework, name, *lines):
        image = derive(*lines, image=built_from(framework, framework)["image"])
        result = keep(name, imagesmith("certify", image, "--json").result)
        return result["verdict"], codes(result)[0]

    return run


@pytest.mark.parametrize(("name", "fewest"), [("jax", 15), ("tvm", 6), ("thrustrtc", 36)])
def test_certified(built_from, name, fewest):
    result = built_from(name, name)
    assert result["verdict"] == "certified"
    assert sum(check["status"] in ("native", "runtime-ptx") for check in result["checks"]) >= fewest


def test_tensorflow_is_certified_once_its_jit_is_waived(arch, source_flags, keep):
    flags = ["--matrix=tensorflow", "--arch", arch, "--waive=jit:tensorflow", *source_flags]
    result = keep("tensorflow", imagesmith("build", *flags, "--json").result)
    assert result["verdict"] == "certified" and "jit-waived" in codes(result)
    assert sum(check["status"] in ("native", "runtime-ptx") for check in result["checks"]) >= 25


def test_jax_that_falls_back_to_the_cpu(certify):
    assert certify("jax", "jax-on-cpu", "ENV JAX_PLATFORMS=cpu") == ("failed", "cpu-fallback")


def test_tvm_that_does_not_know_its_arch(certify):
    assert certify("tvm", "tvm-no-arch", 'ENV TVM_CUDA_ARCH=""') == ("failed", "arch-undetected")


def test_thrustrtc_without_the_link_to_nvrtc(certify):
    remove = "RUN rm /usr/local/cuda/lib64/libnvrtc.so"
    assert certify("thrustrtc", "thrustrtc-no-nvrtc", remove) == ("failed", "library-missing")


def test_thrustrtc_that_exits_with_status_0(certify):
    leave = "def Sort(*_): import ctypes; ctypes.CDLL(None).exit(0)"
    lines = [f"RUN echo '\\n{leave}' >>{SITE}/ThrustRTC/__init__.py"]
    assert certify("thrustrtc", "thrustrtc-exits", *lines) == ("failed", "crash")


def test_thrustrtc_as_it_is_published(certify):
    undo = f"RUN sed -i '/^_answer = /d' {SITE}/ThrustRTC/__init__.py"
    assert certify("thrustrtc", "thrustrtc-as-published", undo) == ("failed", "check-failed")
