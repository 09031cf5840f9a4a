"""The answers of `list` and `report`, and a certificate as other answers show it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    status: str
    seconds: float
    detail: str


@dataclass(frozen=True, kw_only=True)
class LoadedFramework:
    version: str
    cuda: str


@dataclass(frozen=True, kw_only=True)
class Certificate:
    name: str
    arch: str
    created: datetime
    config_digest: str
    driver_floor: str | None
    gpu: str | None
    driver: str | None
    verdict: str = "certified"
    platform: str = ""
    l4t: str | None = None
    matrix: str | None = None
    frameworks: Mapping[str, LoadedFramework] = field(default_factory=dict, hash=False)
    python: str | None = None
    waived: tuple[str, ...] = ()
    certificate: Path | None = None
    environment: bool = False
    own_driver: str | None = None


@dataclass(frozen=True, kw_only=True)
class StoredCertificate(Certificate):
    published: tuple[str, ...]
    behind: tuple[str, ...]  # the checks that are new or changed since its run


@dataclass(frozen=True, kw_only=True)
class Listing:
    images: tuple[StoredCertificate, ...]


@dataclass(frozen=True, kw_only=True)
class Report:
    page: Path
    summary: Path
    counts: Mapping[str, int]
