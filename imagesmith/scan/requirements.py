"""Requirements that the installed packages do not meet, as `pip check` finds them. Pure."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from packaging.requirements import Requirement

from imagesmith._util.text import some
from imagesmith.model.finding import NO_ACTION, Finding
from imagesmith.model.packages import package_name
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.packages import Package

# A base image may bring these in place of their wheels. The binaries show whether one is missing.
_FROM_THE_BASE = re.compile(r"nvidia-|cuda-toolkit$")
_VARIANT = re.compile(r"-(gpu|headless)$")  # such a package stands in for the plain one
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


def unmet_requirements(inventory: Inventory) -> Iterator[Finding]:
    """Yields a note for each package that requires something absent, or in another version."""
    installed_anywhere = {package.name for package in inventory.packages}
    installed_anywhere |= {_VARIANT.sub("", name) for name in installed_anywhere}
    packages_by_site: dict[str, dict[str, Package]] = {}
    for package in inventory.packages:
        # A package may carry other packages within itself. Those are its own business.
        if "-packages/" not in package.site:
            packages_by_site.setdefault(package.site, {})[package.name] = package

    for site, neighbours in packages_by_site.items():
        markers = _markers(site, inventory.machine)
        for package in neighbours.values():
            requirements = _requirements_that_apply(package.requires, markers)
            unmet = _describe_unmet(requirements, neighbours, installed_anywhere)
            if unmet:
                yield Finding(
                    "requirement-conflict",
                    f"{package.name} {package.version} requires {some(unmet)}.",
                    f"{NO_ACTION} if that is on purpose. `pip check` lists them all.",
                    subject=package.name,
                    package=package.name,
                    severity="note",
                )


def _describe_unmet(
    requirements: Iterable[Requirement],
    neighbours: Mapping[str, Package],
    installed_anywhere: Collection[str],
) -> list[str]:
    """Returns a phrase for each unmet requirement. Wrong versions come before absent packages.

    Versions are compared only with `neighbours`, the packages in the same site-packages folder.
    """
    unmet: list[str] = []
    for requirement in requirements:
        name = package_name(requirement.name)
        neighbour = neighbours.get(name)
        if neighbour and not _allows(requirement, neighbour.version):
            unmet.insert(0, f"{name}{requirement.specifier} (there is {neighbour.version})")
        elif name not in installed_anywhere and not _FROM_THE_BASE.match(name):
            unmet.append(f"{name} (it is not installed)")
    return unmet


def _markers(site: str, machine: str | None) -> dict[str, str]:
    """Returns the values of environment markers for the packages in a site-packages folder."""
    markers = {"extra": "", "sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    if machine:
        markers["platform_machine"] = _MACHINES.get(machine, machine)
    python = re.search(r"python(3\.\d+)", site)
    if python:
        markers |= {"python_version": python[1], "python_full_version": f"{python[1]}.99"}
    return markers


def _requirements_that_apply(
    texts: Sequence[str], markers: Mapping[str, str]
) -> Iterator[Requirement]:
    """Parses requirements, and yields each whose marker holds.

    Those of extras are left out, and so are those that depend on a Python which is not known.
    """
    for text in texts:
        if "extra ==" in text or ("python_" in text and "python_version" not in markers):
            continue
        try:
            requirement = Requirement(text)
            if not requirement.marker or requirement.marker.evaluate(dict(markers)):
                yield requirement
        except (ValueError, KeyError, RecursionError):  # pip passes over these too
            continue


def _allows(requirement: Requirement, version: str) -> bool:
    """Returns True if a version meets a requirement, or if the version is unknown or malformed."""
    try:
        return not version or requirement.specifier.contains(version, prereleases=True)
    except ValueError:
        return True
