"""What the user's files say of frameworks, CUDA and Python, before any index is asked. Pure."""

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

USUAL_PYTHON = "3.12"
PYTHONS = tuple(f"3.{minor}" for minor in range(6, 25))  # some are yet to come


def frameworks_among(names: Collection[str], texts: Collection[str]) -> list[Recipe]:
    """Lists the frameworks that these packages bring, the main one first.

    `texts` are the user's requirements. A CPU build beside another framework is left as it is.
    """
    found = [recipe for recipe in recipes().values() if any(map(recipe.is_package, names))]

    def is_for_the_gpu(recipe: Recipe) -> bool:
        if not recipe.gpu_is_optional or recipe.cuda_named_in([*names, *texts]):
            return True
        return len(found) == 1 and any(recipe.is_package(name_in(text)) for text in texts)

    return sorted(filter(is_for_the_gpu, found), key=lambda recipe: recipe.name != "torch")


class Stated:
    def __init__(self, packages: Packages, machine: str) -> None:
        self._packages = packages
        self._asked = _holding([*packages.requirements, *packages.locked], machine)
        overrides = _holding(packages.overrides, machine)
        overridden = {each.name for each in overrides}
        rules = [*self._asked, *_holding(packages.constraints, machine)]
        self._rules = [*overrides, *(each for each in rules if each.name not in overridden)]
        self.specifier = cache(self._specifier)
        self.allows_python = cache(self._allows_python)
        self.pythons = cache(self._pythons)
        self.python = ", ".join(packages.python)
        local = f"+{packages.torch_build}"
        is_pinned = any(local in str(each).replace("%2B", "+") for each in self._rules)
        self.torch_build = packages.torch_build if is_pinned or local == "+cpu" else ""

    def allows(self, framework: str, version: str) -> bool:
        return self.specifier(framework).contains(version, prereleases=True)

    def _pythons(self, of_base: tuple[str, ...], wanted: str) -> list[str]:
        """Lists those that the files allow, the preferred one first."""
        if numbers(wanted):
            return [wanted]
        usual = numbers(USUAL_PYTHON)[1]
        nearest = sorted(PYTHONS, key=lambda python: abs(numbers(python)[1] - usual))
        order = (
            PYTHONS[::-1] if wanted == LATEST else [self._packages.usual_python, *of_base, *nearest]
        )
        return [python for python in dict.fromkeys(order) if python and self.allows_python(python)]

    def needs(self, wanted: Axes) -> Needs | Finding:
        """Returns what they demand of a cell, or why they cannot be had in it."""
        if not any(map(self.allows_python, self.pythons((), wanted.python))):
            message = f"The project asks for Python {self.python}."
            return Finding("python-unsupported", message, "Set python to auto.")
        texts = list(map(str, self._asked))
        named = frameworks_among([each.name for each in self._asked], texts)
        if self.torch_build == "cpu":
            named = [recipe for recipe in named if recipe.name != "torch"]
        releases = []
        for name, version in wanted.releases or [(recipe.name, LATEST) for recipe in named]:
            fixed = self._release(name, version)
            if fixed is None:
                message = f"Your files ask for {name}{self.specifier(name)}, not {version}."
                return Finding("pin-conflict", message, "Change one, or leave `frameworks` out.")
            releases.append((name, fixed))
        majors = (recipes()[name].cuda_named_in(texts) for name, _ in releases)
        cuda = self._cuda(wanted.cuda, dict(releases)) or next(filter(None, majors), "")
        return Needs(tuple(releases), cuda, torch_build=self.torch_build)

    def _release(self, framework: str, wanted: str) -> str | None:
        specifier = self.specifier(framework)
        exact = [each.version for each in specifier if each.operator in ("==", "===")]
        if pin := next((version for version in exact if "*" not in version), None):
            pin = ".".join(map(str, (*numbers(pin), 0, 0)[: max(3, len(numbers(pin)))]))
            return pin if wanted == LATEST or starts_with(pin, wanted) else None
        if wanted == LATEST or not specifier:
            return wanted
        known = [each for each in recipes()[framework].releases if starts_with(each, wanted)]
        return wanted if any(self.allows(framework, each) for each in known or [wanted]) else None

    def _cuda(self, wanted: str, releases: dict[str, str]) -> str:
        """A pin fixes it. An index, or conda's CUDA package, gives way to the matrix."""
        named = self._packages.cuda
        if named and (self.torch_build or not numbers(wanted) or starts_with(named, wanted)):
            return named
        if self._packages.locked and numbers(releases.get("torch", "")):
            return next((build.cuda for build in recipes()["torch"].builds(releases["torch"])), "")
        runtimes = {
            series(each.version)
            for rule in self._rules
            if rule.name.startswith("nvidia-cuda-runtime")
            for each in rule.specifier
            if each.operator == "==" and "." in series(each.version)
        }
        return runtimes.pop() if len(runtimes) == 1 else ""

    def _specifier(self, framework: str) -> SpecifierSet:
        """Without the part after a plus, which names a build."""
        own = (rule for rule in self._rules if recipes()[framework].is_package(rule.name))
        return SpecifierSet(",".join(str(s).partition("+")[0] for r in own for s in r.specifier))

    def _allows_python(self, python: str) -> bool:
        allowed = SpecifierSet(",".join(self._packages.python))
        return any(allowed.contains(f"{python}.{patch}") for patch in range(30))


def _holding(texts: Iterable[str], machine: str) -> list[Requirement]:
    """Parses those that hold on every Python."""
    found = []
    for requirement in map(Requirement, texts):
        if all(applies(requirement, machine, python) for python in ("3.8", "3.11", "3.14")):
            requirement.name = canonicalize_name(requirement.name)
            found.append(requirement)
    return found
