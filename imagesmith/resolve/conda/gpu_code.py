"""Has the scan judge a conda environment, and solves again with releases that run natively."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from rattler import Version

from imagesmith.config.conda_request import archive_parts
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.finding import Finding
from imagesmith.resolve.conda import fit
from imagesmith.resolve.conda.builds import lines_of_builds
from imagesmith.resolve.conda.contents import TOOLKIT_PACKAGES
from imagesmith.resolve.conda.question import Question
from imagesmith.resolve.conda.solver import Solver
from imagesmith.resolve.lockfile import CondaPackage, ProjectEnvironment
from imagesmith.resolve.needs import Chosen, Needs
from imagesmith.resolve.session import Session
from imagesmith.resolve.wheel_code.better_releases import (
    Better,
    ReleaseSearch,
    finding_of,
    unread_notes,
)
from imagesmith.resolve.wheel_code.judge import CodeFault, ImageCode
from imagesmith.resolve.wheel_code.store import Wheel

_MOST_ROUNDS = 24
# The tables say which GPUs the toolkit and cuDNN serve, so their gigabytes are not read.
_COVERED_BY_TABLES = re.compile(
    r"(cuda-.*|cudatoolkit|(lib)?cudnn(-jit)?|libnpp|libnv.*"
    r"|libcu(blas|fft|file|rand|solver|sparse))(-dev|-static)?"
)


@dataclass(frozen=True)
class Fitted:
    """Where the search has ended. With any `reasons`, the environment is refused."""

    environment: ProjectEnvironment
    needs: Needs  # the builds that the search has changed, and what the user is to be told
    reasons: tuple[Finding, ...]


@dataclass(frozen=True)
class _Remedy:
    """What can be done about one fault."""

    finding: Finding
    releases: Sequence[Wheel] = ()  # to try in place of the faulty release, the best first
    doubt: Finding | None = None


@dataclass
class CodeSearch:
    """Searches for the environment of one image whose GPU code runs."""

    session: Session
    question: Question
    solver: Solver
    solve: Callable[[Sequence[str]], ProjectEnvironment]  # under more limits
    _limits: dict[str, str] = field(default_factory=dict)  # in force, by package
    _tried: set[str] = field(default_factory=set)
    _remedies: dict[tuple[CodeFault, str], _Remedy] = field(default_factory=dict)  # and by file
    _applied: dict[str, _Remedy] = field(default_factory=dict)  # the first for each package

    def starting_from(self, first: ProjectEnvironment) -> Fitted | None:
        """Replaces one faulty release after another, as far as the user's files allow.

        Returns None if they allow no CUDA that works on the GPUs.
        """
        environment = self._with_a_usable_cuda(first)
        if environment is None:
            return None
        for _ in range(_MOST_ROUNDS):
            better = self._mended(environment)
            if better is None:
                break
            environment = better
        return self._outcome(first, environment)

    def best_of(
        self, first: ProjectEnvironment, stored: Iterable[ProjectEnvironment]
    ) -> Fitted | None:
        """Takes the stored environment with the fewest faults. Offline, nothing can be solved."""
        usable = [other for other in (first, *stored) if self._can_replace(first, other)]
        if not usable:
            return None
        best = min(usable, key=lambda environment: len(self._faults(environment)))
        return self._outcome(first, best)

    # Judging

    def _to_read(self, environment: ProjectEnvironment) -> dict[str, Wheel]:
        """Returns the packages that may have GPU code and that the tables do not cover, by name."""
        files = {}
        for package in environment.packages:
            name = archive_parts(package.name)[0]
            is_compiled = name in environment.for_gpu and package.subdir != "noarch"
            if is_compiled and not _COVERED_BY_TABLES.fullmatch(name):
                files[name] = self._as_wheel(package)
        return files

    def _as_wheel(self, package: CondaPackage) -> Wheel:
        """Returns a conda package in the form in which the store reads it."""
        name, version, _ = archive_parts(package.name)
        address = self.solver.channels.address_of(package.channel, package.subdir, package.name)
        return Wheel(name, version, package, address)

    def _code_of(self, files: Iterable[Wheel]) -> ImageCode:
        """Returns the GPU code of those of the packages that have been read."""
        return self.session.wheels.code_of(self.question.setting, files)

    def _faults(self, environment: ProjectEnvironment) -> list[CodeFault]:
        """Reads an environment as far as that is allowed, and lists its faults, the fatal first."""
        files = list(self._to_read(environment).values())
        self.session.wheels.read(files)
        faults = [fault for fault in self._code_of(files).faults if not fault.is_waived]
        return sorted(faults, key=lambda fault: not fault.is_fatal)

    # Other releases

    def _with_a_usable_cuda(self, first: ProjectEnvironment) -> ProjectEnvironment | None:
        """Solves again if conda has chosen a CUDA that predates the GPUs. None if that fails."""
        question, archs = self.question, self.question.wanted.image_archs
        if not fit.blockers(first, archs, question.driver):
            return first
        toolkits = fit.usable_toolkits(archs, question.cuda)
        if question.request.listed or not toolkits:
            return None
        self._limits = {name: f"{name} >={toolkits[0]}" for name in TOOLKIT_PACKAGES}
        with suppress(UnsatisfiableError):
            solved = self.solve(list(self._limits.values()))
            if self._can_replace(first, solved):
                return solved
        return None

    def _mended(self, environment: ProjectEnvironment) -> ProjectEnvironment | None:
        """Returns the environment without one of its faults, or None if the search is over."""
        if self.question.request.listed:
            return None
        for fault in self._faults(environment):
            remedy = self._remedy(environment, fault)
            current = self._to_read(environment)[fault.cause]
            for release in remedy.releases:
                better = self._solved_with(release, current, environment)
                if better:
                    self._applied.setdefault(fault.cause, remedy)
                    return better
            if fault.is_fatal and self.session.refuses_unfit_code:
                break
        return None

    def _solved_with(
        self, release: Wheel, current: Wheel, environment: ProjectEnvironment
    ) -> ProjectEnvironment | None:
        """Solves with a better release, or else with any release beyond it. None if that fails."""
        operator = "<=" if Version(release.version) <= Version(current.version) else ">="
        for limit in (_exactly(release.file.name), f"{release.name} {operator}{release.version}"):
            if limit in self._tried:
                continue
            self._tried.add(limit)
            limits = self._limits | {release.name: limit}
            with suppress(UnsatisfiableError):
                solved = self.solve(list(limits.values()))
                if current.file not in solved.packages and self._can_replace(environment, solved):
                    self._limits = limits
                    return solved
        return None

    def _can_replace(self, environment: ProjectEnvironment, other: ProjectEnvironment) -> bool:
        """Returns True if another environment suits the image, and has no CPU build instead."""
        question = self.question
        if fit.blockers(other, question.wanted.image_archs, question.driver):
            return False
        named = {spec.name for spec in question.request.specs}
        to_keep = named.union(self._to_read(environment)).intersection(environment.for_gpu)
        lost = to_keep.intersection(other.versions).difference(other.for_gpu)
        return question.is_answered_by(other) and not lost

    def _remedy(self, environment: ProjectEnvironment, fault: CodeFault) -> _Remedy:
        """Returns the remedy for a fault, which is searched for only once."""
        files = self._to_read(environment)
        key = fault, files[fault.cause].file.sha256
        if key not in self._remedies:
            self._remedies[key] = self._find_remedy(environment, files, fault)
        return self._remedies[key]

    def _find_remedy(
        self, environment: ProjectEnvironment, files: dict[str, Wheel], fault: CodeFault
    ) -> _Remedy:
        """Searches the package's builds for each CUDA, and words the finding."""
        name, label = fault.cause, _label(files[fault.package])
        if self.session.wheelhouse:
            advice = "Fill the wheelhouse for these GPUs, with `imagesmith wheelhouse`."
            return _Remedy(finding_of(fault, label, advice))

        def code_with(other: Wheel) -> ImageCode:
            return self._code_of((files | {name: other}).values())

        search = ReleaseSearch(self.session.wheels, self._code_of(files.values()), fault, code_with)
        (current,) = [package for package in environment.packages if package == files[name].file]
        builds = self.solver.builds_of(name, current.channel)
        lines = []
        for line in lines_of_builds(builds, current, environment, self.question):
            lines.append([self._as_wheel(p) for p in line if p.sha256 != current.sha256])
        results = _search_each_line(search, lines, Version(files[name].version))

        releases: list[Wheel] = []
        for better in results:
            releases += better.releases or better.unread[:1]
        best = results[0] if results else Better()
        gpus = self.question.setting.gpus
        no_release = f"No build of {name} in its channel runs natively on {gpus} in this image."
        finding = finding_of(fault, label, search.advice(best, _label) or no_release)
        return _Remedy(finding, releases, best.doubt)

    # The result

    def _outcome(self, first: ProjectEnvironment, environment: ProjectEnvironment) -> Fitted:
        """Returns what was passed over on the way from `first`, and the faults that are left."""
        faults = self._faults(environment)
        if any(fault.is_fatal for fault in faults) and self.session.refuses_unfit_code:
            faults = faults[:1]  # a waiver of the JIT would not help, so none is advised
        reasons, warnings = [], []
        for fault in faults:
            finding = self._remedy(environment, fault).finding
            is_tolerated = fault.is_in_framework and not fault.is_fatal  # as in its wheels
            if is_tolerated or not self.session.refuses_unfit_code:
                warnings.append(finding)
            else:
                reasons.append(finding)
        warnings += unread_notes(self.session.wheels, list(self._to_read(environment).values()))
        warnings += [remedy.doubt for remedy in self._applied.values() if remedy.doubt]
        changed = [package for package in environment.packages if package not in first.packages]
        needs = Needs(
            limits=tuple(_exactly(package.name) for package in changed),
            chosen=self._passed_over(first, environment),
            warnings=tuple(warnings),
        )
        return Fitted(environment, needs, tuple(reasons))

    def _passed_over(
        self, first: ProjectEnvironment, environment: ProjectEnvironment
    ) -> tuple[Chosen, ...]:
        """Lists the packages that had a fault, and the named packages that had to follow them."""
        named = {spec.name for spec in self.question.request.specs}
        before, after = first.versions, environment.versions
        chosen = []
        for name in sorted(before.keys() & after.keys()):
            has_followed = name in named and Version(after[name]) < Version(before[name])
            remedy = self._applied.get(name)
            if has_followed and not remedy:
                remedy = next(iter(self._applied.values()), None)
            if remedy:
                why, is_indirect = remedy.finding.message, name not in named
                chosen.append(Chosen(name, after[name], before[name], why, is_indirect or None))
        return tuple(chosen)


