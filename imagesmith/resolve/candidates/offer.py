"""Lists the builds of a framework that are on offer: published ones, or those in a wheelhouse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from imagesmith.frameworks.recipe import Build, Wheel, WheelFacts
from imagesmith.frameworks.registry import recipes
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import AUTO, LATEST, major, numbers, starts_with
from imagesmith.plan.base_image import BaseImage


@dataclass(frozen=True)
class Offer:
    """The builds that an image on one base can have."""

    base: BaseImage
    wheels: Sequence[Wheel] | None  # those of the wheelhouse, if the build is offline
    wheel_facts: Sequence[WheelFacts] = ()  # these replace what is assumed of unlisted releases

    def builds(self, framework: str, version: str, cuda: str) -> list[Build]:
        """Lists the builds of each release that `version` stands for.

        The newest release comes first, and within a release the preferred build. A requested
        `cuda` filters nothing out, but may add a build that is offered only on request.
        """
        recipe = recipes()[framework]
        if self.wheels is None:
            builds = _published_builds(framework, version, cuda if "." in cuda else self.base.cuda)
        else:
            builds = [b for b in recipe.builds_in(self.wheels) if accepts(version, b.version)]
        if self.wheel_facts:
            builds = self._with_wheel_facts(framework, builds)
        if self.base.platform != AMD64:
            return _arm_builds(builds)
        if self.wheels is not None:
            return sorted(builds, key=lambda build: numbers(build.version), reverse=True)
        return builds

    def with_requested_cudnn(self, build: Build, cudnn: str | None) -> Build:
        """Returns the build with the requested cuDNN, if its own cuDNN is only a guess.

        That is so for an unlisted release until its wheel's metadata has been read.
        """
        if not (build.cudnn and cudnn and numbers(cudnn)) or has_cudnn(build, cudnn):
            return build
        if build.version in recipes()[build.framework].releases:
            return build
        if self._facts_of(build.framework, build.version):
            return build
        is_older_minor = major(cudnn) == major(build.cudnn) and numbers(cudnn) < numbers(
            build.cudnn
        )
        return build if is_older_minor else replace(build, cudnn=cudnn)

    def _with_wheel_facts(self, framework: str, builds: Sequence[Build]) -> list[Build]:
        """Replaces the assumed builds of each release whose metadata has been read."""
        by_version: dict[str, list[Build]] = {}
        for build in builds:
            by_version.setdefault(build.version, []).append(build)
        corrected = []
        for version, assumed in by_version.items():
            facts = self._facts_of(framework, version)
            if facts:
                corrected += recipes()[framework].builds_from_metadata(assumed, facts)
            else:
                corrected += assumed
        return corrected

    def _facts_of(self, framework: str, version: str) -> list[WheelFacts]:
        """Lists what has been read of the wheels of one release."""
        release = (framework, version)
        return [facts for facts in self.wheel_facts if (facts.framework, facts.version) == release]


@cache
def accepts(wanted: str, version: str) -> bool:
    """Returns True if `wanted` is `auto`, `latest`, or a prefix of `version`."""
    return wanted in (AUTO, LATEST) or starts_with(version, wanted)


def has_cudnn(build: Build, wanted: str | None) -> bool:
    """Returns True if the build has the wanted cuDNN. A build without cuDNN ignores that axis."""
    return not (wanted and build.cudnn) or accepts(wanted, build.cudnn)


@cache
def is_unlisted(framework: str, version: str) -> bool:
    """Returns True if the tables lack this release, and can only guess at its builds.

    Returns False for `latest`, and for a release that is too old for any guess.
    """
    recipe = recipes()[framework]
    if any(accepts(version, listed) for listed in recipe.releases):
        return False
    full_version = _full_version(version)
    return recipe.nearest_release(full_version) not in (None, full_version)


@cache
def _published_builds(framework: str, version: str, cuda: str | None) -> list[Build]:
    """Lists the builds of the listed releases that `version` stands for, or else guesses some."""
    recipe = recipes()[framework]
    versions = [listed for listed in recipe.releases if accepts(version, listed)]
    if version.count(".") == 2 and version in versions:
        versions = [version]  # 0.9.0 does not stand for 0.9.0.1
    builds = []
    for release in versions or [_full_version(version)]:
        builds += recipe.builds(release, cuda)
    return builds


def _full_version(version: str) -> str:
    """Spells a version as the tables do: 2.11 as 2.11.0, and 1.3.11.0 as 1.3.11."""
    padded = (*numbers(version), 0, 0, 0)
    length = 4 if padded[3:4] > (0,) else 3
    return ".".join(map(str, padded[:length]))


def _arm_builds(builds: Sequence[Build]) -> list[Build]:
    """Lists the arm64 counterparts of the builds: newest release first, and PyPI's build first."""
    on_arm = []
    for build in builds:
        counterpart = recipes()[build.framework].on_arm(build)
        if counterpart:
            on_arm.append(counterpart)
    return sorted(on_arm, key=lambda build: (numbers(build.version), not build.local), reverse=True)
