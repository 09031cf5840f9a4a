"""Resolves a matrix in one pass: each of its cells gets its versions, and then its pins."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING

from imagesmith.config.extras import Extras
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import Packages
from imagesmith.config.values import PLACEHOLDER
from imagesmith.frameworks.recipe import Wheel
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.platform import Platform
from imagesmith.model.versions import series
from imagesmith.plan.base_image import BaseImage, assume_base
from imagesmith.plan.expand import Combination, expand, is_ruled_out
from imagesmith.plan.grouping import Group, fewest_groups
from imagesmith.resolve.candidates.offer import is_unlisted
from imagesmith.resolve.candidates.own_dockerfile import (
    dockerfile_cell,
    fill_placeholders,
    placeholder_values,
)
from imagesmith.resolve.candidates.planner import HostVersions, Planner
from imagesmith.resolve.cell import Cell, Excluded, Plan

if TYPE_CHECKING:  # slow to import, and a plain plan asks no index
    from imagesmith.resolve.conda.cells import CondaCells
    from imagesmith.resolve.lookup import Lookup

_BY_RULE = Finding("excluded", "An `exclude` rule of the matrix matches it.", "Remove the rule.")


@dataclass(frozen=True)
class Request:
    """A matrix, with all that is known of its files, its bases and this host."""

    matrix: Matrix
    base: BaseImage
    extras: Extras
    wheels: Sequence[Wheel] | None = None  # those of the wheelhouse, if the build is offline
    host: HostVersions = field(default_factory=HostVersions)
    # If the base's name has placeholders, the bases that it stands for, by name.
    filled_bases: Mapping[str, BaseImage] = field(default_factory=dict)

    @property
    def may_need_an_index(self) -> bool:
        """Returns False if the tables alone choose every version of every cell."""
        if self.extras.dockerfile:
            return False
        packages = self.extras.packages
        if self.wheels is not None or packages.conda or not packages.is_empty:
            return True
        for framework, versions in self.matrix.frameworks.items():
            if any(is_unlisted(framework, version) for version in versions):
                return True
        return False


class Resolver:
    """Turns a request into a plan. Without a lookup, it goes by the tables and the files alone."""

    def __init__(
        self, request: Request, lookup: "Lookup | None" = None, conda: "CondaCells | None" = None
    ) -> None:
        self._conda = conda
        self._request = request
        self._matrix = request.matrix
        self._lookup = lookup
        self._has_placeholders = bool(PLACEHOLDER.search(request.matrix.base or ""))
        self._planner_on = cache(self._make_planner)
        self._groups = cache(self._divide)

    def choose_versions(self) -> Plan:
        """Returns every cell of the matrix with its versions, and the excluded cells."""
        cells: dict[str, Cell] = {}
        excluded: dict[Axes, Excluded] = {}
        for combination in expand(self._matrix, self._request.base.platform):
            planned = self._cell(self._with_shared_archs(combination), combination.jetpack)
            axes = planned.axes
            if is_ruled_out(self._matrix, combination.axes, axes):
                alternative = planned.alternative if isinstance(planned, Excluded) else None
                excluded[axes] = Excluded(axes, (_BY_RULE,), alternative)
            elif isinstance(planned, Excluded):
                excluded[axes] = planned
            else:
                cells[axes.id] = planned
        for exclusion in excluded.values():
            if exclusion.reasons == (_BY_RULE,):  # `latest` and a number may both have led to it
                cells.pop(exclusion.axes.id, None)
        dead_ends = self._lookup.new_outcomes if self._lookup else {}
        for cell in cells.values():
            if cell.choice:
                dead_ends.pop(cell.choice[0], None)
        if self._conda:
            dead_ends |= self._conda.new_refusals
        return Plan(
            self._matrix,
            self._request.base,
            tuple(cells.values()),
            tuple(excluded.values()),
            dead_ends,
        )

    def pin(self, plan: Plan) -> Plan:
        """Returns the plan with the exact packages of each cell, or with the cell's error."""
        if self._lookup is None:
            return plan
        cells = [self._lookup.pin(cell, cell.base or plan.base) for cell in plan.cells]
        self._lookup.discard_unused_wheels(cells)
        return replace(plan, cells=tuple(cells))

    def _cell(self, typed: Axes, jetpack: str, may_search: bool = True) -> Cell | Excluded:
        """Chooses the versions of one combination. Without `may_search`, uv is not run."""
        extras = self._request.extras
        if extras.dockerfile:
            return dockerfile_cell(typed, self._matrix, extras, extras.dockerfile)
        planner = self._planner_on(
            _base_name(self._matrix, typed) if self._has_placeholders else ""
        )
        wanted = typed
        if typed.cuda.count(".") > 1:  # a patch release matters only to the base's name
            wanted = replace(typed, cuda=series(typed.cuda))
        choose = partial(self._choose, jetpack=jetpack, may_search=may_search)
        if self._conda:
            planned = self._conda.cell(planner, wanted, choose)
        else:
            planned = choose(planner, wanted)
        if self._has_placeholders and isinstance(planned, Cell):
            return replace(planned, base=planned.base or planner.base)
        return planned

    def _choose(
        self, planner: Planner, wanted: Axes, jetpack: str, may_search: bool
    ) -> Cell | Excluded:
        """Returns the cell that the Python packages of one combination lead to."""
        planned = planner.from_files(wanted, jetpack)
        if self._lookup and may_search:
            return self._lookup.choose(planner, wanted, planned)
        if self._lookup:
            return self._lookup.as_locked(planner, wanted, planned)
        return planned

    def _make_planner(self, filled_name: str) -> Planner:
        """Returns the planner for a base whose name was filled in, or for "" the matrix's base."""
        request = self._request
        matrix, base = request.matrix, request.base
        if filled_name:
            matrix = matrix.model_copy(update={"base": filled_name})
            base = request.filled_bases.get(filled_name) or assume_base(filled_name, base.platform)
        return Planner(matrix, base, request.wheels, request.host, request.extras)

    def _with_shared_archs(self, combination: Combination) -> Axes:
        """Returns the combination's axes with all the archs that share its image."""
        typed, archs = combination.axes, combination.archs_to_divide
        if not archs:
            return typed
        for group in self._groups(replace(typed, arch=0), combination.jetpack, archs):
            if typed.arch in group and len(group) > 1:
                return replace(typed, archs=group)
        return typed

    def _divide(self, typed: Axes, jetpack: str, archs: Group) -> list[Group]:
        """Divides the archs among the fewest images.

        The tables and the lock suggest a division, and only its groups are resolved. If one of
        those fails, every group that the search tries is resolved.
        """

        @cache
        def cell_of(group: Group, may_search: bool) -> Cell | Excluded:
            wanted = replace(typed, arch=group[0], archs=group if len(group) > 1 else ())
            return self._cell(wanted, jetpack, may_search)

        def can_share(group: Group, may_search: bool) -> bool:
            planned = cell_of(group, may_search)
            if isinstance(planned, Excluded):
                return False
            for arch in group:
                if is_ruled_out(self._matrix, typed, replace(planned.axes, arch=arch)):
                    return False
            # An image of its own is no gain for a GPU that has the same obstacle there.
            new_obstacles = _kinds_of_obstacles(planned)
            for arch in group:
                if new_obstacles:
                    new_obstacles -= _kinds_of_obstacles(cell_of((arch,), may_search))
            return not new_obstacles

        def shares_without_obstacles(group: Group) -> bool:
            return can_share(group, False) and not _kinds_of_obstacles(cell_of(group, False))

        suggested = fewest_groups(archs, lambda group: can_share(group, False))
        if any(len(group) > 1 and _is_not_locked(cell_of(group, True)) for group in suggested):
            # An earlier release gave each GPU with an obstacle an image of its own, and locked it.
            suggested = fewest_groups(archs, shares_without_obstacles)
        if all(len(group) == 1 or can_share(group, True) for group in suggested):
            return suggested
        return fewest_groups(archs, lambda group: can_share(group, True))


