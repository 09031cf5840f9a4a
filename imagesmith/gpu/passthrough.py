"""Finds the ways in which this host can give one GPU to a container."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from imagesmith.compat.forward import COMPAT_FOLDER
from imagesmith.gpu.access import (
    CDI_FOLDERS,
    CDI_KIND,
    NO_GPU,
    GpuPassthrough,
    by_cdi,
    by_gpus_flag,
    by_nvidia_runtime,
)
from imagesmith.gpu.discovery import Gpu

DRIVER_FOLDER = "/imagesmith-driver"

# runners/node.sh gets these three too, so bash must be able to read the patterns.
SHARED_DEVICES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools")  # needed beside any GPU's own
JETSON_DEVICES = ("nvmap", "nvhost-ctrl-gpu", "nvgpu/igpu0/ctrl", "dri/renderD*")
DRIVER_LIBRARY = re.compile(
    r"lib(cuda|nvidia-(ml|ptxjitcompiler|nvvm[0-9]*|gpucomp|tileiras|fatbinaryloader))\.so[.0-9]*"
)

_SMI = "/usr/bin/nvidia-smi"
_MIG_MINORS = Path("/proc/driver/nvidia-caps/mig-minors")
_OTHERS_READ_AND_WRITE = 0o006


def passthroughs(
    gpu: Gpu,
    modes: Sequence[str],
    driver_folder: Path | None,
    prepare: bool = True,
    cdi_folders: Sequence[Path] = CDI_FOLDERS,
) -> Iterator[GpuPassthrough]:
    """Yields a passthrough of the GPU for each of `modes` that this host has the means for.

    With `prepare`, the direct mode first loads the kernel module nvidia-uvm, if that is needed.
    """
    if gpu.integrated:
        yield from on_jetson(gpu, modes, cdi_folders, Path("/dev"))
        return
    for mode in modes:
        if mode == "gpus":
            yield by_gpus_flag(gpu.uuid)
        elif mode == "runtime":
            yield by_nvidia_runtime(gpu.uuid)
        elif mode == "cdi":
            if device := cdi_name(gpu, cdi_folders):
                yield by_cdi(device)
        elif mode == "direct" and driver_folder and gpu.minor is not None:
            if prepare:
                _load_uvm()
            yield direct(gpu, driver_folder, Path("/dev"), _driver_libraries_in_loader_cache())


def on_jetson(
    gpu: Gpu, modes: Sequence[str], cdi_folders: Sequence[Path], dev: Path
) -> Iterator[GpuPassthrough]:
    """Yields the passthroughs for a Jetson's own GPU, of which there are only `runtime` and `cdi`.

    Only NVIDIA's toolkit knows the many files that such a GPU needs, and it refuses `--gpus`.
    """
    devices: list[Path] = []
    for pattern in JETSON_DEVICES:
        devices += dev.glob(pattern)
    groups = _groups_that_may_open(devices)
    if "runtime" in modes:
        yield by_nvidia_runtime("all", groups)  # in its CSV mode, the toolkit refuses a UUID
    if "cdi" in modes and (device := cdi_name(gpu, cdi_folders)):
        yield by_cdi(device, groups)


@dataclass(frozen=True)
class _CdiSpec:
    """The parts of one of NVIDIA's CDI specs that imagesmith reads."""

    device_names: list[str]
    mounted_files: list[str]


def cdi_name(gpu: Gpu, folders: Sequence[Path]) -> str | None:
    """Returns the narrowest CDI device that holds the GPU, or None if no spec has one.

    If the device holds several GPUs, the suite picks the right GPU by its UUID.
    """
    known_names: set[str] = set()
    for spec in _read_cdi_specs(folders):
        known_names.update(spec.device_names)
    for name in (gpu.uuid, gpu.number, "all"):
        if name in known_names:
            return f"{CDI_KIND}={name}"
    return None


