"""Expands a matrix into cells and excluded cells."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.jetpack import JetPack
from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Exclusion, Matrix
from imagesmith.frameworks.recipe import Wheel
from imagesmith.model.cell import Axes
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.versions import AUTO, numbers, starts_with
from imagesmith.plan.base_image import BaseImage
from imagesmith.plan.cell import Cell, Excluded
from imagesmith.plan.planner import HostVersions, Planner

MAX_COMBINATIONS = 200_000

_BY_RULE = Finding("excluded", "An `exclude` rule of the matrix matches it.", "Remove the rule.")


@dataclass(frozen=True)
class Plan:
    matrix: Matrix
    base: BaseImage
    cells: tuple[Cell, ...]
    excluded: tuple[Excluded, ...]

    def only(self, globs: Sequence[str]) -> "Plan":
        if not globs:
            return self

        def chosen(axes: Axes) -> bool:
            pairs = itertools.product((axes.id, axes.image), globs)
            return any(itertools.starmap(fnmatchcase, pairs))

        return replace(
            self,
            cells=tuple(cell for cell in self.cells if chosen(cell.axes)),
            excluded=tuple(out for out in self.excluded if chosen(out.axes)),
        )


def make_plan(
    matrix: Matrix,
    base: BaseImage,
    wheels: Sequence[Wheel] | None = None,
    host_drivers: Mapping[int, str] | None = None,
    host_jetpack: JetPack | None = None,
    own: Extras | None = None,
) -> Plan:
    """What the host runs is preferred. `own` has the matrix's files, once they are read."""
    here = HostVersions(host_drivers or {}, host_jetpack)
    planner = Planner(matrix, base, wheels, here, own or Extras(matrix.pip))
    cells: dict[str, Cell] = {}
    excluded: dict[Axes, Excluded] = {}
    for wanted, jetpack in _combinations(matrix):
        planned = planner.plan(wanted, jetpack)
        axes = planned.axes
        if _is_ruled_out(matrix, axes):
            alternative = planned.alternative if isinstance(planned, Excluded) else None
            excluded[axes] = Excluded(axes, (_BY_RULE,), alternative)
        elif isinstance(planned, Excluded):
            excluded[axes] = planned
        else:
            cells[axes.id] = planned
    return Plan(matrix, base, tuple(cells.values()), tuple(excluded.values()))


def _combinations(matrix: Matrix) -> Iterator[tuple[Axes, str]]:
    """Each with the JetPack that it asks for."""
    each = [[(name, v) for v in versions] for name, versions in matrix.frameworks.items()]
    together = "frameworks" in matrix.combine
    count = math.prod(map(len, each)) if together else sum(map(len, each))
    count *= math.prod(map(len, (matrix.cuda, matrix.cudnn, matrix.python)))
    count *= sum(len(matrix.jetpack) if is_tegra(arch) else 1 for arch in matrix.arch)
    if count > MAX_COMBINATIONS:
        raise InputError(
            f"The matrix has {count:,} combinations; the limit is {MAX_COMBINATIONS:,}.",
            "Split it into several matrices.",
        )
    groups = list(itertools.product(*each)) if together else [(r,) for one in each for r in one]
    for arch in matrix.arch:
        # A Jetson has a base of its own, and so shares an image with no other GPU.
        kin = tuple(sorted({other for other in matrix.arch if is_tegra(other) == is_tegra(arch)}))
        archs = kin if "arch" in matrix.combine and len(kin) > 1 else ()
        jetpacks = matrix.jetpack if is_tegra(arch) else (AUTO,)
        axes = (groups, matrix.cuda, matrix.cudnn, matrix.python, jetpacks)
        for releases, cuda, cudnn, python, jetpack in itertools.product(*axes):
            yield Axes(releases, cuda, cudnn, python, arch, archs), jetpack


def _is_ruled_out(matrix: Matrix, axes: Axes) -> bool:
    if not matrix.exclude:
        return False
    rules = itertools.product(matrix.exclude, axes.releases)
    return any(_matches(rule, axes, *release) for rule, release in rules)


def _matches(rule: Exclusion, axes: Axes, framework: str, version: str) -> bool:
    versions = (
        (rule.cuda, axes.cuda),
        (rule.cudnn, axes.cudnn or ""),
        (rule.python, axes.python),
        (rule.framework_version, version),
    )
    return (
        (not rule.arch or axes.arch in rule.arch)
        and (not rule.framework or framework in rule.framework)
        and all(
            not prefixes or any(numbers(p) and starts_with(value, p) for p in prefixes)
            for prefixes, value in versions
        )
    )