def _kinds_of_obstacles(planned: Cell | Excluded) -> set[tuple[str, ...]]:
    """Returns what tells each obstacle of a cell from the others, whichever release has it."""
    if isinstance(planned, Excluded):
        return set()
    kinds: set[tuple[str, ...]] = set()
    for finding in planned.obstacles:
        if finding.package:
            kinds.add((finding.code, finding.package, finding.subject))
        else:
            kinds.add((finding.code, finding.message))
    return kinds


def _is_not_locked(planned: Cell | Excluded) -> bool:
    """Returns True if a cell has no packages because the lock is frozen, and lacks the cell."""
    if isinstance(planned, Excluded) or planned.unresolved is None:
        return False
    return planned.unresolved.finding.code == "lock-outdated"


def make_plan(matrix: Matrix, base: BaseImage, own: Extras | None = None) -> Plan:
    """Returns the cells that the tables and the user's files give, with no lock and no index.

    `own` has the contents of the matrix's files, if they have been read.
    """
    extras = own or Extras(Packages(matrix.pip))
    return Resolver(Request(matrix, base, extras)).choose_versions()


def filled_base_names(matrix: Matrix, platform: Platform) -> list[str]:
    """Lists the names that the matrix's base stands for, if its name has placeholders."""
    if matrix.dockerfile or not PLACEHOLDER.search(matrix.base or ""):
        return []
    names = [_base_name(matrix, combination.axes) for combination in expand(matrix, platform)]
    return list(dict.fromkeys(names))


def _base_name(matrix: Matrix, typed: Axes) -> str:
    """Returns the name of the matrix's base, with its placeholders filled in for one cell."""
    return fill_placeholders(matrix.base or "", placeholder_values(typed), matrix.place_of("base"))
