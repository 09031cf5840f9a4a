"""The releases that `bisect` and `outdated` choose among."""

import re

from packaging.version import VERSION_PATTERN, Version

from imagesmith.compat.toolkits import known_toolkits
from imagesmith.config.conda_request import Spec, joined
from imagesmith.config.trial import Trial
from imagesmith.frameworks.registry import recipes
from imagesmith.model.platform import Platform, host_platform
from imagesmith.model.versions import numbers
from imagesmith.resolve.candidates.stated import PYTHONS, newest_python
from imagesmith.resolve.releases import releases_of
from imagesmith.resolve.wheelhouse import list_wheels
from imagesmith.workflows.selection import Selection


def releases(selection: Selection, name: str) -> list[str]:
    """Lists the releases of "cuda", "python", a framework or a package, the oldest first."""
    if name == "cuda":
        return known_toolkits()
    if name == "python":
        return [python for python in PYTHONS if numbers(python) <= newest_python()]
    recipe = recipes().get(name)
    package = recipe.package if recipe else name
    platform = selection.matrix.platform or host_platform()
    if spec := Trial(name, "").conda_spec(selection.own.packages):
        versions = _conda_releases(selection, spec, platform)
    elif selection.cells.wheelhouse:
        versions = []
        for wheel in list_wheels(selection.cells.wheelhouse, platform):
            if wheel.name == package or (recipe and recipe.is_package(wheel.name)):
                versions.append(Version(wheel.version).public)
    else:
        versions = releases_of(package, selection.own.packages, platform, selection.network)
    if recipe:  # a framework's axis takes plain numbers
        versions = [Version(version).base_version for version in versions]
    return sorted(set(versions), key=Version)


def _conda_releases(selection: Selection, spec: Spec, platform: Platform) -> list[str]:
    """Lists the releases of a conda package that are numbered as Python's packages are."""
    from imagesmith.resolve.conda.channels import Channels  # these are slow to import
    from imagesmith.resolve.conda.solver import Solver

    if selection.cells.wheelhouse:  # it holds whole environments, and no choice of releases
        return []
    request = joined(selection.own.packages.conda)
    solver = Solver(request, Channels(request.all_channels, selection.network), platform, "", "")
    pattern = re.compile(VERSION_PATTERN, re.VERBOSE)
    return list(filter(pattern.fullmatch, solver.versions_of(spec)))
