"""Which rows there are to check, what the index has besides, and a new row as text."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from imagesmith.compat.tables import table
from imagesmith.compat.toolkits import known_toolkits
from imagesmith.frameworks.registry import recipes
from imagesmith.model.versions import numbers
from tools.fact_checks import nvidia
from tools.fact_checks.cupy import CuPyRelease
from tools.fact_checks.outcomes import Outcome, unchecked
from tools.fact_checks.published import Index, UncheckedError
from tools.fact_checks.release import Release
from tools.fact_checks.torch import TorchRelease
from tools.fact_checks.xla import JaxRelease, TensorFlowRelease

TABLES = [*recipes(), "toolkits", "cudnn"]
_KINDS: dict[str, type[Release]] = {
    "cupy": CuPyRelease,
    "jax": JaxRelease,
    "tensorflow": TensorFlowRelease,
    "torch": TorchRelease,
}


def versions_in(name: str) -> list[str]:
    """Oldest first."""
    if name in recipes():
        return list(recipes()[name].releases)[::-1]
    return known_toolkits() if name == "toolkits" else list(table(name))


def check(index: Index, name: str, version: str) -> Iterator[Outcome]:
    if name in recipes():
        return _release(index, name, version).check()
    return (nvidia.check_toolkit if name == "toolkits" else nvidia.check_cudnn)(index, version)


def without_rows(index: Index, name: str) -> Iterator[tuple[str, Outcome]]:
    """The releases on the index that the facts lack, from their oldest on."""
    known = versions_in(name)
    if name == "cudnn":  # a row holds for all later releases
        return
    try:
        if name in recipes():
            published = _release(index, name, known[-1]).published()
        else:
            published = list(nvidia.toolkit_releases(index))
    except UncheckedError as error:
        yield "", unchecked("new releases", str(error))
        return
    for version in published:
        if version not in known and numbers(version) > numbers(known[0]):
            is_new = numbers(version) > numbers(known[-1])
            detail = "newer than the facts" if is_new else "between the releases of the facts"
            yield version, Outcome("published", "no row", detail)


def drafted_row(index: Index, framework: str, version: str) -> str:
    release = _release(index, framework, version)
    if version not in release.published():
        raise UncheckedError("the index has no such release")
    row = {"versions": [version], **release.draft()}
    assumed = ", ".join(dict.fromkeys(release.assumed))
    note = [f"# Assumed, not read from a wheel: {assumed}."] if assumed else []
    return "\n".join([*note, "[[releases]]", *_pairs(row)])


def _release(index: Index, framework: str, version: str) -> Release:
    return _KINDS.get(framework, Release)(index, framework, version)


def _pairs(row: Mapping[str, Any]) -> list[str]:
    return [f"{key} = {_toml(value)}" for key, value in row.items()]


def _toml(value: Any) -> str:
    if isinstance(value, list) and isinstance(value[0], dict):
        return "[\n" + "".join(f"    {{ {', '.join(_pairs(row))} }},\n" for row in value) + "]"
    return json.dumps(value)
