"""Describes, as data, one way to give a container a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from imagesmith.compat import capabilities

CDI_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))
CDI_KIND = "nvidia.com/gpu"
# Tells NVIDIA's container toolkit which of the driver's libraries the suite needs.
DRIVER_CAPABILITIES = {capabilities.VARIABLE: capabilities.with_usual([])}


@dataclass(frozen=True)
class GpuPassthrough:
    """The settings of a container that give it a GPU in one mode of `--gpu-access`."""

    mode: str
    gpu_request: str | None = None  # the device for Docker's --gpus
    cdi_device: str | None = None
    runtime: str | None = None
    devices: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()  # the container's user joins these, to open the devices
    mounts: Mapping[str, Path] = field(default_factory=dict)  # read-only, by path in the container
    env: Mapping[str, str] = field(default_factory=dict)

    def for_image(self, image_env: Mapping[str, str]) -> "GpuPassthrough":
        """Returns a passthrough that also asks for the driver capabilities that the image sets."""
        of_image = image_env.get(capabilities.VARIABLE)
        if not of_image or capabilities.VARIABLE not in self.env:
            return self
        entries = of_image.replace(",", " ").split()
        value = "all" if "all" in entries else capabilities.with_usual(entries)
        return replace(self, env={**self.env, capabilities.VARIABLE: value})


# An image's own NVIDIA_VISIBLE_DEVICES=all takes every GPU where nvidia is the default runtime.
NO_GPU = GpuPassthrough("none", env={"NVIDIA_VISIBLE_DEVICES": "void"})


def toolkit_variables(device: str) -> dict[str, str]:
    """Returns the variables that ask NVIDIA's container toolkit for `device`: a UUID, or `all`."""
    return {"NVIDIA_VISIBLE_DEVICES": device, **DRIVER_CAPABILITIES}


def by_gpus_flag(device: str) -> GpuPassthrough:
    """Returns the passthrough that Docker's `--gpus` makes for `device`: a UUID, or `all`."""
    return GpuPassthrough("gpus", gpu_request=device, env=toolkit_variables(device))


def by_nvidia_runtime(device: str, groups: tuple[str, ...] = ()) -> GpuPassthrough:
    """Returns the passthrough that `--runtime nvidia` makes for `device`: a UUID, or `all`."""
    return GpuPassthrough("runtime", runtime="nvidia", groups=groups, env=toolkit_variables(device))


def by_cdi(device: str, groups: tuple[str, ...] = ()) -> GpuPassthrough:
    """Returns the passthrough for a device of a CDI spec, such as `nvidia.com/gpu=0`."""
    return GpuPassthrough("cdi", cdi_device=device, groups=groups, env=NO_GPU.env)
