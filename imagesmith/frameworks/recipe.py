"""What every framework's recipe provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from imagesmith.compat.plugins import Plugin
from imagesmith.compat.tables import table
from imagesmith.compat.toolkits import toolkits_with
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major, numbers, series

# A release that is newer than the data may have wheels for this many more Pythons.
_FUTURE_PYTHONS = 2


@dataclass(frozen=True)
class Build:
    """One release of a framework, on one CUDA toolkit."""

    framework: str
    version: str
    cuda: str
    cudnn: str | None
    pythons: tuple[str, ...]
    sass: tuple[int, ...] | None = None  # archs with machine code; None leaves it to the toolkit
    sass_confirmed: bool = True
    gaps: tuple[int, ...] = ()  # archs for which one of the build's libraries has no code
    local: str = ""  # the wheel's local version, such as cu126; empty for the build on PyPI
    on_request: bool = False  # never chosen by `auto` or `latest`
    doubt: str | None = None  # what the compatibility data cannot confirm

    def __str__(self) -> str:
        return f"{self.framework} {self.version} with CUDA {self.cuda}"


@dataclass(frozen=True)
class Wheel:
    """A wheel in a wheelhouse, as its file name describes it."""

    name: str
    version: str
    pythons: tuple[str, ...]  # empty if the wheel fits any Python


@dataclass(frozen=True)
class WheelFacts:
    """The CUDA and the cuDNN that the metadata of a framework's wheel leads to."""

    framework: str
    version: str
    cuda: str
    cudnn: str | None = None
    local: str = ""  # as in `Build`


class Recipe(ABC):
    """Lists the builds of one framework, and says what an image needs for each build."""

    aliases: tuple[str, ...] = ()
    compiles_at_run_time = False  # if so, the toolkit itself must know the arch
    needs_cuda_headers = False
    needs_cuda_home = False  # the wheels' headers and libraries, laid out as /usr/local/cuda
    needs_nvcc = False
    optional_debs: tuple[str, ...] = ()  # installed where the build has apt and a network
    uses_cudnn = True
    runs_on_jetson = False  # from a wheel that the user supplies
    source_packages: tuple[str, ...] = ()  # requirements that are published only as source
    is_warmed_by_checks = False  # it compiles every operator, so no image of it is left cold
    companions: tuple[str, ...] = ()  # packages that are built against one build of the framework
    imports_without_driver = True
    distribution: str | None = None  # the package's name, if it differs from the framework's
    stands_in_for: tuple[str, ...] = ()  # packages that hold the same code under another name
    gpu_is_optional = False  # the package alone runs on the CPU, and a plugin names a CUDA

    def __init__(self, plugin: Plugin) -> None:
        self.plugin = plugin
        self.name = plugin.name

    @property
    def package(self) -> str:
        """Returns the name under which an index publishes the framework."""
        return self.distribution or self.name

    @cached_property
    def releases(self) -> dict[str, Mapping[str, Any]]:
        """Returns the row of compatibility data for each listed version, newest first."""
        rows = {}
        for row in table(self.name)["releases"]:
            for version in row["versions"]:
                rows[version] = row
        return {version: rows[version] for version in sorted(rows, key=numbers, reverse=True)}

    @property
    def newest_release(self) -> str:
        """Returns the newest version that the compatibility data lists."""
        return next(iter(self.releases))

    def is_package(self, name: str) -> bool:
        """Returns True if the package with this name is the framework."""
        return name == self.package or name in self.stands_in_for

    def cuda_named_in(self, requirements: Iterable[str]) -> str:
        """Returns the major CUDA version in a name such as cupy-cuda12x or jax[cuda12], or ""."""
        pattern = re.compile(rf"{self.name}[-_\[][\w,-]*?cuda(\d\d)", re.IGNORECASE)
        for requirement in requirements:
            match = pattern.match(requirement)
            if match:
                return match[1]
        return ""

    def nearest_release(self, version: str) -> str | None:
        """Returns the listed release whose data stands in for `version`.

        Returns None if `version` is older than every listed series.
        """
        for listed in self.releases:
            if numbers(listed) <= numbers(version):
                return listed
        for listed in reversed(self.releases):
            if series(listed) == series(version):
                return listed
        return None

    def builds(self, version: str, cuda: str | None = None) -> list[Build]:
        """Lists the builds of a release, the preferred one first. `cuda` is a requested toolkit.

        This default suits a framework that brings no toolkit, and works with a range of toolkits.
        """
        listed = self.nearest_release(version)
        if listed is None:
            return []
        row = self.releases[listed]
        oldest, newest = row["cuda"]
        pythons = python_range(row, open_ended=listed != version)
        builds = []
        for toolkit in reversed(toolkits_with(cuda)):
            if numbers(toolkit) < numbers(oldest):
                continue
            is_untested = numbers(toolkit) > numbers(newest)
            doubt = unlisted_doubt(self.name, version, listed)
            if is_untested and not doubt:
                doubt = f"{self.name} {version} is known to work with CUDA up to {newest}"
            build = Build(self.name, version, toolkit, row.get("cudnn"), pythons)
            builds.append(replace(build, on_request=is_untested, doubt=doubt))
        return builds

    def builds_in(self, wheels: Sequence[Wheel]) -> list[Build]:
        """Lists the builds that a wheelhouse with these wheels can supply."""
        builds = []
        for cuda in toolkits_in(wheels):
            for wheel in wheels:
                if wheel.name == self.package:
                    version = ".".join(map(str, numbers(wheel.version)))
                    builds += self.builds_on_toolkit(version, cuda)
        return builds

    def builds_on_toolkit(
        self, version: str, cuda: str, pythons: tuple[str, ...] = ()
    ) -> list[Build]:
        """Lists the builds of a release for exactly this toolkit, which a wheelhouse holds.

        `pythons` are the Pythons of the wheelhouse's own wheels, if their names say so.
        """
        builds = []
        for build in self.builds(version, cuda):
            if build.cuda == cuda:
                builds.append(replace(build, pythons=pythons or build.pythons, on_request=False))
        return builds

    def wheels_that_name_cuda(self, version: str, assumed: Sequence[Build]) -> dict[str, str]:
        """Returns a requirement for each wheel of a release whose metadata names its CUDA.

        The keys are local versions, and "" for PyPI's wheel comes first. `assumed` are the builds
        that the data suggests. The result is empty if imagesmith chooses the toolkit itself.
        """
        return {}

    def builds_from_metadata(
        self, assumed: Sequence[Build], facts: Sequence[WheelFacts]
    ) -> list[Build]:
        """Corrects the `assumed` builds of an unlisted release by what its metadata says.

        uv takes the newest toolkit that the metadata allows, so older toolkits of the same major
        version stay on offer.
        """
        wheel = facts[0]
        builds = [replace(build_like(assumed, wheel.cuda), on_request=False)]
        for build in assumed:
            if major(build.cuda) == major(wheel.cuda) and numbers(build.cuda) < numbers(wheel.cuda):
                builds.append(build)
        assumed_cudnn = builds[0].cudnn
        if wheel.cudnn and assumed_cudnn and major(wheel.cudnn) != major(assumed_cudnn):
            return [replace(build, cudnn=wheel.cudnn) for build in builds]
        return builds

    @abstractmethod
    def requirements(self, build: Build) -> list[str]:
        """Lists the requirements that install the build, with its CUDA libraries."""

    def limits(self, build: Build) -> list[str]:
        """Lists the bounds on other packages that the release needs, and its metadata lacks."""
        return []

    def env(self, build: Build, archs: Sequence[int]) -> dict[str, str]:
        """Returns variables for the image, such as the archs for later compiles."""
        return {}

    def pinned_libraries(self, build: Build) -> tuple[str, ...]:
        """Lists the parts of the toolkit whose wheels the framework itself pins to one version."""
        return ()

    def on_arm(self, build: Build) -> Build | None:
        """Returns the same build for arm64, or None if there is none."""
        return build

    def blockers(self, build: Build, archs: Sequence[int]) -> list[Finding]:
        """Lists what keeps the build from working, beyond the rules for all frameworks."""
        return []

    def flaws(self, build: Build, arch: int) -> list[Finding]:
        """Lists what lets the build run on an arch, but will keep it from being certified."""
        return []

    def needs_compiler(self, build: Build) -> bool:
        """Returns True if the finished image needs a C++ compiler."""
        return False


