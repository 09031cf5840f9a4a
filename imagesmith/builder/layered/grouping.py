"""Chooses which wheels share a layer. Pure."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from imagesmith.builder.layered.files import folders_above
from imagesmith.builder.layered.wheel import InstalledFile
from imagesmith.model.errors import HostError
from imagesmith.oci.pieces import Piece

LARGE = 20_000_000  # a wheel of this many compressed bytes gets a layer of its own
MOST_LARGE = 20  # such layers in each part of an image: CUDA libraries, framework and extras
_MOST_IN_ONE_GROUP = 60_000_000  # bytes of small wheels; more are split into several groups
_SMALL_WHEEL_GROUPS = 4
# Parts of a source tree that wheels pack by mistake, and that no program uses. Two of vLLM's
# dependencies each have a build_backend.py.
_STRAY_FILE = re.compile(
    r"opt/venv/(lib/python3/site-packages/)?"
    r"((build_backend|setup|conftest)\.py|(tests?|docs?|examples?|benchmarks?)/.*|pyproject\.toml"
    r"|(README|LICEN[CS]E|NOTICE|COPYING|CHANGELOG|AUTHORS)(\.md|\.rst|\.txt)?)"
)


@dataclass(frozen=True)
class Wheel:
    """A wheel that is installed into a piece of a layer."""

    name: str
    piece: Piece
    files: Sequence[InstalledFile]


def require_no_conflicts(wheels: Sequence[Wheel]) -> None:
    """Raises if two wheels install different things at the same path.

    Wheels may share a file that is the same in both, as NVIDIA's do with `__init__.py`.
    """
    owners: dict[str, tuple[Wheel, InstalledFile]] = {}
    for wheel in wheels:
        for file in wheel.files:
            first_wheel, first_file = owners.setdefault(file.path, (wheel, file))
            differs = (first_file.size, first_file.crc) != (file.size, file.crc)
            if differs and not _STRAY_FILE.fullmatch(file.path):
                raise _conflict_error(first_wheel, wheel, file.path)

    for folder in folders_above(owners):
        if folder in owners:  # one wheel has a file where another has a folder
            inner_path = next(path for path in owners if path.startswith(f"{folder}/"))
            file_owner, _ = owners[folder]
            folder_owner, _ = owners[inner_path]
            raise _conflict_error(file_owner, folder_owner, folder)


def _conflict_error(first: Wheel, second: Wheel, path: str) -> HostError:
    """Returns the error for two wheels that install different content at `path`."""
    return HostError(
        f"{first.name} and {second.name} both install /{path}, with different contents.",
        "Leave one of them out, or pass --builder dockerfile, which lets one overwrite the other.",
        "file-conflict",
    )


def groups_of(wheels: Sequence[Wheel]) -> list[list[Wheel]]:
    """Splits wheels into groups, one for each layer. Large wheels come first, each alone.

    A small wheel's group depends on its name, so a change to that wheel changes only one group.
    """
    largest = sorted(wheels, key=lambda wheel: (-wheel.piece.size, wheel.name))[:MOST_LARGE]
    large_names = {wheel.name for wheel in largest if wheel.piece.size >= LARGE}
    groups = []
    small_wheels = []
    for wheel in sorted(wheels, key=lambda wheel: wheel.name):
        if wheel.name in large_names:
            groups.append([wheel])
        else:
            small_wheels.append(wheel)

    small_size = sum(wheel.piece.size for wheel in small_wheels)
    group_count = _SMALL_WHEEL_GROUPS if small_size > _MOST_IN_ONE_GROUP else 1
    small_groups: list[list[Wheel]] = [[] for _ in range(group_count)]
    for wheel in small_wheels:
        small_groups[zlib.crc32(wheel.name.encode()) % group_count].append(wheel)
    return groups + [group for group in small_groups if group]


def bytecode_groups(groups: Sequence[Sequence[Wheel]]) -> list[list[Wheel]]:
    """Regroups the bytecode of wheel groups into layers. Groups with no files are left out.

    The bytecode of all the wheels that have a layer of their own shares the first layer.
    """
    single_wheels: list[Wheel] = []
    regrouped = [single_wheels]
    for group in groups:
        if len(group) == 1:
            single_wheels.append(group[0])
        else:
            regrouped.append(list(group))
    return [group for group in regrouped if _has_files(group)]


def _has_files(group: Sequence[Wheel]) -> bool:
    """Returns True if any wheel of the group has a file."""
    return any(wheel.files for wheel in group)


def repeated_paths(group: Sequence[Wheel]) -> list[set[str]]:
    """Returns, for each wheel, its paths that an earlier wheel of the group has too.

    Engines refuse a layer that has a path twice.
    """
    seen: set[str] = set()
    repeated = []
    for wheel in group:
        paths = {file.path for file in wheel.files}
        repeated.append(paths & seen)
        seen |= paths
    return repeated
