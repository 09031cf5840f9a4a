"""Holds a conda environment against the GPUs and the driver of an image. Pure."""

from collections.abc import Sequence

from imagesmith.compat import toolkits
from imagesmith.compat.bugs import matching_bugs
from imagesmith.compat.tables import table
from imagesmith.model.finding import Finding
from imagesmith.model.versions import at_least, major, numbers
from imagesmith.resolve.candidates.fit import against_toolkit
from imagesmith.resolve.conda.contents import cuda_of, frameworks_of
from imagesmith.resolve.lockfile import ProjectEnvironment


def newest_cuda(archs: Sequence[int], driver: str | None) -> str:
    """Returns conda's `__cuda`: the driver's own CUDA, or the last that knows the oldest GPU.

    With no driver, it is the newest toolkit whose driver is known.
    """
    known = toolkits.known_toolkits() if driver else toolkits.confirmed_toolkits()
    for arch in archs:
        last = table("archs").get(str(arch), {}).get("last")
        if last:
            known = [cuda for cuda in known if numbers(cuda) <= numbers(last)]
    runs = [cuda for cuda in known if not toolkits.predates_ptx(driver, cuda)]
    return (runs or known[:1])[-1]


def better_limits(environment: ProjectEnvironment, archs: Sequence[int], cuda: str) -> list[str]:
    """Returns constraints for what conda's metadata allows, and the GPUs or the driver do not run.

    The driver cannot load the PTX that a newer NVRTC makes, and cuDNN drops old GPUs.
    """
    limits = []
    versions = environment.versions
    if "cuda-nvrtc" in versions and cuda and numbers(cuda_of(environment)) > numbers(cuda):
        limits.append(f"cuda-version <={cuda}")
    for start, row in table("cudnn").items():
        if min(archs) < row.get("oldest_arch", 0) and at_least(versions.get("cudnn", "0"), start):
            limits.append(f"cudnn <{start}")
            break
    return limits


def usable_toolkits(archs: Sequence[int], newest: str) -> list[str]:
    """Lists the toolkits up to `newest` whose packages can work on these GPUs, oldest first."""
    allowed = [cuda for cuda in toolkits.known_toolkits() if numbers(cuda) <= numbers(newest)]
    return [cuda for cuda in allowed if not _blockers_of_cuda(cuda, archs, None)]


def blockers(
    environment: ProjectEnvironment, archs: Sequence[int], driver: str | None
) -> list[Finding]:
    """Lists why the environment's CUDA cannot work on these GPUs and this driver."""
    cuda = cuda_of(environment)
    return _blockers_of_cuda(cuda, archs, driver) if cuda else []


def _blockers_of_cuda(cuda: str, archs: Sequence[int], driver: str | None) -> list[Finding]:
    """Lists why the packages of a CUDA toolkit cannot work on these GPUs and this driver."""
    # Code for an earlier GPU of the same generation runs, so a toolkit need only know that GPU.
    judged = []
    for arch in archs:
        is_too_new = toolkits.against_arch(cuda, arch) is not None
        judged.append(arch // 10 * 10 if is_too_new else arch)
    return against_toolkit(cuda, judged, driver)


def warnings(
    environment: ProjectEnvironment, archs: Sequence[int], driver: str | None, is_pixi: bool
) -> list[Finding]:
    """Lists what may keep an image with this environment from being certified."""
    findings: list[Finding | None] = []
    cuda, cudnn = cuda_of(environment), environment.versions.get("cudnn")
    for name, version in frameworks_of(environment, for_gpu=False):
        remedy = "Ask for its CUDA build, which may need a newer driver or another release."
        if is_pixi:
            remedy = "Choose an environment that has `cuda` under system-requirements."
        message = f"conda's {name} {version} is built for the CPU, and uses no GPU."
        findings.append(Finding("cpu-only-build", message, remedy))
    for arch in archs if cuda else ():
        findings.append(toolkits.against_arch(cuda, arch))
        if cudnn and major(cudnn) >= 8:
            findings.append(toolkits.against_cudnn(cuda, cudnn, arch))
        for name, version in frameworks_of(environment, for_gpu=True):
            findings += [bug.finding for bug in matching_bugs(name, version, cuda, arch)]
    if toolkits.predates_ptx(driver, cuda):
        message = f"Driver {driver} runs the machine code of CUDA {cuda}, but not its PTX."
        remedy = (
            f"If a package compiles at run time, add cuda-version={newest_cuda(archs, driver)}."
        )
        findings.append(Finding("minor-version-compatibility", message, remedy))
    return [finding for finding in dict.fromkeys(findings) if finding]
