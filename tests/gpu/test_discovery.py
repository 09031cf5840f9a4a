"""Hosts of several GPUs, from a stand-in for NVML's functions."""

from pathlib import Path
from types import SimpleNamespace

import pynvml
import pytest

from imagesmith.gpu.discovery import Gpu, find_gpus, visible
from imagesmith.gpu.passthrough import direct, passthroughs

USUAL = {
    "HandleByIndex": None,
    "CudaComputeCapability": (9, 0),
    "MigMode": [0, 0],
    "MemoryInfo": SimpleNamespace(total=80, free=80),
    "MinorNumber": 0,
    "UUID": "GPU-aaaa",
    "Name": "H100",
    "ComputeMode": pynvml.NVML_COMPUTEMODE_DEFAULT,
    "MaxMigDeviceCount": 0,
    "GpuInstanceId": None,
    "ComputeInstanceId": None,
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
            def answer(handle):  # an instance's handle is its answers
                own = handle if isinstance(handle, dict) else devices[handle]
                return give((USUAL | {"HandleByIndex": handle} | own)[name])

            return answer

        def instance_in(index, slot):
            return give(devices[index]["slots"].get(slot, refusal("NOT_FOUND")))

        for name in USUAL:
            monkeypatch.setattr(pynvml, f"nvmlDeviceGet{name}", query(name))
        monkeypatch.setattr(pynvml, "nvmlDeviceGetMigDeviceHandleByIndex", instance_in)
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
    assert host({"MemoryInfo": refusal(error)}).gpus_for(90)[0].free_memory is None


def test_a_split_gpu_is_not_asked_for_its_compute_mode(host):
    found = host({"MigMode": [1, 1], "ComputeMode": refusal("INVALID_ARGUMENT")})
    assert found.trouble is None and found.gpus_for(90)[0].lacks_an_instance


@pytest.fixture
def split(host):
    """Its slots hold two instances, one of another job, and four gaps."""

    def instance(letter, profile, memory, gpu_instance):
        return {
            "UUID": f"MIG-{letter * 4}",
            "Name": f"H100 MIG {profile}",
            "MemoryInfo": SimpleNamespace(total=memory, free=memory),
            "GpuInstanceId": gpu_instance,
            "ComputeInstanceId": 0,
        }

    slots = {0: instance("b", "1g.10gb", 10, 13), 1: refusal("NO_PERMISSION")}
    slots[3] = instance("c", "3g.40gb", 40, 2)
    whole = {"MigMode": [1, 1], "MemoryInfo": refusal("NO_PERMISSION"), "MinorNumber": 4}
    return host(whole | {"MaxMigDeviceCount": 7, "slots": slots})


def test_each_instance_stands_for_itself(split):
    assert [(gpu.number, gpu.uuid, gpu.total_memory, gpu.arch) for gpu in split.gpus] == [
        ("0:0", "MIG-bbbb", 10, 90),
        ("0:3", "MIG-cccc", 40, 90),
    ]
    assert [gpu.name for gpu in split.gpus_for(90)] == ["H100 MIG 3g.40gb"]


@pytest.mark.parametrize(
    ("setting", "numbers"),
    [
        ("MIG-bb", ["0:0"]),
        ("MIG-GPU-aaaa/2/0", ["0:3"]),
        ("0", ["0:0", "0:3"]),
        ("GPU-aa", ["0:0", "0:3"]),
        ("MIG-dddd", []),
    ],
)
def test_the_names_of_an_instance(split, setting, numbers):
    assert [gpu.number for gpu in visible(split.gpus, setting)] == numbers


def test_an_instance_is_passed_through_alone(split, tmp_path, monkeypatch):
    rights = "config 1\ngpu4/gi2/access 561\ngpu4/gi2/ci0/access 562\ngpu4/gi13/access 660\n"
    (tmp_path / "minors").write_text(rights)
    monkeypatch.setattr("imagesmith.gpu.passthrough._MIG_MINORS", tmp_path / "minors")
    (tmp_path / "nvidia-caps").mkdir()
    for name in ("nvidia4", *(f"nvidia-caps/nvidia-cap{n}" for n in (1, 561, 562, 660))):
        (tmp_path / name).touch()
    gpu = split.gpus_for(90)[0]
    devices = [Path(device).name for device in direct(gpu, tmp_path, tmp_path).devices]
    assert devices == ["nvidia4", "nvidia-cap561", "nvidia-cap562"]
    spec = "kind: nvidia.com/gpu\ndevices: [{name: '0'}, {name: '0:3'}, {name: all}]"
    (tmp_path / "nvidia.yaml").write_text(spec)
    by_flag, by_cdi = passthroughs(gpu, ["gpus", "cdi"], None, cdi_folders=[tmp_path])
    assert (by_flag.gpu_request, by_cdi.cdi_device) == ("MIG-cccc", "nvidia.com/gpu=0:3")


def test_a_prohibited_gpu_is_the_last_resort(host):
    assert [gpu.index for gpu in host(PROHIBITED, HALF_FULL, PROHIBITED).gpus_for(90)] == [1]
    assert [gpu.index for gpu in host(PROHIBITED, PROHIBITED).gpus_for(90)] == [0]


def test_a_garbled_name_is_trouble(host):
    found = host({"Name": UnicodeDecodeError("utf-8", b"\xf8", 0, 1, "invalid start byte")})
    assert (found.gpus, found.trouble.remedy) == ((), "Update the NVIDIA driver.")


def test_a_failed_shutdown_loses_nothing(host):
    assert host({}, shutdown=refusal("UNKNOWN")).gpus_for(90)[0]


@pytest.mark.parametrize(
    ("setting", "indices"),
    [("0,3,-1,2", [0, 3]), ("-1,0", []), ("9,0", []), ("2,GPU-ff,0", [2]), ("1,2", [2])],
)
def test_cuda_visible_devices_ends_at_an_invalid_name(setting, indices):
    gpus = [Gpu(index, f"GPU-{index}", "H100", 90, "580.1", index, 80, 80) for index in (0, 2, 3)]
    assert [gpu.index for gpu in visible(gpus, setting)] == indices
