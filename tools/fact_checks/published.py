"""What a package index publishes, and pure rules for reading it."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from email.parser import HeaderParser
from typing import Protocol

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from imagesmith.model.platform import AMD64, Platform
from imagesmith.model.versions import numbers


class UncheckedError(Exception):
    """The index or the wheel gives no answer, which is neither a yes nor a no."""


@dataclass(frozen=True)
class File:
    name: str
    url: str
    version: Version
    tags: frozenset[tuple[str, str]]  # each interpreter and platform; none for a source archive
    size: int | None = None
    sha256: str | None = None
    has_metadata: bool = False  # as a file beside it

    def fits(self, platform: Platform) -> bool:
        ours = re.compile(rf"any|(many)?linux\w*_{platform.machine}")
        return not self.tags or any(ours.fullmatch(system) for _, system in self.tags)


@dataclass(frozen=True)
class GpuCode:
    """Of one library."""

    sass: Sequence[int]  # the archs that the scan calls native on code of their own
    ptx: Sequence[int]


class Index(Protocol):
    """Each method may raise UncheckedError."""

    def files(self, project: str, local: str = "") -> Sequence[File]:
        """Those that are not yanked. With `local`, from that part of PyTorch's index."""

    def metadata(self, wheel: File) -> str: ...

    def member(self, wheel: File, ending: str) -> str:
        """The text of the file in it whose path ends so."""

    def gpu_code(self, wheel: File) -> Mapping[str, GpuCode]:
        """By the library's name."""


def parse_name(name: str) -> tuple[Version, frozenset[tuple[str, str]]] | None:
    with suppress(ValueError):
        if not name.endswith(".whl"):
            return parse_sdist_filename(name)[1], frozenset()
        _, version, _, tags = parse_wheel_filename(name)
        return version, frozenset((tag.interpreter, tag.platform) for tag in tags)
    return None


def release_of(file: File) -> str:
    """As the facts spell it: 1.3.11.0 gives 1.3.11, and 0.27.0.post1 gives 0.27.0."""
    parts = (*file.version.release, 0, 0)
    return ".".join(map(str, parts[:4] if any(parts[3:]) else parts[:3]))


def final(files: Iterable[File], platform: Platform = AMD64) -> list[File]:
    """Those for this platform, without release candidates. Oldest first."""
    fitting = (file for file in files if file.fits(platform) and not file.version.is_prerelease)
    return sorted(fitting, key=lambda file: (file.version, bool(file.tags), file.name))


def pythons_of(files: Iterable[File]) -> list[str]:
    tags = {tag for file in files for tag, _ in file.tags if tag.startswith("cp3")}
    return sorted((f"3.{tag[3:]}" for tag in tags), key=numbers)


def requirements(metadata: str, extra: str = "") -> dict[str, Requirement]:
    """What the package needs on x86-64 Linux with this extra, by name."""
    host = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": AMD64.machine}
    lines = HeaderParser().parsestr(metadata).get_all("Requires-Dist", [])
    try:
        return {
            canonicalize_name(needed.name): needed
            for needed in map(Requirement, lines)
            if not needed.marker or needed.marker.evaluate({**host, "extra": extra})
        }
    except ValueError as error:
        raise UncheckedError("the wheel's metadata is not valid") from error


def header(metadata: str, name: str) -> list[str]:
    return HeaderParser().parsestr(metadata).get_all(name, [])


def pin(needs: Mapping[str, Requirement], name: str) -> str | None:
    """The one version that is allowed of a package whose name matches the pattern."""
    rules = (rule for key in needs if re.fullmatch(name, key) for rule in needs[key].specifier)
    return next((rule.version.removesuffix(".*") for rule in rules if rule.operator == "=="), None)
