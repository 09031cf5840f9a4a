"""The ways in which this host can give one GPU to a container, the most usual first."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith.compat.forward import COMPAT_FOLDER
from imagesmith.gpu.access import CDI_FOLDERS, NO_GPU, GpuPassthrough
from imagesmith.gpu.discovery import Gpu

DRIVER_FOLDER = "/imagesmith-driver"

_MIG_MINORS = Path("/proc/driver/nvidia-caps/mig-minors")
_JETSON_DEVICES = ("nvmap", "nvhost-ctrl-gpu", "nvgpu/igpu0/ctrl", "dri/renderD*")
_LIBRARIES = re.compile(
    r"lib(cuda|nvidia-(ml|ptxjitcompiler|nvvm\d*|gpucomp|tileiras|fatbinaryloader))\.so[.\d]*"
)


def passthroughs(
    gpu: Gpu,
    modes: Sequence[str],
    driver_folder: Path | None,
    prepare: bool = True,
    cdi_folders: Sequence[Path] = CDI_FOLDERS,
) -> Iterator[GpuPassthrough]:
    """Leaves out the modes for which the host lacks something. To `prepare` may load a module."""
    if gpu.integrated:
        yield from on_jetson(gpu, modes, cdi_folders, Path("/dev"))
        return
    toolkit = {"NVIDIA_VISIBLE_DEVICES": gpu.uuid, "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
    for mode in modes:
        if mode == "gpus":
            yield GpuPassthrough(mode, gpu_request=gpu.uuid, env=toolkit)
        elif mode == "runtime":
            yield GpuPassthrough(mode, runtime="nvidia", env=toolkit)
        elif mode == "cdi" and (name := cdi_name(gpu, cdi_folders)):
            yield GpuPassthrough(mode, cdi_device=name, env=NO_GPU.env)
        elif mode == "direct" and driver_folder and gpu.minor is not None:
            if prepare:
                _load_uvm()
            yield direct(gpu, driver_folder, Path("/dev"), _in_loader_cache())


def on_jetson(
    gpu: Gpu, modes: Sequence[str], cdi_folders: Sequence[Path], dev: Path
) -> Iterator[GpuPassthrough]:
    """Only the toolkit knows the many files that such a GPU needs, and it refuses `--gpus`."""
    groups = _groups(path for pattern in _JETSON_DEVICES for path in dev.glob(pattern))
    if "runtime" in modes:
        # In its CSV mode, the toolkit refuses a UUID.
        env = {"NVIDIA_VISIBLE_DEVICES": "all", "NVIDIA_DRIVER_CAPABILITIES": "compute,utility"}
        yield GpuPassthrough("runtime", runtime="nvidia", groups=groups, env=env)
    if "cdi" in modes and (name := cdi_name(gpu, cdi_folders)):
        yield GpuPassthrough("cdi", cdi_device=name, groups=groups, env=NO_GPU.env)


def cdi_name(gpu: Gpu, folders: Sequence[Path]) -> str | None:
    """The narrowest name that a CDI spec has for the GPU. The suite picks it out by UUID."""
    names = {name for names, _ in _cdi_specs(folders) for name in names}
    return next((f"nvidia.com/gpu={n}" for n in (gpu.uuid, gpu.number, "all") if n in names), None)


def missing_cdi_files(folders: Sequence[Path]) -> list[str]:
    """A spec names the driver's files by version, so an upgrade outdates it."""
    return [file for _, files in _cdi_specs(folders) for file in files if not Path(file).exists()]


def _cdi_specs(folders: Sequence[Path]) -> Iterator[tuple[list[str], list[str]]]:
    """Of each of NVIDIA's, the names of its devices and the files that it mounts."""
    import yaml

    for path in (path for folder in folders for path in folder.glob("*.[jy][sa][om][nl]")):
        try:
            spec = yaml.safe_load(path.read_bytes())
            if spec["kind"] == "nvidia.com/gpu":
                mounts = (spec.get("containerEdits") or {}).get("mounts") or ()
                names = [str(device["name"]) for device in spec["devices"]]
                yield names, [str(mount["hostPath"]) for mount in mounts]
        except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError):
            continue


def direct(
    gpu: Gpu, driver_folder: Path, dev: Path, elsewhere: Sequence[Path] = ()
) -> GpuPassthrough:
    """The GPU's device files and the driver's libraries, with no NVIDIA Container Toolkit.

    Debian spreads the libraries over several folders. Of those `elsewhere`, only this driver's
    own are taken.
    """
    names = [f"nvidia{gpu.minor}", "nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"]
    devices = [dev / name for name in (*names, *_mig_devices(gpu)) if (dev / name).exists()]
    libraries = [path for path in elsewhere if path.resolve().name.endswith(f".so.{gpu.driver}")]
    libraries += sorted(driver_folder.iterdir())
    return GpuPassthrough(
        "direct",
        devices=tuple(map(str, devices)),
        groups=_groups(devices),
        mounts={
            f"{DRIVER_FOLDER}/{path.name}": path.resolve()
            for path in libraries
            if _LIBRARIES.fullmatch(path.name) and path.exists()
        },
        env=NO_GPU.env,
    )


def with_compat_driver(way: GpuPassthrough, env: Mapping[str, str]) -> GpuPassthrough:
    """Puts the image's own driver after the image's path, and so before the host's driver."""
    path = ":".join(filter(None, [env.get("LD_LIBRARY_PATH"), COMPAT_FOLDER]))
    return replace(way, env={**way.env, "LD_LIBRARY_PATH": path})


def _in_loader_cache() -> list[Path]:
    """Lists the 64-bit libraries that have a name of the driver's."""
    ldconfig = shutil.which("ldconfig", path=f"{os.environ.get('PATH', '')}:/sbin")
    listed = subprocess.run([ldconfig, "-p"], capture_output=True).stdout if ldconfig else b""
    paths = map(Path, re.findall(r"\(libc6,\S*64.*\) => (/.+)", os.fsdecode(listed)))
    return [path for path in paths if _LIBRARIES.fullmatch(path.name)]


def _mig_devices(gpu: Gpu) -> list[str]:
    """An instance takes the right to use its GPU instance, and its compute instance in that."""
    if gpu.instance is None or not _MIG_MINORS.exists():
        return []
    minors = dict(line.partition(" ")[::2] for line in _MIG_MINORS.read_text().splitlines())
    outer = f"gpu{gpu.minor}/gi{gpu.instance.gpu_instance}"
    rights = (f"{outer}/access", f"{outer}/ci{gpu.instance.compute_instance}/access")
    return [f"nvidia-caps/nvidia-cap{minors[right]}" for right in rights if right in minors]


def _groups(devices: Iterable[Path]) -> tuple[str, ...]:
    """Those that a user must be in to open the devices."""
    guarded = [stat for device in devices if (stat := device.stat()).st_mode & 0o006 != 0o006]
    return tuple(sorted({str(stat.st_gid) for stat in guarded}))


def _load_uvm() -> None:
    """After a boot, /dev/nvidia-uvm appears when the first program starts CUDA."""
    if not Path("/dev/nvidia-uvm").exists():
        start = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
        subprocess.run([sys.executable, "-c", start], capture_output=True)
