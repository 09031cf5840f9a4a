"""The host's GPUs, from NVML or, on a Jetson, from libcuda."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path

import pynvml

from imagesmith.gpu import jetson
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.finding import Finding


@dataclass(frozen=True)
class MigInstance:
    index: int  # within its GPU
    gpu_instance: int
    compute_instance: int
    parent: str  # the UUID of its GPU


@dataclass(frozen=True)
class Gpu:
    """A GPU, or one MIG instance with its own UUID, name and memory."""

    index: int
    uuid: str
    name: str
    arch: int
    driver: str  # on a Jetson, such as 'L4T 36.4.3': its driver is not numbered like the others
    minor: int | None  # of /dev/nvidiaN
    total_memory: int | None  # unknown where the CPU and the GPU share it
    free_memory: int | None
    exclusive: bool = False  # one process at a time
    mig: bool = False
    integrated: bool = False  # a Jetson's own
    prohibited: bool = False  # its compute mode allows no process
    instance: MigInstance | None = None

    @property
    def number(self) -> str:
        """As NVIDIA's toolkit numbers it: 1 for a GPU, and 1:0 for its first instance."""
        return f"{self.index}:{self.instance.index}" if self.instance else str(self.index)

    @property
    def lacks_an_instance(self) -> bool:
        """In MIG mode, CUDA runs on instances alone."""
        return self.mig and not self.instance


@dataclass(frozen=True)
class Host:
    gpus: tuple[Gpu, ...] = ()
    driver_folder: Path | None = None
    trouble: Finding | None = None  # there is a driver, but it does not answer
    l4t: str | None = None  # a Jetson's release of Linux for Tegra

    def gpus_for(self, arch: int) -> list[Gpu]:
        """Of exactly this capability: that with the most free memory, and others nearly as good."""
        matching = [gpu for gpu in self.gpus if gpu.arch == arch]
        usable = [gpu for gpu in matching if not (gpu.lacks_an_instance or gpu.prohibited)]
        ranked = sorted(usable, key=lambda gpu: -(gpu.free_memory or 0))
        least = (ranked[0].free_memory or 0) * 0.8 if ranked else 0
        # One that cannot be used gives an error, where none at all would give `inspected`.
        return [gpu for gpu in ranked if (gpu.free_memory or 0) >= least] or matching[:1]

    def gpu_for(self, arch: int) -> Gpu | None:
        return next(iter(self.gpus_for(arch)), None)

    @property
    def archs(self) -> tuple[int, ...]:
        return tuple(sorted({gpu.arch for gpu in self.gpus}))

    def no_gpu(self, remedy: str) -> HostError:
        """For a job that cannot do without one."""
        problem = self.trouble.message if self.trouble else "This host has no NVIDIA GPU."
        mend = f"{self.trouble.remedy} " if self.trouble else ""
        return HostError(problem, mend + remedy, "gpu-not-visible")

    def default_archs(self) -> tuple[int, ...]:
        """For a user who has named none."""
        if not self.gpus:
            trouble = f" {self.trouble.message}" if self.trouble else ""
            raise InputError(
                f"No arch is given, and this host shows no GPU to take one from.{trouble}",
                "Add --arch, such as --arch 80, --arch A100 or --arch 80,90.",
            )
        return self.archs


def no_instance(gpu: Gpu) -> Finding:
    return Finding(
        "gpu-not-visible",
        f"GPU {gpu.index} is in MIG mode, and has no instance that you may use.",
        f"Have one made with `nvidia-smi mig`, or run `nvidia-smi -i {gpu.index} -mig 0`.",
    )


def find_gpus(root: Path = Path("/"), only_visible: bool = True) -> Host:
    host = _from_libcuda(root) if jetson.is_jetson(root) else _from_nvml()
    setting = os.environ.get("CUDA_VISIBLE_DEVICES") if only_visible else None
    return replace(host, gpus=tuple(visible(host.gpus, setting)))


def _from_libcuda(root: Path) -> Host:
    l4t = jetson.l4t_release(root)
    try:
        devices = jetson.cuda_devices()
    except jetson.NoAnswer as error:
        message = f"This host is a Jetson, but CUDA does not start: {error}."
        remedy = "Check that nvidia-l4t-cuda is installed, and that you are in the group video."
        return Host(trouble=Finding("gpu-not-visible", message, remedy), l4t=l4t)
    own = [
        Gpu(
            index=device.index,
            uuid=device.uuid,
            name=device.name,
            arch=device.arch,
            driver=f"L4T {l4t or 'unknown'}",
            minor=None,
            total_memory=device.total_memory,
            free_memory=jetson.available_memory(root),
            exclusive=device.exclusive,
            integrated=True,
        )
        for device in devices
        if device.integrated
    ]
    # A board such as IGX may hold a card as well.
    host = _from_nvml() if len(own) < len(devices) else Host()
    cards = [gpu for gpu in host.gpus if all(gpu.arch != other.arch for other in own)]
    return replace(host, gpus=(*own, *cards), l4t=l4t)


