"""Chooses the Python on which a set of packages has its wheels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from imagesmith._util.network import Network
from imagesmith.frameworks.registry import recipes
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.versions import numbers
from imagesmith.resolve.uv import Resolution, Resolved, Target, pythons_with_wheels

_MOST_TRIES = 6


class OnPython(NamedTuple):
    """The packages as they resolve on one Python."""

    target: Target
    packages: Resolution
    warnings: list[Finding]  # one for each package that has wheels only for other Pythons


def best_python(
    targets: dict[str, Target], resolve: Callable[[Target], Resolution], network: Network
) -> OnPython:
    """Resolves on the first Python for which the fewest packages lack a wheel.

    `targets` has a target for each Python, the preferred Python first.
    """
    waiting = list(targets)
    errors: list[UnsatisfiableError] = []
    usable: list[OnPython] = []
    while waiting and len(errors) + len(usable) < _MOST_TRIES:
        python = waiting.pop(0)
        target = targets[python]
        try:
            packages = resolve(target)
        except UnsatisfiableError as error:
            errors.append(error)
            continue
        warnings, better = _missing_wheels(list(packages.values()), python, target, network)
        usable.append(OnPython(target, packages, warnings))
        waiting = [other for other in waiting if other in better]
    if not usable:
        raise errors[0]
    return min(usable, key=lambda option: len(option.warnings))


def _missing_wheels(
    packages: Sequence[Resolved], python: str, target: Target, network: Network
) -> tuple[list[Finding], set[str]]:
    """Warns of each package that has wheels only for other Pythons, and returns those Pythons."""
    warnings = []
    other_pythons: set[str] = set()
    for package in packages:
        if not _is_source_for_lack_of_a_wheel(package, target):
            continue
        pythons = pythons_with_wheels(f"{package.name}=={package.version}", target, network)
        if pythons and python not in pythons:
            release = f"{package.name} {package.version}"
            message = f"{release} has no wheel for Python {python}, so it is compiled."
            remedy = f"If that fails, use another release, or Python {max(pythons, key=numbers)}."
            warnings.append(Finding("no-wheel", message, remedy))
            other_pythons |= pythons
    return warnings, other_pythons


def _is_source_for_lack_of_a_wheel(package: Resolved, target: Target) -> bool:
    """Returns True if uv took a package's source from an index, though nobody asked for source."""
    if not package.is_source or package.origin not in (None, "index"):
        return False
    if package.name in target.from_source:
        return False
    if {f"--no-binary={package.name}", "--no-binary=:all:"} & set(target.files.uv_flags):
        return False
    return not any(package.name in recipe.stands_in_for for recipe in recipes().values())
