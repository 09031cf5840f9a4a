"""Recognises a Jetson, and asks libcuda about its GPU, of which NVML knows little or nothing."""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import imagesmith

_ASK = """
import sys
sys.path.append(sys.argv[1])
from imagesmith.suite.finder import main
main("", [])
"""


class NoAnswer(Exception):
    """libcuda is missing, fails or hangs."""


@dataclass(frozen=True)
class Device:
    index: int
    uuid: str
    name: str
    arch: int
    total_memory: int
    integrated: bool
    exclusive: bool


def is_jetson(root: Path) -> bool:
    chips = text_of(root / "proc/device-tree/compatible").split("\0")
    release = root / "etc/nv_tegra_release"
    return release.exists() or any(chip.startswith("nvidia,tegra") for chip in chips)


def l4t_release(root: Path) -> str | None:
    """Such as 36.4.3. Some systems have the package and not the release file."""
    release = text_of(root / "etc/nv_tegra_release")
    if found := re.match(r"# R(\d+) \(\w+\), REVISION: (\d+(?:\.\d+)*)", release):
        return f"{found[1]}.{found[2]}"
    package = r"^Package: nvidia-l4t-core\nStatus: \w+ ok installed\n(?:.+\n)*?Version: ([\d.]+)"
    found = re.search(package, text_of(root / "var/lib/dpkg/status"), re.MULTILINE)
    return found[1] if found else None


def available_memory(root: Path) -> int | None:
    """The GPU's memory is the system's."""
    found = re.search(r"^MemAvailable: +(\d+) kB", text_of(root / "proc/meminfo"), re.MULTILINE)
    return int(found[1]) * 1024 if found else None


def cuda_devices(timeout: float = 60) -> list[Device]:
    """From another process, so that a driver that crashes or hangs does not take this one along."""
    env = {name: value for name, value in os.environ.items() if name != "CUDA_VISIBLE_DEVICES"}
    command = [sys.executable, "-I", "-c", _ASK, str(Path(imagesmith.__file__).parents[1])]
    try:
        done = subprocess.run(
            command, env=env, capture_output=True, text=True, errors="replace", timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"libcuda gave no answer in {timeout:g} s") from None
    # The driver writes its own complaints to both streams.
    answers = re.findall(r"^found (.*)$", done.stdout, re.MULTILINE)
    if not answers:
        raise NoAnswer(f"the process that loaded libcuda ended with status {done.returncode}")
    answer = json.loads(answers[-1])
    if "error" in answer:
        raise NoAnswer(answer["error"])
    return [Device(**device) for device in answer["gpus"]]


def text_of(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