def _from_nvml() -> Host:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        absent = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        return Host(trouble=None if error.value in absent else _trouble(error))
    gpus, trouble = [], None
    try:
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                gpu = _describe(index)
                gpus += (_instances_of(gpu) if gpu.mig else []) or [gpu]
            except pynvml.NVMLError as error:
                if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # somebody else's, on a cluster
                    trouble = _trouble(error)
            except UnicodeDecodeError:  # as from drivers 555.85 and 555.99 under WSL
                message = f"NVML's description of GPU {index} is garbled."
                trouble = Finding("gpu-not-visible", message, "Update the NVIDIA driver.")
        return Host(tuple(gpus), _driver_folder(), trouble)
    except pynvml.NVMLError as error:
        return Host(trouble=_trouble(error))
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def visible(gpus: Sequence[Gpu], setting: str | None) -> list[Gpu]:
    """Those that CUDA_VISIBLE_DEVICES allows, by the index of nvidia-smi or by UUID."""
    if setting is None:
        return list(gpus)
    indices = [str(index) for index in range(max((gpu.index for gpu in gpus), default=0))]

    def is_valid(name: str) -> bool:  # even if NVML could not describe that GPU
        return name in indices or any(_is_named(gpu, name) for gpu in gpus)

    # CUDA reads no further than the first invalid name, such as -1.
    names = list(takewhile(is_valid, filter(None, map(str.strip, setting.split(",")))))
    return [gpu for gpu in gpus if any(_is_named(gpu, name) for name in names)]


def _is_named(gpu: Gpu, name: str) -> bool:
    if name == str(gpu.index) or gpu.uuid.startswith(name):
        return True
    if not (part := gpu.instance):
        return gpu.mig and name.startswith("MIG-")
    older_form = f"MIG-{part.parent}/{part.gpu_instance}/{part.compute_instance}"
    return name == older_form or part.parent.startswith(name)


def _instances_of(gpu: Gpu) -> list[Gpu]:
    """Its slots may be empty, or hold an instance that belongs to somebody else's job."""
    parent, found = pynvml.nvmlDeviceGetHandleByIndex(gpu.index), []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, slot)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            instance = MigInstance(
                index=slot,
                gpu_instance=pynvml.nvmlDeviceGetGpuInstanceId(handle),
                compute_instance=pynvml.nvmlDeviceGetComputeInstanceId(handle),
                parent=gpu.uuid,
            )
            uuid, name = pynvml.nvmlDeviceGetUUID(handle), pynvml.nvmlDeviceGetName(handle)
            named = replace(gpu, uuid=uuid, name=name, instance=instance)
            found.append(replace(named, total_memory=memory.total, free_memory=memory.free))
    return found


def _describe(index: int) -> Gpu:
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)

    def optional(query: str) -> object:
        try:
            return getattr(pynvml, query)(handle)
        except (
            pynvml.NVMLError_NotSupported,
            pynvml.NVMLError_FunctionNotFound,
            pynvml.NVMLError_NoPermission,
        ):
            return None

    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    mig = optional("nvmlDeviceGetMigMode")
    in_mig = isinstance(mig, list) and mig[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    # Of a GPU that is split, these two are asked of each instance.
    memory = None if in_mig else optional("nvmlDeviceGetMemoryInfo")
    mode = None if in_mig else optional("nvmlDeviceGetComputeMode")
    number = optional("nvmlDeviceGetMinorNumber")
    return Gpu(
        index=index,
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        arch=major * 10 + minor,
        driver=pynvml.nvmlSystemGetDriverVersion(),
        minor=number if isinstance(number, int) else None,
        total_memory=getattr(memory, "total", None),
        free_memory=getattr(memory, "free", None),
        exclusive=bool(mode),
        mig=in_mig,
        prohibited=mode == pynvml.NVML_COMPUTEMODE_PROHIBITED,
    )


def _driver_folder() -> Path | None:
    """The driver's libraries lie beside the NVML that has just answered."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "/libnvidia-ml.so" in line:
            return Path(line[line.index("/") :]).parent
    return None


def _trouble(error: pynvml.NVMLError) -> Finding:
    if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return Finding(
            "driver-mismatch",
            "The NVIDIA kernel module and the driver's libraries are of different versions.",
            "Reboot the host, so that it loads the installed driver.",
        )
    return Finding("gpu-not-visible", f"NVML failed: {error}.", "Check that nvidia-smi works.")
