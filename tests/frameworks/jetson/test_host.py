import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from imagesmith.compat.toolkits import against_driver
from imagesmith.gpu import discovery as gpus
from imagesmith.gpu import jetson
from imagesmith.gpu.discovery import Gpu, Host, find_gpus
from imagesmith.gpu.passthrough import on_jetson, passthroughs
from tests.frameworks.jetson.made import ROOT, write_tree

UUID = "GPU-00112233-4455-6677-8899-aabbccddeeff"
ORIN = Gpu(0, UUID, "Orin", 87, "L4T 36.4.3", None, 32 << 30, 2 << 20, integrated=True)
RELEASE = "etc/nv_tegra_release"
TREE = "proc/device-tree/compatible"
PACKAGES = """Package: other
Status: install ok installed
Version: 1.0

Package: nvidia-l4t-core
Status: hold ok installed
Architecture: arm64
Version: 35.4.1-20230801124926
"""


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder, source = tmp_path_factory.mktemp("driver"), Path(__file__).with_name("libcuda.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", folder / "libcuda.so.1"], check=True)
    return folder


@pytest.fixture
def orin(tmp_path, stand_in, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stand_in), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    files = {
        RELEASE: "# R36 (release), REVISION: 4.3, GCID: 1, BOARD: generic\n# KERNEL_VARIANT: oot\n",
        "proc/meminfo": "MemTotal:  9999 kB\nMemAvailable:    2048 kB\n",
    }
    write_tree(tmp_path, files)
    return tmp_path


@pytest.mark.parametrize(
    ("files", "is_jetson", "l4t"),
    [
        ({}, False, None),
        ({TREE: "raspberrypi,5-model-b\0brcm,bcm2712\0"}, False, None),
        ({TREE: "nvidia,p3450-0000\0nvidia,tegra210\0"}, True, None),
        ({TREE: "nvidia,tegra194\0", "var/lib/dpkg/status": PACKAGES}, True, "35.4.1"),
        ({RELEASE: "# R32 (release), REVISION: 7.1, GCID: 2"}, True, "32.7.1"),
        ({RELEASE: "something else"}, True, None),
    ],
)
def test_a_jetson_is_known_by_its_files(tmp_path, files, is_jetson, l4t):
    write_tree(tmp_path, files)
    assert (jetson.is_jetson(tmp_path), jetson.l4t_release(tmp_path)) == (is_jetson, l4t)


def test_the_gpu_is_described_without_nvml(orin, monkeypatch):
    monkeypatch.delattr(gpus.pynvml, "nvmlInit")
    assert find_gpus(orin) == Host((ORIN,), l4t="36.4.3")


def test_the_suite_sees_the_same_uuid(orin):
    code = "from imagesmith.suite.driver import Driver; print('', Driver().describe()['uuid'])"
    said = subprocess.check_output([sys.executable, "-c", code], text=True, cwd=ROOT)
    assert said.split()[-1] == find_gpus(orin).gpus[0].uuid


def test_its_driver_is_not_held_to_the_desktop_floors(orin):
    assert against_driver("12.6", 87, find_gpus(orin).gpus[0].driver) is None


@pytest.mark.parametrize(("setting", "found"), [("0", (ORIN,)), ("", ()), ("1", ())])
def test_cuda_visible_devices_is_honoured(orin, monkeypatch, setting, found):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert find_gpus(orin) == Host(found, l4t="36.4.3")


def test_a_card_beside_it_is_left_to_nvml(orin, monkeypatch):
    card = Gpu(1, "GPU-cccc", "RTX 6000 Ada", 89, "580.1", 1, 48, 48)
    twin = replace(ORIN, uuid="00112233", integrated=False)
    monkeypatch.setenv("STAND_IN", "card")
    monkeypatch.setattr(gpus, "_from_nvml", lambda: Host((twin, card)))
    assert find_gpus(orin).gpus == (ORIN, card)


@pytest.mark.parametrize(("mode", "words"), [("refuse", "CUDA error 999"), ("crash", "status 139")])
def test_a_driver_that_fails_is_trouble(orin, monkeypatch, mode, words):
    monkeypatch.setenv("STAND_IN", mode)
    host = find_gpus(orin)
    assert (host.gpus, host.l4t, host.trouble.code) == ((), "36.4.3", "gpu-not-visible")
    assert words in host.trouble.message


def test_a_driver_that_hangs_is_given_up(orin, monkeypatch):
    monkeypatch.setenv("STAND_IN", "hang")
    with pytest.raises(jetson.NoAnswer, match="no answer"):
        jetson.cuda_devices(timeout=0.5)


def test_it_is_never_handed_over_by_flag_or_directly(tmp_path):
    (found,) = passthroughs(replace(ORIN, minor=0), ["gpus", "runtime", "direct"], tmp_path)
    assert (found.runtime, found.gpu_request) == ("nvidia", None)
    assert found.env["NVIDIA_VISIBLE_DEVICES"] == "all"


def test_the_handover_brings_the_group_of_the_devices(tmp_path):
    (tmp_path / "nvidia.yaml").write_text("kind: nvidia.com/gpu\ndevices: [{name: 0}]")
    (tmp_path / "nvmap").touch(0o660)
    by_runtime, by_cdi = on_jetson(ORIN, ["cdi", "runtime"], [tmp_path], tmp_path)
    assert by_cdi.cdi_device == "nvidia.com/gpu=0"
    assert by_runtime.groups == by_cdi.groups == (str((tmp_path / "nvmap").stat().st_gid),)
