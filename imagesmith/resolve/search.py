"""The one loop over uv. It lets the user's packages choose a cell's framework, CUDA and Python.

1. uv resolves the user's packages freely.
2. Pure rules hold the result against the archs, the driver and the base.
3. The scan judges the GPU code of the wheels that the image would install.
4. A release that does not fit is limited to the releases that do, and uv resolves again.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from imagesmith.frameworks.registry import framework_of_package, recipes
from imagesmith.model.cell import Axes
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.model.packages import component
from imagesmith.model.versions import LATEST, numbers, series
from imagesmith.resolve import package_needs
from imagesmith.resolve.candidates.fit import distinct
from imagesmith.resolve.candidates.offer import is_unlisted
from imagesmith.resolve.candidates.planner import Planner
from imagesmith.resolve.cell import Cell, Excluded
from imagesmith.resolve.choose_python import best_python
from imagesmith.resolve.draft import Draft
from imagesmith.resolve.framework_fit import FrameworkRules
from imagesmith.resolve.image_stack import (
    ImageStack,
    UserPackages,
    pip_requirement,
)
from imagesmith.resolve.libraries import LibraryRules, Violation, published_release
from imagesmith.resolve.limits import Limits, evades_limit, is_pinned
from imagesmith.resolve.needs import Needs
from imagesmith.resolve.passed_over import SearchRecord, advice_on_framework, held_by_frameworks
from imagesmith.resolve.session import Session, index_pins
from imagesmith.resolve.source_package import SourcePackage
from imagesmith.resolve.uv import Resolution, Target
from imagesmith.resolve.wheel_code.of_cell import rules_for
from imagesmith.resolve.wheel_code.rules import WheelRules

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
        self._draft = Draft(session, planner, wanted, driver, stated, target)
        self._matrix_limits = self._limits_in_matrix()
        self._limits = Limits()
        self._missing: list[str] = []  # NVIDIA's wheels that other wheels were found to need
        self._folders: dict[str, SourcePackage] = {}
        self._code_rules: WheelRules | None = None  # for uv's latest answer

    @property
    def user_packages(self) -> UserPackages:
        """Returns uv's latest answer, from which the image's pins start."""
        return UserPackages(
            self._draft.packages, self._draft.target, is_minimal=not self._limits.packages
        )

    def run(self, folders: dict[str, SourcePackage]) -> Cell | Excluded:
        """Returns the cell with its needs, or why there is none. `folders` is the user's code."""
        self._folders = folders
        self._resolve_on_best_python(self._pythons())
        other_python = self._draft.python_of_a_fitting_release()
        if other_python:
            self._resolve_on_best_python([other_python])
        first = self._draft.packages
        for _ in range(_MOST_ROUNDS):
            if self._draft.read_wheels():
                continue
            violation = self._first_not_accepted(self._violations())
            if violation is None and self._draft.learn_from_image(self.user_packages):
                continue
            violation = violation or self._first_not_accepted(self._rules_of_code().violations())
            if violation is None and self._add_missing_libraries():
                continue
            if violation is None:
                break
            if not self._mend(violation):
                return self._draft.with_outage(self._refusal(violation))
        planned = self._draft.planned()
        if isinstance(planned, Excluded):
            doubts = self._rules_of_code().unconfirmed()
            return self._draft.with_outage(replace(planned, reasons=(*planned.reasons, *doubts)))
        needs_of_jit = self._rules_of_code().needs_of_jit()
        if needs_of_jit and self._session.refuses_unfit_code:
            # This comes last, so that the waivers which it advises are sure to give a lock.
            releases = self._draft.needs().releases
            return Excluded(replace(self._wanted, releases=releases), tuple(needs_of_jit))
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
            targets[python] = replace(self._draft.target, python=exact)
        best = best_python(targets, self._resolve, self._session.network)
        self._draft.target, self._draft.packages, self._draft.warnings = best

    def _limits_in_matrix(self) -> list[str]:
        """Returns a constraint for each framework whose version the matrix gives."""
        from_files = self._draft.cell_for(self._stated)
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
        from_files = self._draft.cell_for(self._stated)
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

    # Violations

    def _violations(self) -> Iterator[Violation]:
        """Yields everything in uv's latest answer that does not fit the cell."""
        needs = self._draft.needs()
        planned = self._draft.cell_for(needs)
        yield from FrameworkRules(self._draft.cell_for, self._draft.packages, needs).violations()
        cuda = planned.axes.cuda if isinstance(planned, Cell) else ""
        driver = self._planner.driver_in_effect(self._wanted, self._driver)
        yield from LibraryRules(self._wanted.image_archs, driver, cuda).violations(
            self._draft.packages
        )
        # Extras such as numba-cuda's ask for any toolkit of a major version.
        has_free_toolkit = package_needs.TOOLKIT in self._draft.packages and not needs.releases
        if has_free_toolkit and numbers(self._wanted.cuda) and isinstance(planned, Excluded):
            limit = f"{package_needs.TOOLKIT}=={series(self._wanted.cuda)}.*"
            yield Violation(package_needs.TOOLKIT, planned.reasons[0], True, limits=(limit,))

    def _rules_of_code(self) -> WheelRules:
        """Returns the rules for the GPU code of the image that uv's latest answer gives."""
        if self._code_rules is None:
            planned = self._draft.planned()
            if isinstance(planned, Cell):
                planned = self._draft.cell_for(self._needs_of_image(planned)[0])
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
        if self._draft.read_other_wheels() or self._draft.take_framework_as_plain(violation):
            self._code_rules = None
            return True
        return False

    def _limit_to_better_releases(self, violation: Violation) -> bool:
        """Applies the first of the violation's limits that the files allow. False if none is."""
        name = violation.package
        is_on_image = name not in self._draft.packages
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
        cell = self._draft.planned()
        if isinstance(cell, Excluded):
            return False
        needs, _ = self._needs_of_image(cell)
        needs = replace(needs, limits=(*needs.limits, *limits))
        cell = replace(cell, needs=replace(needs, libraries=(*needs.libraries, *libraries)))
        user = replace(self.user_packages, is_minimal=False)
        try:
            image = ImageStack(cell, self._planner.base, self._session)
            image.resolve_packages(user, self._draft.target.preferred)
        except UnsatisfiableError:
            return False
        return True

    def _resolve_under(self, limit: str, violation: Violation) -> bool:
        """Resolves the user's packages under one more limit. False if that gives nothing usable."""
        if is_pinned(violation.package, self._draft.target.files):
            return False
        limits = [*self._limits.on_user_packages, limit]
        try:
            packages = self._resolve(
                self._draft.target, limits, self._limits.packages_to_keep(limit)
            )
        except UnsatisfiableError:
            return False
        if violation.is_in_code and evades_limit(limit, self._draft.packages, packages):
            return False
        self._draft.packages = packages
        return True

    def _refusal(self, violation: Violation) -> Excluded:
        """Returns the exclusion for a violation that nothing mends, with the release to use."""
        finding, name = violation.finding, violation.package
        if framework_of_package(name) and not (violation.limits or self._wanted.releases):
            violation = self._draft.as_if_not_pinned(violation)
        package = self._draft.packages.get(name)
        if package and published_release(package) and not violation.is_in_code:
            for of_code in self._rules_of_code().violations():  # the scan knows each release
                if of_code.package == name and of_code.is_fatal:
                    finding = replace(finding, remedy=of_code.finding.remedy)
                    break
        remedies = [finding.remedy]
        if violation.nearest:
            advice = advice_on_framework(
                violation,
                self._draft.packages,
                self._draft.target,
                self._planner.matrix,
                self._session,
            )
            remedies.insert(0, advice)
        if self._draft.target.files.locked and violation.limits:
            remedies.append("imagesmith does not change your project's lock, so update that.")
        finding = replace(finding, remedy=" ".join(remedies))
        return Excluded(replace(self._wanted, releases=self._draft.needs().releases), (finding,))

    # The result

    def _needs_of_image(self, cell: Cell) -> tuple[Needs, list[Finding]]:
        """Adds what the cell must install and compile. Returns a warning if nvcc is lacking."""
        packages = self._draft.packages
        sources = self._folders | package_needs.read_sources(
            packages, cell, self._draft.target, self._planner.base, self._session.network
        )
        needs, no_nvcc = package_needs.with_compilers(
            self._draft.needs(), sources, self._draft.cell_for
        )
        cuda = self._draft.cell_for(needs).axes.cuda
        needs = package_needs.with_libraries(needs, packages, sources, self._limits.packages, cuda)
        needs = replace(needs, libraries=tuple(dict.fromkeys([*needs.libraries, *self._missing])))
        return replace(needs, limits=(*needs.limits, *self._limits.on_image)), no_nvcc

    def _finish(self, cell: Cell, first: Resolution) -> Cell | Excluded:
        """Adds the warnings and the chosen versions, and pins the wheels that were judged."""
        packages, code = self._draft.packages, self._rules_of_code()
        needs, no_nvcc = self._needs_of_image(cell)
        warnings = list(self._draft.warnings)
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
            self._draft.target,
            self._matrix_limits,
            self._limits.violations,
            first,
            packages,
            versions,
            held_by_frameworks(cell, code.packages),
        )
        needs = replace(
            needs,
            limits=tuple(dict.fromkeys(pins)),
            driver_floors=tuple(code.driver_floors.items()) or None,
            chosen=() if self._session.is_trial else record.chosen(),
            warnings=distinct(warnings),
        )
        return self._draft.cell_for(needs)
