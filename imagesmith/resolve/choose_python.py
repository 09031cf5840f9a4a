"""Chooses the Python on which a set of packages has its wheels."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from imagesmith._util.network import Network
from imagesmith.frameworks.registry import recipes
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.versions import numbers
from imagesmith.resolve.uv import Found, Resolved, Target, pythons_with_wheels

_MOST_TRIES = 6


def best_python(
    pythons: Sequence[str], resolve_on: Callable[[str], Found], target: Target, network: Network
) -> tuple[str, Found, list[Finding]]:
    """Takes the first that resolves with the fewest packages that have wheels only for others."""
    waiting = list(pythons)
    errors: list[UnsatisfiableError] = []
    usable: list[tuple[str, Found, list[Finding]]] = []
    while waiting and len(errors) + len(usable) < _MOST_TRIES:
        python = waiting.pop(0)
        try:
            found = resolve_on(python)
        except UnsatisfiableError as error:
            errors.append(error)
            continue
        warnings, better = [], set()
        for package in (each for each in found.values() if _is_source_unasked(each, target)):
            pin = f"{package.name}=={package.version}"
            has_wheels = pythons_with_wheels(pin, replace(target, python=python), network)
            if has_wheels and python not in has_wheels:
                warnings.append(_no_wheel(package, python, max(has_wheels, key=numbers)))
                better |= has_wheels
        usable.append((python, found, warnings))
        waiting = [each for each in waiting if each in better]
    if not usable:
        raise errors[0]
    return min(usable, key=lambda option: len(option[2]))


def _is_source_unasked(package: Resolved, target: Target) -> bool:
    asked = {f"--no-binary={package.name}", "--no-binary=:all:"} & set(target.files.uv_flags)
    is_replaced = any(package.name in recipe.stands_in_for for recipe in recipes().values())
    is_on_an_index = package.origin in (None, "index") and package.name not in target.from_source
    return package.is_source and is_on_an_index and not (asked or is_replaced)


def _no_wheel(package: Resolved, python: str, newest: str) -> Finding:
    return Finding(
        "no-wheel",
        f"{package.name} {package.version} has no wheel for Python {python}, so it is compiled.",
        f"If that fails, use another release, or Python {newest}.",
    )
