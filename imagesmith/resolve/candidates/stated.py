"""What the user's files say of frameworks, CUDA and Python, before any index is asked."""

import re
from collections.abc import Collection, Iterable
from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from imagesmith.config.packages import Packages, applies, name_in
from imagesmith.frameworks.recipe import Recipe
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import LATEST, numbers, series, starts_with
from imagesmith.resolve.needs import Needs

_SUFFIX = re.compile(r"(\.dev|a|b|rc|\+).*")
USUAL_PYTHON = "3.12"
PYTHONS = tuple(f"3.{minor}" for minor in range(6, 25))  # some are yet to come


def frameworks_among(names: Collection[str], requirements: Collection[str]) -> list[Recipe]:
    """Lists the frameworks among these package names, the main framework first.

    `requirements` are the user's own. A framework whose GPU support is optional counts only if a
    name mentions a CUDA for it, or if the user asked for it and there is no other framework.
    """
    present = [recipe for recipe in recipes().values() if any(map(recipe.is_package, names))]

    def is_for_the_gpu(recipe: Recipe) -> bool:
        if not recipe.gpu_is_optional or recipe.cuda_named_in([*names, *requirements]):
            return True
        return len(present) == 1 and any(recipe.is_package(name_in(r)) for r in requirements)

    frameworks = [recipe for recipe in present if is_for_the_gpu(recipe)]
    return sorted(frameworks, key=lambda recipe: recipe.name != "torch")


@cache
def newest_python() -> tuple[int, ...]:
    """Returns the newest Python for which any framework's latest listed release has wheels."""
    pythons: list[str] = []
    for recipe in recipes().values():
        for build in recipe.builds(recipe.newest_release):
            pythons += build.pythons
    return max(map(numbers, pythons))


