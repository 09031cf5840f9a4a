"""Puts conda packages into a wheelhouse, with a list that stands in for their channels."""

from collections.abc import Iterator
from pathlib import Path

from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.platform import Platform
from imagesmith.resolve.cell import Environment
from imagesmith.resolve.fetch import download, is_intact
from imagesmith.resolve.lockfile import CondaEnvironment, Lock, read_lock, write_lock
from imagesmith.resolve.wheelhouse import CONDA_LIST


def lock_in(wheelhouse: Path) -> Lock:
    """Returns the conda environments that a wheelhouse holds, and their installer, as a lock."""
    return read_lock(wheelhouse / CONDA_LIST)


def installer_in(wheelhouse: Path, platform: Platform) -> CondaEnvironment:
    """Returns the locked micromamba that a wheelhouse holds."""
    installer = lock_in(wheelhouse).conda.get(platform.conda)
    if installer is None:
        message = f"The wheelhouse {wheelhouse} has no conda packages for {platform}."
        raise UnsatisfiableError(message, "Fill it with `imagesmith wheelhouse`.")
    return installer


def fill_with_environment(
    folder: Path, environment: Environment, installer: CondaEnvironment, platform: Platform
) -> Iterator[str]:
    """Downloads the packages that `folder` lacks, and yields each name as it starts."""
    channels = environment.channels
    for package in (*environment.locked.packages, *installer.packages):
        if not is_intact(folder / package.name, package.sha256):
            yield package.name
            address = channels.address_of(package.channel, package.subdir, package.name)
            download(address, folder / package.name, package.sha256, channels.network)
    stored = lock_in(folder)
    stored.environments[f"{environment.locked.asked[:12]} {environment.key}"] = environment.locked
    stored.conda[platform.conda] = installer
    write_lock(folder / CONDA_LIST, stored)
