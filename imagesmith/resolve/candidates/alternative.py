"""Finds the nearest combination that works, for a cell that is excluded."""

from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from imagesmith.compat import toolkits
from imagesmith.frameworks.recipe import Build
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.versions import AUTO, LATEST, at_least, numbers
from imagesmith.resolve.candidates.choose import Chooser
from imagesmith.resolve.candidates.offer import accepts, has_cudnn
from imagesmith.resolve.cell import Alternative, axes_of

# From the weightiest to the lightest: whether the build is unlikely to work, how many axes change,
# how many flaws it has, whether the release changes, by how many releases, and its place in the
# offer. The smallest wins. A plain tuple keeps a large matrix fast.
_Distance = tuple[int, int, int, int, int, int]


class _Working(NamedTuple):
    """A build that works, with the part of its distance that no requested release changes."""

    build: Build
    python: str
    is_unlikely: bool
    changed_axes: int  # among Python and cuDNN
    flaws: int
    rank: int  # of its release, from the oldest


class _Nearest(NamedTuple):
    """The nearest working build on one toolkit."""

    build: Build
    python: str
    distance: _Distance  # if its toolkit is the requested toolkit
    distance_with_other_cuda: _Distance


class AlternativeFinder:
    """Searches the builds that work under a chooser's conditions."""

    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        # A large matrix asks each of these the same question many times.
        self._working = cache(self._list_working)
        self._nearest = cache(self._list_nearest)

    def find(self, wanted: Axes) -> Alternative | None:
        """Returns the working cell that changes the fewest axes, and changes them the least."""
        options = self._nearest(
            wanted.framework, wanted.framework_version, wanted.python, wanted.cudnn
        )
        if not options:
            return self._find_with_newer_driver(wanted)

        def distance(option: _Nearest) -> _Distance:
            if accepts(wanted.cuda, option.build.cuda):
                return option.distance
            return option.distance_with_other_cuda

        best = min(options, key=distance)
        return _alternative(best.build, best.python, wanted.arch, wanted.archs, wanted.variant)

    def _list_nearest(
        self, framework: str, version: str, python: str, cudnn: str | None
    ) -> list[_Nearest]:
        """Lists, for each toolkit, the working build that is nearest to the requested versions."""
        wanted_rank = _rank_of(framework, version)
        best: dict[str, tuple[_Distance, _Working]] = {}
        for place, working in enumerate(self._working(framework, python, cudnn)):
            build, _, is_unlikely, changed_axes, flaws, rank = working
            release_changes = not accepts(version, build.version)
            changed_axes += release_changes
            releases_away = abs(rank - wanted_rank)
            distance = (is_unlikely, changed_axes, flaws, release_changes, releases_away, place)
            if build.cuda not in best or distance < best[build.cuda][0]:
                best[build.cuda] = distance, working
        nearest = []
        for same_cuda, working in best.values():
            other_cuda = (same_cuda[0], same_cuda[1] + 1, *same_cuda[2:])
            nearest.append(_Nearest(working.build, working.python, same_cuda, other_cuda))
        return nearest

    def _list_working(self, framework: str, python: str, cudnn: str | None) -> list[_Working]:
        """Lists every build of the framework that works, each with its nearest Python."""
        ranks = _release_ranks(framework)
        working = []
        for build in self._chooser.allowed_builds(framework, LATEST, AUTO):
            if build.on_request:
                continue
            fit = self._chooser.fit(build)
            if fit.blockers:
                continue
            nearest = self._chooser.nearest_python(build, python)
            if nearest:
                changes = (not accepts(python, nearest)) + (not has_cudnn(build, cudnn))
                rank = ranks.get(build.version, len(ranks))
                working.append(
                    _Working(build, nearest, fit.is_unlikely, changes, len(fit.flaws), rank)
                )
        return working

    def _find_with_newer_driver(self, wanted: Axes) -> Alternative | None:
        """Returns the nearest cell that works on any driver, with the driver that it needs."""
        conditions = self._chooser.conditions
        if conditions.driver is None:
            return None
        alternative = self._on_any_driver.find(wanted)
        if alternative is None:
            return None
        axes = alternative.axes
        floors = []
        for arch in conditions.archs:
            floor = toolkits.driver_floor_of([axes.framework], axes.cuda, arch)
            if floor:
                floors.append(floor)
        return Alternative(axes, max(floors, key=numbers, default=None))

    @cached_property
    def _on_any_driver(self) -> "AlternativeFinder":
        """Returns a finder for the same conditions without the driver."""
        return AlternativeFinder(Chooser(replace(self._chooser.conditions, driver=None)))


@cache
def _release_ranks(framework: str) -> dict[str, int]:
    """Numbers the listed releases of a framework, from 0 for the oldest."""
    oldest_first = reversed(recipes()[framework].releases)
    return {version: rank for rank, version in enumerate(oldest_first)}


@cache
def _rank_of(framework: str, version: str) -> int:
    """Returns the rank of the newest listed release that is no newer than `version`."""
    return sum(at_least(version, listed) for listed in _release_ranks(framework)) - 1


@cache
def _alternative(
    build: Build, python: str, arch: int, archs: tuple[int, ...], variant: str
) -> Alternative:
    """Makes an alternative. It is cached, as thousands of excluded cells may share one."""
    return Alternative(axes_of((build,), python, Axes(arch=arch, archs=archs, variant=variant)))
