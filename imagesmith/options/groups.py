"""Groups of arguments that several commands share. Their values are still as typed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from imagesmith.options import arguments
from imagesmith.options.cells import Cells
from imagesmith.options.picking import Wish
from imagesmith.options.testing import Testing

_Group = TypeVar("_Group", Cells, Testing, Wish)
_READERS: dict[object, Callable[[str, Any], object]] = {
    str: arguments.word,
    str | None: arguments.word,
    Sequence[str]: arguments.words,
    Path | None: arguments.file,
    Sequence[Path]: arguments.files,
    int: arguments.positive,
    bool: lambda name, given: bool(given),
}


def read(group: type[_Group], given: Mapping[str, Any]) -> _Group:
    """Takes a group from a function's `locals()`. What is missing or None keeps its default."""
    values: dict[str, Any] = {}
    if isinstance(given.get("workload"), str):
        given = {**given, "workload": arguments.command_line("workload", given["workload"])}
    for each in fields(group):
        if given.get(each.name) is not None:
            values[each.name] = _READERS[each.type](each.name, given[each.name])
    return group(**values)
