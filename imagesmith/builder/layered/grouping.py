"""Which file of a package is installed, and which wheels share a layer. Pure."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from packaging import tags
from packaging.utils import parse_wheel_filename

from imagesmith.builder.layered.files import folders_above
from imagesmith.builder.layered.wheel import InstalledFile
from imagesmith.model.errors import HostError
from imagesmith.model.platform import Platform
from imagesmith.model.versions import numbers
from imagesmith.oci.pieces import Piece
from imagesmith.resolve.lockfile import LockedFile, Package

LARGE = 20_000_000  # compressed bytes, from which a wheel is a layer of its own
MOST_LARGE = 20  # of those in one part of an image: its CUDA libraries, its framework, its extras
_SPLIT_FROM, _GROUPS = 60_000_000, 4
_OLD_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
# Parts of a source tree that wheels pack by mistake, and that no program uses. Two of vLLM's
# dependencies each have a build_backend.py.
_STRAY = re.compile(
    r"opt/venv/(lib/python3/site-packages/)?"
    r"((build_backend|setup|conftest)\.py|(tests?|docs?|examples?|benchmarks?)/.*|pyproject\.toml"
    r"|(README|LICEN[CS]E|NOTICE|COPYING|CHANGELOG|AUTHORS)(\.md|\.rst|\.txt)?)"
)


@dataclass(frozen=True)
class Wheel:
    """An installed wheel."""

    name: str
    piece: Piece
    files: Sequence[InstalledFile]


def best_file(package: Package, python: str, glibc: str, platform: Platform) -> LockedFile:
    """A lock has every wheel that fits. An installer takes the one with the most exact tags."""
    if len(package.files) == 1:
        return package.files[0]
    systems: list[str] = []
    for minor in range(numbers(glibc)[1], 4, -1):
        systems += filter(None, [f"manylinux_2_{minor}", _OLD_NAMES.get(minor)])
    platforms = [f"{system}_{platform.machine}" for system in [*systems, "linux"]]
    version = numbers(python)[:2]
    name = "cp{}{}".format(*version)
    fitting = [
        *tags.cpython_tags(version, [f"{name}m" if version < (3, 8) else name], platforms),
        *tags.compatible_tags(version, name, platforms),
    ]
    ranks = {tag: -rank for rank, tag in reversed(list(enumerate(fitting)))}

    def merit(file: LockedFile) -> tuple[int, tuple[object, ...]]:
        _, _, build, own = parse_wheel_filename(file.name)
        return max(ranks.get(tag, -len(fitting)) for tag in own), build

    return max(package.files, key=merit)


def require_one_owner(wheels: Sequence[Wheel]) -> None:
    """Wheels may share a file that is the same in each, as NVIDIA's do with `__init__.py`."""
    owners: dict[str, tuple[Wheel, InstalledFile]] = {}
    for wheel in wheels:
        for file in wheel.files:
            first, known = owners.setdefault(file.path, (wheel, file))
            if (known.size, known.crc) != (file.size, file.crc) and not _STRAY.fullmatch(file.path):
                raise _conflict(first, wheel, file.path)
    for folder in folders_above(owners):
        if folder in owners:
            inner = next(path for path in owners if path.startswith(f"{folder}/"))
            raise _conflict(owners[folder][0], owners[inner][0], folder)


def _conflict(first: Wheel, second: Wheel, path: str) -> HostError:
    return HostError(
        f"{first.name} and {second.name} both install /{path}, with different contents.",
        "Leave one of them out, or pass --builder dockerfile, which lets one overwrite the other.",
        "file-conflict",
    )


def groups_of(wheels: Sequence[Wheel]) -> list[list[Wheel]]:
    """Large wheels come first, each alone. A change to one small wheel changes one group."""
    by_size = sorted(wheels, key=lambda wheel: (-wheel.piece.size, wheel.name))
    large = {wheel.name for wheel in by_size[:MOST_LARGE] if wheel.piece.size >= LARGE}
    by_name = sorted(wheels, key=lambda wheel: wheel.name)
    small = [wheel for wheel in by_name if wheel.name not in large]
    count = _GROUPS if sum(wheel.piece.size for wheel in small) > _SPLIT_FROM else 1
    groups: dict[int, list[Wheel]] = {}
    for wheel in small:
        groups.setdefault(zlib.crc32(wheel.name.encode()) % count, []).append(wheel)
    alone = [[wheel] for wheel in by_name if wheel.name in large]
    return alone + [groups[number] for number in sorted(groups)]


def bytecode_groups(groups: Sequence[Sequence[Wheel]]) -> list[list[Wheel]]:
    """The bytecode of all the wheels that have a layer of their own goes into one."""
    alone = [group[0] for group in groups if len(group) == 1]
    found = [alone, *(list(group) for group in groups if len(group) > 1)]
    return [group for group in found if any(each.files for each in group)]


def repeated_paths(group: Sequence[Wheel]) -> list[set[str]]:
    """For each wheel, the paths that an earlier one has too. Engines refuse a path twice."""
    seen: set[str] = set()
    found = []
    for wheel in group:
        paths = {file.path for file in wheel.files}
        found.append(paths & seen)
        seen |= paths
    return found
