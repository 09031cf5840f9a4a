from pathlib import Path

import pytest

from imagesmith.gpu.access import by_cdi
from imagesmith.gpu.discovery import Gpu
from imagesmith.gpu.passthrough import direct, passthroughs
from imagesmith.oci.image import Image
from imagesmith.pick.gpu_flags import as_flags, flags_for_any_host

GPUS = [Gpu(n, f"GPU-{n}", "H100", 90, "580", n, 1, 1) for n in (2, 3)]
IMAGE = Image("sha256:0", "linux/amd64", (), {}, {"LD_LIBRARY_PATH": "/own"}, (), "", ())


def flags(ways):
    return as_flags(ways, GPUS, IMAGE, is_podman=False)


def test_the_toolkit_gets_every_gpu_and_no_other():
    ways = [next(passthroughs(gpu, ["gpus"], None)) for gpu in GPUS]
    assert flags(ways)[1:] == [
        '--gpus="device=GPU-2,GPU-3"',
        "--env=NVIDIA_VISIBLE_DEVICES=GPU-2,GPU-3",
    ]


def test_a_cdi_device_of_every_gpu_is_narrowed_by_numbers():
    assert "--env=CUDA_VISIBLE_DEVICES=2,3" in flags([by_cdi("nvidia.com/gpu=all")] * 2)


def test_a_direct_handover_brings_what_the_suite_would_set_up(tmp_path):
    for name in ("nvidia1", "nvidia2", "nvidia3", "nvidiactl", "libcuda.so.1"):
        Path(tmp_path, name).touch()
    found = flags([direct(gpu, tmp_path, tmp_path) for gpu in GPUS])
    devices = [flag.rpartition("/")[2] for flag in found if flag.startswith("--device")]
    assert sorted(devices) == ["nvidia2", "nvidia3", "nvidiactl"]
    assert f"--volume={tmp_path}/libcuda.so.1:/imagesmith-driver/libcuda.so:ro" in found
    assert "--env=LD_LIBRARY_PATH=/own:/imagesmith-driver" in found


@pytest.mark.parametrize(
    ("is_podman", "is_jetson", "proven", "flag"),
    [
        (False, False, "direct", "--gpus=all"),
        (False, False, "cdi", "--device=nvidia.com/gpu=all"),
        (False, True, None, "--runtime=nvidia"),
        (True, False, "gpus", "--device=nvidia.com/gpu=all"),
    ],
)
def test_a_host_that_is_not_known_gets_all_its_gpus(is_podman, is_jetson, proven, flag):
    found = flags_for_any_host(is_podman, is_jetson, proven)
    assert found[:2] == ["--shm-size=2g", flag]
    assert not any("CUDA_VISIBLE_DEVICES" in word for word in found)
