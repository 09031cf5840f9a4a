"""Hosts of several GPUs, from a stand-in for NVML's functions."""

from types import SimpleNamespace

import pynvml
import pytest

from imagesmith.gpu.discovery import Gpu, find_gpus, visible

USUAL = {
    "HandleByIndex": None,
    "CudaComputeCapability": (9, 0),
    "MigMode": [0, 0],
    "MemoryInfo": SimpleNamespace(total=80, free=80),
    "MinorNumber": 0,
    "UUID": "GPU-aaaa",
    "Name": "H100",
    "ComputeMode": pynvml.NVML_COMPUTEMODE_DEFAULT,
}
HALF_FULL = {"MemoryInfo": SimpleNamespace(total=80, free=40)}
PROHIBITED = {"ComputeMode": pynvml.NVML_COMPUTEMODE_PROHIBITED}


def refusal(name):
    return pynvml.NVMLError(getattr(pynvml, f"NVML_ERROR_{name}"))


def give(answer):
    if isinstance(answer, Exception):
        raise answer
    return answer


@pytest.fixture
def host(monkeypatch, tmp_path):
    """Each device is given by its unusual answers."""

    def find(*devices, shutdown=None):
        def query(name):
            return lambda index: give((USUAL | {"HandleByIndex": index} | devices[index])[name])

        for name in USUAL:
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", query(name))
        monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
        monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: give(shutdown))
        monkeypatch.setattr(pynvml, "nvmlDeviceGetCount", lambda: len(devices))
        monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: "580.1")
        return find_gpus(tmp_path, only_visible=False)

    return find


@pytest.mark.parametrize(("error", "is_trouble"), [("GPU_IS_LOST", True), ("NO_PERMISSION", False)])
def test_one_gpu_out_of_reach_leaves_the_others(host, error, is_trouble):
    found = host({"HandleByIndex": refusal(error)}, {})
    assert ([gpu.index for gpu in found.gpus], bool(found.trouble)) == ([1], is_trouble)


@pytest.mark.parametrize("error", ["NOT_SUPPORTED", "NO_PERMISSION"])
def test_a_gpu_that_keeps_its_memory_to_itself_is_used(host, error):
    assert host({"MemoryInfo": refusal(error)}).gpu_for(90).free_memory is None


def test_a_split_gpu_is_not_asked_for_its_compute_mode(host):
    found = host({"MigMode": [1, 1], "ComputeMode": refusal("INVALID_ARGUMENT")})
    assert found.trouble is None and found.gpu_for(90).mig


def test_a_prohibited_gpu_is_the_last_resort(host):
    assert [gpu.index for gpu in host(PROHIBITED, HALF_FULL, PROHIBITED).gpus_for(90)] == [1]
    assert [gpu.index for gpu in host(PROHIBITED, PROHIBITED).gpus_for(90)] == [0]


def test_a_garbled_name_is_trouble(host):
    found = host({"Name": UnicodeDecodeError("utf-8", b"\xf8", 0, 1, "invalid start byte")})
    assert (found.gpus, found.trouble.remedy) == ((), "Update the NVIDIA driver.")


def test_a_failed_shutdown_loses_nothing(host):
    assert host({}, shutdown=refusal("UNKNOWN")).gpu_for(90)


@pytest.mark.parametrize(
    ("setting", "indices"),
    [("0,3,-1,2", [0, 3]), ("-1,0", []), ("9,0", []), ("2,GPU-ff,0", [2]), ("1,2", [2])],
)
def test_cuda_visible_devices_ends_at_an_invalid_name(setting, indices):
    gpus = [Gpu(index, f"GPU-{index}", "H100", 90, "580.1", index, 80, 80) for index in (0, 2, 3)]
    assert [gpu.index for gpu in visible(gpus, setting)] == indices
