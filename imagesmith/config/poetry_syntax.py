"""Translates Poetry's way of writing versions and dependencies to the standard way. Pure."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from imagesmith.config.packages import PYTHONS, applies, decided_marker

_CLAUSE = re.compile(r"(\^|~=|~|===|==|!=|<=|>=|<|>|=)?\s*([\w*][\w.*+!-]*)")
_EXTRA_TEST = re.compile(r"""\bextra\s*(==|!=)\s*["']([^"']*)["']""")


@dataclass(frozen=True, repr=False)  # the table may hold an address with credentials
class Dependency:
    """One entry of a table of dependencies, in pyproject.toml or in poetry.lock."""

    name: str
    table: dict[str, Any]  # with Poetry's keys, such as version, markers, source and git

    @property
    def extras(self) -> list[str]:
        """Returns the extras of the package that are asked for."""
        return sorted(map(canonicalize_name, self.table.get("extras", [])))

    @property
    def name_with_extras(self) -> str:
        """Returns NAME, or NAME[EXTRAS]."""
        if self.extras:
            return f"{self.name}[{','.join(self.extras)}]"
        return self.name

    def marker(self, chosen_extras: Collection[str]) -> str:
        """Joins `markers`, `python` and `platform`, given the extras of the depending package."""
        parts = [self.table.get("markers", ""), python_marker(self.table.get("python", "*"))]
        if self.table.get("platform", "*") != "*":
            parts.append(f"sys_platform == '{self.table['platform']}'")
        marker = " and ".join(f"({part})" for part in parts if part)
        return with_extras_decided(marker, chosen_extras)

    def holds(self, chosen_extras: Collection[str], machine: str, python: str) -> bool:
        """Returns True if the dependency is needed in an image with this CPU and Python."""
        marker = self.marker(chosen_extras)
        return not marker or applies(Requirement(f"any ; {marker}"), machine, python)


def dependencies_in(table: Any) -> list[Dependency]:
    """Returns the entries of a table of dependencies. A package may have several entries."""
    dependencies = []
    for name, value in table.items():
        if name.lower() == "python":
            continue
        for entry in value if isinstance(value, list) else [value]:
            keys = {"version": entry} if isinstance(entry, str) else dict(entry)
            dependencies.append(Dependency(canonicalize_name(name), keys))
    return dependencies


def from_standard(text: str) -> Dependency:
    """Turns a requirement such as `pillow>=10` into an entry of Poetry's."""
    requirement = Requirement(text)
    table: dict[str, Any] = {"version": str(requirement.specifier), "extras": requirement.extras}
    if requirement.marker:
        table["markers"] = str(requirement.marker)
    return Dependency(canonicalize_name(requirement.name), table)


def alternatives(constraint: str) -> list[SpecifierSet]:
    """Returns the specifiers between the `||` of a constraint. A version must fit any of them."""
    specifiers = []
    for alternative in re.split(r"\|\|?", constraint):
        clauses: list[str] = []
        for operator, version in _CLAUSE.findall(alternative):
            clauses += _standard_clauses(operator, version)
        specifiers.append(SpecifierSet(",".join(clauses)))
    return specifiers


def allows(constraint: str, version: str) -> bool:
    """Returns True if a version fits one of Poetry's constraints."""
    return any(specifier.contains(version, True) for specifier in alternatives(constraint))


def python_specifier(constraint: str) -> str:
    """Returns the standard specifier for the Pythons that a constraint allows."""
    specifiers = alternatives(constraint)
    if len(specifiers) == 1:
        return str(specifiers[0])
    excluded = [python for python in PYTHONS if not allows(constraint, f"{python}.99")]
    return ",".join(f"!={python}.*" for python in excluded)


def python_marker(constraint: str) -> str:
    """Returns the marker that holds for the Pythons that a constraint allows. It may be empty."""
    markers = []
    for specifier in alternatives(constraint):
        tests = []
        for clause in sorted(specifier, key=str):
            is_short = clause.version.removesuffix(".*").count(".") < 2
            variable = "python_version" if is_short else "python_full_version"
            tests.append(f"{variable} {clause.operator} '{clause.version}'")
        if not tests:
            return ""
        markers.append(" and ".join(tests))
    return " or ".join(markers)


def with_extras_decided(marker: str, chosen_extras: Collection[str]) -> str:
    """Replaces each test such as `extra == "gpu"` in a marker by its result."""

    def decide(match: re.Match[str]) -> str:
        """Returns a marker that always holds in an image, or a marker that never does."""
        is_chosen = canonicalize_name(match[2]) in chosen_extras
        return decided_marker(is_chosen == (match[1] == "=="))

    return _EXTRA_TEST.sub(decide, marker)


def _standard_clauses(operator: str, version: str) -> list[str]:
    """Translates one clause. For example, ^1.2 becomes >=1.2 and <2."""
    if version in ("*", "x", "*.*"):
        return []
    version = re.sub(r"(\.[*xX])+$", ".*", version)
    if operator in ("", "=", "==", "!="):
        return [operator.rjust(2, "=") + version]
    version = version.removesuffix(".*")
    if operator not in ("^", "~"):
        return [operator + version]
    release = Version(version).release
    if operator == "~":
        fixed = list(release[:2])
    else:  # all up to the first number that is not zero
        fixed = []
        for number in release[:3]:
            fixed.append(number)
            if number:
                break
    fixed[-1] += 1
    return [f">={version}", f"<{'.'.join(map(str, fixed))}"]
