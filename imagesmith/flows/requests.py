"""What a user asks for. Each field is the flag of that name, with its values still as typed."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class WithEngine:
    engine: str = field(default_factory=lambda: os.environ.get("IMAGESMITH_ENGINE") or "auto")


@dataclass(frozen=True, kw_only=True)
class Cells(WithEngine):
    matrix: str | None = None
    arch: Sequence[str] = ()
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
class Testing(WithEngine):
    strict: bool = False
    waive: Sequence[str] = ()
    force: bool = False
    checks: Sequence[Path] = ()
    timeout: int = 120
    gpu_access: str = "auto"
    on: str | None = None
    targets: Path | None = None
    entrypoint: str = "auto"


@dataclass(frozen=True, kw_only=True)
class Build(Cells, Testing):
    jobs: int = 2
    no_disk_check: bool = False
    cache_from: str | None = None
    cache_to: str | None = None


@dataclass(frozen=True, kw_only=True)
class Certify(Testing):
    image: str
    arch: Sequence[str] = ()
    framework: Sequence[str] = ()
    interpreter: str | None = None
    extension: Sequence[str] = ()
    warm: bool = False


@dataclass(frozen=True, kw_only=True)
class Scan(WithEngine):
    target: str
    arch: Sequence[str] = ()
    driver: str | None = None
    platform: str = "linux/amd64"
    extension: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Pick(WithEngine):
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
