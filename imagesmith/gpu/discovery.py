"""Finds the host's GPUs, through NVML or, on a Jetson, through libcuda."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pynvml

from imagesmith.gpu import jetson
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.finding import Finding

_NEARLY_AS_FREE = 0.8  # of the free memory of the best GPU


@dataclass(frozen=True)
class MigInstance:
    """The position of a MIG instance within its GPU."""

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
        """Returns its number in NVIDIA's toolkit: 1 for a GPU, and 1:0 for its first instance."""
        if self.instance:
            return f"{self.index}:{self.instance.index}"
        return str(self.index)

    @property
    def lacks_an_instance(self) -> bool:
        """Returns True for a GPU in MIG mode that has no instance. CUDA cannot run on it."""
        return self.mig and not self.instance


@dataclass(frozen=True)
class Host:
    """The GPUs and the driver of a host."""

    gpus: tuple[Gpu, ...] = ()
    driver_folder: Path | None = None
    trouble: Finding | None = None  # there is a driver, but it does not answer
    l4t: str | None = None  # a Jetson's release of Linux for Tegra

    def gpus_for(self, arch: int) -> list[Gpu]:
        """Returns the GPUs of exactly this arch that are worth using, the best first.

        These are the GPU with the most free memory, and any others that have nearly as much.
        """
        matching = [gpu for gpu in self.gpus if gpu.arch == arch]
        usable = [gpu for gpu in matching if not (gpu.lacks_an_instance or gpu.prohibited)]
        if not usable:
            # A GPU that cannot be used gives an error, where none at all would give `inspected`.
            return matching[:1]
        usable.sort(key=_free_memory, reverse=True)
        least_memory = _free_memory(usable[0]) * _NEARLY_AS_FREE
        return [gpu for gpu in usable if _free_memory(gpu) >= least_memory]

    @property
    def archs(self) -> tuple[int, ...]:
        """Returns the distinct archs of the host's GPUs, in ascending order."""
        return tuple(sorted({gpu.arch for gpu in self.gpus}))

    def no_gpu(self, remedy: str) -> HostError:
        """Returns the error for a command that needs a GPU, when this host shows none."""
        if self.trouble:
            remedy = f"{self.trouble.remedy} {remedy}"
            return HostError(self.trouble.message, remedy, "gpu-not-visible")
        return HostError("This host has no NVIDIA GPU.", remedy, "gpu-not-visible")

    def default_archs(self) -> tuple[int, ...]:
        """Returns the host's archs, for a user who named none. Raises InputError with no GPU."""
        if self.gpus:
            return self.archs
        message = "No arch is given, and this host shows no GPU to take one from."
        if self.trouble:
            message += f" {self.trouble.message}"
        raise InputError(message, "Add --arch, such as --arch 80, --arch A100 or --arch 80,90.")


def _free_memory(gpu: Gpu) -> int:
    """Returns the GPU's free memory in bytes, or 0 if that is unknown."""
    return gpu.free_memory or 0


def no_instance(gpu: Gpu) -> Finding:
    """Returns the finding for a GPU that is in MIG mode and has no usable instance."""
    return Finding(
        "gpu-not-visible",
        f"GPU {gpu.index} is in MIG mode, and has no instance that you may use.",
        f"Have one made with `nvidia-smi mig`, or run `nvidia-smi -i {gpu.index} -mig 0`.",
    )


