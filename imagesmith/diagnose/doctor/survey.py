"""Looks at this host. It installs, loads and writes nothing."""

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

# Loading a library does not start the driver. A process of its own survives a broken one.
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
    host = find_gpus(root, only_visible=False)
    allowed = visible(host.gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
    engine, storage = survey_engine(engine_choice, host, allowed, image)
    places = {"images": storage, "cache": paths.cache_dir(), "state": paths.state_dir()}
    return Survey(
        gpus=list(host.gpus),
        allowed=[gpu.uuid for gpu in allowed],
        trouble=host.trouble,
        l4t=host.l4t,
        driver=_driver(host, root),
        engine=engine,
        folders=[_folder(role, path) for role, path in places.items() if path],
    )


def _driver(host: Host, root: Path) -> Driver:
    try:
        command = [sys.executable, "-I", "-c", _LOAD]
        printed = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    except subprocess.TimeoutExpired:
        printed = ""
    runs = re.search(r"^runs (\d+)(\d\d)\d$", printed, re.MULTILINE)
    loaded = re.findall(r" (/.*/(libcuda|libnvidia-ml)\.so[.\d]*)$", printed, re.MULTILINE)
    banner = jetson.text_of(root / "proc/driver/nvidia/version").partition("\n")[0]
    module = re.search(r"\s(\d{3,}\.\d+(?:\.\d+)?)\s", banner)
    driver = Driver(
        cards=[
            _holder(device)
            for device in sorted(root.glob("sys/bus/pci/devices/*"))
            if _is_gpu(device)
        ],
        module=module[1] if module else None,
        libraries={name: path for path, name in loaded},
        cuda=f"{runs[1]}.{int(runs[2])}" if runs else None,
    )
    # Elsewhere, starting CUDA would load nvidia-uvm.
    if host.gpus and (host.l4t or any((root / "dev" / n).exists() for n in ("nvidia-uvm", "dxg"))):
        try:
            driver.started = bool(jetson.cuda_devices())
        except jetson.NoAnswer as error:
            driver.started, driver.start_error = False, last_lines(str(error), 1)
    return driver


def _is_gpu(device: Path) -> bool:
    vendor, kind = (jetson.text_of(device / name) for name in ("vendor", "class"))
    return vendor.strip() == "0x10de" and kind.startswith("0x03")


def _holder(device: Path) -> str:
    return (device / "driver").resolve().name if (device / "driver").exists() else ""


def _folder(role: str, path: Path) -> Folder:
    """One that is yet to be made goes by the nearest that exists."""
    for folder in (path, *path.parents):
        try:
            free = shutil.disk_usage(folder).free
        except OSError:
            continue
        # An engine writes its images with rights of its own.
        writable = role == "images" or (folder.is_dir() and os.access(folder, os.W_OK))
        return Folder(role=role, path=str(path), free=free, writable=writable)
    return Folder(role=role, path=str(path), free=None, writable=False)
