"""Describes the files on a package index, and reads their names and metadata."""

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
    """Says that the index or the wheel gives no answer, which is neither a yes nor a no."""


@dataclass(frozen=True)
class File:
    """Describes a wheel or a source archive on an index."""

    name: str
    url: str
    version: Version
    tags: frozenset[tuple[str, str]]  # each interpreter and platform; none for a source archive
    size: int | None = None
    sha256: str | None = None
    has_metadata: bool = False  # whether the index serves the metadata as a file of its own

    def fits(self, platform: Platform) -> bool:
        """Returns whether the file installs on Linux for this platform, as any source does."""
        if not self.tags:
            return True
        pattern = re.compile(rf"any|(many)?linux\w*_{platform.machine}")
        return any(pattern.fullmatch(system) for _, system in self.tags)


@dataclass(frozen=True)
class GpuCode:
    """Lists the archs that one library has machine code and PTX for."""

    sass: Sequence[int]  # the archs that the scan calls native on code of their own
    ptx: Sequence[int]


class Index(Protocol):
    """Reads a package index. Each method may raise UncheckedError."""

    def files(self, project: str, local: str = "") -> Sequence[File]:
        """Lists a project's files that are not yanked. `local` names a part of PyTorch's index."""

    def metadata(self, wheel: File) -> str:
        """Returns the text of the wheel's METADATA file."""

    def member(self, wheel: File, ending: str) -> str:
        """Returns the text of the wheel's file whose path has this ending."""

    def gpu_code(self, wheel: File) -> Mapping[str, GpuCode]:
        """Returns the GPU code of each library in the wheel, by the library's name."""


def parse_name(name: str) -> tuple[Version, frozenset[tuple[str, str]]] | None:
    """Returns the version and tags in the name of a wheel or a source archive, or else None."""
    with suppress(ValueError):
        if not name.endswith(".whl"):
            return parse_sdist_filename(name)[1], frozenset()
        _, version, _, tags = parse_wheel_filename(name)
        return version, frozenset((tag.interpreter, tag.platform) for tag in tags)
    return None


def release_of(file: File) -> str:
    """Returns a file's version as the data spells it, such as 1.3.11 for 1.3.11.0.post1."""
    parts = (*file.version.release, 0, 0)
    length = 4 if any(parts[3:]) else 3
    return ".".join(map(str, parts[:length]))


def final(files: Iterable[File], platform: Platform = AMD64) -> list[File]:
    """Returns the files that fit the platform and are no pre-releases, oldest first."""
    fitting = (file for file in files if file.fits(platform) and not file.version.is_prerelease)
    return sorted(fitting, key=lambda file: (file.version, bool(file.tags), file.name))


def pythons_of(files: Iterable[File]) -> list[str]:
    """Returns the CPython versions that the wheels are built for, oldest first."""
    pythons = set()
    for file in files:
        for interpreter, _ in file.tags:
            if interpreter.startswith("cp3"):
                pythons.add(f"3.{interpreter.removeprefix('cp3')}")
    return sorted(pythons, key=numbers)


def requirements(metadata: str, extra: str = "") -> dict[str, Requirement]:
    """Returns, by name, what a package needs on x86-64 Linux when it is installed with `extra`."""
    host = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": AMD64.machine}
    needs: dict[str, Requirement] = {}
    try:
        for line in header(metadata, "Requires-Dist"):
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate({**host, "extra": extra}):
                needs[canonicalize_name(requirement.name)] = requirement
    except ValueError as error:
        raise UncheckedError("the wheel's metadata is not valid") from error
    return needs


def header(metadata: str, name: str) -> list[str]:
    """Returns every value of one field in a package's METADATA."""
    return HeaderParser().parsestr(metadata).get_all(name, [])


def pinned_version(needs: Mapping[str, Requirement], pattern: str) -> str | None:
    """Returns the version to which `needs` pins a package whose name matches, or else None."""
    for name, requirement in needs.items():
        if not re.fullmatch(pattern, name):
            continue
        for rule in requirement.specifier:
            if rule.operator == "==":
                return rule.version.removesuffix(".*")
    return None
