"""Divides a fleet's archs among the fewest images. Pure."""

from collections.abc import Callable, Iterator, Sequence

Group = tuple[int, ...]


def fewest_groups(archs: Sequence[int], can_share: Callable[[Group], bool]) -> list[Group]:
    """Divides the archs into the fewest groups for which `can_share` holds.

    An arch that fails the test even alone gets a group of its own. The search assumes that any
    part of a group that passes the test passes it too.
    """
    alone: list[Group] = []
    others = []
    for arch in sorted(archs):
        if can_share((arch,)):
            others.append(arch)
        else:
            alone.append((arch,))
    for most in range(1, len(others) + 1):
        for groups in _divisions(others, [], most, can_share):
            return sorted([*groups, *alone])
    return alone


def _divisions(
    archs: Sequence[int], groups: list[Group], most: int, can_share: Callable[[Group], bool]
) -> Iterator[list[Group]]:
    """Yields each way to add `archs` to `groups` that ends with at most `most` groups.

    Neighbouring archs are tried together first.
    """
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
