"""The survey of an H100 host, as it is and with one thing changed; and this host for real."""

import errno
import json
import socket
import subprocess
from pathlib import Path

import pytest

from imagesmith.diagnose.doctor.checks import examine
from imagesmith.diagnose.doctor.engines import survey_engine
from imagesmith.diagnose.doctor.host_facts import Survey
from imagesmith.diagnose.doctor.survey import survey_host
from imagesmith.gpu.discovery import find_gpus
from imagesmith.gpu.passthrough import missing_cdi_files
from tests.cli_runner import imagesmith

H100 = Path(__file__).with_name("h100.json")
NO_GPU = {"gpus": [], "allowed": [], "engine.ways": [], "driver.started": None}
COMPAT = {"driver.libraries.libcuda": "/usr/local/cuda/compat/libcuda.so.590.44.01"}


def faults(changes):
    fields = json.loads(H100.read_text())
    for path, value in changes.items():
        *parents, last = (int(key) if key.isdecimal() else key for key in path.split("."))
        place = fields
        for key in parents:
            place = place[key]
        place[last] = value
    checks = examine(Survey.model_validate(fields))
    assert all(bool(c.finding) == (c.status in ("warning", "problem")) for c in checks)
    assert all(check.detail for check in checks)
    return [(c.name, c.status, c.finding.code, c.finding.remedy) for c in checks if c.finding]


def test_a_healthy_host():
    assert faults({}) == []
    assert faults(COMPAT) == []


@pytest.mark.parametrize(
    ("changes", "name", "status", "code", "word"),
    [
        ({"driver.module": "570.26"}, "kernel module", "problem", "driver-mismatch", "Reboot"),
        (COMPAT | {"driver.started": None}, "kernel module", "problem", "driver-mismatch", "path"),
        (
            {"driver.libraries.libcuda": "/x/stubs/libcuda.so"},
            "kernel module",
            "problem",
            "library-mismatch",
            "PATH",
        ),
        (
            {"driver.started": False, "driver.start_error": "cuInit failed with CUDA error 802"},
            "cuda",
            "problem",
            "gpu-not-visible",
            "fabricmanager",
        ),
        ({"driver.cuda": "11.0"}, "driver", "problem", "driver-too-old", "Upgrade"),
        ({"driver.cuda": None}, "driver", "problem", "library-missing", "Install"),
        ({"gpus.0.driver": "470.82"}, "driver", "problem", "driver-too-old", "520"),
        ({"gpus.0.mig": True}, "mig", "problem", "gpu-not-visible", "-mig 0"),
        ({"gpus.0.free_memory": 1000}, "gpu 0", "warning", "gpu-memory", "Stop"),
        ({"allowed": []}, "gpu 0", "problem", "gpu-not-visible", "Unset"),
        (NO_GPU | {"driver.cards": ["nouveau"]}, "gpu", "problem", "gpu-not-visible", "blacklist"),
        (NO_GPU | {"driver.libraries": {}}, "gpu", "problem", "gpu-not-visible", "--gpus"),
        ({"engine.builder": None}, "buildkit", "warning", "engine-error", "buildx"),
        ({"engine.version": "19.03.8"}, "buildkit", "problem", "engine-error", "20.10"),
        (
            {"engine.ways.1.offered": True, "engine.ways.1.stale": ["/x"]},
            "hand-over: cdi",
            "warning",
            "gpu-not-visible",
            "cdi generate",
        ),
        (
            {"engine.ways.3.worked": False},
            "hand-over: direct",
            "problem",
            "gpu-not-visible",
            "dmesg",
        ),
        ({"engine.ways.3.offered": False}, "hand-over", "problem", "gpu-not-visible", "Toolkit"),
        ({"folders.0.free": 10**9}, "disk: images", "problem", "disk-full", "Free"),
        ({"folders.2.writable": False}, "disk: state", "problem", "host-trouble", "HOME"),
    ],
)
def test_one_fault(changes, name, status, code, word):
    (found,) = faults(changes)
    assert found[:3] == (name, status, code) and word in found[3]


def test_cards_and_the_module_are_read_from_the_kernel(tmp_path):
    for slot, vendor, kind in (
        ("a", "0x10de", "0x030200"),
        ("b", "0x10de", "0x040300"),
        ("c", "0x8086", "0x030000"),
    ):
        (folder := tmp_path / "sys/bus/pci/devices" / slot).mkdir(parents=True)
        (folder / "vendor").write_text(vendor + "\n")
        (folder / "class").write_text(kind + "\n")
        (tmp_path / "vfio-pci").mkdir(exist_ok=True)
        (folder / "driver").symlink_to(tmp_path / "vfio-pci")
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    (tmp_path / "proc/driver/nvidia/version").write_text(
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.26  Release\nGCC 12.2.0\n"
    )
    driver = survey_host("embedded", None, tmp_path).driver
    assert (driver.cards, driver.module) == (["vfio-pci"], "570.26")


@pytest.mark.parametrize(("number", "is_denied"), [(errno.EACCES, True), (errno.ENOENT, False)])
def test_denied_access_to_docker_is_told_by_the_error_number(
    tmp_path, monkeypatch, number, is_denied
):
    def refuse(self, address):
        raise OSError(number, "Keine Berechtigung" if is_denied else "Permission denied")

    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/docker.sock")
    monkeypatch.setattr(socket.socket, "connect", refuse)
    survey = Survey.model_validate_json(H100.read_text())
    survey.engine, _ = survey_engine("docker", find_gpus(tmp_path), [], None)
    details = {check.name: check.detail for check in examine(survey)}
    assert details["engine"] == "none can run"
    assert details.get("docker") == ("access denied" if is_denied else None)
    assert "docker_denies_access" not in survey.model_dump()["engine"]


def test_a_cdi_spec_that_is_out_of_date(tmp_path):
    mounts = [{"hostPath": "/bin/sh"}, {"hostPath": "/gone/libcuda.so.535"}]
    spec = {"kind": "nvidia.com/gpu", "devices": [], "containerEdits": {"mounts": mounts}}
    (tmp_path / "nvidia.json").write_text(json.dumps(spec))
    assert missing_cdi_files([tmp_path]) == ["/gone/libcuda.so.535"]


@pytest.mark.skipif(bool(find_gpus().gpus), reason="this host has a GPU")
def test_a_host_with_no_gpu_and_no_docker_is_left_as_it_is(own_record, tmp_path):
    ran = imagesmith("doctor", "--json")
    statuses = {check["name"]: check["status"] for check in ran.json["checks"]}
    assert (ran.code, statuses["gpu"], statuses["engine"]) == (1, "problem", "problem")
    assert {statuses[name] for name in ("driver", "mig", "hand-over: direct")} == {"not-run"}
    assert imagesmith("doctor", "--engine", "embedded").code == 1
    assert list(tmp_path.iterdir()) == []


@pytest.mark.gpu
def test_it_agrees_with_nvidia_smi(tmp_path):
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    name, capability, driver = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    ran = imagesmith("doctor", "--json")
    details = {check["name"]: check["detail"] for check in ran.json["checks"]}
    assert ran.code == 0, ran.out
    assert details["gpu 0"].startswith(f"{name}, sm_{capability.replace('.', '')}")
    assert details["driver"].startswith(driver)
    cuda = ran.json["host"]["driver"]["cuda"]
    assert f"CUDA Version: {cuda}" in subprocess.check_output(["nvidia-smi"], text=True)
