"""Collects the facts about this host. Nothing is installed, loaded into the kernel or written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.text import last_lines
from imagesmith.diagnose.doctor.engines import survey_engine
from imagesmith.diagnose.doctor.host_facts import Driver, Folder, Survey
from imagesmith.gpu import jetson
from imagesmith.gpu.discovery import Host, find_gpus, visible

# Loading a library does not start the driver. This runs in another process, because a
# broken library can crash the process that loads it.
_LOAD = """
import ctypes
for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
    try:
        library = ctypes.CDLL(name)
    except OSError:
        continue
    if name == "libcuda.so.1":
        version = ctypes.c_int()
        library.cuDriverGetVersion(ctypes.byref(version))
        print("runs", version.value)
print(open("/proc/self/maps").read())
"""


def survey_host(engine_choice: str, image: str | None, root: Path = Path("/")) -> Survey:
    """Collects the facts about this host's GPUs, driver, engine and disks.

    With `image`, the ways to give a container a GPU are tried in that image.
    """
    host = find_gpus(root, only_visible=False)
    allowed = visible(host.gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
    engine, storage = survey_engine(engine_choice, host, allowed, image)
    places = {"images": storage, "cache": paths.cache_dir(), "state": paths.state_dir()}
    return Survey(
        gpus=list(host.gpus),
        allowed=[gpu.uuid for gpu in allowed],
        trouble=host.trouble,
        l4t=host.l4t,
        driver=_survey_driver(host, root),
        engine=engine,
        folders=[_survey_folder(role, path) for role, path in places.items() if path],
    )


def _survey_driver(host: Host, root: Path) -> Driver:
    """Returns the state of the driver, and starts CUDA where that changes nothing on the host."""
    output = _load_driver_libraries()
    driver = Driver(cards=_modules_holding_gpus(root), module=_kernel_module_version(root))
    mapped = re.findall(r" (/.*/(libcuda|libnvidia-ml)\.so[.\d]*)$", output, re.MULTILINE)
    driver.libraries = {name: path for path, name in mapped}
    cuda = re.search(r"^runs (\d+)(\d\d)\d$", output, re.MULTILINE)
    if cuda:
        driver.cuda = f"{cuda[1]}.{int(cuda[2])}"

    # Except on a Jetson, or with one of these files, starting CUDA would load nvidia-uvm.
    has_device_file = (root / "dev/nvidia-uvm").exists() or (root / "dev/dxg").exists()
    if host.gpus and (host.l4t or has_device_file):
        try:
            driver.started = bool(jetson.cuda_devices())
        except jetson.NoAnswer as error:
            driver.started = False
            driver.start_error = last_lines(str(error), 1)
    return driver


def _load_driver_libraries() -> str:
    """Runs the script _LOAD in another process, and returns its output, or "" if it hangs."""
    command = [sys.executable, "-I", "-c", _LOAD]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except subprocess.TimeoutExpired:
        return ""


def _kernel_module_version(root: Path) -> str | None:
    """Returns the version of NVIDIA's kernel module, or None if the module is not loaded."""
    banner = jetson.text_of(root / "proc/driver/nvidia/version").partition("\n")[0]
    match = re.search(r"\s(\d{3,}\.\d+(?:\.\d+)?)\s", banner)
    return match[1] if match else None


def _modules_holding_gpus(root: Path) -> list[str]:
    """Returns the kernel driver that holds each NVIDIA GPU on the PCI bus; "" where none does."""
    modules = []
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        if _is_nvidia_gpu(device):
            link = device / "driver"
            modules.append(link.resolve().name if link.exists() else "")
    return modules


def _is_nvidia_gpu(device: Path) -> bool:
    """Returns True if a PCI device's folder in sysfs describes an NVIDIA display controller."""
    vendor = jetson.text_of(device / "vendor").strip()
    device_class = jetson.text_of(device / "class")
    return vendor == "0x10de" and device_class.startswith("0x03")


def _survey_folder(role: str, path: Path) -> Folder:
    """Returns a folder's free space, and whether the folder can be written.

    For a folder that does not exist yet, the nearest parent that exists is measured.
    """
    for folder in (path, *path.parents):
        try:
            free = shutil.disk_usage(folder).free
        except OSError:
            continue
        # An engine writes its images with rights of its own.
        writable = role == "images" or (folder.is_dir() and os.access(folder, os.W_OK))
        return Folder(role=role, path=str(path), free=free, writable=writable)
    return Folder(role=role, path=str(path), free=None, writable=False)
