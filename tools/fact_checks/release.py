"""Checks one release of a framework against its wheels, or drafts a row of data from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from imagesmith.frameworks.recipe import python_range
from imagesmith.frameworks.registry import recipes
from imagesmith.model.platform import AMD64, ARM64, Platform
from imagesmith.model.versions import numbers
from tools.fact_checks.outcomes import Outcome, compare, unchecked
from tools.fact_checks.published import (
    File,
    GpuCode,
    Index,
    UncheckedError,
    final,
    header,
    pythons_of,
    release_of,
)

PACKAGES = {"tvm": "apache-tvm"}


class Release:
    """Checks or drafts the row of one release of a framework.

    This class suits a framework with one package for every Python and toolkit. Other frameworks
    have subclasses.
    """

    def __init__(self, index: Index, framework: str, version: str) -> None:
        self.index, self.recipe, self.version = index, recipes()[framework], version
        self.package = PACKAGES.get(framework, framework)
        self.assumed: list[str] = []  # the keys of a draft that no wheel gave
        nearest = self.recipe.nearest_release(version) or list(self.recipe.releases)[-1]
        self.row = self.recipe.releases[nearest]

    def packages(self) -> list[str]:
        """Returns the names of the packages whose versions are the framework's versions."""
        return [self.package]

    def published(self) -> list[str]:
        """Returns every version of the framework on the index, oldest first."""
        versions = set()
        for package in self.packages():
            for file in final(self.index.files(package)):
                versions.add(release_of(file))
        return sorted(versions, key=numbers)

    def check(self) -> Iterator[Outcome]:
        """Checks that this release is published, and if so, checks its row."""
        exists = compare("published", True, lambda: self.version in self.published())
        yield exists
        if exists.status == "agrees":
            yield from self.check_row()

    def check_row(self) -> Iterator[Outcome]:
        """Compares each fact in this release's row with the wheels."""
        yield compare("oldest python", self.row["python"][0], self._oldest_python, _is_at_least)
        if self.has_arm():  # a "no" in the data may be due to a dependency, so it is not checked
            yield compare("arm64", True, lambda: bool(self.files(platform=ARM64)))
        yield unchecked("newest python, cuda", "the package does not state them")

    def draft(self) -> dict[str, Any]:
        """Returns a row of data for this release: the nearest row, without its `versions`."""
        row = {key: value for key, value in self.row.items() if key != "versions"}
        self.assumed += row
        return row

    def or_assumed(self, key: str, read: Callable[[], Any], otherwise: Any) -> Any:
        """Returns `read()`. If that fails, notes `key` as assumed, and returns `otherwise`."""
        try:
            return read()
        except UncheckedError:
            self.assumed.append(key)
            return otherwise

    def has_arm(self) -> bool:
        """Returns whether the data says that this release has a build for arm64."""
        return any(map(self.recipe.on_arm, self.recipe.builds(self.version)))

    def files(self, package: str = "", platform: Platform = AMD64, local: str = "") -> list[File]:
        """Returns this release's files for a platform, from the framework's package by default.

        `local` names a build on PyTorch's index, such as cu126.
        """
        files = []
        for file in final(self.index.files(package or self.package, local), platform):
            if release_of(file) == self.version and (file.version.local or "") == local:
                files.append(file)
        return files

    def metadata(self) -> str:
        """Returns the METADATA of this release's wheel for x86-64."""
        return self.index.metadata(wheel_in(self.files()))

    def check_pythons(self, fact: str, files: Callable[[], Sequence[File]]) -> Outcome:
        """Compares the row's Pythons with the Pythons of the wheels that `files` returns."""
        return compare(fact, list(python_range(self.row)), lambda: pythons_of(files()))

    def _oldest_python(self) -> str:
        """Returns the oldest Python that the wheel's Requires-Python allows."""
        for rule in header(self.metadata(), "Requires-Python"):
            if rule.startswith(">="):
                return ".".join(map(str, numbers(rule[2:].strip())[:2]))
        raise UncheckedError("the package does not state it")


def wheel_in(files: Sequence[File]) -> File:
    """Returns the last of a release's sorted files, as the wheel that stands for them all."""
    if not (files and files[-1].tags):
        raise UncheckedError("it has no wheel")
    return files[-1]


def library_in(code: Mapping[str, GpuCode], *names: str) -> GpuCode:
    """Returns the GPU code of the first of these libraries that the scan found."""
    for name in names:
        if name in code:
            return code[name]
    raise UncheckedError(f"the scan found no GPU code in {names[-1]}")


def span(versions: Sequence[str]) -> list[str]:
    """Returns the first and the last of sorted versions, as a row of data writes a range."""
    if not versions:
        raise UncheckedError("no wheel gives its range of versions")
    return [versions[0], versions[-1]]


def _is_at_least(stated: str, floor: str) -> bool:
    """Returns whether the version `stated` is the version `floor` or later."""
    return numbers(stated) >= numbers(floor)
