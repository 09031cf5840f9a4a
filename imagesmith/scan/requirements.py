"""Requirements that the installed packages do not meet, as `pip check` finds them. Pure."""

import re
from collections.abc import Iterator, Mapping, Sequence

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


def unmet_requirements(inventory: Inventory) -> Iterator[tuple[str, Finding]]:
    """Yields a finding for each package that has any."""
    anywhere = {package.name for package in inventory.packages}
    anywhere |= {_VARIANT.sub("", name) for name in anywhere}
    sites: dict[str, dict[str, Package]] = {}
    for package in inventory.packages:
        # A package may carry others within itself, which are its own business.
        if "-packages/" not in package.site:
            sites.setdefault(package.site, {})[package.name] = package
    for site, packages in sites.items():
        markers = _markers(site, inventory.machine)
        for package in packages.values():
            unmet: list[str] = []
            for wanted in _applying(package.requires, markers):
                name = package_name(wanted.name)
                found = packages.get(name)
                if found and not _allows(wanted, found.version):
                    unmet.insert(0, f"{name}{wanted.specifier} (there is {found.version})")
                elif name not in anywhere and not _FROM_THE_BASE.match(name):
                    unmet.append(f"{name} (it is not installed)")
            if unmet:
                message = f"{package.name} {package.version} requires {some(unmet)}."
                remedy = f"{NO_ACTION} if that is on purpose. `pip check` lists them all."
                yield (
                    package.name,
                    Finding(
                        "requirement-conflict",
                        message,
                        remedy,
                        subject=package.name,
                        package=package.name,
                        severity="note",
                    ),
                )


def _markers(site: str, machine: str | None) -> dict[str, str]:
    markers = {"extra": "", "sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"}
    if machine:
        markers["platform_machine"] = _MACHINES.get(machine, machine)
    if python := re.search(r"python(3\.\d+)", site):
        markers |= {"python_version": python[1], "python_full_version": f"{python[1]}.99"}
    return markers


def _applying(texts: Sequence[str], markers: Mapping[str, str]) -> Iterator[Requirement]:
    for text in texts:
        if "extra ==" in text or ("python_" in text and "python_version" not in markers):
            continue
        try:
            wanted = Requirement(text)
            if not wanted.marker or wanted.marker.evaluate(dict(markers)):
                yield wanted
        except (ValueError, KeyError, RecursionError):  # pip passes over these too
            continue


def _allows(wanted: Requirement, version: str) -> bool:
    try:
        return not version or wanted.specifier.contains(version, prereleases=True)
    except ValueError:
        return True