def find_gpus(root: Path = Path("/"), only_visible: bool = True) -> Host:
    """Returns this host's GPUs and driver.

    With `only_visible`, the GPUs that CUDA_VISIBLE_DEVICES hides are left out.
    """
    host = _from_libcuda(root) if jetson.is_jetson(root) else _from_nvml()
    if not only_visible:
        return host
    visible_gpus = visible(host.gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
    return replace(host, gpus=tuple(visible_gpus))


def _from_libcuda(root: Path) -> Host:
    """Describes a Jetson by asking libcuda. Any card beside its own GPU is described by NVML."""
    l4t = jetson.l4t_release(root)
    try:
        devices = jetson.cuda_devices()
    except jetson.NoAnswer as error:
        message = f"This host is a Jetson, but CUDA does not start: {error}."
        remedy = "Check that nvidia-l4t-cuda is installed, and that you are in the group video."
        return Host(trouble=Finding("gpu-not-visible", message, remedy), l4t=l4t)
    integrated = [_jetson_gpu(device, l4t, root) for device in devices if device.integrated]
    if len(integrated) == len(devices):
        return Host(tuple(integrated), l4t=l4t)

    # A board such as IGX may hold a card as well.
    host = _from_nvml()
    integrated_archs = {gpu.arch for gpu in integrated}
    cards = [gpu for gpu in host.gpus if gpu.arch not in integrated_archs]
    return replace(host, gpus=(*integrated, *cards), l4t=l4t)


def _jetson_gpu(device: jetson.Device, l4t: str | None, root: Path) -> Gpu:
    """Converts what libcuda says of a Jetson's integrated GPU to a `Gpu`."""
    return Gpu(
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


def _from_nvml() -> Host:
    """Describes this host by asking NVML. A host with no driver has no GPUs, and no trouble."""
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        no_driver = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        if error.value in no_driver:
            return Host()
        return Host(trouble=_nvml_trouble(error))
    try:
        gpus, trouble = _list_nvml_gpus()
        return Host(tuple(gpus), _driver_folder(), trouble)
    except pynvml.NVMLError as error:
        return Host(trouble=_nvml_trouble(error))
    finally:
        with suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def _list_nvml_gpus() -> tuple[list[Gpu], Finding | None]:
    """Returns the GPUs that NVML can describe, and the trouble with the last GPU that it cannot.

    A GPU that has MIG instances is replaced by its instances.
    """
    gpus, trouble = [], None
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            gpu = _describe_gpu(index)
            gpus += _mig_instances(gpu) or [gpu]
        except pynvml.NVMLError as error:
            if error.value != pynvml.NVML_ERROR_NO_PERMISSION:  # somebody else's, on a cluster
                trouble = _nvml_trouble(error)
        except UnicodeDecodeError:  # as from drivers 555.85 and 555.99 under WSL
            message = f"NVML's description of GPU {index} is garbled."
            trouble = Finding("gpu-not-visible", message, "Update the NVIDIA driver.")
    return gpus, trouble


def visible(gpus: Sequence[Gpu], setting: str | None) -> list[Gpu]:
    """Returns the GPUs that `setting`, a value of CUDA_VISIBLE_DEVICES, allows.

    The setting names a GPU by its UUID, or by its index in nvidia-smi. None allows every GPU.
    """
    if setting is None:
        return list(gpus)
    # A lower index is valid even if NVML could not describe that GPU.
    highest_index = max((gpu.index for gpu in gpus), default=0)
    lower_indices = set(map(str, range(highest_index)))

    allowed: list[Gpu] = []
    for entry in setting.split(","):
        name = entry.strip()
        if not name:
            continue
        named_gpus = [gpu for gpu in gpus if _is_named(gpu, name)]
        if not named_gpus and name not in lower_indices:
            break  # CUDA reads no further than the first invalid name, such as -1
        allowed += named_gpus
    return [gpu for gpu in gpus if gpu in allowed]


def _is_named(gpu: Gpu, name: str) -> bool:
    """Returns True if `name`, one entry of CUDA_VISIBLE_DEVICES, selects the GPU or instance."""
    if name == str(gpu.index) or gpu.uuid.startswith(name):
        return True
    instance = gpu.instance
    if instance is None:
        return gpu.mig and name.startswith("MIG-")
    older_form = f"MIG-{instance.parent}/{instance.gpu_instance}/{instance.compute_instance}"
    return name == older_form or instance.parent.startswith(name)


def _mig_instances(gpu: Gpu) -> list[Gpu]:
    """Lists the MIG instances of the GPU that this user may use.

    A slot for an instance may be empty, or hold an instance that belongs to somebody else's job.
    """
    if not gpu.mig:
        return []
    parent = pynvml.nvmlDeviceGetHandleByIndex(gpu.index)
    instances = []
    for slot in range(pynvml.nvmlDeviceGetMaxMigDeviceCount(parent)):
        with suppress(pynvml.NVMLError_NotFound, pynvml.NVMLError_NoPermission):
            handle = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, slot)
            memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
            position = MigInstance(
                index=slot,
                gpu_instance=pynvml.nvmlDeviceGetGpuInstanceId(handle),
                compute_instance=pynvml.nvmlDeviceGetComputeInstanceId(handle),
                parent=gpu.uuid,
            )
            instance = replace(
                gpu,
                uuid=pynvml.nvmlDeviceGetUUID(handle),
                name=pynvml.nvmlDeviceGetName(handle),
                instance=position,
                total_memory=memory.total,
                free_memory=memory.free,
            )
            instances.append(instance)
    return instances


def _describe_gpu(index: int) -> Gpu:
    """Asks NVML about the GPU that has this index."""
    handle = pynvml.nvmlDeviceGetHandleByIndex(index)
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    mig_modes = _query_if_supported("nvmlDeviceGetMigMode", handle)  # the current and the pending
    in_mig_mode = isinstance(mig_modes, list) and mig_modes[0] == pynvml.NVML_DEVICE_MIG_ENABLE
    memory = compute_mode = None
    if not in_mig_mode:  # of a GPU that is split, these two are asked of each instance
        memory = _query_if_supported("nvmlDeviceGetMemoryInfo", handle)
        compute_mode = _query_if_supported("nvmlDeviceGetComputeMode", handle)
    device_minor = _query_if_supported("nvmlDeviceGetMinorNumber", handle)
    return Gpu(
        index=index,
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        arch=major * 10 + minor,
        driver=pynvml.nvmlSystemGetDriverVersion(),
        minor=device_minor if isinstance(device_minor, int) else None,
        total_memory=getattr(memory, "total", None),
        free_memory=getattr(memory, "free", None),
        exclusive=bool(compute_mode),
        mig=in_mig_mode,
        prohibited=compute_mode == pynvml.NVML_COMPUTEMODE_PROHIBITED,
    )


def _query_if_supported(function_name: str, handle: Any) -> object:
    """Calls a function of NVML for a device. Returns None if it is unsupported or not allowed."""
    try:
        return getattr(pynvml, function_name)(handle)
    except (
        pynvml.NVMLError_NotSupported,
        pynvml.NVMLError_FunctionNotFound,
        pynvml.NVMLError_NoPermission,
    ):
        return None


def _driver_folder() -> Path | None:
    """Returns the folder of the driver's libraries: that of the NVML which this process loaded."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "/libnvidia-ml.so" in line:
            return Path(line[line.index("/") :]).parent
    return None


def _nvml_trouble(error: pynvml.NVMLError) -> Finding:
    """Converts an error of NVML to a finding with a remedy."""
    if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
        return Finding(
            "driver-mismatch",
            "The NVIDIA kernel module and the driver's libraries are of different versions.",
            "Reboot the host, so that it loads the installed driver.",
        )
    return Finding("gpu-not-visible", f"NVML failed: {error}.", "Check that nvidia-smi works.")