class Stated:
    """Answers what the user's requirements, constraints and overrides allow."""

    def __init__(self, packages: Packages, machine: str, matrix_names_frameworks: bool) -> None:
        self.matrix_names_frameworks = matrix_names_frameworks
        self.python = ", ".join(packages.python)  # the project's specifiers, for messages
        self._packages = packages
        self._requirements = _unconditional([*packages.requirements, *packages.locked], machine)
        # Every line that limits a version. An override replaces the other lines for its package.
        self._rules = _unconditional(packages.overrides, machine)
        overridden = {override.name for override in self._rules}
        for rule in (*self._requirements, *_unconditional(packages.constraints, machine)):
            if rule.name not in overridden:
                self._rules.append(rule)
        self.torch_build = self._fixed_torch_build()
        self.specifier = cache(self._specifier)
        self.allows_python = cache(self._allows_python)
        self.pythons = cache(self._pythons)

    def allows(self, framework: str, version: str) -> bool:
        """Returns True if the files allow this release of the framework."""
        return self.specifier(framework).contains(version, prereleases=True)

    def needs(self, wanted: Axes) -> Needs | Finding:
        """Returns what the files demand of a cell, or how they contradict the matrix."""
        if not any(map(self.allows_python, self.pythons((), wanted.python))):
            remedy = "Correct that, as no Python satisfies it."
            if any(map(self.allows_python, PYTHONS)):
                remedy = "Set python to auto."
            message = f"The project asks for Python {self.python}."
            return Finding("python-unsupported", message, remedy)
        texts = [str(requirement) for requirement in self._requirements]
        releases = {}
        for name, version in wanted.releases or self._frameworks_in_files(texts):
            release = self._release(name, version)
            if release is None:
                message = f"Your files ask for {name}{self.specifier(name)}, not {version}."
                return Finding("pin-conflict", message, "Change one, or leave `frameworks` out.")
            releases[name] = release
        cuda = self._cuda(wanted.cuda, releases.get("torch", ""))
        for name in releases:
            cuda = cuda or recipes()[name].cuda_named_in(texts)
        return Needs(tuple(releases.items()), cuda, torch_build=self.torch_build)

    def _fixed_torch_build(self) -> str:
        """Returns torch's local version, such as cu126 or cpu, if the files leave no choice."""
        build = self._packages.torch_build
        is_pinned = any(f"+{build}" in str(rule).replace("%2B", "+") for rule in self._rules)
        if is_pinned or build == "cpu":
            return build
        return ""

    def _frameworks_in_files(self, texts: list[str]) -> list[tuple[str, str]]:
        """Lists each framework that the requirements name for the GPU, with `latest`."""
        names = [requirement.name for requirement in self._requirements]
        releases = []
        for recipe in frameworks_among(names, texts):
            if not (recipe.name == "torch" and self.torch_build == "cpu"):
                releases.append((recipe.name, LATEST))
        return releases

    def _pythons(self, in_base: tuple[str, ...], wanted: str) -> list[str]:
        """Lists the Pythons that the files allow, the preferred first; or a wanted number."""
        if numbers(wanted):
            return [wanted]
        if wanted == LATEST:
            order = list(reversed(PYTHONS))
        else:
            usual = numbers(USUAL_PYTHON)[1]
            nearest = sorted(PYTHONS, key=lambda python: abs(numbers(python)[1] - usual))
            order = [self._packages.usual_python, *in_base, *nearest]
        return [python for python in dict.fromkeys(order) if python and self.allows_python(python)]

    def _release(self, framework: str, wanted: str) -> str | None:
        """Returns the version that the files pin, or else `wanted`. None if the two conflict."""
        specifier = self.specifier(framework)
        for clause in specifier:
            if clause.operator in ("==", "===") and "*" not in clause.version:
                parts = numbers(clause.version)
                parts += (0,) * (3 - len(parts))
                pin = ".".join(map(str, parts))
                return pin if wanted == LATEST or starts_with(pin, wanted) else None
        if wanted == LATEST or not specifier:
            return wanted
        listed = [v for v in recipes()[framework].releases if starts_with(v, wanted)]
        if any(self.allows(framework, version) for version in listed or [wanted]):
            return wanted
        return None

    def _cuda(self, wanted: str, torch: str) -> str:
        """Returns the toolkit that the files name, or "". `torch` is the image's torch, if any.

        A pin fixes the toolkit. An index, or conda's CUDA package, gives way to the matrix.
        """
        named = self._packages.cuda
        if named and (self.torch_build or not numbers(wanted) or starts_with(named, wanted)):
            return named
        recipe = recipes()["torch"]
        if self._packages.locked and torch in recipe.releases:
            return recipe.builds(torch)[0].cuda  # another tool has locked PyPI's build
        runtimes = self._pinned_runtimes()
        return runtimes.pop() if len(runtimes) == 1 else ""

    def _pinned_runtimes(self) -> set[str]:
        """Returns the toolkits, such as 12.8, to which the files pin NVIDIA's runtime wheel."""
        runtimes = set()
        for rule in self._rules:
            if not rule.name.startswith("nvidia-cuda-runtime"):
                continue
            for clause in rule.specifier:
                if clause.operator == "==" and "." in series(clause.version):
                    runtimes.add(series(clause.version))
        return runtimes

    def _specifier(self, framework: str) -> SpecifierSet:
        """Returns all limits on a framework's version, without endings such as .dev1 or +cu126."""
        clauses = []
        for rule in self._rules:
            if recipes()[framework].is_package(rule.name):
                clauses += [_SUFFIX.sub("", str(clause)) for clause in rule.specifier]
        return SpecifierSet(",".join(clauses))

    def _allows_python(self, python: str) -> bool:
        """Returns True if the project allows any patch release of this Python."""
        allowed = SpecifierSet(",".join(self._packages.python))
        return any(allowed.contains(f"{python}.{patch}") for patch in range(30))


def _unconditional(texts: Iterable[str], machine: str) -> list[Requirement]:
    """Parses requirements, and keeps only those whose markers hold on every Python."""
    requirements = []
    for requirement in map(Requirement, texts):
        if all(applies(requirement, machine, python) for python in ("3.8", "3.11", "3.14")):
            requirement.name = canonicalize_name(requirement.name)
            requirements.append(requirement)
    return requirements
