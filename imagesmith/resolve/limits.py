"""The limits that a search has put on packages, and which further limits are of use. Pure."""

from dataclasses import dataclass, field, replace

from imagesmith.config.packages import Packages, name_in
from imagesmith.model.packages import component
from imagesmith.resolve.libraries import WITHOUT, Violation
from imagesmith.resolve.passed_over import is_exact
from imagesmith.resolve.uv import Resolution


@dataclass
class Limits:
    """Records what one search has done about each violation."""

    violations: list[Violation] = field(default_factory=list)  # each with its limit in force
    on_user_packages: list[str] = field(default_factory=list)
    on_image: list[str] = field(default_factory=list)  # on packages that imagesmith adds
    _accepted: set[tuple[str, str, str]] = field(default_factory=set)

    @property
    def packages(self) -> list[str]:
        """Names the packages that are limited."""
        return [violation.package for violation in self.violations]

    def has(self, limit: str) -> bool:
        """Returns True if this limit is in force already."""
        return limit in self.on_user_packages or limit in self.on_image

    def add(self, violation: Violation, limit: str, is_on_image: bool) -> None:
        """Puts one of a violation's limits in force."""
        self.violations.append(replace(violation, limits=(limit,)))
        if is_on_image:
            self.on_image.append(limit)
        else:
            self.on_user_packages.append(limit)

    def accept(self, violation: Violation) -> None:
        """Notes that no release mends a violation, so that it stays as a warning."""
        self._accepted.add(_key_of(violation))

    def is_accepted(self, violation: Violation) -> bool:
        """Returns True if the violation was accepted, for this release or for another."""
        return _key_of(violation) in self._accepted

    def packages_to_keep(self, new_limit: str) -> list[str]:
        """Names the user's limited packages, apart from those that must be done without."""
        limits = [*self.on_user_packages, new_limit]
        names = dict.fromkeys(map(name_in, limits))
        return [name for name in names if f"{name}{WITHOUT}" not in limits]


def is_pinned(name: str, files: Packages) -> bool:
    """Returns True if the user's files surely allow only one release of the package."""
    if files.locked:
        return True
    pins = [text for text in files.requirements if ";" not in text and is_exact(text)]
    return name in map(name_in, pins) and not files.overrides


def evades_limit(limit: str, before: Resolution, after: Resolution) -> bool:
    """Returns True if uv has met a limit on GPU code in a way that is no use.

    It may take source in place of a wheel. Or, told to do without one of NVIDIA's libraries, it may
    take no other build of that library, because it has gone back to a release for the CPU.
    """
    if limit.endswith(WITHOUT) and component(name_in(limit)) not in map(component, after):
        return True
    for name, package in after.items():
        if package.is_source and name in before and not before[name].is_source:
            return True
    return False


def _key_of(violation: Violation) -> tuple[str, str, str]:
    """Returns what tells one violation from another, whichever release has them."""
    return violation.package, violation.finding.code, violation.finding.subject
