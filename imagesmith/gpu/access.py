"""One way to give a container a GPU, as data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

CDI_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))


@dataclass(frozen=True)
class GpuPassthrough:
    mode: str
    gpu_request: str | None = None
    cdi_device: str | None = None
    runtime: str | None = None
    devices: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    mounts: Mapping[str, Path] = field(default_factory=dict)  # read-only, by path in the container
    env: Mapping[str, str] = field(default_factory=dict)


# An image's own NVIDIA_VISIBLE_DEVICES=all takes every GPU where nvidia is the default runtime.
NO_GPU = GpuPassthrough("none", env={"NVIDIA_VISIBLE_DEVICES": "void"})
