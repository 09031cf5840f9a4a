"""The one loop over uv. It lets the user's packages choose a cell's framework, CUDA and Python.

1. uv resolves the user's packages freely.
2. Pure rules hold the result against the archs, the driver and the base.
3. The scan judges the GPU code of the wheels that the image would install.
4. A release that does not fit is limited to the releases that do, and uv resolves again.

Where the tables lack a framework's release, the loop reads that release's wheels first.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from imagesmith.config.indexes import torch_build
from imagesmith.config.packages import Packages
from imagesmith.frameworks.recipe import Recipe, WheelFacts
from imagesmith.frameworks.registry import framework_of_package, recipes
from imagesmith.model.cell import Axes
from imagesmith.model.contents import Release
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.packages import component
from imagesmith.model.versions import LATEST, major, numbers, series, starts_with
from imagesmith.resolve import package_needs
from imagesmith.resolve.candidates.combine import FRAMEWORKS_TOGETHER
from imagesmith.resolve.candidates.fit import BUILD_AND_SEE, distinct
from imagesmith.resolve.candidates.offer import is_unlisted
from imagesmith.resolve.candidates.planner import Planner
from imagesmith.resolve.candidates.stated import frameworks_among
from imagesmith.resolve.cell import Cell, Excluded
from imagesmith.resolve.choose_python import best_python
from imagesmith.resolve.framework_fit import FrameworkRules, package_of
from imagesmith.resolve.image_stack import (
    ImageStack,
    OtherBuildError,
    UserPackages,
    pip_requirement,
)
from imagesmith.resolve.libraries import LibraryRules, Violation, published_release
from imagesmith.resolve.limits import Limits, evades_limit, is_pinned
from imagesmith.resolve.needs import Needs
from imagesmith.resolve.passed_over import SearchRecord, advice_on_framework
from imagesmith.resolve.session import Session, index_pins
from imagesmith.resolve.source_package import SourcePackage
from imagesmith.resolve.uv import Resolution, Target
from imagesmith.resolve.wheel_code.of_cell import rules_for
from imagesmith.resolve.wheel_code.rules import WheelRules
from imagesmith.resolve.wheel_facts import WheelReader

_MOST_ROUNDS = 48


class Search:
    """Searches for the versions of one cell, under one driver."""

    def __init__(
        self,
        session: Session,
        planner: Planner,
        wanted: Axes,
        driver: str | None,
        stated: Needs,
        target: Target,
    ) -> None:
        """`stated` is what the files say outright. `target` has those files, and any old pins."""
        self._session = session
        self._planner = planner
        self._wanted = wanted
        self._driver = driver
        self._stated = stated
        self._target = target
        self._cell_for = cache(self._plan)
        self._wheels = WheelReader(session, planner.offer, wanted.cuda, stated.torch_build)
        self._matrix_limits = self._limits_in_matrix()
        self._packages: Resolution = {}  # uv's latest answer
        self._limits = Limits()
        self._plain: set[str] = set()  # frameworks that are installed like any other package
        self._warnings: list[Finding] = []
        self._missing: list[str] = []  # NVIDIA's wheels that other wheels were found to need
        self._folders: dict[str, SourcePackage] = {}
        self._code_rules: WheelRules | None = None  # for uv's latest answer

    @property
    def user_packages(self) -> UserPackages:
        """Returns uv's latest answer, from which the image's pins start."""
        return UserPackages(self._packages, self._target, is_minimal=not self._limits.packages)

    def run(self, folders: dict[str, SourcePackage]) -> Cell | Excluded:
        """Returns the cell with its needs, or why there is none. `folders` is the user's code."""
        self._folders = folders
        self._resolve_on_best_python(self._pythons())
        other_python = self._python_of_a_fitting_release()
        if other_python:
            self._resolve_on_best_python([other_python])
        first = self._packages
        for _ in range(_MOST_ROUNDS):
            if self._read_wheels():
                continue
            violation = self._first_not_accepted(self._violations())
            if violation is None and self._learn_from_image():
                continue
            violation = violation or self._first_not_accepted(self._rules_of_code().violations())
            if violation is None and self._add_missing_libraries():
                continue
            if violation is None:
                break
            if not self._mend(violation):
                return self._with_outage(self._refusal(violation))
        planned = self._cell_for(self._needs())
        if isinstance(planned, Excluded):
            doubts = self._rules_of_code().unconfirmed()
            return self._with_outage(replace(planned, reasons=(*planned.reasons, *doubts)))
        return self._finish(planned, first)

    # Asking uv

    def _resolve(
        self, target: Target, limits: Sequence[str] = (), keep: Sequence[str] = ()
    ) -> Resolution:
        """Resolves the user's files under the matrix's pins and `limits`.

        The packages in `keep` are asked for too, so that uv cannot avoid a limit by taking an old
        release of another package that does without them.
        """
        files = replace(target.files, requirements=(*target.files.requirements, *keep))
        added = self._frameworks_to_ask_for()
        if not files.locked:
            added += pip_requirement(files, target.wheelhouse)  # this may save a later run of uv
        return self._session.uv.resolve_files(added, files, target, [*self._matrix_limits, *limits])

    def _resolve_on_best_python(self, pythons: Sequence[str]) -> None:
        """Resolves with no limits but the matrix's, on the Python that has the most wheels."""
        base = self._planner.base
        targets = {}
        for python in pythons:
            in_base = base.pythons.get(python)
            exact = in_base.version if in_base else self._session.conda_python(python, base)
            targets[python] = replace(self._target, python=exact)
        best = best_python(targets, self._resolve, self._session.network)
        self._target, self._packages, self._warnings = best

    def _limits_in_matrix(self) -> list[str]:
        """Returns a constraint for each framework whose version the matrix gives."""
        from_files = self._cell_for(self._stated)
        limits = []
        for framework, version in self._wanted.releases:
            package = recipes()[framework].package
            if is_unlisted(framework, version):
                limits.append(f"{package}=={version}.*")
            elif version != LATEST and isinstance(from_files, Cell):
                limits.append(f"{package}=={from_files.axes.version_of(framework)}")
        return limits

    def _frameworks_to_ask_for(self) -> list[str]:
        """Names the matrix's unlisted frameworks, so that uv finds their release and Python."""
        packages = []
        for framework, version in self._wanted.releases:
            recipe = recipes()[framework]
            if is_unlisted(framework, version) and recipe.wheels_that_name_cuda(version, ()):
                packages.append(recipe.package)
        return packages

    # Choosing the Python

    def _pythons(self) -> list[str]:
        """Lists the Pythons to try, the preferred Python first."""
        allowed = self._planner.pythons(self._wanted)
        from_files = self._cell_for(self._stated)
        if isinstance(from_files, Excluded):
            return allowed
        if self._frameworks_to_ask_for():  # the tables can only guess at its Pythons
            return list(dict.fromkeys([from_files.axes.python, *allowed]))
        if self._wanted.releases:
            return [from_files.axes.python]
        for build in from_files.builds:
            if (build.framework, build.version) in self._stated.releases:
                allowed = [python for python in allowed if python in build.pythons]
        return allowed or [from_files.axes.python]

    def _python_of_a_fitting_release(self) -> str | None:
        """Returns another Python, if the only releases that fit are too old for this Python."""
        needs = self._needs()
        if self._wanted.releases or self._files.locked or isinstance(self._cell_for(needs), Cell):
            return None
        any_release = replace(needs, releases=tuple((name, LATEST) for name, _ in needs.releases))
        if isinstance(self._cell_for(any_release), Cell):
            return None
        planned = self._cell_for(replace(any_release, python=""))
        return planned.axes.python if isinstance(planned, Cell) else None

    # From packages to a cell

    @property
    def _files(self) -> Packages:
        """Returns what the user's files ask for."""
        return self._target.files

    def _plan(self, needs: Needs) -> Cell | Excluded:
        """Returns the cell that the tables give for these needs."""
        return self._planner.with_needs(self._wanted, needs, self._driver)

    def _needs(self) -> Needs:
        """Returns what uv's latest answer demands of the cell's axes."""
        frameworks = self._frameworks()
        needs = replace(
            self._stated,
            releases=tuple(map(self._release_of, frameworks)),
            python=series(self._target.python),
            wheel_facts=tuple(self._wheels.facts) or None,
        )
        torch = self._packages.get("torch")
        if torch and torch.origin:
            local = torch.version.partition("+")[2]
            cuda = torch_build(local).cuda or needs.cuda
            needs = replace(needs, torch_build=local, own_torch=True, cuda=cuda)
        wanted_major = major(self._wanted.cuda) if numbers(self._wanted.cuda) else None
        return package_needs.with_cuda(needs, self._packages, frameworks, wanted_major)

    def _frameworks(self) -> list[Recipe]:
        """Lists the image's frameworks: the matrix's, or else those among the packages."""
        if self._wanted.releases:
            return [recipes()[name] for name in self._wanted.frameworks]
        ignored = set(self._plain)
        if self._stated.torch_build == "cpu":
            ignored.add("torch")
        frameworks = frameworks_among(self._packages, self._files.requirements)
        return [recipe for recipe in frameworks if recipe.name not in ignored]

    def _release_of(self, recipe: Recipe) -> Release:
        """Returns a framework's release: the one that uv chose, unless the tables choose it."""
        stated = dict(self._stated.releases).get(recipe.name, LATEST)
        package = package_of(recipe, self._packages)
        tables_choose = stated != LATEST and not is_unlisted(recipe.name, stated)
        if package is None or (self._wanted.releases and tables_choose):
            return recipe.name, stated
        return recipe.name, ".".join(map(str, numbers(package.version)))

    # Releases that the tables lack

    def _unlisted_releases(self) -> list[Release]:
        """Lists the cell's framework releases whose builds the tables can only guess at."""
        releases = self._cell_for(self._needs()).axes.releases
        return [release for release in releases if is_unlisted(*release)]

    def _releases_to_read(self) -> list[Release]:
        """Lists the unlisted releases that come from an index, and not from an address."""
        own_torch = self._needs().own_torch
        return [r for r in self._unlisted_releases() if not (own_torch and r[0] == "torch")]

    def _read_wheels(self) -> bool:
        """Reads the wheels that the cell needs facts about. Returns True if it learnt any."""
        releases = self._releases_to_read()
        if any(self._wheels.read_usual_wheel(release, self._target) for release in releases):
            return True
        # A framework that the packages chose is first limited to listed releases, in `_mend`.
        is_excluded = isinstance(self._cell_for(self._needs()), Excluded)
        if self._wanted.cuda == LATEST or (is_excluded and self._wanted.releases):
            return self._read_other_wheels()
        return False

    def _read_other_wheels(self) -> bool:
        """Reads the builds beside the usual build. Returns True if it learnt of any."""
        releases = self._releases_to_read()
        return any(self._wheels.read_other_wheels(release, self._target) for release in releases)

    def _learn_from_image(self) -> bool:
        """Pins the whole image, for unlisted frameworks such as JAX that fix no CUDA themselves.

        Returns True if the pins show another CUDA or cuDNN than the tables had guessed.
        """
        guessed = [r for r in self._unlisted_releases() if not self._wheels.has_facts_of(r)]
        cell = self._cell_for(self._needs())
        if not guessed or isinstance(cell, Excluded):
            return False
        try:
            ImageStack(cell, self._planner.base, self._session).resolve(self.user_packages)
        except OtherBuildError as error:
            for build in cell.builds:
                if (build.framework, build.version) in guessed:
                    self._wheels.facts.append(
                        WheelFacts(
                            build.framework, build.version, error.cuda, error.cudnn, build.local
                        )
                    )
            return True
        return False

    def _with_outage(self, excluded: Excluded) -> Excluded:
        """Adds to a refusal that other builds might fit, if their index could not be read.

        If the matrix names the CUDA of such a build, the outage is raised instead.
        """
        outage = self._wheels.outage
        if outage is None:
            return excluded
        cuda = self._wanted.cuda
        if numbers(cuda) and not any(starts_with(f.cuda, cuda) for f in self._wheels.facts):
            raise outage
        message = "Another build may fit, but PyTorch's own index could not be read."
        remedy = "Check the network, or set IMAGESMITH_TORCH_INDEX_URL to a mirror of that index."
        finding = replace(outage.finding, message=message, remedy=remedy)
        return replace(excluded, reasons=(*excluded.reasons, finding))

    # Violations

    def _violations(self) -> Iterator[Violation]:
        """Yields everything in uv's latest answer that does not fit the cell."""
        needs = self._needs()
        planned = self._cell_for(needs)
        yield from FrameworkRules(self._cell_for, self._packages, needs).violations()
        cuda = planned.axes.cuda if isinstance(planned, Cell) else ""
        driver = self._planner.driver_in_effect(self._wanted, self._driver)
        yield from LibraryRules(self._wanted.image_archs, driver, cuda).violations(self._packages)
        # Extras such as numba-cuda's ask for any toolkit of a major version.
        has_free_toolkit = package_needs.TOOLKIT in self._packages and not needs.releases
        if has_free_toolkit and numbers(self._wanted.cuda) and isinstance(planned, Excluded):
            limit = f"{package_needs.TOOLKIT}=={series(self._wanted.cuda)}.*"
            yield Violation(package_needs.TOOLKIT, planned.reasons[0], True, limits=(limit,))

    def _rules_of_code(self) -> WheelRules:
        """Returns the rules for the GPU code of the image that uv's latest answer gives."""
        if self._code_rules is None:
            planned = self._cell_for(self._needs())
            if isinstance(planned, Cell):
                planned = self._cell_for(self._needs_of_image(planned)[0])
            self._code_rules = rules_for(
                planned, self.user_packages, self._session, self._planner, self._driver
            )
        return self._code_rules

    def _first_not_accepted(self, violations: Iterable[Violation]) -> Violation | None:
        """Returns the first violation that has not been accepted as a warning."""
        for violation in violations:
            if not self._limits.is_accepted(violation):
                return violation
        return None

    def _mend(self, violation: Violation) -> bool:
        """Takes the first way around a violation that works. Returns False if there is none."""
        if self._limit_to_better_releases(violation):
            self._code_rules = None
            return True
        is_left_to_the_command = violation.is_in_code and not self._session.refuses_unfit_code
        if not violation.is_fatal or is_left_to_the_command:
            self._limits.accept(violation)
            return True
        if self._read_other_wheels() or self._take_framework_as_plain(violation):
            self._code_rules = None
            return True
        return False

    def _limit_to_better_releases(self, violation: Violation) -> bool:
        """Applies the first of the violation's limits that the files allow. False if none is."""
        name = violation.package
        is_on_image = name not in self._packages
        if violation.is_in_code and component(name):  # a framework's build decides on its own
            is_on_image |= name in self._rules_of_code().covered
        for limit in violation.limits:
            if self._limits.has(limit):
                continue
            if is_on_image:
                is_allowed = self._image_allows(limits=[limit])
            else:
                is_allowed = self._resolve_under(limit, violation)
            if is_allowed:
                self._limits.add(violation, limit, is_on_image)
                return True
        return False

    def _add_missing_libraries(self) -> bool:
        """Adds the toolkit's wheels that other wheels link to. Returns True if it added any."""
        if self._session.is_trial or self._planner.extras.packages.conda:
            return False
        wheels = self._rules_of_code().missing_wheels(self._planner.base.libraries)
        wheels = [name for name in wheels if name not in self._missing]
        if not (wheels and self._image_allows(libraries=wheels)):
            return False
        self._missing += wheels
        self._code_rules = None
        return True

    def _image_allows(self, limits: Sequence[str] = (), libraries: Sequence[str] = ()) -> bool:
        """Returns True if the image resolves with more limits, or more of NVIDIA's wheels."""
        cell = self._cell_for(self._needs())
        if isinstance(cell, Excluded):
            return False
        needs, _ = self._needs_of_image(cell)
        needs = replace(needs, limits=(*needs.limits, *limits))
        cell = replace(cell, needs=replace(needs, libraries=(*needs.libraries, *libraries)))
        user = replace(self.user_packages, is_minimal=False)
        try:
            image = ImageStack(cell, self._planner.base, self._session)
            image.resolve_packages(user, self._target.preferred)
        except UnsatisfiableError:
            return False
        return True

    def _resolve_under(self, limit: str, violation: Violation) -> bool:
        """Resolves the user's packages under one more limit. False if that gives nothing usable."""
        if is_pinned(violation.package, self._files):
            return False
        limits = [*self._limits.on_user_packages, limit]
        try:
            packages = self._resolve(self._target, limits, self._limits.packages_to_keep(limit))
        except UnsatisfiableError:
            return False
        if violation.is_in_code and evades_limit(limit, self._packages, packages):
            return False
        self._packages = packages
        return True

    def _refusal(self, violation: Violation) -> Excluded:
        """Returns the exclusion for a violation that nothing mends, with the release to use."""
        finding, name = violation.finding, violation.package
        if framework_of_package(name) and not (violation.limits or self._wanted.releases):
            violation = self._as_if_not_pinned(violation)
        package = self._packages.get(name)
        if package and published_release(package) and not violation.is_in_code:
            for of_code in self._rules_of_code().violations():  # the scan knows each release
                if of_code.package == name and of_code.is_fatal:
                    finding = replace(finding, remedy=of_code.finding.remedy)
                    break
        remedies = [finding.remedy]
        if violation.nearest:
            advice = advice_on_framework(
                violation, self._packages, self._target, self._planner.matrix, self._session
            )
            remedies.insert(0, advice)
        if self._files.locked and violation.limits:
            remedies.append("imagesmith does not change your project's lock, so update that.")
        finding = replace(finding, remedy=" ".join(remedies))
        return Excluded(replace(self._wanted, releases=self._needs().releases), (finding,))

    def _as_if_not_pinned(self, violation: Violation) -> Violation:
        """Returns a framework's violation with the better releases that the user's pin excludes."""
        planner = self._planner.without_pins_of(violation.package)
        cell_for = partial(planner.with_needs, self._wanted, driver=self._driver)
        for unpinned in FrameworkRules(cell_for, self._packages, self._needs()).violations():
            if unpinned.package == violation.package:
                return unpinned
        return violation

    def _take_framework_as_plain(self, violation: Violation) -> bool:
        """Installs a framework as the files say, and adds nothing for it. False if none qualifies.

        That is for a release that is too old for its recipe, and for the last of several
        frameworks whose recipes agree on no CUDA. A framework in the matrix never qualifies.
        """
        releases = self._needs().releases
        names = [name for name, version in releases if not recipes()[name].builds(version)]
        if not names and violation.finding.subject == FRAMEWORKS_TOGETHER:
            names = [releases[-1][0]]
        if self._wanted.releases or not names:
            return False
        self._plain.update(names)
        for name in names:
            message = f"imagesmith does not know this {name}, and adds nothing for it."
            self._warnings.append(Finding("unknown", message, BUILD_AND_SEE))
        return True

    # The result

    def _needs_of_image(self, cell: Cell) -> tuple[Needs, list[Finding]]:
        """Adds what the cell must install and compile. Returns a warning if nvcc is lacking."""
        packages = self._packages
        sources = self._folders | package_needs.read_sources(
            packages, cell, self._target, self._planner.base, self._session.network
        )
        needs, no_nvcc = package_needs.with_compilers(self._needs(), sources, self._cell_for)
        cuda = self._cell_for(needs).axes.cuda
        needs = package_needs.with_libraries(needs, packages, sources, self._limits.packages, cuda)
        needs = replace(needs, libraries=tuple(dict.fromkeys([*needs.libraries, *self._missing])))
        return replace(needs, limits=(*needs.limits, *self._limits.on_image)), no_nvcc

    def _finish(self, cell: Cell, first: Resolution) -> Cell | Excluded:
        """Adds the warnings and the chosen versions, and pins the wheels that were judged."""
        packages, code = self._packages, self._rules_of_code()
        needs, no_nvcc = self._needs_of_image(cell)
        warnings = list(self._warnings)
        for violation in (*self._violations(), *code.violations()):
            if violation.finding not in cell.warnings:
                warnings.append(violation.finding)
        warnings += no_nvcc
        warnings += code.unconfirmed()
        warnings += [limited.doubt for limited in self._limits.violations if limited.doubt]
        if self._stated.torch_build == "cpu" and "torch" in packages:
            message = "Your files ask for torch's CPU build, which uses no GPU."
            remedy = "Choose their extra or index for CUDA."
            warnings.append(Finding("cpu-only-build", message, remedy))
        judged = code.gpu_packages(self._limits.packages)
        pins = [limit for limit in needs.limits if limit not in self._limits.on_image]
        pins += index_pins(package for package in judged if "+" not in package.version)
        versions = {package.name: package.version for package in judged}
        record = SearchRecord(
            self._session,
            self._target,
            self._matrix_limits,
            self._limits.violations,
            first,
            packages,
            versions,
        )
        needs = replace(
            needs,
            limits=tuple(dict.fromkeys(pins)),
            driver_floors=tuple(code.driver_floors.items()) or None,
            chosen=() if self._session.is_trial else record.chosen(),
            warnings=distinct(warnings),
        )
        return self._cell_for(needs)
