"""Turns one requested combination into a build and a Python, or into the reasons why not."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from imagesmith._util.text import some
from imagesmith.compat import toolkits
from imagesmith.compat.bugs import matching_bugs
from imagesmith.config.extras import GivenWheel
from imagesmith.frameworks.recipe import Build, Wheel
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import AUTO, LATEST, at_least, major, numbers, starts_with
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.candidates.fit import Fit, assess
from imagesmith.resolve.candidates.stated import Stated
from imagesmith.resolve.cell import Alternative, axes_of

Distance = tuple[int, ...]


@dataclass(frozen=True)
class Choice:
    builds: tuple[Build, ...]
    python: str
    warnings: tuple[Finding, ...]
    wheel: GivenWheel | None = None
    source_edits: tuple[str, ...] | None = None


class Chooser:
    """Chooses for the archs of one image. `wheels` is the wheelhouse of an offline build."""

    def __init__(
        self,
        archs: tuple[int, ...],
        driver: str | None,
        base: BaseImage,
        wheels: Sequence[Wheel] | None,
        extensions: bool,
        stated: Stated,
    ) -> None:
        self.archs, self.driver, self.base, self.wheels = archs, driver, base, wheels
        self.extensions, self._stated = extensions, stated
        self._fit = cache(self._assess)
        self._offer = cache(self._list_builds)
        self._working = cache(self._list_working)
        # A large matrix asks each of these the same many times.
        self._wanted = cache(self._list_wanted)
        self._runs = cache(self._working_on)
        self._nearest = cache(self._nearest_for_each_toolkit)

    def choose(self, wanted: Axes) -> Choice | list[Finding]:
        candidates, why_none = self._wanted(
            wanted.framework, wanted.framework_version, wanted.cuda, wanted.cudnn
        )
        if why_none:
            return why_none
        working = [
            (build, python)
            for build in candidates
            if not self._fit(build).blockers and (python := self._python(build, wanted.python))
        ]
        if not working:
            return min((self._violations(build, wanted.python) for build in candidates), key=len)
        working.sort(key=lambda pair: self._fit(pair[0]).unlikely)
        newest = [pair for pair in working if pair[0].version == working[0][0].version]
        fits = [self._fit(build) for build, _ in newest]
        flawless = [
            p for p, fit in zip(newest, fits, strict=True) if not (fit.flaws or fit.unlikely)
        ]
        # A build that may have a bug still comes before one that is known to.
        build, python = (flawless or sorted(newest, key=lambda p: self._has_bug(p[0])))[0]
        return Choice((build,), python, self._fit(build).flaws + self._fit(build).remarks)

    def alternative(self, wanted: Axes) -> Alternative | None:
        """The working cell that changes the fewest axes, and those the least."""
        options = self._nearest(
            wanted.framework, wanted.framework_version, wanted.python, wanted.cudnn
        )
        if not options:
            return self._with_newer_driver(wanted)
        _, build, python = min(
            (same if _accepts(wanted.cuda, build.cuda) else other, build, python)
            for same, other, build, python in options
        )
        return _alternative(build, python, wanted.arch, wanted.archs, wanted.variant)

    def _nearest_for_each_toolkit(
        self, framework: str, version: str, python: str, cudnn: str | None
    ) -> list[tuple[Distance, Distance, Build, str]]:
        """Each with its distance if its toolkit is the one asked for, and if it is not."""
        target = _rank_of(framework, version)
        best: dict[str, tuple[Distance, Build, str]] = {}
        for index, option in enumerate(self._runs(framework, python, cudnn)):
            build, nearest, (unlikely, changes, flaws, rank) = option
            new_release = not _accepts(version, build.version)
            distance = (
                unlikely,
                changes + new_release,
                flaws,
                new_release,
                abs(rank - target),
                index,
            )
            if build.cuda not in best or distance < best[build.cuda][0]:
                best[build.cuda] = distance, build, nearest
        return [
            (d, (d[0], d[1] + 1, *d[2:]), build, nearest) for d, build, nearest in best.values()
        ]

    def _working_on(
        self, framework: str, python: str, cudnn: str | None
    ) -> list[tuple[Build, str, Distance]]:
        """Each with its Python, and the part of its distance that no release asked for changes."""
        ranks = _ranks(framework)
        found: list[tuple[Build, str, Distance]] = []
        for build in self._working(framework):
            if nearest := self._nearest_python(build, python):
                fit, rank = self._fit(build), ranks.get(build.version, len(ranks))
                changes = (not _accepts(python, nearest)) + (not _has_cudnn(build, cudnn))
                found.append((build, nearest, (fit.unlikely, changes, len(fit.flaws), rank)))
        return found

    def _with_newer_driver(self, wanted: Axes) -> Alternative | None:
        found = self._any_driver.alternative(wanted) if self.driver else None
        if found is None:
            return None
        axes = found.axes
        floors = (toolkits.driver_floor_of([axes.framework], axes.cuda, a) for a in self.archs)
        return Alternative(axes, max(filter(None, floors), key=numbers, default=None))

    @cached_property
    def _any_driver(self) -> "Chooser":
        return Chooser(self.archs, None, self.base, self.wheels, self.extensions, self._stated)

    def _has_bug(self, build: Build) -> bool:
        release = (build.framework, build.version, build.cuda)
        return any(bug.confirmed for arch in self.archs for bug in matching_bugs(*release, arch))

    def _assess(self, build: Build) -> Fit:
        offline = self.wheels is not None
        return assess(build, self.archs, self.driver, self.base, self.extensions, offline)

    def _list_builds(self, framework: str, version: str, cuda: str) -> list[Build]:
        """Newest release first, and within a release the preferred build first."""
        builds = self._offered(framework, version, cuda)
        return [build for build in builds if self._stated.allows(framework, build.version)]

    def _offered(self, framework: str, version: str, cuda: str) -> list[Build]:
        if self.wheels is not None:
            builds = [
                b
                for b in recipes()[framework].builds_in(self.wheels)
                if _accepts(version, b.version)
            ]
            builds = builds if self.base.platform == AMD64 else _on_arm(builds)
            return sorted(builds, key=lambda build: numbers(build.version), reverse=True)
        builds = _published(framework, version, cuda if "." in cuda else self.base.cuda)
        return builds if self.base.platform == AMD64 else _on_arm(builds)

    def _list_wanted(
        self, framework: str, version: str, cuda: str, cudnn: str | None
    ) -> tuple[list[Build], list[Finding]]:
        """The builds that are asked for, or why there are none."""
        wanted = Axes(((framework, version),), cuda, cudnn, AUTO, self.archs[0])
        offered = [_with_newer_cudnn(b, cudnn) for b in self._offer(framework, version, cuda)]
        candidates = [build for build in offered if self._is_wanted(build, wanted)]
        if cuda == LATEST:
            candidates.sort(key=lambda b: (numbers(b.version), numbers(b.cuda)), reverse=True)
        return candidates, [] if candidates else self._why_no_build(wanted, offered)

    def _list_working(self, framework: str) -> list[Build]:
        builds = self._offer(framework, LATEST, AUTO)
        return [build for build in builds if not build.on_request and not self._fit(build).blockers]

    def _is_wanted(self, build: Build, wanted: Axes) -> bool:
        asked_for = build.cuda in (wanted.cuda, self.base.cuda) and (
            wanted.framework_version != LATEST or recipes()[build.framework].compiles_at_run_time
        )
        return (
            (asked_for or not build.on_request)
            and _accepts(wanted.cuda, build.cuda)
            and _has_cudnn(build, wanted.cudnn)
        )

    def _pythons(self, build: Build) -> list[str]:
        allowed = filter(self._stated.allows_python, build.pythons)
        return [p for p in allowed if self.wheels is None or p in self.base.pythons]

    def _python(self, build: Build, wanted: str) -> str | None:
        python = self._nearest_python(build, wanted)
        return python if python and _accepts(wanted, python) else None

    def _nearest_python(self, build: Build, wanted: str) -> str | None:
        usable = self._pythons(build)
        if wanted in usable:
            return wanted
        if not numbers(wanted):
            return next(
                (p for p in self._stated.pythons(tuple(self.base.pythons), wanted) if p in usable),
                None,
            )
        minor = numbers(wanted)[1]
        return min(usable, key=lambda python: abs(numbers(python)[1] - minor), default=None)

    def _violations(self, build: Build, python: str) -> list[Finding]:
        violations = list(self._fit(build).blockers)
        if self._python(build, python) is None:
            has = f"{build.framework} {build.version} has wheels for Python "
            message = has + ", ".join(build.pythons)
            if self.wheels is not None:
                own = ", ".join(self.base.pythons) or "none"
                message = f"In the wheelhouse, {message}; the base's own Python is {own}"
            if self._stated.python:
                message += f"; the project asks for {self._stated.python}"
            asked = "" if python in (AUTO, LATEST) else f"Python {python} does not fit. "
            violations.append(
                Finding("python-unsupported", f"{asked}{message}.", "Use another Python.")
            )
        return violations

    def _why_no_build(self, wanted: Axes, offered: Sequence[Build]) -> list[Finding]:
        reasons: list[Finding | None] = []
        for arch in self.archs if "." in wanted.cuda else ():
            reasons.append(toolkits.against_arch(wanted.cuda, arch))
            if self.driver and arch in toolkits.archs_held_to(self.driver, self.archs):
                reasons.append(toolkits.against_driver(wanted.cuda, arch, self.driver))
            if wanted.cudnn and numbers(wanted.cudnn):
                reasons.append(toolkits.against_cudnn(wanted.cuda, wanted.cudnn, arch))
        return [*filter(None, dict.fromkeys(reasons)), self._no_such_build(wanted, offered)]

    def _no_such_build(self, wanted: Axes, offered: Sequence[Build]) -> Finding:
        release = f"{wanted.framework} {wanted.framework_version}".removesuffix(f" {LATEST}")
        if offered:
            kinds = {
                f"CUDA {b.cuda}" + (f" with cuDNN {major(b.cudnn)}" if b.cudnn else ""): None
                for b in sorted(offered, key=lambda b: numbers(b.cuda), reverse=True)
            }
            where = " in the wheelhouse" if self.wheels is not None else ""
            axes = (("CUDA", wanted.cuda), ("cuDNN", wanted.cudnn or ""))
            asked = " and ".join(f"{axis} {value}" for axis, value in axes if numbers(value))
            message = f"{release} has no build for {asked}{where}, only for {some(kinds, 6)}."
            return Finding("no-such-build", message, "Set cuda and cudnn to auto.")
        if self._offered(wanted.framework, wanted.framework_version, wanted.cuda):
            pin = f"{wanted.framework}{self._stated.specifier(wanted.framework)}"
            message = f"Your files ask for {pin}, and imagesmith supports none of those releases."
            return Finding("no-such-build", message, "Change that, or leave `frameworks` out.")
        if self.wheels is None and self.base.platform != AMD64:
            message = f"{release} has no CUDA build for {self.base.platform}."
            return Finding("platform-unsupported", message, "Use another release or framework.")
        if self.wheels is None:
            oldest = list(recipes()[wanted.framework].releases)[-1]
            return Finding(
                "no-such-build",
                f"{release} is older than the oldest release that imagesmith supports, {oldest}.",
                "Use a later release, or run `imagesmith certify` on an image of your own.",
            )
        cpu = any(w.name == wanted.framework and w.version.endswith("+cpu") for w in self.wheels)
        return Finding(
            "cpu-only-build" if cpu else "no-such-build",
            f"The wheelhouse has no CUDA build of {release}.",
            "Fill it with `imagesmith wheelhouse`.",
        )


@cache
def _published(framework: str, version: str, cuda: str | None) -> list[Build]:
    recipe = recipes()[framework]
    versions = [known for known in recipe.releases if _accepts(version, known)]
    versions = [version] if version.count(".") == 2 and version in versions else versions
    unlisted = ".".join(map(str, (*numbers(version), 0, 0)[:3]))
    return [build for each in versions or [unlisted] for build in recipe.builds(each, cuda)]


@cache
def _ranks(framework: str) -> dict[str, int]:
    return {version: rank for rank, version in enumerate(reversed(recipes()[framework].releases))}


@cache
def _rank_of(framework: str, version: str) -> int:
    return sum(at_least(version, known) for known in _ranks(framework)) - 1


@cache
def _alternative(
    build: Build, python: str, arch: int, archs: tuple[int, ...], variant: str
) -> Alternative:
    return Alternative(axes_of((build,), python, Axes(arch=arch, archs=archs, variant=variant)))


def _on_arm(builds: Sequence[Build]) -> list[Build]:
    found = (recipes()[build.framework].on_arm(build) for build in builds)
    return sorted(
        filter(None, found), key=lambda b: (numbers(b.version), not b.local), reverse=True
    )


@cache
def _accepts(wanted: str, version: str) -> bool:
    return wanted in (AUTO, LATEST) or starts_with(version, wanted)


def _with_newer_cudnn(build: Build, wanted: str | None) -> Build:
    """A release newer than the facts may bring a cuDNN that is newer too."""
    known = build.version in recipes()[build.framework].releases
    if known or not (build.cudnn and wanted) or numbers(wanted) <= numbers(build.cudnn):
        return build
    return replace(build, cudnn=wanted)


def _has_cudnn(build: Build, wanted: str | None) -> bool:
    """A build without cuDNN takes no notice of that axis."""
    return not (wanted and build.cudnn) or _accepts(wanted, build.cudnn)
