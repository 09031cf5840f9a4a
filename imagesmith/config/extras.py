"""What the user adds to an image: packages, extensions, checks and wheels. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from imagesmith.config.application import Application
from imagesmith.config.own_dockerfile import OwnDockerfile
from imagesmith.config.packages import Packages, name_in
from imagesmith.frameworks.registry import recipes
from imagesmith.model.check_file import CheckFile
from imagesmith.model.finding import Finding
from imagesmith.model.workload import ReadyWorkload
from imagesmith.suite.catalog import NO_FRAMEWORK


@dataclass(frozen=True)
class Extension:
    """A package that is compiled in the build, from a folder or from the index's source."""

    name: str
    folder: Path | None
    requirement: str = ""  # if there is no folder
    frameworks: tuple[str, ...] = ()  # those whose images get it; empty for all
    dependencies: tuple[str, ...] = ()
    build_requires: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class GivenWheel:
    path: Path
    framework: str
    version: str  # without its local part
    pythons: tuple[str, ...]  # empty when it fits any
    requires: tuple[str, ...]


@dataclass(frozen=True)
class Extras:
    packages: Packages = field(default_factory=Packages)
    extensions: tuple[Extension, ...] = ()
    checks: tuple[CheckFile, ...] = ()
    workloads: tuple[ReadyWorkload, ...] = ()
    wheels: tuple[GivenWheel, ...] = ()
    application: Application = field(default_factory=Application)
    dockerfile: OwnDockerfile | None = None

    @property
    def pip(self) -> tuple[str, ...]:
        return self.packages.requirements

    def for_image(
        self, frameworks: Sequence[str], are_named: bool
    ) -> tuple["Extras", list[Finding]]:
        """Less what belongs to other frameworks, whose add-ons would drag them in.

        Unless the frameworks `are_named` in the matrix, the packages chose them, and all stay.
        """
        owners = {name: recipe.name for recipe in recipes().values() for name in recipe.companions}
        kept, skipped = [], []
        for requirement in self.pip:
            owner = owners.get(name_in(requirement))
            if not are_named:
                kept.append(requirement)
            elif owner is None or owner in frameworks:
                kept.append(requirement)
                skipped += _unplanned(Requirement(requirement), frameworks)
            else:
                images = " and ".join(frameworks)
                message = f"{requirement} belongs to {owner}, so {images} images leave it out."
                skipped.append(Finding("package-skipped", message, f"Use a {owner} image for it."))
        extensions = tuple(
            extension
            for extension in self.extensions
            if not extension.frameworks or set(extension.frameworks) & set(frameworks)
        )
        kept += [text for extension in extensions for text in extension.dependencies]
        checks = tuple(
            file for file in self.checks if file.framework in (*frameworks, NO_FRAMEWORK)
        )
        packages = replace(self.packages, requirements=tuple(kept))
        return replace(self, packages=packages, extensions=extensions, checks=checks), skipped


def _unplanned(requirement: Requirement, frameworks: Sequence[str]) -> list[Finding]:
    name = canonicalize_name(requirement.name)
    if name not in recipes() or name in frameworks:
        return []
    message = f"{name} is a framework: a CUDA build of it is tested too, and has to pass."
    remedy = "List it under `frameworks`, with `combine: frameworks`, or take its CPU build."
    return [Finding("unplanned-framework", message, remedy)]