def unlisted_doubt(title: str, version: str, listed: str) -> str | None:
    """Says that the data of release `listed` stands in for `version`. None if they are the same."""
    if version == listed:
        return None
    return (
        f"{title} {version} is not in imagesmith's compatibility data, "
        f"so the requirements of {listed} are assumed"
    )


def build_like(builds: Sequence[Build], cuda: str) -> Build:
    """Returns the build for this toolkit. If there is none, makes one whose archs are unknown."""
    for build in builds:
        if build.cuda == cuda:
            return build
    return replace(builds[0], cuda=cuda, sass=None)


def toolkit_wheels(cuda: str, parts: str) -> str:
    """Returns a requirement for some of NVIDIA's wheels, all from one toolkit."""
    return f"cuda-toolkit[{parts}]=={cuda}.*"


def toolkits_in(wheels: Sequence[Wheel]) -> list[str]:
    """Lists the CUDA toolkits that are among a wheelhouse's wheels, newest first."""
    toolkits = {series(wheel.version) for wheel in wheels if wheel.name == "cuda-toolkit"}
    return sorted(toolkits, key=numbers, reverse=True)


def python_range(row: Mapping[str, Any], open_ended: bool = False) -> tuple[str, ...]:
    """Lists the Pythons of a row of data. `open_ended` adds a few, for a newer release."""
    oldest, newest = row["python"]
    last_minor = numbers(newest)[1]
    if open_ended:
        last_minor += _FUTURE_PYTHONS
    return tuple(f"3.{minor}" for minor in range(numbers(oldest)[1], last_minor + 1))
