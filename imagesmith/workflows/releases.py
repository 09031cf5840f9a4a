"""The releases that `bisect` and `outdated` choose among."""

from packaging.version import Version

from imagesmith.compat.toolkits import known_toolkits
from imagesmith.frameworks.registry import recipes
from imagesmith.model.platform import host_platform
from imagesmith.model.versions import numbers
from imagesmith.resolve.candidates.planner import newest_python
from imagesmith.resolve.candidates.stated import PYTHONS
from imagesmith.resolve.releases import releases_of
from imagesmith.resolve.wheelhouse import list_wheels
from imagesmith.workflows.selection import Selection


def releases(selection: Selection, name: str) -> list[str]:
    """Lists those of CUDA, Python, a framework or a package, the oldest first."""
    if name == "cuda":
        return known_toolkits()
    if name == "python":
        return [each for each in PYTHONS if numbers(each) <= newest_python()]
    recipe, platform = recipes().get(name), selection.matrix.platform or host_platform()
    if wheelhouse := selection.cells.wheelhouse:
        wheels = list_wheels(wheelhouse, platform)
        own = [w for w in wheels if (recipe.is_package(w.name) if recipe else w.name == name)]
        found = [Version(wheel.version).public for wheel in own]
    else:
        package = (recipe and recipe.distribution) or name
        found = releases_of(package, selection.own.packages, platform, selection.network)
    if recipe:  # its axis takes plain numbers
        found = [Version(each).base_version for each in found]
    return sorted(set(found), key=Version)
