"""Expands a matrix into cells and excluded cells."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.jetpack import JetPack
from imagesmith.compat.toolkits import driver_predates
from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Exclusion, Matrix
from imagesmith.config.packages import Packages
from imagesmith.config.values import PLACEHOLDER
from imagesmith.frameworks.recipe import Wheel
from imagesmith.model.cell import Axes
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import AUTO, LATEST, numbers, series, starts_with
from imagesmith.plan.base_image import BaseImage, assume_base
from imagesmith.plan.grouping import Group, fewest_groups
from imagesmith.resolve.candidates.own_dockerfile import filled, plan_dockerfile, values_of
from imagesmith.resolve.candidates.planner import HostVersions, Planner
from imagesmith.resolve.cell import Cell, Excluded, Plan

MAX_COMBINATIONS = 200_000

_BY_RULE = Finding("excluded", "An `exclude` rule of the matrix matches it.", "Remove the rule.")


Refine = Callable[[Planner, Axes, Cell | Excluded], Cell | Excluded]


def make_plan(
    matrix: Matrix,
    base: BaseImage,
    wheels: Sequence[Wheel] | None = None,
    host_drivers: Mapping[int, str] | None = None,
    host_jetpack: JetPack | None = None,
    own: Extras | None = None,
    refine: Refine | None = None,
    find_base: Callable[[str], BaseImage] | None = None,
) -> Plan:
    """What the host runs is preferred. `own` has the matrix's files, once they are read.

    `refine` corrects a cell by what the index says of its packages. `find_base` looks up each base
    that a name with placeholders gives.
    """
    here, extras = (
        HostVersions(host_drivers or {}, host_jetpack),
        own or Extras(Packages(matrix.pip)),
    )
    has_placeholders = bool(PLACEHOLDER.search(matrix.base or ""))

    @cache
    def planner_on(name: str | None) -> Planner:
        if not (name and has_placeholders):
            return Planner(matrix, base, wheels, here, extras)
        found = find_base(name) if find_base else assume_base(name, base.platform)
        return Planner(matrix.model_copy(update={"base": name}), found, wheels, here, extras)

    def plan(typed: Axes, jetpack: str) -> Cell | Excluded:
        if base.platform != AMD64 and not is_tegra(typed.arch):
            typed = replace(typed, variant=base.platform.name)
        if extras.dockerfile:
            return plan_dockerfile(typed, matrix, extras, extras.dockerfile)
        name = matrix.base
        if name and has_placeholders:
            name = filled(name, values_of(typed), matrix.place_of("base"))
        planner = planner_on(name)
        wanted = replace(typed, cuda=series(typed.cuda)) if typed.cuda.count(".") > 1 else typed
        planned = planner.plan(wanted, jetpack)
        planned = refine(planner, wanted, planned) if refine else planned
        if has_placeholders and isinstance(planned, Cell):
            return replace(planned, base=planned.base or planner.base)
        return planned

    cells: dict[str, Cell] = {}
    excluded: dict[Axes, Excluded] = {}
    shared = _Sharing(matrix, plan)
    for typed, jetpack in _combinations(matrix):
        archs = shared.archs_with(typed, jetpack)
        planned = plan(replace(typed, archs=archs) if archs else typed, jetpack)
        axes = planned.axes
        if _is_ruled_out(matrix, typed, axes):
            alternative = planned.alternative if isinstance(planned, Excluded) else None
            excluded[axes] = Excluded(axes, (_BY_RULE,), alternative)
        elif isinstance(planned, Excluded):
            excluded[axes] = planned
        else:
            cells[axes.id] = planned
    for out in excluded.values():  # `latest` and a number may both have led to it
        if out.reasons == (_BY_RULE,):
            cells.pop(out.axes.id, None)
    return Plan(matrix, base, tuple(cells.values()), tuple(excluded.values()))


class _Sharing:
    """Says which GPUs share an image."""

    def __init__(self, matrix: Matrix, plan: Callable[[Axes, str], Cell | Excluded]) -> None:
        self._matrix, self._plan = matrix, plan
        self._fewest = cache(self._divide)
        drivers = matrix.drivers
        # A GPU that its driver does not know is excluded by itself, and takes no other with it.
        self._able = sorted(a for a in matrix.arch if not driver_predates(a, drivers.get(a)))

    def archs_with(self, typed: Axes, jetpack: str) -> Group:
        """Returns none for an arch that has an image to itself."""
        combine = self._matrix.combine
        if not ("arch" in combine or "fewest" in combine) or typed.arch not in self._able:
            return ()
        # A Jetson has a base of its own, and so shares an image with no other GPU.
        group = tuple(arch for arch in self._able if is_tegra(arch) == is_tegra(typed.arch))
        if "fewest" in combine:
            groups = self._fewest(replace(typed, arch=0), jetpack, group)
            group = next(each for each in groups if typed.arch in each)
        return group if len(group) > 1 else ()

    def _divide(self, typed: Axes, jetpack: str, archs: Group) -> list[Group]:
        @cache
        def can_share(group: Group) -> bool:
            wanted = replace(typed, arch=group[0], archs=group if len(group) > 1 else ())
            planned = self._plan(wanted, jetpack)
            if isinstance(planned, Excluded) or planned.obstacles:
                return False
            return not any(
                _is_ruled_out(self._matrix, typed, replace(planned.axes, arch=a)) for a in group
            )

        return fewest_groups(archs, can_share)


def _combinations(matrix: Matrix) -> Iterator[tuple[Axes, str]]:
    """Each with the JetPack that it asks for."""
    each = [[(name, v) for v in versions] for name, versions in matrix.frameworks.items()]
    together = "frameworks" in matrix.combine or not each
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
        jetpacks = matrix.jetpack if is_tegra(arch) else (AUTO,)
        axes = (groups, matrix.cuda, matrix.cudnn, matrix.python, jetpacks)
        for releases, cuda, cudnn, python, jetpack in itertools.product(*axes):
            yield Axes(releases, cuda, cudnn, python, arch), jetpack


def _is_ruled_out(matrix: Matrix, typed: Axes, axes: Axes) -> bool:
    """`typed` has what the matrix asked for, such as `latest`, and `axes` what that became."""
    if not matrix.exclude:
        return False
    rules = itertools.product(matrix.exclude, axes.releases or [("", "")])
    return any(_matches(rule, typed, axes, *release) for rule, release in rules)


def _matches(rule: Exclusion, typed: Axes, axes: Axes, framework: str, version: str) -> bool:
    if rule.arch and axes.arch not in rule.arch:
        return False
    if rule.framework and framework not in rule.framework:
        return False
    for listed, asked, chosen in (
        (rule.cuda, typed.cuda, axes.cuda),
        (rule.cudnn, typed.cudnn, axes.cudnn or ""),
        (rule.python, typed.python, axes.python),
        (rule.framework_version, dict(typed.releases).get(framework), version),
    ):
        by_word = asked in (AUTO, LATEST) and asked in listed
        by_number = any(numbers(prefix) and starts_with(chosen, prefix) for prefix in listed)
        if listed and not (by_word or by_number):
            return False
    return True
