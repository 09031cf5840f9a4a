"""Lists the rows to check, finds the releases that have no row, and drafts a new row as TOML."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from imagesmith.compat.tables import table
from imagesmith.compat.toolkits import known_toolkits
from imagesmith.frameworks.registry import recipes
from imagesmith.model.versions import numbers
from tools.fact_checks import error_codes, nvidia
from tools.fact_checks.cupy import CuPyRelease
from tools.fact_checks.outcomes import Outcome, unchecked
from tools.fact_checks.published import Index, UncheckedError
from tools.fact_checks.release import Release
from tools.fact_checks.torch import TorchRelease
from tools.fact_checks.xla import JaxRelease, TensorFlowRelease

TABLES = [*recipes(), "toolkits", "cudnn", "errors"]
_RELEASE_CLASSES: dict[str, type[Release]] = {
    "cupy": CuPyRelease,
    "jax": JaxRelease,
    "tensorflow": TensorFlowRelease,
    "torch": TorchRelease,
}


def versions_in(name: str) -> list[str]:
    """Returns the versions that have a row in the table of this name, oldest first."""
    if name in recipes():
        return list(recipes()[name].releases)[::-1]
    if name == "toolkits":
        return known_toolkits()
    return list(table(name))


def check(index: Index, name: str, version: str) -> Iterator[Outcome]:
    """Checks the row of one version in the table of this name against the index."""
    if name in recipes():
        return _release(index, name, version).check()
    if name == "toolkits":
        return nvidia.check_toolkit(index, version)
    if name == "errors":
        return error_codes.check_errors(index, version)
    return nvidia.check_cudnn(index, version)


def releases_without_rows(index: Index, name: str) -> Iterator[tuple[str, Outcome]]:
    """Yields each release on the index that a table lacks, if it is after the table's first row."""
    known = versions_in(name)
    if name in ("cudnn", "errors"):  # their rows hold for all later releases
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
    """Returns a row of data for a framework's release, as TOML that a user can paste."""
    release = _release(index, framework, version)
    if version not in release.published():
        raise UncheckedError("the index has no such release")
    row = {"versions": [version], **release.draft()}
    assumed = ", ".join(dict.fromkeys(release.assumed))
    lines = ["[[releases]]", *_toml_pairs(row)]
    if assumed:
        lines.insert(0, f"# Assumed, not read from a wheel: {assumed}.")
    return "\n".join(lines)


def _release(index: Index, framework: str, version: str) -> Release:
    """Returns the object that checks or drafts a release of this framework."""
    return _RELEASE_CLASSES.get(framework, Release)(index, framework, version)


def _toml_pairs(row: Mapping[str, Any]) -> list[str]:
    """Formats each entry of a mapping as TOML's `key = value`."""
    return [f"{key} = {_toml_value(value)}" for key, value in row.items()]


def _toml_value(value: Any) -> str:
    """Formats a value as TOML. A list of tables gets a line for each table."""
    if isinstance(value, list) and isinstance(value[0], dict):
        text = "[\n"
        for row in value:
            text += "    { " + ", ".join(_toml_pairs(row)) + " },\n"
        return text + "]"
    return json.dumps(value)
