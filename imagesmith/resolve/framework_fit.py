"""The rules of fit for the frameworks that a resolution brought. Pure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from imagesmith.compat.libraries import library_facts
from imagesmith.frameworks.recipe import Build, Recipe
from imagesmith.frameworks.registry import recipes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major, numbers
from imagesmith.resolve.cell import Cell, Excluded
from imagesmith.resolve.libraries import Violation, is_built_with_torch
from imagesmith.resolve.needs import Needs
from imagesmith.resolve.uv import Resolution, Resolved


def package_of(recipe: Recipe, packages: Resolution) -> Resolved | None:
    """Returns the framework's own package, if it is among the packages."""
    for name, package in packages.items():
        if recipe.is_package(name):
            return package
    return None


@dataclass(frozen=True)
class FrameworkRules:
    """Holds the frameworks among some packages against a cell, and finds releases that fit."""

    cell_for: Callable[[Needs], Cell | Excluded]  # goes by the tables, and asks no index
    packages: Resolution
    needs: Needs

    def violations(self) -> Iterator[Violation]:
        """Yields what is wrong with each framework, with a limit to any better releases."""
        for package in self.packages.values():
            if package.is_source:
                yield from self._against_source(package)
        for framework, version in self.needs.releases:
            own_package = package_of(recipes()[framework], self.packages)
            if own_package is None:
                continue
            violation = self._violation(own_package.name, framework, version)
            if violation:
                yield self._with_better_releases(framework, version, violation)

    def _against_source(self, package: Resolved) -> Iterator[Violation]:
        """Yields a violation if a library's source needs a torch that the image does not have."""
        source = library_facts(package.name).source
        if source is None:
            return
        release = f"{package.name} {package.version}"
        torch = self.packages.get("torch")
        if torch is None:
            if source.needs_torch and "torch" not in dict(self.needs.releases):
                message = f"{release} is compiled against torch, which nothing asks for."
                yield Violation(package.name, Finding("no-framework", message, "Add torch."), True)
            return
        for own_releases, allowed in source.torch.items():
            if _allows(own_releases, package.version) and not _allows(allowed, torch.version):
                message = f"{release} compiles only against torch{allowed}."
                finding = Finding("abi-mismatch", message, "Use such a torch, or a later release.")
                yield Violation("torch", finding, is_fatal=True, limits=(f"torch{allowed}",))

    def _violation(self, package: str, framework: str, version: str) -> Violation | None:
        """Returns the gravest violation that the cell would have with this framework release."""
        releases = dict(self.needs.releases) | {framework: version}
        needs = replace(self.needs, releases=tuple(releases.items()))
        planned = self.cell_for(needs)
        if framework == "torch":
            finding = self._against_compiled_wheels(version, needs, planned)
            if finding:
                return Violation(package, finding, is_fatal=True)
        if isinstance(planned, Excluded):
            return Violation(package, planned.reasons[0], is_fatal=True)
        is_new = numbers(version) > numbers(recipes()[framework].newest_release)
        doubt = "unknown" if is_new else "arch-not-built"
        for warning in planned.warnings:
            if warning.code == doubt:
                return Violation(package, warning, is_fatal=False)
        return None

    def _against_compiled_wheels(
        self, torch: str, needs: Needs, planned: Cell | Excluded
    ) -> Finding | None:
        """Returns a finding if a wheel needs PyPI's build of torch, and the cell has another CUDA.

        A wheel that is compiled for that build loads with no build for another major CUDA.
        """
        wheels = [package for package in self.packages.values() if is_built_with_torch(package)]
        on_pypi = _torch_on_pypi(torch, needs)
        if not (wheels and on_pypi):
            return None
        if isinstance(planned, Cell) and major(planned.axes.cuda) == major(on_pypi.cuda):
            return None
        with_that_cuda = self.cell_for(replace(needs, cuda=str(major(on_pypi.cuda))))
        if isinstance(with_that_cuda, Excluded):
            cause = with_that_cuda.reasons[0]
        else:
            message = f"Your other packages are for CUDA {needs.cuda}."
            cause = Finding("library-mismatch", message, "Use other builds of them.")
        built_for = f"{wheels[0].name} {wheels[0].version} is built for {on_pypi}."
        return replace(cause, message=f"{built_for} {cause.message}")

    def _with_better_releases(
        self, framework: str, current: str, violation: Violation
    ) -> Violation:
        """Limits a violation to the listed releases that do better, and names the nearest."""
        listed = list(recipes()[framework].releases)
        better = []
        for version in listed:
            if violation.is_worse_than(self._violation(violation.package, framework, version)):
                better.append(version)
        if not better:
            return violation
        newest, oldest = better[0], better[-1]
        between = listed[listed.index(newest) : listed.index(oldest)]
        gaps = [f"!={version}" for version in between if version not in better]
        limit = violation.package + ",".join([f"<={newest}", f">={oldest}", *gaps])
        older = [version for version in better if numbers(version) < numbers(current)]
        nearest = older[0] if older else oldest
        return replace(violation, limits=(limit,), nearest=nearest)


def _torch_on_pypi(version: str, needs: Needs) -> Build | None:
    """Returns PyPI's build of a torch release: from its metadata if that was read, or the table."""
    builds = recipes()["torch"].builds(version)
    if not builds:
        return None
    for facts in needs.wheel_facts or ():
        if (facts.framework, facts.version, facts.local) == ("torch", version, ""):
            return replace(builds[0], cuda=facts.cuda)
    return builds[0]


def _allows(specifier: str, version: str) -> bool:
    """Returns True if a specifier such as <2.9 allows the version, even a pre-release."""
    return SpecifierSet(specifier).contains(version, prereleases=True)
