"""Finds a GPU from inside the container: one of an arch, or the number of the chosen one."""

import contextlib
import ctypes
import json
import os
import re
import subprocess
import sys
from typing import Any, Dict, List, Optional

from imagesmith.suite.driver import Devices, DriverError

_MEMORY_FOR_LANES = 15 << 30  # enough for the largest check, and a context in each lane


def find_gpu(launcher: str, arch: int) -> Dict[str, Any]:
    """Lists the GPUs in another process, and returns that report with one GPU as "chosen".

    The chosen GPU is the first of this arch, or None. If a file named "gpu" lies beside the
    launcher, only the GPU with the UUID in that file counts.
    """
    env = dict(os.environ)
    env.pop("CUDA_VISIBLE_DEVICES", None)
    allotted = _read_or_empty(os.path.join(os.path.dirname(launcher), "gpu")).strip()
    if allotted.startswith("MIG-"):  # CUDA would list just one instance, perhaps another
        env["CUDA_VISIBLE_DEVICES"] = allotted
    report = _list_gpus(launcher, env)
    if allotted:
        report["gpus"] = [gpu for gpu in report["gpus"] if gpu["uuid"] == allotted]
    matching = [gpu for gpu in report["gpus"] if gpu["arch"] == arch]
    report["chosen"] = matching[0] if matching else None
    return report


def variables_for(launcher: str, gpu_name: str) -> Dict[str, str]:
    """Returns the variables that leave a program only the GPU with this UUID or number.

    They name the GPU by its number, since many libraries read CUDA_VISIBLE_DEVICES as numbers, and
    take the CPU or die on a UUID. A MIG instance may have no number, and then keeps its UUID.
    """
    order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # as nvidia-smi numbers them
    env = {**os.environ, **order}
    env.pop("CUDA_VISIBLE_DEVICES", None)
    for gpu in _list_gpus(launcher, env)["gpus"]:
        if gpu["uuid"] == gpu_name:
            return dict(order, CUDA_VISIBLE_DEVICES=str(gpu["index"]))
    return {"CUDA_VISIBLE_DEVICES": gpu_name}


def _list_gpus(launcher: str, env: Dict[str, str]) -> Dict[str, Any]:
    """Returns the report that `main` prints in a new process with these variables."""
    try:
        output = subprocess.check_output([sys.executable, launcher, "finder"], env=env, timeout=120)
        report: Dict[str, Any] = json.loads(output.decode().rpartition("\nfound ")[2])
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        report = {"gpus": [], "error": str(error)}
    return report


def lane_count(gpu: Dict[str, Any]) -> int:
    """Returns how many processes may run checks side by side on this GPU, from 1 to 4."""
    if gpu["exclusive"] or gpu["integrated"] or gpu["total_memory"] < _MEMORY_FOR_LANES:
        return 1
    return min(4, len(os.sched_getaffinity(0)))


def main(launcher: str, arguments: List[str]) -> None:
    """Prints the visible GPUs, the driver's version and the L4T release as one line of JSON."""
    report: Dict[str, Any] = {"gpus": [], "l4t": _l4t_release()}
    try:
        report.update(gpus=Devices().all(), driver=_driver_version())
    except (OSError, AttributeError, DriverError) as error:
        report["error"] = str(error)
    print("\nfound", json.dumps(report))


def _l4t_release() -> Optional[str]:
    """Returns the release of Jetson Linux, such as "36.4.3", or None on any other system."""
    match = re.match(
        r"# R(\d+) \(\w+\), REVISION: ([\d.]+\d|\d)", _read_or_empty("/etc/nv_tegra_release")
    )
    return ".".join(match.groups()) if match else None


def _driver_version() -> Optional[str]:
    """Returns the driver's version from NVML, or else from the kernel module, or else None."""
    with contextlib.suppress(OSError, AttributeError):
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        version = ctypes.create_string_buffer(96)
        if nvml.nvmlInit_v2() == 0 and nvml.nvmlSystemGetDriverVersion(version, len(version)) == 0:
            return version.value.decode()
    module = re.search(r"\s(\d{3,}\.[\d.]+)\s", _read_or_empty("/proc/driver/nvidia/version"))
    return module.group(1) if module else None


def _read_or_empty(path: str) -> str:
    """Returns the text of a file, or "" if the file cannot be read."""
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""
