"""Says which version each named package got, and why a newer version was passed over."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.version import Version

from imagesmith._util.text import sentence, some
from imagesmith.config.matrix import Matrix
from imagesmith.config.packages import name_in
from imagesmith.config.trial import Trial
from imagesmith.frameworks.registry import framework_of_package
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.packages import component
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.libraries import Violation
from imagesmith.resolve.metadata import SourceNotReadError
from imagesmith.resolve.needs import Chosen
from imagesmith.resolve.session import Session
from imagesmith.resolve.uv import Resolution, Resolved, Target
from imagesmith.resolve.uv_errors import conflict_in

_MOST_INQUIRIES = 8  # each takes a resolution of its own
_HELD_BACK = "Your other packages do not allow it."


@dataclass(frozen=True)
class SearchRecord:
    """How a search went, from which the chosen versions are explained."""

    session: Session
    target: Target
    matrix_limits: Sequence[str]  # the matrix's own pins of frameworks
    violations: Sequence[Violation]  # those that led to a limit, each with that limit alone
    first: Resolution  # what the packages resolve to on any GPU
    last: Resolution
    gpu_versions: Mapping[str, str]  # of the image's packages whose code was judged, by name
    held: Mapping[str, Chosen]  # the packages on which a framework's release sets a bound

    def chosen(self) -> tuple[Chosen, ...]:
        """Returns the version of each package that the user named, with any newer version."""
        newest_versions = self._newest_versions()
        inquiries = 0
        chosen = []
        for name in self._named_packages():
            version = self.last[name].version
            newest = newest_versions.get(name)
            if name in self.held:
                chosen.append(self._with_newest(self.held[name], newest))
                continue
            if newest is None or _public(newest) <= _public(version):
                chosen.append(Chosen(name, version))
                continue
            why = self._violation_behind(name, newest)
            if why is None and inquiries < _MOST_INQUIRIES:
                inquiries += 1
                why = self._ask_why_not(name, newest)
            chosen.append(Chosen(name, version, newest, why or _HELD_BACK))
        named = {package.name for package in chosen}
        chosen += self._held_back_indirectly(named)
        for name, package in self.held.items():
            if name not in named:
                chosen.append(replace(package, is_indirect=True))
        return tuple(chosen)

    def _with_newest(self, held: Chosen, newest: str | None) -> Chosen:
        """Adds to a named package that a framework bounds the newer version that it has lost."""
        if newest and _public(newest) > _public(held.version):
            return replace(held, newest=newest)
        return Chosen(held.name, held.version)

    def _held_back_indirectly(self, named: set[str]) -> list[Chosen]:
        """Lists the packages that the user did not name, and whose GPU code cost a release."""
        chosen: dict[str, Chosen] = {}
        for violation in self.violations:
            name, version = violation.package, self.gpu_versions.get(violation.package)
            if name in named or not (version and violation.version):
                continue
            if _public(version) < _public(violation.version):
                why = violation.finding.message
                chosen.setdefault(name, Chosen(name, version, violation.version, why, True))
        return list(chosen.values())

    def _named_packages(self) -> list[str]:
        """Names the resolved packages that the user's files or own folders ask for."""
        folders = [name for name, package in self.last.items() if package.is_folder]
        requirements = list(self.target.files.requirements)
        for metadata in self.target.metadata.known:
            if metadata.name in folders:
                requirements += metadata.requires
        names = dict.fromkeys(map(name_in, requirements))
        return [name for name in names if name in self.last and name not in folders]

    def _newest_versions(self) -> dict[str, str]:
        """Finds the newest release that each requirement allows, whatever the others need."""
        files = self.target.files
        requirements = [text for text in files.requirements if not Requirement(text).url]
        if files.locked or all(map(is_exact, requirements)):
            return {}
        alone = replace(self.target, dependencies=False, preferred=())
        try:
            packages = self.session.uv.resolve(
                requirements, alone, [*files.constraints, *self.matrix_limits]
            )
        except UnsatisfiableError:
            return {}
        return {name: package.version for name, package in packages.items()}

    def _violation_behind(self, name: str, newest: str) -> str | None:
        """Returns the message of the violation that cost the package its newest release, if any."""
        for violation in self.violations:
            if violation.package == name:
                return violation.finding.message
        was_newest = name in self.first and self.first[name].version == newest
        if was_newest and self.violations:
            return self.violations[0].finding.message
        return None

    def _ask_why_not(self, name: str, newest: str) -> str:
        """Resolves with the package's newest release, and returns what stands against that.

        This is only for a message, so no source archive is read for it. uv may go back through
        dozens of old archives, and each would cost a resolution and a run of its setup script.
        """
        limits = [violation.limits[0] for violation in self.violations]
        constraints = [*self.matrix_limits, *limits, f"{name}=={newest}"]
        target = replace(self.target, reads_new_sources=False)
        try:
            self.session.uv.resolve_files([], target.files, target, constraints)
        except SourceNotReadError:
            return "It would change your other packages, and lead to source archives."
        except UnsatisfiableError as error:
            return sentence(conflict_in(error, name) or _HELD_BACK)
        return "It would hold another of your packages back, or the lock has this one."


def held_by_frameworks(cell: Cell, packages: Mapping[str, Resolved]) -> dict[str, Chosen]:
    """Returns the image's packages on which imagesmith sets an upper bound for a framework."""
    held = {}
    for recipe, build in cell.recipes:
        for text in (*recipe.requirements(build), *recipe.limits(build)):
            name = name_in(text)
            operators = [clause.operator for clause in Requirement(text).specifier]
            if operators == ["<"] and name in packages and not component(name):
                why = f"{recipe.package} {build.version} needs {text}, and does not declare that."
                held[name] = Chosen(name, packages[name].version, why=why)
    return held


def advice_on_framework(
    violation: Violation, packages: Resolution, target: Target, matrix: Matrix, session: Session
) -> str:
    """Names a framework's nearest release that fits, and the releases that must come with that."""
    others = []
    framework = framework_of_package(violation.package)
    if framework and not session.is_trial:
        files = Trial(framework, violation.nearest).packages(target.files, matrix)
        lifted = replace(target, files=files, preferred=())
        with suppress(UnsatisfiableError):
            changed = session.uv.resolve_files([], files, lifted, violation.limits)
            for name in map(name_in, set(target.files.requirements) - set(files.requirements)):
                is_in_both = name != violation.package and name in changed and name in packages
                if is_in_both and changed[name].version != packages[name].version:
                    others.append(f"{name} {changed[name].version}")
    advice = f"The nearest release that fits is {violation.package} {violation.nearest}"
    return f"{advice}, with {some(sorted(others))}." if others else f"{advice}."


def summary(chosen: Sequence[Chosen]) -> str:
    """Returns a notice with the chosen versions, and a line for each newer version passed over."""
    versions = [f"{package.name} {package.version}" for package in chosen]
    lines = [f"Chosen: {some(versions, 12)}."]
    for package in chosen:
        if package.newest:
            lines.append(f"  Not {package.name} {package.newest}: {package.why}")
        elif package.why:
            lines.append(f"  No later {package.name}: {package.why}")
    return "\n".join(lines)


def _public(version: str) -> Version:
    """Returns the version without its local part, such as +cu126."""
    return Version(Version(version).public)


def is_exact(requirement: str) -> bool:
    """Returns True if the requirement allows only one release."""
    for clause in Requirement(requirement).specifier:
        if clause.operator in ("==", "===") and "*" not in clause.version:
            return True
    return False
