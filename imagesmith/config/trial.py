"""A matrix and its packages with one release changed, to try that release. Pure."""

import re
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from imagesmith.compat.libraries import library_facts
from imagesmith.config.conda_request import CondaRequest, Spec
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import Packages, name_in
from imagesmith.frameworks.registry import aliases, recipes
from imagesmith.model.packages import package_name

AXES = ("cuda", "python")
COMES_WITH_A_BUILD = re.compile(
    r"nvidia-.*|cuda-(toolkit|bindings)|(pytorch-)?triton|jax(lib|-cuda.*)"
)


@dataclass(frozen=True)
class Trial:
    """One release that `bisect` or `outdated` tries in place of the user's."""

    name: str  # of an axis, a framework or a package
    version: str

    def is_axis_of(self, matrix: Matrix) -> bool:
        """Returns True if the matrix itself sets this version, and not the user's packages."""
        names_frameworks = bool(matrix.frameworks or matrix.dockerfile)
        return self.name in AXES or (self.name in recipes() and names_frameworks)

    def matrix(self, matrix: Matrix) -> Matrix:
        """Returns the matrix with the tried release on its axis, or unchanged if it has no axis."""
        if self.name in AXES:
            return matrix.model_copy(update={self.name: (self.version,)})
        if not self.is_axis_of(matrix):
            return matrix
        others = matrix.frameworks if "frameworks" in matrix.combine else {}
        return matrix.model_copy(update={"frameworks": {**others, self.name: (self.version,)}})

    def packages(self, files: Packages, matrix: Matrix) -> Packages:
        """Returns the user's packages with the tried release pinned.

        The user's own pins of that package give way, and so do the pins of the packages that
        must change with it.
        """
        requirements = [self._changed_requirement(text) for text in files.requirements]
        if self.conda_spec(files):
            conda = tuple(map(self._changed_environment, files.conda))
            return replace(files, conda=conda, requirements=tuple(requirements), locked=())
        is_listed = any(self._is_tried(name_in(text)) for text in requirements)
        if not (is_listed or self.is_axis_of(matrix)):
            recipe = recipes().get(self.name)
            package = recipe.package if recipe else self.name
            requirements.append(f"{package}=={self.version}")
        return replace(
            files,
            requirements=tuple(requirements),
            locked=self._unaffected(files.locked),
            constraints=self._unaffected(files.constraints),
            overrides=self._unaffected(files.overrides),
        )

    def conda_spec(self, files: Packages) -> Spec | None:
        """Returns the line of a conda environment that names the tried package, if there is one."""
        for request in files.conda:
            for spec in request.specs:
                if self._is_tried(_usual_name(spec)):
                    return spec
        return None

    def _changed_environment(self, request: CondaRequest) -> CondaRequest:
        """Returns a conda environment with the tried release, which is to be solved afresh."""
        specs = []
        for spec in request.specs:
            if self._must_change(_usual_name(spec)):
                version = f"{self.version}.*" if self._is_tried(_usual_name(spec)) else "*"
                kind_of_build = re.search(r"[\d*][= ](\*?[a-z]\w*\*\S*)$", spec.text)  # as in cuda*
                build = kind_of_build[1] if kind_of_build else "*"
                specs.append(replace(spec, text=f"{spec.name} {version} {build}"))
            else:
                specs.append(spec)
        return replace(request, specs=tuple(specs), listed=())

    def _unaffected(self, requirements: tuple[str, ...]) -> tuple[str, ...]:
        """Returns the requirements whose packages need not change for the trial."""
        return tuple(text for text in requirements if not self._must_change(name_in(text)))

    def _changed_requirement(self, text: str) -> str:
        """Pins a requirement of the tried package, and unpins one that must change with that."""
        name = name_in(text)
        if not self._must_change(name):
            return text
        requirement = Requirement(text)
        requirement.url = None
        requirement.specifier = SpecifierSet(f"=={self.version}" if self._is_tried(name) else "")
        return str(requirement)

    def _is_tried(self, package: str) -> bool:
        """Returns True if this is the package, or the framework, whose release is tried."""
        recipe = recipes().get(self.name)
        if recipe:
            return recipe.is_package(package)
        return package == self.name

    def _must_change(self, package: str) -> bool:
        """Returns True if the package is the tried one, or its version follows the tried one's."""
        if self._is_tried(package):
            return True
        if self.name == "cuda":
            return package.startswith(("nvidia-", "cuda-"))
        framework = _framework_behind(self.name)
        if framework is None:
            return False
        if COMES_WITH_A_BUILD.fullmatch(package):
            return True
        return _framework_behind(package) == framework


def _usual_name(spec: Spec) -> str:
    """Returns the name by which a conda package is tried, such as torch for pytorch."""
    return aliases().get(spec.name) or package_name(spec.name)


def _framework_behind(package: str) -> str | None:
    """Names the framework that a package is, or that the package's wheels are compiled against."""
    for name, recipe in recipes().items():
        if package == name or recipe.is_package(package) or package in recipe.companions:
            return name
    if library_facts(package).built_with_torch:
        return "torch"
    return None
