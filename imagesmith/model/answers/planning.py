"""The answers of `plan`, `lock`, `render` and `wheelhouse`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from imagesmith.model.finding import Finding


@dataclass(frozen=True, kw_only=True)
class _Axes:
    id: str
    framework: str | None  # an image may have none
    framework_version: str | None
    cuda: str
    cudnn: str | None
    python: str
    arch: str
    platform: str
    frameworks: Mapping[str, str] = field(default_factory=dict, hash=False)
    image_archs: tuple[str, ...] = ()
    jetpack: str | None = None


@dataclass(frozen=True, kw_only=True)
class ChosenPackage:
    name: str
    version: str
    newest: str | None = None  # a newer release that was passed over
    why: str | None = None


@dataclass(frozen=True, kw_only=True)
class Cell(_Axes):
    driver_floor: str | None
    warnings: tuple[Finding, ...]
    driver_for_ptx: str | None = None
    l4t: str | None = None
    image: str = ""  # the tag that `build` gives it
    folder: str = ""  # the name of the folder that `render` writes
    chosen: tuple[ChosenPackage, ...] = ()  # for each package that the user named
    args: Mapping[str, str] = field(default_factory=dict, hash=False)  # for the user's Dockerfile
    target: str | None = None  # the stage of that Dockerfile
    contexts: Mapping[str, str] = field(default_factory=dict, hash=False)  # folders and addresses
    secrets: tuple[str, ...] = ()  # each as --secret takes it, and so without its value
    ssh: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Alternative(_Axes):
    flags: str


@dataclass(frozen=True, kw_only=True)
class Excluded(_Axes):
    reasons: tuple[Finding, ...]
    alternative: Alternative | None = None


@dataclass(frozen=True, kw_only=True)
class CellError:
    id: str
    findings: tuple[Finding, ...]
    exit_code: int


@dataclass(frozen=True, kw_only=True)
class PlannedModel:
    path: str  # in the image
    source: str
    commit: str | None
    files: tuple[str, ...]  # empty if it is not locked, and the hub did not answer
    bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Plan:
    matrix: str
    cells: tuple[Cell, ...]
    excluded: tuple[Excluded, ...]
    errors: tuple[CellError, ...] = ()  # the cells whose packages cannot be installed together
    models: tuple[PlannedModel, ...] = ()  # every image has them all


@dataclass(frozen=True, kw_only=True)
class LockedCell:
    id: str
    packages: int


@dataclass(frozen=True, kw_only=True)
class RenderedCell:
    id: str
    folder: Path


@dataclass(frozen=True, kw_only=True)
class DownloadedCell:
    id: str
    folder: Path
    downloaded: int


_Done = TypeVar("_Done", covariant=True)


@dataclass(frozen=True, kw_only=True)
class Locked(Generic[_Done]):
    lock: Path
    cells: tuple[_Done, ...]
    errors: tuple[CellError, ...]
    excluded: tuple[Excluded, ...]
    chosen: Mapping[str, tuple[ChosenPackage, ...]] = field(
        default_factory=dict, hash=False
    )  # by cell
    warnings: Mapping[str, tuple[Finding, ...]] = field(default_factory=dict, hash=False)
