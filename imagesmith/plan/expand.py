"""Expands a matrix into the cells that it asks for."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.toolkits import driver_predates
from imagesmith.config.matrix import Matrix
from imagesmith.config.matrix_entries import Exclusion
from imagesmith.model.cell import Axes
from imagesmith.model.contents import Release
from imagesmith.model.errors import InputError
from imagesmith.model.platform import AMD64, Platform
from imagesmith.model.versions import AUTO, LATEST, numbers, starts_with
from imagesmith.plan.grouping import Group

MAX_COMBINATIONS = 200_000


@dataclass(frozen=True)
class Combination:
    """One cell as the matrix has it. A version may still be `auto`, `latest` or a prefix."""

    axes: Axes
    jetpack: str
    # With `combine: fewest`, the archs to divide among images. They include this cell's arch.
    archs_to_divide: Group = ()


def expand(matrix: Matrix, platform: Platform) -> Iterator[Combination]:
    """Yields each combination of the matrix's values, arch by arch."""
    _require_small_enough(matrix)
    release_sets = _release_sets(matrix)
    for arch in matrix.arch:
        variant = "" if platform == AMD64 or is_tegra(arch) else platform.name
        archs = _archs_that_may_share(matrix, arch)
        to_divide: Group = ()
        if "fewest" in matrix.combine:
            archs, to_divide = (), archs
        values = (release_sets, matrix.cuda, matrix.cudnn, matrix.python, _jetpacks(matrix, arch))
        for releases, cuda, cudnn, python, jetpack in itertools.product(*values):
            axes = Axes(releases, cuda, cudnn, python, arch, archs, variant)
            yield Combination(axes, jetpack, to_divide)


def _require_small_enough(matrix: Matrix) -> None:
    """Raises an error if the matrix has too many combinations, without listing them."""
    release_counts = [len(versions) for versions in matrix.frameworks.values()]
    count = math.prod(release_counts) if _joins_frameworks(matrix) else sum(release_counts)
    count *= len(matrix.cuda) * len(matrix.cudnn) * len(matrix.python)
    count *= sum(len(_jetpacks(matrix, arch)) for arch in matrix.arch)
    if count > MAX_COMBINATIONS:
        raise InputError(
            f"The matrix has {count:,} combinations; the limit is {MAX_COMBINATIONS:,}.",
            "Split it into several matrices.",
        )


def _joins_frameworks(matrix: Matrix) -> bool:
    """Returns True if each image holds all of the matrix's frameworks, which may be none."""
    return "frameworks" in matrix.combine or not matrix.frameworks


def _release_sets(matrix: Matrix) -> list[tuple[Release, ...]]:
    """Lists each set of framework releases that one image is to hold."""
    by_framework = []
    for name, versions in matrix.frameworks.items():
        by_framework.append([(name, version) for version in versions])
    if _joins_frameworks(matrix):
        return list(itertools.product(*by_framework))
    return [(release,) for release in itertools.chain(*by_framework)]


def _jetpacks(matrix: Matrix, arch: int) -> tuple[str, ...]:
    """Returns the values of the JetPack axis, which only a Jetson has."""
    return matrix.jetpack if is_tegra(arch) else (AUTO,)


def _archs_that_may_share(matrix: Matrix, arch: int) -> Group:
    """Returns the archs that `combine` lets share an image with `arch`, or () if there are none.

    A GPU that its driver does not know is excluded by itself, and takes no other GPU with it.
    A Jetson has a base of its own, so Jetsons share only with each other.
    """
    if "arch" not in matrix.combine and "fewest" not in matrix.combine:
        return ()
    drivers = matrix.drivers
    archs = []
    for other in sorted(matrix.arch):
        if is_tegra(other) == is_tegra(arch) and not driver_predates(other, drivers.get(other)):
            archs.append(other)
    if arch not in archs or len(archs) == 1:
        return ()
    return tuple(archs)


def is_ruled_out(matrix: Matrix, typed: Axes, chosen: Axes) -> bool:
    """Returns True if an `exclude` rule of the matrix matches a cell.

    `typed` has the matrix's own words, such as `latest`, and `chosen` the versions they became.
    """
    for rule in matrix.exclude:
        for release in chosen.releases or [("", "")]:
            if _rule_matches(rule, typed, chosen, release):
                return True
    return False


def _rule_matches(rule: Exclusion, typed: Axes, chosen: Axes, release: Release) -> bool:
    """Returns True if every key of the rule matches the cell and this one of its frameworks."""
    framework, version = release
    if rule.arch and chosen.arch not in rule.arch:
        return False
    if rule.framework and framework not in rule.framework:
        return False
    for listed, typed_value, chosen_value in (
        (rule.cuda, typed.cuda, chosen.cuda),
        (rule.cudnn, typed.cudnn, chosen.cudnn or ""),
        (rule.python, typed.python, chosen.python),
        (rule.framework_version, dict(typed.releases).get(framework), version),
    ):
        by_word = typed_value in (AUTO, LATEST) and typed_value in listed
        by_number = any(numbers(prefix) and starts_with(chosen_value, prefix) for prefix in listed)
        if listed and not (by_word or by_number):
            return False
    return True
