"""Whether one build of a framework can work on an arch, a driver, a Python and a base."""

from collections.abc import Sequence
from dataclasses import dataclass

from imagesmith.compat import toolkits
from imagesmith.compat.archs import is_known, sass_runs_on
from imagesmith.compat.bugs import matching_bugs
from imagesmith.frameworks.recipe import Build
from imagesmith.frameworks.registry import recipes
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major
from imagesmith.plan.base_image import BaseImage


@dataclass(frozen=True)
class Fit:
    blockers: tuple[Finding, ...]
    flaws: tuple[Finding, ...]  # `auto` avoids these where the release has another build
    remarks: tuple[Finding, ...]

    @property
    def unlikely(self) -> bool:
        """Nothing confirmed stands against it, but it probably lacks code for the arch."""
        return any(remark.code == "arch-not-built" for remark in self.remarks)


def assess(
    build: Build,
    archs: Sequence[int],
    driver: str | None,
    base: BaseImage,
    extensions: bool,
    offline: bool,
) -> Fit:
    held = toolkits.archs_held_to(driver, archs)
    fits = [_on_arch(build, arch, driver if arch in held else None, base) for arch in archs]
    blockers = [finding for fit in fits for finding in fit.blockers]
    remarks: list[Finding | None] = [finding for fit in fits for finding in fit.remarks]
    recipe = recipes()[build.framework]
    blockers += recipe.blockers(build, archs)
    compiler = toolkits.against_compiler(build.cuda, base.gcc) if base.gcc else None
    if extensions or recipe.needs_nvcc:
        lacking = lacks_nvcc(build.cuda, base, offline, str(build))
        too_old = (toolkits.against_arch(build.cuda, arch) for arch in archs)
        blockers += filter(None, [*too_old, lacking or compiler])
    elif recipe.needs_compiler(build) or base.has_cuda_headers:
        remarks.append(compiler)
    return Fit(
        tuple(dict.fromkeys(blockers)),
        tuple(dict.fromkeys(finding for fit in fits for finding in fit.flaws)),
        tuple(filter(None, dict.fromkeys(remarks))),
    )


def lacks_nvcc(
    cuda: str, base: BaseImage, offline: bool, what: str = "CUDA source"
) -> Finding | None:
    """nvcc comes from the base, from conda-forge (CUDA 12), or from wheels (13 and later)."""
    oldest = 13 if offline else 12
    if "nvcc" in base.commands or major(cuda) >= oldest:
        return None
    return Finding(
        "library-missing",
        f"{what} needs nvcc here, and {'a wheelhouse' if offline else 'no index'} "
        f"{'cannot supply' if offline else 'has'} one before CUDA {oldest}.",
        f"Give a base that has nvcc {cuda}, such as a devel image of nvidia/cuda.",
    )


def _on_arch(build: Build, arch: int, driver: str | None, base: BaseImage) -> Fit:
    recipe = recipes()[build.framework]
    blockers: list[Finding | None] = []
    flaws = [bug.finding for bug in matching_bugs(build.framework, build.version, build.cuda, arch)]
    flaws += recipe.flaws(build, arch)
    remarks: list[Finding | None] = []

    has_code = build.sass is not None and any(sass_runs_on(str(t), arch) for t in build.sass)
    toolkit = toolkits.against_arch(build.cuda, arch)
    if toolkit and has_code:
        message = (
            f"{toolkit.message} Machine code for an earlier GPU runs on it, but kernels "
            "compiled at run time may need the driver's JIT."
        )
        flaws.append(Finding(toolkit.code, message, toolkit.remedy))
    else:
        blockers.append(toolkit)
    if build.sass is not None and not has_code:
        certain = build.sass_confirmed and is_known(arch)
        (blockers if certain else remarks).append(_not_built(build, arch, certain))
    if build.cudnn:
        blockers.append(toolkits.against_cudnn(build.cuda, build.cudnn, arch))
    if driver:
        blockers.append(toolkits.against_driver(build.cuda, arch, driver))
    if base.cuda and base.cuda != build.cuda:
        blockers.append(_other_cuda(build, base))

    if driver and not any(blockers) and (newer := _ptx_too_new(build.cuda, driver)):
        # Where any toolkit will do, one that the driver fully supports is the better choice.
        if toolkits.is_all_ptx(build.framework):
            message = f"{build} compiles only to PTX, which driver {driver} is too old to read."
            remedy = f"Use driver {toolkits.paired_driver(build.cuda)} or later, or an older CUDA."
            blockers.append(Finding("driver-too-old", message, remedy))
        elif recipe.compiles_at_run_time:
            flaws.append(newer)
        else:
            remarks.append(newer)
    remarks += [_unknown(doubt) for doubt in _doubts(build, arch)]
    return Fit(tuple(filter(None, blockers)), tuple(flaws), tuple(filter(None, remarks)))


def _not_built(build: Build, arch: int, certain: bool) -> Finding:
    verb = "has no" if certain else "may have no"
    listed = ", ".join(map(str, build.sass or ()))
    return Finding(
        "arch-not-built",
        f"{build} {verb} machine code for sm_{arch}; it is built for {listed}.",
        "Use another build or release.",
    )


def _other_cuda(build: Build, base: BaseImage) -> Finding:
    return Finding(
        "library-mismatch",
        f"The base {base.name} has CUDA {base.cuda}, so {build} would add a second CUDA.",
        f"Use a base with CUDA {build.cuda} or with none, or a build for CUDA {base.cuda}.",
    )


def _ptx_too_new(cuda: str, driver: str) -> Finding | None:
    if not toolkits.predates_ptx(driver, cuda):
        return None
    paired = toolkits.paired_driver(cuda)
    return Finding(
        "minor-version-compatibility",
        f"Driver {driver} runs the machine code of CUDA {cuda}, but cannot compile its PTX.",
        f"If your own code relies on PTX, use driver {paired} or later.",
    )


def _doubts(build: Build, arch: int) -> list[str]:
    doubts = [build.doubt] if build.doubt else []
    if not is_known(arch):
        doubts.append(f"sm_{arch} is newer than imagesmith's compatibility data")
    if build.cuda not in toolkits.known_toolkits():
        doubts.append(f"CUDA {build.cuda} is not in imagesmith's compatibility data")
    return doubts


def _unknown(doubt: str) -> Finding:
    return Finding(
        "unknown", f"Unconfirmed: {doubt}.", "Build it; the checks will show whether it works."
    )
