"""The `build` command that would make an image for a need. It is planned first, so it works."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.jetpack import jetpack_of
from imagesmith.config.matrix import Matrix
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.fleet import FleetGpu, oldest_driver
from imagesmith.model.platform import host_platform, parse_platform
from imagesmith.model.versions import LATEST
from imagesmith.pick.rules import Need
from imagesmith.plan.base_image import assume_base
from imagesmith.resolve.resolver import make_plan


@dataclass(frozen=True)
class Offer:
    command: str | None  # None if nothing works
    findings: Sequence[Finding]  # what stands in the way
    is_nearest: bool = False  # the command builds something else, which comes nearest
    axes: Sequence[Axes] = ()  # of the images that it builds


def build_command(need: Need, matrix: str | None) -> Offer:
    # Unless it is asked for, an imagesmith.yaml here could add things that do not plan.
    build = f"imagesmith build --matrix {shlex.quote(matrix or 'default')}"
    releases = need.contents.releases or (("torch", ""),)
    frameworks = {name: version or LATEST for name, version in releases}
    keys = _matrix_keys(need)
    base = assume_base(None, parse_platform(need.platform))
    on_jetson = any(map(is_tegra, need.archs))
    for from_source in (False, True) if on_jetson else (False,):
        settings = {**keys, "frameworks": frameworks, "from_source": str(from_source)}
        plan = make_plan(Matrix.model_validate(settings), base)
        if plan.cells and not plan.excluded:
            warnings = list(dict.fromkeys(w for cell in plan.cells for w in cell.warnings))
            if any(cell.obstacles for cell in plan.cells):
                return Offer(None, warnings)
            command = f"{build} {_flags(frameworks, from_source, keys)}"
            return Offer(command, warnings, axes=[cell.axes for cell in plan.cells])

    excluded = plan.excluded[0]
    if excluded.alternative is None:
        return Offer(None, excluded.reasons)
    flags = excluded.alternative.flags()
    if driver := oldest_driver(map(need.driver_on, need.archs)) if need.drivers else None:
        keys["driver"] = driver
    for key in ("driver", "platform"):
        if key in keys and f"--{key}" not in flags:
            flags += f" --{key} {keys[key]}"
    if len(need.archs) > 1:
        flags += " --combine arch"
    return Offer(f"{build} {flags}", excluded.reasons, is_nearest=True)


def _matrix_keys(need: Need) -> dict[str, Any]:
    wanted = need.contents
    keys: dict[str, Any] = {
        "arch": [str(FleetGpu(arch, need.drivers.get(arch))) for arch in need.archs],
        "cuda": wanted.cuda,
        "python": wanted.python,
    }
    on_jetson = any(map(is_tegra, need.archs))
    if not on_jetson:
        keys["driver"] = need.driver
    if wanted.l4t and (jetpack := jetpack_of(wanted.l4t)):
        keys["jetpack"] = jetpack.version
    axes = {"frameworks": wanted.releases, "arch": need.archs}
    keys["combine"] = [axis for axis, values in axes.items() if len(values) > 1]
    if not on_jetson and need.platform != str(host_platform()):
        keys["platform"] = need.platform
    return {key: value for key, value in keys.items() if value}


def _flags(frameworks: Mapping[str, str], from_source: bool, keys: Mapping[str, Any]) -> str:
    named = (f"{name}=={version}" for name, version in frameworks.items())
    words = ["--framework", ",".join(each.removesuffix(f"=={LATEST}") for each in named)]
    if from_source:
        words.append("--from-source")
    for key, value in keys.items():
        words += [f"--{key}", ",".join(value) if isinstance(value, list) else str(value)]
    return shlex.join(words)
