"""The options that choose images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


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
