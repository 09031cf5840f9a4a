"""The engine's command line that starts an image with this host's GPUs."""

from collections.abc import Mapping, Sequence

from imagesmith._util.text import last_lines
from imagesmith.compat.forward import takes_over
from imagesmith.engine.interface import SHARED_MEMORY, Engine, EngineError, Sandbox
from imagesmith.gpu.access import (
    CDI_KIND,
    GpuPassthrough,
    by_cdi,
    by_gpus_flag,
    by_nvidia_runtime,
)
from imagesmith.gpu.discovery import Gpu, Host
from imagesmith.gpu.passthrough import (
    DRIVER_FOLDER,
    passthroughs,
    variables_that_hide_others,
    with_compat_driver,
)
from imagesmith.model.driver_floor import CompatDriver
from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image

# The flags depend on these variables of an image, and on no others.
SEARCH_PATHS = ("LD_LIBRARY_PATH", "LIBRARY_PATH")


def start_of_command(program: str, tty: bool) -> list[str]:
    """Returns the words of the engine's command line that come before the GPU's flags."""
    words = [program, "run", "--rm", "--interactive"]
    if tty:
        words.append("--tty")
    return words


def gpu_flags(
    engine: Engine,
    host: Host,
    image: Image | None,
    access: str,
    proven: str | None,
    compat: CompatDriver | None = None,
) -> list[str]:
    """Returns the flags for the engine's `run` that give a container all of the host's GPUs.

    `access` is the value of --gpu-access. `proven` is a mode of access that has worked before,
    which is tried first. `compat` is the image's own libcuda. Raises a HostError if no mode works.
    """
    gpus = [gpu for gpu in host.gpus if not gpu.lacks_an_instance]
    refusal = ""
    for mode in _modes_to_try(engine, access, proven):
        handovers: list[GpuPassthrough] = []
        for gpu in gpus:
            handovers += passthroughs(gpu, [mode], host.driver_folder, True, engine.cdi_folders())
        if not handovers or len(handovers) < len(gpus):
            continue
        if mode == "cdi" and image:
            refusal = _cdi_error(engine, image, handovers[0])
            if refusal:
                continue
        if mode == "direct" and _takes_over_all(compat, gpus):
            image_env = image.env if image else {}
            handovers = [with_compat_driver(handover, image_env) for handover in handovers]
        return as_flags(handovers, gpus, image, engine.name != "docker")
    message = f"This host cannot give a GPU to {engine.name} with --gpu-access {access}."
    raise HostError(
        f"{message} {refusal}".strip(),
        "Try another --gpu-access, or install the NVIDIA Container Toolkit.",
        "gpu-not-visible",
    )


def flags_for_any_host(is_podman: bool, is_jetson: bool, proven: str | None) -> list[str]:
    """Returns the flags that give a container all GPUs of a host that has NVIDIA's toolkit.

    `proven` is a mode of access that has worked before. The mode `direct` needs the host's own
    files, so another mode takes its place.
    """
    if is_podman or proven == "cdi":
        handover = by_cdi(f"{CDI_KIND}=all")
    elif is_jetson or proven == "runtime":
        handover = by_nvidia_runtime("all")
    else:
        handover = by_gpus_flag("all")
    return as_flags([handover], (), None, is_podman)


def as_flags(
    handovers: Sequence[GpuPassthrough],
    gpus: Sequence[Gpu],
    image: Image | None,
    is_podman: bool,
) -> list[str]:
    """Joins the handovers of several GPUs, all of one mode, into flags for the engine's `run`.

    With no `gpus`, the container gets every GPU of its host.
    """
    first = handovers[0]
    uuids = [gpu.uuid for gpu in gpus]
    flags = [f"--shm-size={SHARED_MEMORY}"]
    if first.gpu_request and uuids:
        flags.append(f'--gpus="device={",".join(uuids)}"')
    elif first.gpu_request:
        flags.append("--gpus=all")
    if first.runtime:
        flags.append(f"--runtime={first.runtime}")
    flags += _device_flags(handovers, is_podman)
    flags += _driver_mount_flags(first)
    image_env = image.env if image else {}
    for name, value in _variables(first, gpus, image_env).items():
        flags.append(f"--env={name}={value}")
    return flags


def _modes_to_try(engine: Engine, access: str, proven: str | None) -> list[str]:
    """Lists the engine's modes of GPU access that `access` allows, with the proven mode first."""
    modes = [mode for mode in (*engine.gpu_modes(), "direct") if access in ("auto", mode)]
    return sorted(modes, key=lambda mode: mode != proven)


def _takes_over_all(compat: CompatDriver | None, gpus: Sequence[Gpu]) -> bool:
    """Returns True if the image's own libcuda is used in place of the host's on every GPU."""
    return all(takes_over(compat, gpu.driver, gpu.arch, gpu.name) for gpu in gpus)


def _cdi_error(engine: Engine, image: Image, handover: GpuPassthrough) -> str:
    """Starts a trial container with a CDI device, and returns the engine's error about CDI, or ''.

    A CDI spec may be in a version that the engine cannot parse, and only a start shows that.
    """
    try:
        output = "".join(engine.output_of(Sandbox(image.id, ["true"], gpu=handover)))
    except EngineError as error:
        output = str(error)
    if "CDI" in output:
        return last_lines(output, 1)
    return ""


def _device_flags(handovers: Sequence[GpuPassthrough], is_podman: bool) -> list[str]:
    """Returns the flags that pass the GPUs' devices through, and that let the user open them."""
    devices: list[str] = []
    groups: set[str] = set()
    for handover in handovers:
        devices += handover.devices
        if handover.cdi_device:
            devices.append(handover.cdi_device)
        groups.update(handover.groups)
    flags = [f"--device={device}" for device in dict.fromkeys(devices)]
    if devices and is_podman:
        flags.append("--security-opt=label=disable")
    flags += [f"--group-add={group}" for group in sorted(groups)]
    return flags


def _driver_mount_flags(handover: GpuPassthrough) -> list[str]:
    """Returns the flags that mount the host's driver files read-only, also as libcuda.so."""
    mounts = dict(handover.mounts)
    libcuda = mounts.get(f"{DRIVER_FOLDER}/libcuda.so.1")
    if libcuda:
        mounts.setdefault(f"{DRIVER_FOLDER}/libcuda.so", libcuda)
    return [f"--volume={source}:{target}:ro" for target, source in mounts.items()]


def _variables(
    handover: GpuPassthrough, gpus: Sequence[Gpu], image_env: Mapping[str, str]
) -> dict[str, str]:
    """Returns the variables that show the container all the GPUs, and any mounted driver files."""
    env = dict(handover.env)
    uuids = [gpu.uuid for gpu in gpus]
    if env.get("NVIDIA_VISIBLE_DEVICES") in uuids:
        env["NVIDIA_VISIBLE_DEVICES"] = ",".join(uuids)
    env.pop("NVIDIA_DRIVER_CAPABILITIES", None)  # the image may want more than the suite does
    if gpus:
        env |= variables_that_hide_others(handover, gpus)
    if handover.mounts:
        for name in SEARCH_PATHS:
            search_path = env.get(name) or image_env.get(name)
            env[name] = ":".join(filter(None, [search_path, DRIVER_FOLDER]))
        env["TRITON_LIBCUDA_PATH"] = DRIVER_FOLDER
    return env
