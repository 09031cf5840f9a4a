"""Lists the GPUs that the container sees, where no imagesmith on the host has chosen one."""

import contextlib
import ctypes
import json
import os
import re
import subprocess
import sys
from typing import Any, Dict, List, Optional

from imagesmith.suite.driver import Devices, DriverError

_ROOMY = 15 << 30  # the largest check, beside a context in each lane


def find(launcher: str, arch: int) -> Dict[str, Any]:
    """The GPU of that arch, if there is one. A file beside the launcher may name its UUID."""
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    allotted = _text(os.path.join(os.path.dirname(launcher), "gpu")).strip()
    if allotted.startswith("MIG-"):  # CUDA would list just one instance, perhaps another
        env["CUDA_VISIBLE_DEVICES"] = allotted
    try:
        printed = subprocess.check_output(
            [sys.executable, launcher, "finder"], env=env, timeout=120
        )
        found: Dict[str, Any] = json.loads(printed.decode().rpartition("\nfound ")[2])
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        found = {"gpus": [], "error": str(error)}
    found["gpus"] = [gpu for gpu in found["gpus"] if allotted in ("", gpu["uuid"])]
    found["chosen"] = next((gpu for gpu in found["gpus"] if gpu["arch"] == arch), None)
    return found


def lanes(gpu: Dict[str, Any]) -> int:
    roomy = not (gpu["exclusive"] or gpu["integrated"]) and gpu["total_memory"] >= _ROOMY
    return min(4, len(os.sched_getaffinity(0))) if roomy else 1


def main(launcher: str, arguments: List[str]) -> None:
    release = re.match(r"# R(\d+) \(\w+\), REVISION: ([\d.]+\d|\d)", _text("/etc/nv_tegra_release"))
    found: Dict[str, Any] = {"gpus": [], "l4t": release and ".".join(release.groups())}
    try:
        found.update(gpus=Devices().all(), driver=_driver_version())
    except (OSError, AttributeError, DriverError) as error:
        found["error"] = str(error)
    print("\nfound", json.dumps(found))


def _driver_version() -> Optional[str]:
    with contextlib.suppress(OSError, AttributeError):
        nvml, version = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.create_string_buffer(96)
        if not (nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(version, len(version))):
            return version.value.decode()
    module = re.search(r"\s(\d{3,}\.[\d.]+)\s", _text("/proc/driver/nvidia/version"))
    return module.group(1) if module else None


def _text(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""
