"""Reads the GPUs that `arch` and `fleet` name, which several commands take."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from imagesmith._util.text import some
from imagesmith.compat.archs import is_tegra
from imagesmith.config.flags import read_gpus
from imagesmith.model.errors import InputError
from imagesmith.model.fleet import FleetGpu, NodeGroup, distinct_gpus, node_names
from imagesmith.model.platform import AMD64, ARM64, Platform, host_platform
from imagesmith.model.progress import Progress
from imagesmith.model.versions import numbers


def named_gpus(arch: Sequence[str], fleet: Path | None, progress: Progress) -> tuple[FleetGpu, ...]:
    """Returns the GPUs in the fleet's file, and then the GPUs that `arch` adds, each once."""
    groups = node_groups(fleet)
    arm_nodes = node_names(group for group in groups if _needed_platform(group) == ARM64)
    if arm_nodes:
        progress.notice(f"These nodes need images for --platform {ARM64}: {some(arm_nodes)}.")
    return _gpus_of(groups, arch)


def gpus_on_one_platform(
    arch: Sequence[str], fleet: Path | None, platform: Platform | None, progress: Progress
) -> tuple[tuple[FleetGpu, ...], Platform | None]:
    """Returns the named GPUs that one platform's images can serve, and that platform.

    If the user has chosen no platform, it is this host's, unless no node in the fleet has that.
    It is None if nothing decides it. A notice names the nodes of the other platform.
    """
    groups = node_groups(fleet)
    needed = set(map(_needed_platform, groups))
    if not needed & {AMD64, ARM64}:
        return _gpus_of(groups, arch), platform
    if platform is None:
        platform = host_platform()
        if needed == {_other_platform(platform)}:
            platform = _other_platform(platform)
    other = _other_platform(platform)
    served = [group for group in groups if _needed_platform(group) != other]
    left_out = node_names(group for group in groups if _needed_platform(group) == other)
    if not (served or arch):
        message = f"Every node in {fleet} is {other}, and the images would be for {platform}."
        raise InputError(message, f"Give --platform {other}.")
    if left_out:
        progress.notice(
            f"These images are for {platform}, so they leave out {some(left_out)}. "
            f"Those nodes need a build with --fleet {fleet} --platform {other}."
        )
    return _gpus_of(served, arch), platform


def node_groups(path: Path | None) -> Sequence[NodeGroup]:
    """Returns the nodes in a fleet's file, if there is one. Refuses nodes with an unknown GPU."""
    if path is None:
        return ()
    from imagesmith.config.fleet_file import read_fleet  # slow to import

    fleet = read_fleet(path)
    if fleet.unread:
        problem = fleet.unread[0].problem
        raise InputError(f"{path}: {problem.message}", problem.remedy)
    return fleet.groups


def _gpus_of(groups: Iterable[NodeGroup], arch: Sequence[str]) -> tuple[FleetGpu, ...]:
    """Returns the nodes' GPUs by arch and driver, and then those that `arch` adds, each once."""
    gpus = [group.gpu for group in groups]
    gpus.sort(key=lambda gpu: (gpu.arch, numbers(gpu.driver or "")))
    return distinct_gpus([*gpus, *read_gpus(arch)])


def _needed_platform(group: NodeGroup) -> Platform | None:
    """Returns the platform that a plan must have for these nodes. Any plan can serve a Jetson."""
    return None if is_tegra(group.gpu.arch) else group.platform


def _other_platform(platform: Platform) -> Platform:
    """Returns arm64 for amd64, and amd64 for arm64."""
    return ARM64 if platform == AMD64 else AMD64
