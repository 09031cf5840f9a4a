"""Whether the frameworks that a resolution brought fit the cell, and which releases would. Pure."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from packaging.specifiers import SpecifierSet

from imagesmith.compat.libraries import library_facts
from imagesmith.frameworks.recipe import Recipe
from imagesmith.frameworks.registry import recipes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major, numbers
from imagesmith.resolve.cell import Cell, Excluded
from imagesmith.resolve.libraries import Misfit, Objection, is_built_with_torch
from imagesmith.resolve.needs import Needs
from imagesmith.resolve.uv import Found, Resolved


def package_of(recipe: Recipe, found: Found) -> Resolved | None:
    return next((package for name, package in found.items() if recipe.is_package(name)), None)


@dataclass(frozen=True)
class FrameworkFit:
    plan: Callable[[Needs], Cell | Excluded]
    found: Found
    needs: Needs

    def misfits(self) -> Iterator[Misfit]:
        yield from self._against_sources()
        for name, version in self.needs.releases:
            package = package_of(recipes()[name], self.found)
            if package and (objection := self._objection(name, version)):
                limit = self._better_releases(name, objection)
                yield Misfit(package.name, *objection, limit and package.name + limit)

    def _against_sources(self) -> Iterator[Misfit]:
        torch = self.found.get("torch")
        for package in (each for each in self.found.values() if each.is_source):
            source, release = (
                library_facts(package.name).source,
                f"{package.name} {package.version}",
            )
            if (
                source
                and source.needs_torch
                and not (torch or "torch" in dict(self.needs.releases))
            ):
                message = f"{release} is compiled against torch, which nothing asks for."
                yield Misfit(package.name, Finding("no-framework", message, "Add torch."), True)
            for own, allowed in source.torch.items() if source and torch else ():
                if _allows(own, package.version) and torch and not _allows(allowed, torch.version):
                    message = f"{release} compiles only against torch{allowed}."
                    finding = Finding(
                        "abi-mismatch", message, "Use such a torch, or a later release."
                    )
                    yield Misfit("torch", finding, True, f"torch{allowed}")

    def _objection(self, framework: str, version: str) -> Objection | None:
        releases = dict(self.needs.releases) | {framework: version}
        needs = replace(self.needs, releases=tuple(releases.items()))
        planned = self.plan(needs)
        if framework == "torch" and (finding := self._against_wheels(version, needs, planned)):
            return Objection(finding, is_fatal=True)
        if isinstance(planned, Excluded):
            return Objection(planned.reasons[0], is_fatal=True)
        is_new = numbers(version) > numbers(next(iter(recipes()[framework].releases)))
        doubts = (
            w for w in planned.warnings if w.code == ("unknown" if is_new else "arch-not-built")
        )
        return next((Objection(doubt, is_fatal=False) for doubt in doubts), None)

    def _against_wheels(self, torch: str, needs: Needs, planned: Cell | Excluded) -> Finding | None:
        """A wheel that is built for PyPI's torch loads with no build of it for another CUDA."""
        wheel = next(filter(is_built_with_torch, self.found.values()), None)
        usual = next(iter(recipes()["torch"].builds(torch)), None)
        if not (wheel and usual):
            return None
        if isinstance(planned, Cell) and major(planned.axes.cuda) == major(usual.cuda):
            return None
        alone = self.plan(replace(needs, cuda=str(major(usual.cuda))))
        message = f"Your other packages are for CUDA {needs.cuda}."
        why = Finding("library-mismatch", message, "Use other builds of them.")
        why = alone.reasons[0] if isinstance(alone, Excluded) else why
        return replace(
            why, message=f"{wheel.name} {wheel.version} is built for {usual}. {why.message}"
        )

    def _better_releases(self, framework: str, objection: Objection) -> str | None:
        """Returns a specifier for the known releases that do better."""
        known = list(recipes()[framework].releases)
        better = [each for each in known if objection.yields_to(self._objection(framework, each))]
        if not better:
            return None
        between = known[known.index(better[0]) : known.index(better[-1])]
        gaps = [f"!={each}" for each in between if each not in better]
        return ",".join([f"<={better[0]}", f">={better[-1]}", *gaps])


def _allows(specifier: str, version: str) -> bool:
    return SpecifierSet(specifier).contains(version, prereleases=True)
