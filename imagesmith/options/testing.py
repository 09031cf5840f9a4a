"""The options that say how an image is tested."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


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
