"""The options that say which certified image is wanted."""

from collections.abc import Sequence
from dataclasses import dataclass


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
