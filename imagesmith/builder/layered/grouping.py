"""Chooses which wheels share a layer, and which of them gets a path that several have. Pure."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from imagesmith.builder.layered.files import folders_above
from imagesmith.builder.layered.wheel import InstalledFile
from imagesmith.model.errors import HostError
from imagesmith.oci.pieces import Piece

LARGE = 20_000_000  # a wheel of this many compressed bytes gets a layer of its own
MOST_LARGE = 20  # such layers in each part of an image: CUDA libraries, framework and extras
_MOST_IN_ONE_GROUP = 60_000_000  # bytes of small wheels; more are split into several groups
_SMALL_WHEEL_GROUPS = 4


@dataclass(frozen=True)
class Wheel:
    """A wheel that is installed into a piece of a layer, or one huge file of such a wheel."""

    name: str
    piece: Piece
    files: Sequence[InstalledFile]
    lost_paths: frozenset[str] = frozenset()  # that its layer leaves to another wheel


def require_no_file_at_a_folder(wheels: Sequence[Wheel]) -> None:
    """Raises if one wheel has a file where another has a folder. No installer can do that."""
    owners = {}
    for wheel in wheels:
        for file in wheel.files:
            owners[file.path] = wheel.name
    for folder in folders_above(owners):
        if folder in owners:
            inner_path = next(path for path in owners if path.startswith(f"{folder}/"))
            raise HostError(
                f"{owners[folder]} has a file at /{folder}, and {owners[inner_path]} a folder.",
                "Leave one of them out.",
                "file-conflict",
            )


def groups_of(wheels: Sequence[Wheel]) -> list[list[Wheel]]:
    """Splits wheels into groups, one for each layer. Large wheels come first, each alone.

    A small wheel's group depends on its name, so a change to that wheel changes only one group.
    """
    largest = sorted(wheels, key=lambda wheel: (-wheel.piece.size, wheel.name))[:MOST_LARGE]
    large_pieces = {wheel.piece for wheel in largest if wheel.piece.size >= LARGE}
    groups = []
    small_wheels = []
    for wheel in sorted(wheels, key=lambda wheel: wheel.name):
        if wheel.piece in large_pieces:
            groups.append([wheel])
        else:
            small_wheels.append(wheel)

    small_size = sum(wheel.piece.size for wheel in small_wheels)
    group_count = _SMALL_WHEEL_GROUPS if small_size > _MOST_IN_ONE_GROUP else 1
    small_groups: list[list[Wheel]] = [[] for _ in range(group_count)]
    for wheel in small_wheels:
        small_groups[zlib.crc32(wheel.name.encode()) % group_count].append(wheel)
    return _with_lost_paths(groups + [group for group in small_groups if group])


def bytecode_groups(
    groups: Sequence[Sequence[Wheel]], bytecode: Mapping[str, Wheel]
) -> list[list[Wheel]]:
    """Groups the wheels' bytecode, which is given by name, as the wheels are grouped in layers.

    The bytecode of all the wheels that have a layer of their own shares the first layer. Groups
    with no files are left out.
    """
    single_wheels: list[Wheel] = []
    regrouped = [single_wheels]
    remaining = dict(bytecode)  # a wheel's huge files have its name too
    for group in groups:
        members = [remaining.pop(wheel.name) for wheel in group if wheel.name in remaining]
        if len(group) == 1:
            single_wheels += members
        else:
            regrouped.append(members)
    return _with_lost_paths([group for group in regrouped if _has_files(group)])


def _has_files(group: Sequence[Wheel]) -> bool:
    """Returns True if any wheel of the group has a file."""
    return any(wheel.files for wheel in group)


def _rank(wheel: Wheel) -> tuple[int, str]:
    """Returns a key that is highest for the wheel that wins a path, as in `contested-files`.

    A variant adds a word to its package's name, as in onnxruntime-gpu and opencv-python-headless.
    """
    return wheel.name.count("-"), wheel.name


def _with_lost_paths(groups: Sequence[Sequence[Wheel]]) -> list[list[Wheel]]:
    """Returns the groups with the paths that each wheel must leave out, so that the winner shows.

    Engines refuse a layer that has a path twice. A file that a later layer covers can stay, so
    that its own layer is the same as in other images.
    """
    shown: dict[str, tuple[Wheel, InstalledFile]] = {}  # what the layers so far have at each path
    settled_groups = []
    for group in groups:
        in_layer: set[str] = set()
        lost: dict[Piece, set[str]] = {wheel.piece: set() for wheel in group}
        for wheel in sorted(group, key=_rank, reverse=True):
            for file in wheel.files:
                owner, owners_file = shown.setdefault(file.path, (wheel, file))
                differs = (owners_file.size, owners_file.crc) != (file.size, file.crc)
                is_outranked = owner is not wheel and _rank(owner) > _rank(wheel)
                if file.path in in_layer or (is_outranked and differs):
                    lost[wheel.piece].add(file.path)
                    continue
                in_layer.add(file.path)
                if not is_outranked:
                    shown[file.path] = wheel, file
        settled = [replace(wheel, lost_paths=frozenset(lost[wheel.piece])) for wheel in group]
        settled_groups.append(settled)
    return settled_groups
