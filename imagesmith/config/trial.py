"""A matrix and its packages with one release changed, to try that release. Pure."""

import re
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from imagesmith.compat.libraries import library_facts
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import Packages, name_in
from imagesmith.frameworks.registry import recipes

AXES = ("cuda", "python")
_COMES_WITH_A_BUILD = re.compile(
    r"nvidia-.*|cuda-(toolkit|bindings)|(pytorch-)?triton|jax(lib|-cuda.*)"
)


@dataclass(frozen=True)
class Trial:
    name: str  # of an axis, a framework or a package
    version: str

    def is_axis_of(self, matrix: Matrix) -> bool:
        names_frameworks = bool(matrix.frameworks or matrix.dockerfile)
        return self.name in AXES or (self.name in recipes() and names_frameworks)

    def matrix(self, matrix: Matrix) -> Matrix:
        if self.name in AXES:
            return matrix.model_copy(update={self.name: (self.version,)})
        if not self.is_axis_of(matrix):
            return matrix
        others = matrix.frameworks if "frameworks" in matrix.combine else {}
        return matrix.model_copy(update={"frameworks": {**others, self.name: (self.version,)}})

    def packages(self, files: Packages, matrix: Matrix) -> Packages:
        """The user's pins of it give way, and those of what goes with one release of it."""
        requirements = [self._changed(text) for text in files.requirements]
        if not self.is_axis_of(matrix) and not any(map(self._is_it, map(name_in, requirements))):
            recipe = recipes().get(self.name)
            requirements.append(f"{(recipe and recipe.distribution) or self.name}=={self.version}")

        def others(texts: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(text for text in texts if not self._moves(name_in(text)))

        return replace(
            files,
            requirements=tuple(requirements),
            locked=others(files.locked),
            constraints=others(files.constraints),
            overrides=others(files.overrides),
        )

    def _changed(self, text: str) -> str:
        name = name_in(text)
        if not self._moves(name):
            return text
        wanted = Requirement(text)
        wanted.url = None
        wanted.specifier = SpecifierSet(f"=={self.version}" if self._is_it(name) else "")
        return str(wanted)

    def _is_it(self, package: str) -> bool:
        recipe = recipes().get(self.name)
        return recipe.is_package(package) if recipe else package == self.name

    def _moves(self, package: str) -> bool:
        if self._is_it(package):
            return True
        if self.name == "cuda":
            return package.startswith(("nvidia-", "cuda-"))
        framework = _framework_behind(self.name)
        if framework is None:
            return False
        is_part = _COMES_WITH_A_BUILD.fullmatch(package)
        return bool(is_part) or _framework_behind(package) == framework


def _framework_behind(package: str) -> str | None:
    """Names the framework that it is, or that each of its releases is built for one release of."""
    for name, recipe in recipes().items():
        if package == name or recipe.is_package(package) or package in recipe.companions:
            return name
    return "torch" if library_facts(package).built_with_torch else None
