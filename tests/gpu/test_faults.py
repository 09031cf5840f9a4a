"""Trouble with the host, and suites that do not report, on a real GPU."""

import ctypes
import signal
import subprocess
import time
from contextlib import contextmanager

import pytest

from imagesmith import api
from imagesmith.config.matrix_file import load_matrix
from tests.cli_runner import codes, command, imagesmith
from tests.faults.conftest import containers
from tests.waiting import until

pytestmark = pytest.mark.gpu


@contextmanager
def memory_taken(but):
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    free, total, block = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64()
    assert not (cuda.cuInit(0) or cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0))
    try:
        assert not cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        assert not cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(free.value - but))
        yield
    finally:
        cuda.cuCtxDestroy_v2(context)


def is_tagged(engine, image):
    return set(image["certified_tags"]) <= set(engine.image(image["image"]).tags)


@pytest.mark.parametrize(
    ("framework", "megabytes"),
    [*(("torch", n) for n in (16, 600, 750, 1000, 3000)), *(("cupy", n) for n in (16, 560))],
)
def test_memory_that_is_taken_says_nothing_of_the_image(
    built, gpu_engine, keep, framework, megabytes
):
    image = built[framework]
    with memory_taken(but=megabytes << 20):
        ran = imagesmith("certify", image["image"], "--force", "--json")
    keep(f"{framework}-in-{megabytes}-mb", ran.result)
    assert (ran.code, ran.result["verdict"], is_tagged(gpu_engine, image)) == (3, "error", True)
    assert any("memory" in finding["message"] for finding in ran.result["findings"])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_frees_the_gpu(built, gpu_engine, number):
    image = built["torch"]
    with subprocess.Popen(command("certify", image["image"], "--force")) as process:
        until(lambda: containers(gpu_engine, running=True))
        time.sleep(3)
        process.send_signal(number)
    assert process.returncode in (130, -9)
    until(lambda: not containers(gpu_engine), 30)
    assert is_tagged(gpu_engine, image)


def test_two_at_once_after_all_that(built):
    flags = ("certify", built["torch"]["image"], "--force")
    both = [subprocess.Popen(command(*flags)) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]


@pytest.mark.parametrize(
    ("fault", "verdict", "code"),
    [
        ("garbage", "failed", "crash"),
        ("flood", "error", "suite-broke-off"),
        ("exit", "failed", "crash"),
    ],
)
def test_a_check_that_does_not_report(derive, gpu_engine, keep, fault, verdict, code):
    image = derive(fault=fault)
    result = keep(fault, imagesmith("certify", image, "--json").result)
    assert (result["verdict"], code in codes(result)) == (verdict, True)
    assert not any("certified" in tag for tag in gpu_engine.image(image).tags)


def test_the_api_and_init(built, arch, tmp_path):
    assert api.certify(built["cupy"]["image"], force=True).certified
    assert api.pick(framework="cupy").certificates[0].arch == str(arch)
    assert imagesmith("init", cwd=tmp_path).code == 0
    written = load_matrix(tmp_path / "imagesmith.yaml")
    assert written.arch == (arch,) and built["cupy"]["gpu"]["driver"].startswith(written.driver)
