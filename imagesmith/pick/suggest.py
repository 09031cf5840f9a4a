"""The `build` command for an image that is free of a fault. It is planned first, so it works."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

from imagesmith.compat.archs import is_known, is_tegra
from imagesmith.diagnose.explain.cause import is_the_images
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.frameworks.registry import recipes
from imagesmith.model.contents import Contents
from imagesmith.model.platform import AMD64, ARM64
from imagesmith.pick.build_command import build_command
from imagesmith.pick.rules import Need

if TYPE_CHECKING:
    from imagesmith.certify.result import Result


def suggest_build(code: str, setup: Setup) -> str | None:
    """Returns the command nearest to the setup. None if too little is known, or nothing works."""
    lacks_driver = code == "driver-too-old" and not setup.driver_branch
    if lacks_driver or not setup.arch or (setup.framework or "torch") not in recipes():
        return None
    for need in _needs(setup):
        offer = build_command(need, None)
        repeats_it = any(finding.code in ("known-bug", code) for finding in offer.findings)
        if offer.command and not (offer.is_nearest or repeats_it):
            return offer.command
    return None


def better_build(result: "Result") -> str | None:
    """Suggests a build in place of a bad image that imagesmith did not plan."""
    is_bad = result.verdict in ("failed", "jit-only", "error")
    code = result.findings[0].code if is_bad and result.findings else ""
    if result.cell or not (result.setup and is_the_images(code)):
        return None
    driver = result.gpu.driver if result.gpu and not is_tegra(result.arch) else None
    return suggest_build(code, replace(result.setup, archs=(result.arch,), driver=driver))


def _needs(setup: Setup) -> Iterator[Need]:
    """Giving up the Python comes before giving up the release."""
    first, framework = setup.archs[0], setup.framework or "torch"
    known = recipes()[framework].releases
    versions = [*([setup.framework_version] if setup.framework_version in known else []), None]
    others = (a for a in setup.archs[1:] if is_known(a) and not (is_tegra(a) or is_tegra(first)))
    on_arm = setup.platform == str(ARM64) or is_tegra(first) or first == 121
    for archs, version, python in product(
        dict.fromkeys([(first, *others), (first,)]), versions, dict.fromkeys([setup.python, None])
    ):
        wanted = Contents(((framework, version or ""),), python=python or "")
        yield Need(archs, str(ARM64 if on_arm else AMD64), setup.driver_branch, wanted)
