"""One release of a framework, as its wheels show it."""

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
    """This class serves the frameworks that have one package for every Python and toolkit."""

    def __init__(self, index: Index, framework: str, version: str) -> None:
        self.index, self.recipe, self.version = index, recipes()[framework], version
        self.package = PACKAGES.get(framework, framework)
        self.assumed: list[str] = []  # the keys of a draft that no wheel gave
        nearest = self.recipe.nearest_release(version) or list(self.recipe.releases)[-1]
        self.row = self.recipe.releases[nearest]

    def packages(self) -> list[str]:
        """Those whose versions are the framework's."""
        return [self.package]

    def published(self) -> list[str]:
        """Every release of the framework, oldest first."""
        files = (file for name in self.packages() for file in final(self.index.files(name)))
        return sorted(set(map(release_of, files)), key=numbers)

    def check(self) -> Iterator[Outcome]:
        yield (exists := compare("published", True, lambda: self.version in self.published()))
        if exists.status == "agrees":
            yield from self.check_row()

    def check_row(self) -> Iterator[Outcome]:
        yield compare("oldest python", self.row["python"][0], self._oldest_python, _allows)
        if self.has_arm():  # a "no" may rest on a dependency, which is not looked at
            yield compare("arm64", True, lambda: bool(self.files(platform=ARM64)))
        yield unchecked("newest python, cuda", "the package does not state them")

    def draft(self) -> dict[str, Any]:
        """A row for a release that has none, without `versions`."""
        row = {key: value for key, value in self.row.items() if key != "versions"}
        self.assumed += row
        return row

    def or_assumed(self, key: str, read: Callable[[], Any], otherwise: Any) -> Any:
        try:
            return read()
        except UncheckedError:
            self.assumed.append(key)
            return otherwise

    def has_arm(self) -> bool:
        return any(map(self.recipe.on_arm, self.recipe.builds(self.version)))

    def files(self, package: str = "", platform: Platform = AMD64, local: str = "") -> list[File]:
        found = final(self.index.files(package or self.package, local), platform)
        ours = (file for file in found if release_of(file) == self.version)
        return [file for file in ours if (file.version.local or "") == local]

    def check_pythons(self, fact: str, files: Callable[[], Sequence[File]]) -> Outcome:
        return compare(fact, list(python_range(self.row)), lambda: pythons_of(files()))

    def _oldest_python(self) -> str:
        for rule in header(self.index.metadata(wheel_in(self.files())), "Requires-Python"):
            if rule.startswith(">="):
                return ".".join(map(str, numbers(rule[2:].strip())[:2]))
        raise UncheckedError("the package does not state it")


def wheel_in(files: Sequence[File]) -> File:
    """The one that stands for them all."""
    if not (files and files[-1].tags):
        raise UncheckedError("it has no wheel")
    return files[-1]


def library_in(code: Mapping[str, GpuCode], *names: str) -> GpuCode:
    if found := [code[name] for name in names if name in code]:
        return found[0]
    raise UncheckedError(f"the scan found no GPU code in {names[-1]}")


def span(versions: Sequence[str]) -> list[str]:
    if not versions:
        raise UncheckedError("no wheel gives its range of versions")
    return [versions[0], versions[-1]]


def _allows(stated: str, floor: str) -> bool:
    return numbers(stated) >= numbers(floor)
