"""Chooses among the wheels of one release, as an installer would. Pure."""

from collections.abc import Sequence
from functools import cache

from packaging import tags
from packaging.utils import BuildTag, parse_wheel_filename

from imagesmith.model.platform import Platform
from imagesmith.model.versions import numbers
from imagesmith.resolve.lockfile import LockedFile

_LEGACY_MANYLINUX = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}  # by glibc 2.N


def best_file(
    files: Sequence[LockedFile], python: str, glibc: str, platform: Platform
) -> LockedFile:
    """Returns the wheel that an installer would take: the one with the most exact tags."""
    if len(files) == 1:
        return files[0]
    positions = _tag_positions(python, glibc, platform)

    def preference(file: LockedFile) -> tuple[int, BuildTag]:
        """Returns a key that is highest for the best tag, and then for the latest build number."""
        _, _, build, wheel_tags = parse_wheel_filename(file.name)
        best_position = min(positions.get(tag, len(positions)) for tag in wheel_tags)
        return -best_position, build

    return max(files, key=preference)


@cache
def can_install(wheel_name: str, python: str, glibc: str, platform: Platform) -> bool:
    """Returns True if an image can install the wheel with this file name."""
    positions = _tag_positions(python, glibc, platform)
    return any(tag in positions for tag in parse_wheel_filename(wheel_name)[3])


@cache
def _tag_positions(python: str, glibc: str, platform: Platform) -> dict[tags.Tag, int]:
    """Numbers the wheel tags that an image can install. The most exact tag gets 0."""
    systems = []
    for glibc_minor in range(numbers(glibc)[1], 4, -1):
        systems.append(f"manylinux_2_{glibc_minor}")
        if glibc_minor in _LEGACY_MANYLINUX:
            systems.append(_LEGACY_MANYLINUX[glibc_minor])
    systems.append("linux")
    platforms = [f"{system}_{platform.machine}" for system in systems]

    version = numbers(python)[:2]
    interpreter = "cp{}{}".format(*version)
    abi = f"{interpreter}m" if version < (3, 8) else interpreter
    supported = list(tags.cpython_tags(version, [abi], platforms))
    supported += tags.compatible_tags(version, interpreter, platforms)
    return {tag: position for position, tag in enumerate(dict.fromkeys(supported))}
