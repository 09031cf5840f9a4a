"""The `build` command for an image that is free of a fault. It is planned first, so it works."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING

from imagesmith.compat import toolkits
from imagesmith.compat.archs import is_known, is_tegra
from imagesmith.diagnose.explain.cause import is_the_images
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.contents import Contents
from imagesmith.model.platform import AMD64, ARM64
from imagesmith.model.versions import numbers
from imagesmith.pick.build_command import build_command
from imagesmith.pick.rules import Need

if TYPE_CHECKING:
    from imagesmith.certify.result import Result

# The faults that lie in one build of a framework, so that the same build would have them again.
_FAULTS_OF_A_BUILD = ("arch-not-built", "arch-dropped", "ptx-jit", "driver-too-old", "known-bug")
_MOST_CUDAS_TO_TRY = 6
_DGX_SPARK_ARCH = 121  # only Arm hosts have it


def suggest_build(code: str, setup: Setup, for_ptx: bool = False) -> str | None:
    """Returns the `build` command nearest to the setup whose image would not have the fault `code`.

    Returns None if too little is known, or nothing works. With `for_ptx`, the driver must be able
    to compile the PTX of the image's CUDA.
    """
    driver = setup.driver_branch
    if not setup.arch or (setup.framework or "torch") not in recipes():
        return None
    if code == "driver-too-old":
        if not driver:
            return None
        if setup.toolkit and not toolkits.against_driver(setup.toolkit, setup.arch, driver):
            for_ptx = True  # it should have run this CUDA, so minor version compatibility failed
    cuda_versions = [""]  # any
    if for_ptx:
        cuda_versions = _cudas_whose_ptx_compiles(driver)
    for need in _needs_nearest_first(setup, cuda_versions):
        offer = build_command(need, None)
        has_fault = any(finding.code in ("known-bug", code) for finding in offer.findings)
        if not offer.command or offer.is_nearest or has_fault:
            continue
        if not any(_would_fail_too(code, setup, axes) for axes in offer.axes):
            return offer.command
    return None


def better_build(result: "Result") -> str | None:
    """Returns a `build` command to replace a faulty image that imagesmith did not plan.

    Returns None if the image is not at fault, or if no better image is known.
    """
    code = ""
    if result.verdict in ("failed", "jit-only", "error") and result.findings:
        code = result.findings[0].code
    if result.cell or not result.setup or not is_the_images(code):
        return None
    driver = None
    if result.gpu and not is_tegra(result.arch):
        driver = result.gpu.driver
    return suggest_build(code, replace(result.setup, archs=(result.arch,), driver=driver))


def _cudas_whose_ptx_compiles(driver: str | None) -> list[str]:
    """Returns the newest few CUDA versions whose PTX the driver can compile, the newest first."""
    newest_first = reversed(toolkits.known_toolkits())
    versions = [cuda for cuda in newest_first if not toolkits.predates_ptx(driver, cuda)]
    return versions[:_MOST_CUDAS_TO_TRY]


def _would_fail_too(code: str, setup: Setup, offered: Axes) -> bool:
    """Returns True if the offered image is so like the failed setup that it has the same fault."""
    if code == "toolkit-too-old" and setup.toolkit:
        oldest = min(filter(None, (setup.cuda, setup.nvcc)), key=numbers)
        return numbers(offered.cuda) <= numbers(oldest)
    if code not in _FAULTS_OF_A_BUILD or offered.cuda != setup.cuda:
        return False
    return code == "driver-too-old" or offered.framework_version == setup.framework_version


def _needs_nearest_first(setup: Setup, cuda_versions: Sequence[str]) -> Iterator[Need]:
    """Yields the needs to try, starting with the need that is most like the setup.

    They give up the setup's Python first, then its release, and last its further GPUs.
    """
    framework = setup.framework or "torch"
    versions = [""]  # an empty version means any
    if setup.framework_version and setup.framework_version in recipes()[framework].releases:
        versions.insert(0, setup.framework_version)
    pythons = [""]
    if setup.python:
        pythons.insert(0, setup.python)
    first_arch = setup.archs[0]
    platform = AMD64
    if setup.platform == str(ARM64) or is_tegra(first_arch) or first_arch == _DGX_SPARK_ARCH:
        platform = ARM64
    arch_sets = _arch_sets_to_try(setup.archs)
    for archs, version, python, cuda in product(arch_sets, versions, pythons, cuda_versions):
        wanted = Contents(((framework, version),), cuda=cuda, python=python)
        yield Need(archs, str(platform), setup.driver_branch, wanted)


def _arch_sets_to_try(archs: Sequence[int]) -> list[tuple[int, ...]]:
    """Returns all the archs that one image could serve together, and then the first arch alone."""
    first = archs[0]
    others = [arch for arch in archs[1:] if is_known(arch) and not is_tegra(arch)]
    if others and not is_tegra(first):
        return [(first, *others), (first,)]
    return [(first,)]
