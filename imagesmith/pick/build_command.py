"""The `build` command that would make an image for a need. It is planned first, so it works."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.jetpack import jetpack_of
from imagesmith.config.matrix import Matrix
from imagesmith.config.matrix_file import find_matrix
from imagesmith.model.cell import Axes
from imagesmith.model.errors import InputError
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu, oldest_driver
from imagesmith.model.platform import host_platform, parse_platform
from imagesmith.model.versions import LATEST
from imagesmith.pick.rules import Need
from imagesmith.plan.base_image import assume_base
from imagesmith.resolve.cell import Plan
from imagesmith.resolve.resolver import make_plan


@dataclass(frozen=True)
class Offer:
    """A `build` command to suggest, or the reasons why there is none."""

    command: str | None  # None if nothing works
    findings: Sequence[Finding]  # what stands in the way
    is_nearest: bool = False  # the command builds something else, which comes nearest
    axes: Sequence[Axes] = ()  # of the images that the command builds


def build_command(need: Need, matrix: str | None) -> Offer:
    """Offers a command that builds an image for the need, or else the nearest image that works."""
    # Unless it is asked for, an imagesmith.yaml here could add things that do not plan.
    build = f"imagesmith build --matrix {shlex.quote(matrix or 'default')}"
    releases = {name: version or LATEST for name, version in need.contents.releases}
    own_frameworks = None if releases else _frameworks_in(matrix)
    if own_frameworks is None:
        releases = releases or {"torch": LATEST}
    # If a matrix's project chooses the framework, torch stands in for it in the trial plan.
    frameworks = releases or own_frameworks or {"torch": LATEST}
    keys = _matrix_keys(need)
    from_source = False
    plan = _plan_for(need, frameworks, keys, from_source)
    if not _is_complete(plan) and _is_for_jetson(need):
        from_source = True
        plan = _plan_for(need, frameworks, keys, from_source)
    if _is_complete(plan):
        return _offer_for_plan(plan, f"{build} {_keys_as_flags(releases, from_source, keys)}")

    excluded = plan.excluded[0]
    if excluded.alternative is None:
        return Offer(None, excluded.reasons)
    flags = _add_host_flags(excluded.alternative.flags(), need, keys)
    return Offer(f"{build} {flags}", excluded.reasons, is_nearest=True)


def _frameworks_in(matrix: str | None) -> Mapping[str, Any] | None:
    """Returns the frameworks that a matrix's file lists, or None if no such file is named."""
    if matrix is None:
        return None
    try:
        frameworks = find_matrix(matrix).load().frameworks
    except InputError:  # it is only the name of a project
        return None
    return {name: list(versions) for name, versions in frameworks.items()}


def _is_for_jetson(need: Need) -> bool:
    """Returns True if any GPU of the need is a Jetson's."""
    return any(is_tegra(arch) for arch in need.archs)


def _plan_for(
    need: Need, frameworks: Mapping[str, Any], keys: Mapping[str, Any], from_source: bool
) -> Plan:
    """Plans a matrix with these frameworks and keys, on the default base of the need's platform."""
    settings = {**keys, "frameworks": frameworks, "from_source": str(from_source)}
    base = assume_base(None, parse_platform(need.platform))
    return make_plan(Matrix.model_validate(settings), base)


def _is_complete(plan: Plan) -> bool:
    """Returns True if the plan has cells, and excludes none."""
    return bool(plan.cells) and not plan.excluded


def _offer_for_plan(plan: Plan, command: str) -> Offer:
    """Offers the command with the plan's warnings. Offers none if a cell is likely to fail."""
    warnings: list[Finding] = []
    for cell in plan.cells:
        warnings += cell.warnings
    warnings = list(dict.fromkeys(warnings))
    if any(cell.obstacles for cell in plan.cells):
        return Offer(None, warnings)
    return Offer(command, warnings, axes=[cell.axes for cell in plan.cells])


def _add_host_flags(flags: str, need: Need, keys: Mapping[str, Any]) -> str:
    """Adds the need's --driver and --platform to the flags, and --combine for several archs."""
    driver = keys.get("driver")
    if need.drivers:
        driver = oldest_driver(map(need.driver_on, need.archs)) or driver
    if driver and "--driver" not in flags:
        flags += f" --driver {driver}"
    if "platform" in keys and "--platform" not in flags:
        flags += f" --platform {keys['platform']}"
    if len(need.archs) > 1:
        flags += " --combine arch"
    return flags


def _matrix_keys(need: Need) -> dict[str, Any]:
    """Returns the keys of a matrix that describe the need, apart from its frameworks."""
    wanted = need.contents
    is_for_jetson = _is_for_jetson(need)
    keys: dict[str, Any] = {
        "arch": [str(FleetGpu(arch, need.drivers.get(arch))) for arch in need.archs],
        "cuda": wanted.cuda,
        "python": wanted.python,
    }
    if not is_for_jetson:
        keys["driver"] = need.driver
    if wanted.l4t:
        jetpack = jetpack_of(wanted.l4t)
        if jetpack:
            keys["jetpack"] = jetpack.version
    keys["combine"] = []
    if len(wanted.releases) > 1:
        keys["combine"].append("frameworks")
    if len(need.archs) > 1:
        keys["combine"].append("arch")
    if not is_for_jetson and need.platform != str(host_platform()):
        keys["platform"] = need.platform
    return {key: value for key, value in keys.items() if value}


def _keys_as_flags(
    frameworks: Mapping[str, str], from_source: bool, keys: Mapping[str, Any]
) -> str:
    """Returns the flags of `build` that stand for these frameworks and keys, quoted for a shell."""
    releases = []
    for name, version in frameworks.items():
        releases.append(f"{name}=={version}".removesuffix(f"=={LATEST}"))
    words = ["--framework", ",".join(releases)] if releases else []
    if from_source:
        words.append("--from-source")
    for key, value in keys.items():
        if isinstance(value, list):
            value = ",".join(value)
        words += [f"--{key}", str(value)]
    return shlex.join(words)