def variables_that_hide_others(way: GpuPassthrough, gpus: Sequence[Gpu]) -> dict[str, str]:
    """Returns the variables that leave CUDA only these GPUs, if `way` passes every GPU through.

    They name GPUs by number, since many programs take the CPU or die on a UUID. A MIG instance has
    no number, and a Jetson has no other GPU.
    """
    if way.cdi_device != f"{CDI_KIND}=all" or gpus[0].integrated:
        return {}
    if any(gpu.instance for gpu in gpus):
        return {"CUDA_VISIBLE_DEVICES": ",".join(gpu.uuid for gpu in gpus)}
    numbers = ",".join(gpu.number for gpu in gpus)
    return {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": numbers}


def missing_cdi_files(folders: Sequence[Path]) -> list[str]:
    """Lists the files that NVIDIA's CDI specs mount, and that this host does not have.

    A spec names the driver's files by version, so an upgrade of the driver outdates the spec.
    """
    missing = []
    for spec in _read_cdi_specs(folders):
        missing += [file for file in spec.mounted_files if not Path(file).exists()]
    return missing


def _read_cdi_specs(folders: Sequence[Path]) -> Iterator[_CdiSpec]:
    """Yields NVIDIA's CDI specs in the folders. A file that cannot be read is skipped."""
    import yaml

    for folder in folders:
        for path in folder.glob("*.[jy][sa][om][nl]"):  # .json and .yaml
            try:
                spec = yaml.safe_load(path.read_bytes())
                if spec["kind"] != CDI_KIND:
                    continue
                edits = spec.get("containerEdits") or {}
                names = [str(device["name"]) for device in spec["devices"]]
                files = [str(mount["hostPath"]) for mount in edits.get("mounts") or ()]
            except (OSError, yaml.YAMLError, KeyError, TypeError, AttributeError):
                continue
            yield _CdiSpec(names, files)


def direct(
    gpu: Gpu, driver_folder: Path, dev: Path, elsewhere: Sequence[Path] = ()
) -> GpuPassthrough:
    """Returns a passthrough that mounts the GPU's device files and the driver's libraries.

    This mode needs no NVIDIA Container Toolkit. Debian spreads the libraries over several folders,
    so `elsewhere` lists libraries outside `driver_folder`. Such a library is mounted only if it has
    the version of the GPU's driver.
    """
    device_names = [f"nvidia{gpu.minor}", *SHARED_DEVICES, *_mig_devices(gpu)]
    devices = [dev / name for name in device_names if (dev / name).exists()]

    libraries = [path for path in elsewhere if path.resolve().name.endswith(f".so.{gpu.driver}")]
    libraries += sorted(driver_folder.iterdir())
    mounts = {}
    for path in libraries:
        if DRIVER_LIBRARY.fullmatch(path.name) and path.exists():
            mounts[f"{DRIVER_FOLDER}/{path.name}"] = path.resolve()
    # The toolkit gives a container nvidia-smi too, and some programs take the CPU without it.
    for program in (driver_folder.parent / "bin/nvidia-smi", Path(_SMI)):
        if program.is_file():
            mounts.setdefault(_SMI, program.resolve())

    return GpuPassthrough(
        "direct",
        devices=tuple(map(str, devices)),
        groups=_groups_that_may_open(devices),
        mounts=mounts,
        env=NO_GPU.env,
    )


def compat_library_path(image_env: Mapping[str, str]) -> str:
    """Returns the LD_LIBRARY_PATH with which an image loads its own libcuda.

    That library's folder comes after the image's own path, and so before the host's driver.
    """
    if image_path := image_env.get("LD_LIBRARY_PATH"):
        return f"{image_path}:{COMPAT_FOLDER}"
    return COMPAT_FOLDER


def with_compat_driver(passthrough: GpuPassthrough, image_env: Mapping[str, str]) -> GpuPassthrough:
    """Returns the passthrough, changed so that the image loads its own libcuda."""
    env = {**passthrough.env, "LD_LIBRARY_PATH": compat_library_path(image_env)}
    return replace(passthrough, env=env)


def _driver_libraries_in_loader_cache() -> list[Path]:
    """Lists the 64-bit libraries in `ldconfig -p` that are named like a part of the driver."""
    ldconfig = shutil.which("ldconfig", path=f"{os.environ.get('PATH', '')}:/sbin")
    if not ldconfig:
        return []
    listing = os.fsdecode(subprocess.run([ldconfig, "-p"], capture_output=True).stdout)
    libraries = map(Path, re.findall(r"\(libc6,\S*64.*\) => (/.+)", listing))
    return [path for path in libraries if DRIVER_LIBRARY.fullmatch(path.name)]


def _mig_devices(gpu: Gpu) -> list[str]:
    """Lists the files below /dev that a container needs to use a MIG instance; none for a GPU.

    One file gives the right to the GPU instance, and one to the compute instance inside it.
    """
    if gpu.instance is None or not _MIG_MINORS.exists():
        return []
    minor_by_right = {}
    for line in _MIG_MINORS.read_text().splitlines():
        right, _, minor = line.partition(" ")
        minor_by_right[right] = minor

    gpu_instance = f"gpu{gpu.minor}/gi{gpu.instance.gpu_instance}"
    compute_instance = f"{gpu_instance}/ci{gpu.instance.compute_instance}"
    devices = []
    for right in (f"{gpu_instance}/access", f"{compute_instance}/access"):
        if right in minor_by_right:
            devices.append(f"nvidia-caps/nvidia-cap{minor_by_right[right]}")
    return devices


def _groups_that_may_open(devices: Iterable[Path]) -> tuple[str, ...]:
    """Returns the ids of the groups that a user must be in to open the devices."""
    groups = set()
    for device in devices:
        status = device.stat()
        if status.st_mode & _OTHERS_READ_AND_WRITE != _OTHERS_READ_AND_WRITE:
            groups.add(str(status.st_gid))
    return tuple(sorted(groups))


def _load_uvm() -> None:
    """Makes /dev/nvidia-uvm appear. After a boot, it is missing until a program starts CUDA."""
    if not Path("/dev/nvidia-uvm").exists():
        start_cuda = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"
        subprocess.run([sys.executable, "-c", start_cuda], capture_output=True)
