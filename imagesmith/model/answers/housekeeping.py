"""The answers of `init` and `clean`."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class NewMatrix:
    matrix: Path
    archs: tuple[str, ...]
    is_guess: bool  # no arch was given, and this host shows no GPU


@dataclass(frozen=True, kw_only=True)
class CleanedImage:
    engine: str
    id: str
    name: str
    kept: str | None  # why


@dataclass(frozen=True, kw_only=True)
class CleanedFolder:
    path: Path
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Cleaned:
    dry_run: bool
    images: tuple[CleanedImage, ...]
    folders: tuple[CleanedFolder, ...]
