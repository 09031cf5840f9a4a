"""Divides a fleet's archs among the fewest images. Pure."""

from collections.abc import Callable, Iterator, Sequence

Group = tuple[int, ...]


def fewest_groups(archs: Sequence[int], can_share: Callable[[Group], bool]) -> list[Group]:
    """Takes it that any part of a group that can share an image can share one too."""
    ordered = sorted(archs)
    alone: list[Group] = [(arch,) for arch in ordered if not can_share((arch,))]
    others = [arch for arch in ordered if (arch,) not in alone]
    for most in range(1, len(others) + 1):
        for groups in _divisions(others, [], most, can_share):
            return sorted([*groups, *alone])
    return alone


def _divisions(
    archs: Sequence[int], groups: list[Group], most: int, can_share: Callable[[Group], bool]
) -> Iterator[list[Group]]:
    """Yields each way to add `archs` to `groups`. Neighbours are tried together first."""
    if not archs:
        yield groups
        return
    first, *rest = archs
    for index in reversed(range(len(groups))):
        larger = (*groups[index], first)
        if can_share(larger):
            changed = [*groups[:index], larger, *groups[index + 1 :]]
            yield from _divisions(rest, changed, most, can_share)
    if len(groups) < most:
        yield from _divisions(rest, [*groups, (first,)], most, can_share)
