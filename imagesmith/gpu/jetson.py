"""Recognises a Jetson, and asks libcuda about its GPU, of which NVML knows little or nothing."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import imagesmith

_LIST_DEVICES = """
import sys
sys.path.append(sys.argv[1])
from imagesmith.suite.finder import main
main("", [])
"""


class NoAnswer(Exception):
    """libcuda is missing, fails or hangs."""


@dataclass(frozen=True)
class Device:
    """A GPU as libcuda describes it."""

    index: int
    uuid: str
    name: str
    arch: int
    total_memory: int
    integrated: bool
    exclusive: bool


def is_jetson(root: Path) -> bool:
    """Returns True if the system whose files are below `root` is a Jetson."""
    if (root / "etc/nv_tegra_release").exists():
        return True
    chips = text_of(root / "proc/device-tree/compatible").split("\0")
    return any(chip.startswith("nvidia,tegra") for chip in chips)


def l4t_release(root: Path) -> str | None:
    """Returns the release of Linux for Tegra, such as 36.4.3, or None if it is unknown.

    Some systems have no release file, so the version of the core package counts too.
    """
    release_file = text_of(root / "etc/nv_tegra_release")
    if match := re.match(r"# R(\d+) \(\w+\), REVISION: (\d+(?:\.\d+)*)", release_file):
        return f"{match[1]}.{match[2]}"
    package = r"^Package: nvidia-l4t-core\nStatus: \w+ ok installed\n(?:.+\n)*?Version: ([\d.]+)"
    if match := re.search(package, text_of(root / "var/lib/dpkg/status"), re.MULTILINE):
        return match[1]
    return None


def available_memory(root: Path) -> int | None:
    """Returns the system's available memory in bytes, which a Jetson's GPU shares."""
    meminfo = text_of(root / "proc/meminfo")
    if match := re.search(r"^MemAvailable: +(\d+) kB", meminfo, re.MULTILINE):
        return int(match[1]) * 1024
    return None


def cuda_devices(timeout: float = 60) -> list[Device]:
    """Lists the devices that libcuda reports, or raises NoAnswer.

    Another process asks, so that a driver that crashes or hangs does not take imagesmith along.
    """
    env = dict(os.environ)
    env.pop("CUDA_VISIBLE_DEVICES", None)
    import_root = Path(imagesmith.__file__).parents[1]
    command = [sys.executable, "-I", "-c", _LIST_DEVICES, str(import_root)]
    try:
        process = subprocess.run(
            command, env=env, capture_output=True, text=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"libcuda gave no answer in {timeout:g} s") from None
    # The driver writes its own complaints to both streams.
    answers = re.findall(r"^found (.*)$", process.stdout, re.MULTILINE)
    if not answers:
        raise NoAnswer(f"the process that loaded libcuda ended with status {process.returncode}")
    answer = json.loads(answers[-1])
    if "error" in answer:
        raise NoAnswer(answer["error"])
    return [Device(**device) for device in answer["gpus"]]


def text_of(path: Path) -> str:
    """Returns the file's text, or an empty string if the file cannot be read."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
