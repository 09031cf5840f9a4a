"""Lets the user's packages choose the framework, the CUDA and the Python of a cell.

uv resolves them freely first. Whatever then does not fit the arch or the driver is held to the
releases that do, and uv resolves again.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.compat.libraries import library_facts
from imagesmith.config.indexes import torch_build
from imagesmith.config.packages import Packages
from imagesmith.frameworks.recipe import Recipe
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.versions import LATEST, major, numbers, series
from imagesmith.resolve import libraries
from imagesmith.resolve.candidates.planner import Planner
from imagesmith.resolve.candidates.stated import frameworks_among
from imagesmith.resolve.cell import Cell, Excluded
from imagesmith.resolve.choose_python import best_python
from imagesmith.resolve.framework_fit import FrameworkFit, package_of
from imagesmith.resolve.libraries import Misfit
from imagesmith.resolve.needs import Needs
from imagesmith.resolve.passed_over import chosen_versions
from imagesmith.resolve.source_package import SourcePackage
from imagesmith.resolve.sources import locked_cuda
from imagesmith.resolve.stacks import pins_of, resolve_files, source_of
from imagesmith.resolve.uv import Found, Target

_TOOLKIT = "cuda-toolkit"
_MOST_ROUNDS = 12


@dataclass
class Choosing:
    planner: Planner
    wanted: Axes
    driver: str | None
    stated: Needs  # what the files say outright, with the names of their addresses
    files: Packages
    target: Target
    network: Network
    folders: dict[str, SourcePackage]  # the user's own code
    kept: Sequence[str] = ()  # pins from an earlier choice, which hold if they can
    _limits: list[str] = field(default_factory=list)
    _passed_over: list[Misfit] = field(default_factory=list)
    _warnings: list[Finding] = field(default_factory=list)
    _plain: set[str] = field(default_factory=set)  # frameworks that are taken as any other package

    def run(self) -> Needs | Excluded:
        found = self._on_the_best_python(self._pythons())
        if python := self._python_of_a_fitting_release(found):
            found = self._on_the_best_python([python])
        first = found
        settled: set[tuple[str, str]] = set()  # misfits that no other release mends
        for _ in range(_MOST_ROUNDS):
            needs = self._needs(found)
            planned = self._planned(needs)
            misfits = self._misfits(found, needs, planned)
            misfit = next((m for m in misfits if (m.package, m.finding.code) not in settled), None)
            if misfit is None:
                break
            if better := self._within(misfit):
                found = better
            elif not misfit.is_fatal:
                settled.add((misfit.package, misfit.finding.code))
            elif not self._take_as_plain(misfit, needs):
                axes = replace(self.wanted, releases=needs.releases)
                return Excluded(axes, (misfit.finding,), None)
        if isinstance(planned, Excluded):
            return planned
        unmended = [each.finding for each in self._misfits(found, needs, planned)]
        self._warnings += [each for each in unmended if each not in planned.warnings]
        chosen = chosen_versions(
            self.files,
            list(self._named_in_the_matrix()),
            first,
            found,
            self._passed_over,
            self._resolve,
            self.target,
            self.network,
        )
        return replace(self._completed(needs, found, planned), chosen=tuple(chosen))

    def _resolve(self, more: Sequence[str] = (), asked: Sequence[str] = ()) -> Found:
        files = replace(self.files, requirements=(*self.files.requirements, *asked))
        found = resolve_files([], files, self.target, self.network, [*self._limits, *more])
        return {package.name: package for package in found}

    def _on_the_best_python(self, pythons: list[str]) -> Found:
        def resolve_on(python: str) -> Found:
            self.target = replace(self.target, python=python)
            return self._keeping()

        self._limits = list(self._named_in_the_matrix())
        python, found, self._warnings = best_python(pythons, resolve_on, self.target, self.network)
        self.target = replace(self.target, python=python)
        return found

    def _pythons(self) -> list[str]:
        stated = self._planned(self.stated)
        if isinstance(stated, Excluded):
            return self.planner.pythons(self.wanted)
        if self.wanted.releases:
            return [stated.axes.python]
        pinned = [
            build
            for build in stated.builds
            if (build.framework, build.version) in self.stated.releases
        ]
        able = [
            p
            for p in self.planner.pythons(self.wanted)
            if all(p in build.pythons for build in pinned)
        ]
        return able or [stated.axes.python]

    def _python_of_a_fitting_release(self, found: Found) -> str | None:
        """Returns another Python, if only releases too old for this one fit the CUDA or the GPU."""
        needs = self._needs(found)
        free = replace(needs, releases=tuple((name, LATEST) for name, _ in needs.releases))
        if self.wanted.releases or self.files.locked or isinstance(self._planned(free), Cell):
            return None
        planned = self._planned(replace(free, python=""))
        return planned.axes.python if isinstance(planned, Cell) else None

    def _planned(self, needs: Needs) -> Cell | Excluded:
        return self.planner.with_needs(self.wanted, needs, self.driver)

    def _keeping(self) -> Found:
        if self.kept:
            with suppress(UnsatisfiableError):
                return self._resolve(self.kept)
        return self._resolve()

    def _named_in_the_matrix(self) -> Iterator[str]:
        stated = self._planned(self.stated)
        for name, version in self.wanted.releases:
            if version != LATEST and isinstance(stated, Cell):
                yield f"{recipes()[name].distribution or name}=={stated.axes.version_of(name)}"

    def _needs(self, found: Found) -> Needs:
        """Returns what decides the cell's axes."""
        stated, torch = self.stated, found.get("torch")
        frameworks = self._frameworks(found)
        releases = []
        for recipe in frameworks:
            version = dict(stated.releases).get(recipe.name, LATEST)
            package = package_of(recipe, found)
            is_free = not self.wanted.releases or version == LATEST
            releases.append(
                (recipe.name, _release(package.version) if package and is_free else version)
            )
        local = torch.version.partition("+")[2] if torch and torch.origin else ""
        needs = replace(stated, releases=tuple(releases), python=self.target.python)
        if torch and torch.origin:
            needs = replace(
                needs, torch_build=local, own_torch=True, cuda=torch_build(local).cuda or needs.cuda
            )
        known = [library_facts(each.name).source for each in found.values() if each.is_source]
        if any(known):
            needs = replace(needs, compiles="cuda", uses_toolkit=True)
        if frameworks:
            named = (recipe.cuda_named_in(found) for recipe in frameworks)
            return replace(needs, cuda=needs.cuda or next(filter(None, named), ""))
        rows = list(filter(None, map(libraries.published_release, found.values())))
        if brought := locked_cuda(found.values(), None):
            return replace(needs, cuda=brought, uses_toolkit=False)
        if rows:
            cuda = min(row.cuda for row in rows)
            if numbers(self.wanted.cuda):  # a library of another CUDA brings what it needs
                cuda = major(self.wanted.cuda)
            return replace(needs, cuda=str(cuda), uses_toolkit=True)
        return replace(needs, cuda=needs.cuda if needs.uses_toolkit else "")

    def _frameworks(self, found: Found) -> list[Recipe]:
        if self.wanted.releases:
            return [recipes()[name] for name in self.wanted.frameworks]
        aside = {*self._plain, *(["torch"] if self.stated.torch_build == "cpu" else [])}
        brought = frameworks_among(found, self.files.requirements)
        return [recipe for recipe in brought if recipe.name not in aside]

    def _misfits(self, found: Found, needs: Needs, planned: Cell | Excluded) -> Iterator[Misfit]:
        yield from FrameworkFit(self._planned, found, needs).misfits()
        cuda = planned.axes.cuda if isinstance(planned, Cell) else ""
        driver = self.planner.driver_in_effect(self.wanted, self.driver)
        yield from libraries.misfits(found, self.wanted.image_archs, driver, cuda)
        # Extras such as numba-cuda's ask for any toolkit of a major version.
        is_free = _TOOLKIT in found and not needs.releases and numbers(self.wanted.cuda)
        if is_free and isinstance(planned, Excluded):
            limit = f"{_TOOLKIT}=={series(self.wanted.cuda)}.*"
            yield Misfit(_TOOLKIT, planned.reasons[0], is_fatal=True, limit=limit)

    def _within(self, misfit: Misfit) -> Found | None:
        """Resolves under a new limit. The package is asked for, lest an old release shed it."""
        if misfit.limit is None or misfit.limit in self._limits or self.files.locked:
            return None
        try:
            found = self._resolve(
                [misfit.limit], [*(each.package for each in self._passed_over), misfit.package]
            )
        except UnsatisfiableError:
            return None
        self._limits.append(misfit.limit)
        self._passed_over.append(misfit)
        return found

    def _take_as_plain(self, misfit: Misfit, needs: Needs) -> bool:
        """A release of a framework that has no recipe is installed as the files say."""
        is_apart = misfit.finding.code == "library-mismatch" and "Apart" in misfit.finding.message
        has_no_recipe = [
            name for name, version in needs.releases if not recipes()[name].builds(version)
        ]
        names = has_no_recipe or ([needs.releases[-1][0]] if is_apart else [])
        if self.wanted.releases or not names:
            return False
        self._plain.update(names)
        for name in names:
            message = f"imagesmith does not know this {name}, and adds nothing for it."
            self._warnings.append(
                Finding("unknown", message, "Build it; the checks will show whether it works.")
            )
        return True

    def _completed(self, needs: Needs, found: Found, cell: Cell) -> Needs:
        """Adds what the cell has to install and compile, now that its axes stand."""
        stands_in = {
            name
            for recipe, _ in cell.recipes
            for name in (*recipe.stands_in_for, *recipe.source_packages)
        }
        sources = dict(self.folders)
        for package in found.values():
            if package.is_source and package.name not in {*stands_in, *self.target.from_source}:
                sources[package.name] = source_of(package, self.planner.base, self.network)
        needs = self._with_compilers(needs, sources)
        planned = self._planned(needs)
        known = list(filter(None, (library_facts(name).source for name in sources)))
        facts = {name: library_facts(name) for name in found}
        steered = [
            found[name]
            for name, each in facts.items()
            if each.releases or each.built_with_torch or each.source
        ]
        steered += [found[each.package] for each in self._passed_over if each.package == _TOOLKIT]
        if self.stated.torch_build == "cpu" and "torch" in found:
            message = "Your files ask for torch's CPU build, which uses no GPU."
            self._warnings.append(
                Finding("cpu-only-build", message, "Choose their extra or index for CUDA.")
            )
        return replace(
            needs,
            limits=tuple(
                pins_of([each for each in steered if not each.origin and "+" not in each.version])
            ),
            libraries=tuple(libraries.undeclared_libraries(found, planned.axes.cuda)),
            left_out=tuple(
                name for each in facts.values() for name in each.replaces if name in found
            ),
            newest_cuda=max(
                (row.cuda for row in map(libraries.published_release, found.values()) if row),
                default=None,
            ),
            apt=tuple(name for each in known for name in each.apt),
            keeps_nvcc=any(each.keeps_nvcc for each in known),
            warnings=tuple(dict.fromkeys(self._warnings)),
        )

    def _with_compilers(self, needs: Needs, sources: dict[str, SourcePackage]) -> Needs:
        """Source that only may have kernels gets nvcc if there is one, and moves no release."""
        kinds = {source.compiles for source in sources.values()}
        if "cuda" not in kinds:
            return replace(needs, compiles="c" if "c" in kinds else "python")
        with_nvcc = replace(
            needs, compiles="cuda", uses_toolkit=needs.uses_toolkit or not needs.cuda
        )
        planned = self._planned(with_nvcc)
        if isinstance(planned, Cell):
            return with_nvcc
        names = some(name for name, source in sources.items() if source.compiles == "cuda")
        message = (
            f"{names} has CUDA source, and is built without nvcc. {planned.reasons[0].message}"
        )
        self._warnings.append(Finding("no-nvcc", message, planned.reasons[0].remedy))
        return replace(needs, compiles="c")


def _release(version: str) -> str:
    return ".".join(map(str, numbers(version)))
