"""Groups of arguments that several commands share. Their values are still as typed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, TypeVar

from imagesmith.options import arguments


@dataclass(frozen=True, kw_only=True)
class Cells:
    matrix: str | None = None
    project: str | None = None
    pip: Sequence[str] = ()  # these two stand for a matrix with no other key
    requirements: Sequence[Path] = ()
    extra: Sequence[str] = ()
    group: Sequence[str] = ()
    dockerfile: Path | None = None
    arch: Sequence[str] = ()
    fleet: Path | None = None
    framework: Sequence[str] = ()
    cuda: Sequence[str] = ()
    cudnn: Sequence[str] = ()
    python: Sequence[str] = ()
    driver: str | None = None
    only: Sequence[str] = ()
    base: str | None = None
    combine: Sequence[str] = ()
    platform: str | None = None
    jetpack: Sequence[str] = ()
    wheel: Sequence[Path] = ()
    from_source: bool = False
    wheelhouse: Path | None = None
    lock: Path | None = None
    upgrade: bool = False
    locked: bool = False


@dataclass(frozen=True, kw_only=True)
class Testing:
    strict: bool = False
    waive: Sequence[str] = ()
    force: bool = False
    checks: Sequence[Path] = ()
    timeout: int = 120
    gpu_access: str = "auto"
    on: str | None = None
    targets: Path | None = None
    entrypoint: str = "auto"
    deep: bool = False
    workload: Sequence[str] = ()
    exercise: str | None = None
    env: Sequence[str] = ()
    mount: Sequence[str] = ()
    wheelhouse: Path | None = None


@dataclass(frozen=True, kw_only=True)
class Wish:
    gpu: Sequence[str] = ()
    driver: str | None = None
    platform: str | None = None
    jetpack: str | None = None
    framework: Sequence[str] = ()
    cuda: str | None = None
    python: str | None = None
    matrix: str | None = None
    sources: Sequence[str] = ()
    key: Sequence[str] = ()
    explain: bool = False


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