def _search_each_line(
    search: ReleaseSearch, lines: Sequence[Sequence[Wheel]], current: Version
) -> list[Better]:
    """Searches the builds for each CUDA, and returns what was found, the best first.

    Once an older native release is known, no other CUDA's releases are read that are older still.
    """
    results = []
    to_beat = None
    for line in lines:
        older: list[Wheel] = []
        newer = []
        for release in line:
            version = Version(release.version)
            if version > current or (version == current and search.fault.is_too_old):
                newer.append(release)
            elif to_beat is None or version > to_beat:
                older.insert(0, release)
        better = search.among(older, newer)
        if better.older and not better.needs_jit:
            to_beat = Version(better.older.version)
        if better.releases or better.unread:
            results.append(better)
    return sorted(results, key=_rank, reverse=True)


def _rank(better: Better) -> tuple[bool, bool, Version]:
    """Returns a sort key that is highest for the newest release that is known to be native."""
    newest = (better.releases or better.unread)[0]
    return not better.needs_jit, bool(better.releases), Version(newest.version)


def _exactly(file_name: str) -> str:
    """Returns the constraint that allows only this file of a package."""
    name, version, build = archive_parts(file_name)
    return f"{name} =={version} {build}"


def _label(release: Wheel) -> str:
    """Returns a release's version and build, as conda's files write them."""
    return "=".join(archive_parts(release.file.name)[1:])
