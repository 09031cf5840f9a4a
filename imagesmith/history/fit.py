"""Which newer releases are worth a look, and which GPUs each would lose. Pure."""

from collections.abc import Iterable, Sequence

from packaging.version import Version

from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.resolve.cell import Cell, Plan


def newer_than(current: str, releases: Iterable[str], every: bool) -> list[str]:
    """Returns the releases newer than `current`, the newest first.

    Unless `every` is set, only the last release of each series is returned.
    """
    newer = [release for release in releases if Version(release) > Version(current)]
    newer.sort(key=Version)
    if not every:
        last_by_series = {_series(Version(release)): release for release in newer}
        newer = list(last_by_series.values())
    return newer[::-1]


def _series(version: Version) -> tuple[int, ...]:
    """Returns the first two numbers of a version, or three for a version such as 0.0.31."""
    if version.release[:2] == (0, 0):
        return version.release[:3]
    return version.release[:2]


def losses(today: Plan, trial: Plan) -> dict[int, Sequence[Finding]]:
    """Returns the archs on which a framework works today but not in the trial, with the reasons."""
    obstacles_today = _obstacles(today)
    lost = {}
    for (framework, arch), reasons in _obstacles(trial).items():
        works_today = (framework, arch) in obstacles_today and not obstacles_today[framework, arch]
        if reasons and works_today:
            lost[arch] = reasons
    return lost


def new_doubts(today: Plan, trial: Plan) -> list[Finding]:
    """Returns what is unconfirmed in the trial, apart from unread wheels that it leaves alone."""
    unread_today: set[str] = set()
    for doubt in _doubts(today):
        unread_today.update(doubt.subject.split())
    doubts = []
    for doubt in _doubts(trial):
        unread = set(doubt.subject.split())
        if not (unread and unread <= unread_today):
            doubts.append(doubt)
    return doubts


def _doubts(plan: Plan) -> list[Finding]:
    """Lists the warnings that something in a plan is unconfirmed."""
    doubts = []
    for cell in plan.cells:
        doubts += [warning for warning in cell.warnings if warning.code == "unknown"]
    return doubts


def served(plan: Plan) -> set[int]:
    """Returns the archs for which the plan has an image that is likely to work."""
    return {arch for (_, arch), reasons in _obstacles(plan).items() if not reasons}


def _obstacles(plan: Plan) -> dict[tuple[str, int], Sequence[Finding]]:
    """Returns, by framework and arch, why no image is likely to work. Empty if any image is."""
    obstacles: dict[tuple[str, int], Sequence[Finding]] = {}
    for excluded in plan.excluded:
        obstacles[_framework_and_arch(excluded.axes, plan)] = excluded.reasons
    for cell in plan.cells:
        key = _framework_and_arch(cell.axes, plan)
        has_working_image = key in obstacles and not obstacles[key]
        if not has_working_image:
            obstacles[key] = _cell_obstacles(cell)
    return obstacles


def _framework_and_arch(axes: Axes, plan: Plan) -> tuple[str, int]:
    """Returns a cell's framework and arch. The framework is '' if the matrix names none."""
    if plan.matrix.frameworks:
        return axes.framework, axes.arch
    return "", axes.arch


def _cell_obstacles(cell: Cell) -> list[Finding]:
    """Returns why the cell's image is not likely to work, with its known bugs."""
    if cell.unresolved:
        return [cell.unresolved.finding]
    bugs = [warning for warning in cell.warnings if warning.code == "known-bug"]
    other_archs = {f"sm_{arch}" for arch in cell.axes.image_archs if arch != cell.axes.arch}
    on_its_arch = [finding for finding in cell.obstacles if finding.subject not in other_archs]
    return [*on_its_arch, *bugs]
