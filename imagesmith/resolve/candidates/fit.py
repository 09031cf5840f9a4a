"""The rules by which one build of a framework fits an arch, a driver and a base."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from imagesmith.compat import toolkits
from imagesmith.compat.archs import is_known, sass_runs_on
from imagesmith.compat.bugs import matching_bugs
from imagesmith.frameworks.recipe import Build
from imagesmith.frameworks.registry import recipes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major
from imagesmith.plan.base_image import BaseImage

BUILD_AND_SEE = "Build it; the checks will show whether it works."


@dataclass(frozen=True)
class Fit:
    """What stands against a build, from the gravest kind to the mildest."""

    blockers: tuple[Finding, ...]  # the build cannot work
    flaws: tuple[Finding, ...]  # `auto` avoids these where the release has another build
    remarks: tuple[Finding, ...]  # only warnings

    @property
    def is_unlikely(self) -> bool:
        """Returns True if the build probably has no code for an arch, but that is unconfirmed."""
        return any(remark.code == "arch-not-built" for remark in self.remarks)


def distinct(findings: Iterable[Finding | None]) -> tuple[Finding, ...]:
    """Returns the findings in their order, without None and without repeats."""
    return tuple(finding for finding in dict.fromkeys(findings) if finding)


def assess(
    build: Build,
    archs: Sequence[int],
    driver: str | None,
    base: BaseImage,
    compiles_cuda: bool,
    offline: bool,
) -> Fit:
    """Holds a build against all archs of an image, their oldest driver, and the base."""
    blockers: list[Finding | None] = []
    flaws: list[Finding] = []
    remarks: list[Finding | None] = []
    archs_on_driver = toolkits.archs_held_to(driver, archs)
    for arch in archs:
        fit = _assess_on_arch(build, arch, driver if arch in archs_on_driver else None, base)
        blockers += fit.blockers
        flaws += fit.flaws
        remarks += fit.remarks
    recipe = recipes()[build.framework]
    blockers += recipe.blockers(build, archs)
    if compiles_cuda or recipe.needs_nvcc:
        blockers += [toolkits.against_arch(build.cuda, arch) for arch in archs]
        blockers.append(against_nvcc(build.cuda, base, offline, str(build)))
    elif base.gcc and (recipe.needs_compiler(build) or base.has_cuda_headers):
        remarks.append(toolkits.against_compiler(build.cuda, base.gcc))
    return Fit(distinct(blockers), distinct(flaws), distinct(remarks))


def against_nvcc(
    cuda: str, base: BaseImage, offline: bool, subject: str = "CUDA source"
) -> Finding | None:
    """Returns a finding if this toolkit's nvcc cannot be had, or refuses the base's GCC.

    nvcc comes from the base, from conda-forge (CUDA 12), or from wheels (13 and later).
    `subject` names what needs nvcc.
    """
    oldest, no_source = 12, "no index has"
    if offline:
        oldest, no_source = 13, "a wheelhouse cannot supply"
    if "nvcc" not in base.commands and major(cuda) < oldest:
        return Finding(
            "library-missing",
            f"{subject} needs nvcc here, and {no_source} one before CUDA {oldest}.",
            f"Give a base that has nvcc {cuda}, such as a devel image of nvidia/cuda.",
        )
    if base.gcc:
        return toolkits.against_compiler(cuda, base.gcc)
    return None


def against_toolkit(cuda: str, archs: Sequence[int], driver: str | None) -> list[Finding]:
    """Lists why a toolkit does not suit the archs of an image, or their oldest driver."""
    findings = [toolkits.against_arch(cuda, arch) for arch in archs]
    if driver:
        for arch in toolkits.archs_held_to(driver, archs):
            findings.append(against_driver(cuda, arch, driver))
    return list(distinct(findings))


def against_driver(cuda: str, arch: int, driver: str) -> Finding | None:
    """Returns a finding if the driver is too old for the toolkit, be that listed or newer."""
    return toolkits.against_driver(cuda, arch, driver) or toolkits.against_new_major(cuda, driver)


def unconfirmed(doubt: str) -> Finding:
    """Returns the warning for something that the compatibility data cannot confirm."""
    return Finding("unknown", f"Unconfirmed: {doubt}.", BUILD_AND_SEE)


def _assess_on_arch(build: Build, arch: int, driver: str | None, base: BaseImage) -> Fit:
    """Holds a build against one arch, the driver and the base."""
    recipe = recipes()[build.framework]
    blockers: list[Finding | None] = []
    flaws = [bug.finding for bug in matching_bugs(build.framework, build.version, build.cuda, arch)]
    flaws += recipe.flaws(build, arch)
    remarks: list[Finding] = []

    has_code = any(sass_runs_on(str(target), arch) for target in build.sass or ())
    unsupported = toolkits.against_arch(build.cuda, arch)
    if unsupported and has_code:
        message = (
            f"{unsupported.message} Machine code for an earlier GPU runs on it, but kernels "
            "compiled at run time may need the driver's JIT."
        )
        flaws.append(Finding(unsupported.code, message, unsupported.remedy))
    else:
        blockers.append(unsupported)
    if build.sass is not None and not has_code:
        if build.sass_confirmed and is_known(arch):
            blockers.append(_no_machine_code(build, arch, "has no"))
        else:
            remarks.append(_no_machine_code(build, arch, "may have no"))
    if build.cudnn:
        blockers.append(toolkits.against_cudnn(build.cuda, build.cudnn, arch))
    if driver:
        blockers.append(against_driver(build.cuda, arch, driver))
    if base.cuda and base.cuda != build.cuda:
        blockers.append(_second_cuda(build, base))

    if driver and not any(blockers) and toolkits.predates_ptx(driver, build.cuda):
        if toolkits.is_all_ptx(build.framework):
            blockers.append(_ptx_is_unreadable(build, driver))
        elif recipe.compiles_at_run_time:
            # Where any toolkit will do, one that the driver fully supports is the better choice.
            flaws.append(_ptx_is_too_new(build.cuda, driver))
        else:
            remarks.append(_ptx_is_too_new(build.cuda, driver))
    remarks += _doubts(build, arch)
    return Fit(distinct(blockers), tuple(flaws), tuple(remarks))


def _no_machine_code(build: Build, arch: int, verb: str) -> Finding:
    """Returns the finding that a build lacks code for an arch. `verb` says how sure that is."""
    built_for = ", ".join(map(str, build.sass or ()))
    return Finding(
        "arch-not-built",
        f"{build} {verb} machine code for sm_{arch}; it is built for {built_for}.",
        "Use another build or release.",
    )


def _second_cuda(build: Build, base: BaseImage) -> Finding:
    """Returns the finding that the build and the base have different toolkits."""
    return Finding(
        "library-mismatch",
        f"The base {base.name} has CUDA {base.cuda}, so {build} would add a second CUDA.",
        f"Use a base with CUDA {build.cuda} or with none, or a build for CUDA {base.cuda}.",
    )


def _ptx_is_unreadable(build: Build, driver: str) -> Finding:
    """Returns the blocker for a framework that makes only PTX, which the driver cannot read."""
    return Finding(
        "driver-too-old",
        f"{build} compiles only to PTX, which driver {driver} is too old to read.",
        f"Use driver {toolkits.paired_driver(build.cuda)} or later, or an older CUDA.",
    )


def _ptx_is_too_new(cuda: str, driver: str) -> Finding:
    """Returns the warning that the driver runs a toolkit's machine code, but not its PTX."""
    return Finding(
        "minor-version-compatibility",
        f"Driver {driver} runs the machine code of CUDA {cuda}, but cannot compile its PTX.",
        f"If your own code relies on PTX, use driver {toolkits.paired_driver(cuda)} or later.",
    )


def _doubts(build: Build, arch: int) -> list[Finding]:
    """Returns a warning for each of the build, the arch and the toolkit that the data lacks."""
    doubts = []
    if build.doubt:
        doubts.append(build.doubt)
    if not is_known(arch):
        doubts.append(f"sm_{arch} is newer than imagesmith's compatibility data")
    if build.cuda not in toolkits.known_toolkits():
        doubts.append(f"CUDA {build.cuda} is not in imagesmith's compatibility data")
    return [unconfirmed(doubt) for doubt in doubts]
