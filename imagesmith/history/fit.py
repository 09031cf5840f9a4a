"""Which newer releases are worth a look, and which GPUs each would lose. Pure."""

from collections.abc import Iterable, Sequence

from packaging.version import Version

from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.resolve.cell import Plan


def newer_than(current: str, releases: Iterable[str], every: bool) -> list[str]:
    """The newest comes first. Unless `every` one is wanted, it has the last of each series."""
    newer = sorted((each for each in releases if Version(each) > Version(current)), key=Version)
    if every:
        return newer[::-1]
    by_series = {_series(Version(each)): each for each in newer}
    return list(by_series.values())[::-1]


def _series(version: Version) -> tuple[int, ...]:
    """Where the first numbers are zero, as in 0.0.31, a later one marks a series."""
    return version.release[: 3 if version.release[:2] == (0, 0) else 2]


def losses(today: Plan, trial: Plan) -> dict[int, Sequence[Finding]]:
    """Returns the archs on which a framework works today and would not, each with the reasons."""
    before = _obstacles(today)
    return {
        arch: reasons
        for (framework, arch), reasons in _obstacles(trial).items()
        if reasons and not before.get((framework, arch), True)
    }


def served(plan: Plan) -> set[int]:
    return {arch for (_, arch), reasons in _obstacles(plan).items() if not reasons}


def _obstacles(plan: Plan) -> dict[tuple[str, int], Sequence[Finding]]:
    """For each framework and arch, why it gets no image that is likely to work."""

    def key(axes: Axes) -> tuple[str, int]:
        return axes.framework if plan.matrix.frameworks else "", axes.arch

    found: dict[tuple[str, int], Sequence[Finding]] = {}
    for out in plan.excluded:
        found[key(out.axes)] = out.reasons
    for cell in plan.cells:
        bugs = [each for each in cell.warnings if each.code == "known-bug"]
        own = [cell.unresolved.finding] if cell.unresolved else [*cell.obstacles, *bugs]
        if found.get(key(cell.axes), True):
            found[key(cell.axes)] = own
    return found
