"""The engine's command line that starts an image with this host's GPUs."""

from collections.abc import Sequence

from imagesmith.engine.interface import SHARED_MEMORY, Engine
from imagesmith.gpu.access import GpuPassthrough
from imagesmith.gpu.discovery import Host
from imagesmith.gpu.passthrough import DRIVER_FOLDER, passthroughs
from imagesmith.model.errors import HostError
from imagesmith.oci.image import Image


def gpu_flags(
    engine: Engine, host: Host, image: Image | None, access: str, proven: str | None
) -> list[str]:
    """`proven` is a way that has worked before, which is tried first."""
    modes = [mode for mode in (*engine.gpu_modes(), "direct") if access in ("auto", mode)]
    for mode in sorted(modes, key=lambda mode: mode != proven):
        each = [next(passthroughs(gpu, [mode], host.driver_folder), None) for gpu in host.gpus]
        if ways := [way for way in each if way] if all(each) else []:
            return as_flags(
                ways,
                [gpu.uuid for gpu in host.gpus],
                image,
                engine.name != "docker",
                bool(host.l4t),
            )
    raise HostError(
        f"This host cannot hand a GPU to {engine.name} with --gpu-access {access}.",
        "Try another --gpu-access, or install the NVIDIA Container Toolkit.",
        "gpu-not-visible",
    )


def as_flags(
    ways: Sequence[GpuPassthrough],
    uuids: Sequence[str],
    image: Image | None,
    is_podman: bool,
    is_jetson: bool,
) -> list[str]:
    """`ways` has one handover for each GPU, all of one mode."""
    first, env = ways[0], dict(ways[0].env)
    flags = [f"--shm-size={SHARED_MEMORY}"]
    if env.get("NVIDIA_VISIBLE_DEVICES") in uuids:
        env["NVIDIA_VISIBLE_DEVICES"] = ",".join(uuids)
    env.pop("NVIDIA_DRIVER_CAPABILITIES", None)  # the image may want more than the suite does
    if first.gpu_request:
        flags.append(f'--gpus="device={",".join(uuids)}"')
    flags += [f"--runtime={first.runtime}"] if first.runtime else []
    if first.cdi_device and first.cdi_device.endswith("=all") and not is_jetson:
        env["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
    devices = [name for way in ways for name in (*way.devices, way.cdi_device) if name]
    flags += [f"--device={name}" for name in dict.fromkeys(devices)]
    flags += ["--security-opt=label=disable"] if devices and is_podman else []
    flags += [f"--group-add={group}" for group in sorted({g for way in ways for g in way.groups})]
    if first.mounts:
        mounts = dict(first.mounts)
        if libcuda := mounts.get(f"{DRIVER_FOLDER}/libcuda.so.1"):
            mounts.setdefault(f"{DRIVER_FOLDER}/libcuda.so", libcuda)
        flags += [f"--volume={path}:{to}:ro" for to, path in mounts.items()]
        for name in ("LD_LIBRARY_PATH", "LIBRARY_PATH"):
            env[name] = ":".join(
                filter(None, [image.env.get(name) if image else "", DRIVER_FOLDER])
            )
        env["TRITON_LIBCUDA_PATH"] = DRIVER_FOLDER
    return flags + [f"--env={name}={value}" for name, value in env.items()]
