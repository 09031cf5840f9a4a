"""Chooses a build of one framework and a Python for an image, or gives the reasons why not."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from imagesmith.compat import toolkits
from imagesmith.compat.bugs import matching_bugs
from imagesmith.config.extras import GivenWheel
from imagesmith.frameworks.recipe import Build
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import AUTO, LATEST, numbers
from imagesmith.resolve.candidates import no_build
from imagesmith.resolve.candidates.fit import Fit, against_driver, assess, distinct
from imagesmith.resolve.candidates.offer import Offer, accepts, has_cudnn
from imagesmith.resolve.candidates.stated import Stated


@dataclass(frozen=True)
class Candidate:
    """The builds and the Python that an image could have."""

    builds: tuple[Build, ...]
    python: str
    warnings: tuple[Finding, ...]
    wheel: GivenWheel | None = None  # as in `Cell`
    source_edits: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Conditions:
    """What a build has to fit, apart from the requested versions."""

    archs: tuple[int, ...]
    driver: str | None
    offer: Offer
    stated: Stated
    compiles_cuda: bool
    cuda_source: no_build.CudaSource


class Chooser:
    """Chooses among the builds for one set of conditions."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions = conditions
        self._offer = conditions.offer
        self._stated = conditions.stated
        # A large matrix asks each of these the same question many times.
        self.fit = cache(self._assess)
        self.allowed_builds = cache(self._list_allowed_builds)
        self._requested_builds = cache(self._list_requested_builds)

    def choose(self, wanted: Axes) -> Candidate | list[Finding]:
        """Returns the best build for the first framework of `wanted`, or why no build works."""
        builds, why_none = self._requested_builds(
            wanted.framework, wanted.framework_version, wanted.cuda, wanted.cudnn
        )
        if why_none:
            return why_none
        python_by_build = {}
        for build in builds:
            if not self.fit(build).blockers:
                python = self._python_for(build, wanted.python)
                if python:
                    python_by_build[build] = python
        if not python_by_build:
            return min((self._violations(build, wanted.python) for build in builds), key=len)
        best = self._best_of(list(python_by_build))
        fit = self.fit(best)
        return Candidate((best,), python_by_build[best], fit.flaws + fit.remarks)

    def nearest_python(self, build: Build, wanted: str) -> str | None:
        """Returns the usable Python of a build that is nearest to the wanted Python."""
        usable = self._usable_pythons(build)
        if wanted in usable:
            return wanted
        if numbers(wanted):
            minor = numbers(wanted)[1]
            return min(usable, key=lambda python: abs(numbers(python)[1] - minor), default=None)
        for python in self._stated.pythons(tuple(self._offer.base.pythons), wanted):
            if python in usable:
                return python
        return None

    def _best_of(self, working: Sequence[Build]) -> Build:
        """Returns the best build of the first release that is likely to work."""
        ranked = sorted(working, key=lambda build: self.fit(build).is_unlikely)
        same_release = [build for build in ranked if build.version == ranked[0].version]
        for build in same_release:
            fit = self.fit(build)
            if not (fit.flaws or fit.is_unlikely):
                return build
        # A build that may have a bug still comes before a build that is known to have one.
        return min(same_release, key=self._has_confirmed_bug)

    def _has_confirmed_bug(self, build: Build) -> bool:
        """Returns True if the build has a confirmed bug on any of the image's archs."""
        for arch in self.conditions.archs:
            bugs = matching_bugs(build.framework, build.version, build.cuda, arch)
            if any(bug.confirmed for bug in bugs):
                return True
        return False

    def _assess(self, build: Build) -> Fit:
        """Holds a build against the conditions."""
        conditions = self.conditions
        offline = self._offer.wheels is not None
        return assess(
            build,
            conditions.archs,
            conditions.driver,
            self._offer.base,
            conditions.compiles_cuda,
            offline,
        )

    def _list_allowed_builds(self, framework: str, version: str, cuda: str) -> list[Build]:
        """Lists the builds on offer whose release the user's files allow, the best first."""
        builds = self._offer.builds(framework, version, cuda)
        return [build for build in builds if self._stated.allows(framework, build.version)]

    def _list_requested_builds(
        self, framework: str, version: str, cuda: str, cudnn: str | None
    ) -> tuple[list[Build], list[Finding]]:
        """Returns the builds that have the requested versions, and if there are none, why."""
        wanted = Axes(((framework, version),), cuda, cudnn, AUTO, self.conditions.archs[0])
        allowed = self.allowed_builds(framework, version, cuda)
        offered = [self._offer.with_requested_cudnn(build, cudnn) for build in allowed]
        builds = [build for build in offered if self._is_requested(build, wanted)]
        if not builds:
            return [], self._why_no_build(wanted, offered)
        if cuda == LATEST:
            builds.sort(key=lambda b: (numbers(b.version), numbers(b.cuda)), reverse=True)
        return builds, []

    def _is_requested(self, build: Build, wanted: Axes) -> bool:
        """Returns True if the build has the wanted CUDA and cuDNN.

        A build that is offered only on request must have been named exactly.
        """
        if not (accepts(wanted.cuda, build.cuda) and has_cudnn(build, wanted.cudnn)):
            return False
        if not build.on_request:
            return True
        if build.cuda not in (wanted.cuda, self._offer.base.cuda):
            return False
        return wanted.framework_version != LATEST or recipes()[build.framework].compiles_at_run_time

    def _usable_pythons(self, build: Build) -> list[str]:
        """Lists the build's Pythons that the project allows, and that an offline base has."""
        allowed = [python for python in build.pythons if self._stated.allows_python(python)]
        if self._offer.wheels is None:
            return allowed
        return [python for python in allowed if python in self._offer.base.pythons]

    def _python_for(self, build: Build, wanted: str) -> str | None:
        """Returns the Python that the build gets, or None if the wanted Python is not usable."""
        python = self.nearest_python(build, wanted)
        if python and accepts(wanted, python):
            return python
        return None

    def _violations(self, build: Build, python: str) -> list[Finding]:
        """Lists everything that keeps the build from working with the wanted Python."""
        violations = list(self.fit(build).blockers)
        if self._python_for(build, python):
            return violations
        pythons = ", ".join(build.pythons)
        message = f"{build.framework} {build.version} has wheels for Python {pythons}"
        if self._offer.wheels is not None:
            in_base = ", ".join(self._offer.base.pythons) or "none"
            message = f"In the wheelhouse, {message}; the base's own Python is {in_base}"
        if self._stated.python:
            message += f"; the project asks for {self._stated.python}"
        if python not in (AUTO, LATEST):
            message = f"Python {python} does not fit. {message}"
        violations.append(Finding("python-unsupported", f"{message}.", "Use another Python."))
        return violations

    def _why_no_build(self, wanted: Axes, offered: Sequence[Build]) -> list[Finding]:
        """Lists what is wrong with the wanted toolkit, and then says that no build has it."""
        reasons = []
        if "." in wanted.cuda:
            reasons += self._against_wanted_toolkit(wanted)
        if offered:
            reasons.append(
                no_build.other_builds_only(
                    wanted, offered, self._offer, self.conditions.cuda_source
                )
            )
        else:
            reasons.append(no_build.no_release(wanted, self._offer, self._stated))
        return reasons

    def _against_wanted_toolkit(self, wanted: Axes) -> list[Finding]:
        """Lists why the wanted toolkit suits neither an arch, the driver, nor the wanted cuDNN."""
        archs, driver = self.conditions.archs, self.conditions.driver
        findings = []
        for arch in archs:
            findings.append(toolkits.against_arch(wanted.cuda, arch))
            if driver and arch in toolkits.archs_held_to(driver, archs):
                findings.append(against_driver(wanted.cuda, arch, driver))
            if wanted.cudnn and numbers(wanted.cudnn):
                findings.append(toolkits.against_cudnn(wanted.cuda, wanted.cudnn, arch))
        return list(distinct(findings))
