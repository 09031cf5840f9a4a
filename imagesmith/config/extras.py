"""What the user adds to an image: packages, extensions, checks and wheels. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from imagesmith.config.application import Application
from imagesmith.config.own_dockerfile import OwnDockerfile
from imagesmith.config.packages import Packages, name_in
from imagesmith.frameworks.registry import recipes
from imagesmith.model.check_file import CheckFile
from imagesmith.model.finding import Finding
from imagesmith.model.source import Source
from imagesmith.model.workload import ReadyWorkload
from imagesmith.suite.catalog import NO_FRAMEWORK


@dataclass(frozen=True)
class Extension:
    """A package that is compiled in the build, from a folder or from the index's source."""

    name: str
    folder: Path | None
    requirement: str = ""  # if there is no folder
    frameworks: tuple[str, ...] = ()  # the frameworks whose images get it; empty for all
    dependencies: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class GivenWheel:
    """A framework's wheel that the user supplies for a Jetson."""

    path: Path
    framework: str
    version: str  # without its local part
    pythons: tuple[str, ...]  # empty if the wheel fits any Python
    requires: tuple[str, ...]


@dataclass(frozen=True)
class Extras:
    """The contents of all the files that a matrix names."""

    packages: Packages = field(default_factory=Packages)
    extensions: tuple[Extension, ...] = ()
    checks: tuple[CheckFile, ...] = ()
    workloads: tuple[ReadyWorkload, ...] = ()
    wheels: tuple[GivenWheel, ...] = ()
    application: Application = field(default_factory=Application)
    dockerfile: OwnDockerfile | None = None
    source: Source | None = None  # of the user's code; it is read only for a build

    @property
    def pip(self) -> tuple[str, ...]:
        """Returns the user's requirements, from the matrix and from every file."""
        return self.packages.requirements

    def for_image(
        self, frameworks: Sequence[str], are_named: bool
    ) -> tuple["Extras", list[Finding]]:
        """Returns what goes into an image with these frameworks, and warnings about the rest.

        Add-ons of other frameworks are left out, as they would drag those frameworks in. If the
        frameworks are not named in the matrix, the packages chose them, and all packages stay.
        """
        requirements = list(self.pip)
        warnings: list[Finding] = []
        if are_named:
            requirements, warnings = _requirements_for(frameworks, self.pip)
        extensions = []
        for extension in self.extensions:
            if not extension.frameworks or set(extension.frameworks) & set(frameworks):
                extensions.append(extension)
                requirements += extension.dependencies
        checks = [file for file in self.checks if file.framework in (*frameworks, NO_FRAMEWORK)]
        packages = replace(self.packages, requirements=tuple(requirements))
        extras = replace(
            self, packages=packages, extensions=tuple(extensions), checks=tuple(checks)
        )
        return extras, warnings


def _requirements_for(
    frameworks: Sequence[str], requirements: Sequence[str]
) -> tuple[list[str], list[Finding]]:
    """Drops the requirements that belong to other frameworks, and returns warnings for those.

    It also warns of a requirement that is itself a framework which the matrix does not name.
    """
    owners: dict[str, str] = {}
    for recipe in recipes().values():
        owners |= dict.fromkeys(recipe.companions, recipe.name)
    kept, warnings = [], []
    for requirement in requirements:
        name = name_in(requirement)
        owner = owners.get(name)
        if owner and owner not in frameworks:
            images = " and ".join(frameworks)
            message = f"{requirement} belongs to {owner}, so {images} images leave it out."
            warnings.append(Finding("package-skipped", message, f"Use a {owner} image for it."))
            continue
        kept.append(requirement)
        if name in recipes() and name not in frameworks:
            warnings.append(_unplanned_framework(name))
    return kept, warnings


def _unplanned_framework(name: str) -> Finding:
    """Returns the warning for a framework that is among the packages, but not in the matrix."""
    message = f"{name} is a framework: a CUDA build of it is tested too, and has to pass."
    remedy = "List it under `frameworks`, with `combine: frameworks`, or take its CPU build."
    return Finding("unplanned-framework", message, remedy)
