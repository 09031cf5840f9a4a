"""Holds what an image loaded against what it declares, and against the facts. Pure."""

from collections.abc import Iterator

from imagesmith.compat import toolkits
from imagesmith.compat.archs import ptx_runs_on, sass_runs_on
from imagesmith.compat.bugs import matching_bugs
from imagesmith.frameworks.registry import recipes
from imagesmith.model.contents import Contents
from imagesmith.model.finding import Finding
from imagesmith.model.record import Versions
from imagesmith.model.verdict import Question, Violation, violation
from imagesmith.model.versions import major, numbers, series, starts_with


def against_versions(framework: str, loaded: Versions, question: Question) -> Iterator[Violation]:
    if loaded.cuda is None:
        message = f"{framework} {loaded.version} is built without CUDA."
        remedy = "Install a CUDA build of it, or name the others with `certify --framework`."
        yield violation("failed", "cpu-only-build", message, remedy)
        return
    if question.declared and framework in question.declared.frameworks:
        yield from _against_declared(framework, loaded, question.declared)
    for bug in matching_bugs(framework, loaded.version, series(loaded.cuda), question.arch):
        if bug.id in question.policy.waive:
            yield violation(None, "known-bug-waived", bug.finding.message, f"Waived: {bug.id}.")
        else:
            blocks = bug.confirmed and question.gpu_uuid is not None
            yield Violation("failed" if blocks else None, bug.finding)


def _against_declared(framework: str, loaded: Versions, declared: Contents) -> Iterator[Violation]:
    cudnn = str(major(loaded.cudnn)) if loaded.cudnn else "none"
    recipe = recipes().get(framework)
    if len(declared.releases) > 1 and not (recipe and recipe.uses_cudnn):  # it is another's
        cudnn = declared.cudnn or cudnn
    runtimes = loaded.cuda_runtimes
    runtime = declared.cuda if declared.cuda in runtimes or not runtimes else runtimes[0]
    pairs = {
        framework: (declared.version_of(framework), loaded.version.partition("+")[0]),
        "CUDA": (declared.cuda, series(loaded.cuda or "")),
        "the CUDA runtime": (declared.cuda, runtime),
        "cuDNN": (declared.cudnn or cudnn, cudnn),
        "Python": (declared.python, series(loaded.python)),
    }
    if declared.own_dockerfile:  # its CUDA is the base's, and a wheel may well bring another
        pairs = {
            name: pairs[name]
            for name in (framework, "Python")
            if not starts_with(*pairs[name][::-1])
        }
    for name, (promised, found) in pairs.items():
        if promised != found:
            yield violation(
                "failed",
                "library-mismatch",
                f"The image declares {name} {promised}, but loaded {found}.",
                "Build it again from its matrix. If you changed it on purpose, "
                'clear the claim with LABEL imagesmith.cell="".',
            )


def against_arch(framework: str, loaded: Versions, arch: int) -> Iterator[Violation]:
    """What can be said with no GPU: the framework's own list of archs, or else its toolkit's."""
    if loaded.cuda is None:
        return
    if not loaded.archs:
        if finding := toolkits.against_arch(series(loaded.cuda), arch):
            yield Violation("failed", finding)
        return
    kinds = [flag.partition("_")[::2] for flag in loaded.archs]
    targets = [(kind, target) for kind, target in kinds if target.rstrip("af").isdecimal()]
    if any(kind == "sm" and sass_runs_on(target, arch) for kind, target in targets):
        return
    message = f"{framework} has no machine code for sm_{arch}, only {' '.join(loaded.archs)}."
    remedy = "Use a build that has this arch; `imagesmith plan` lists them."
    if any(kind == "compute" and ptx_runs_on(target, arch) for kind, target in targets):
        yield violation("jit-only", "ptx-jit", message, remedy)
    else:
        yield violation("failed", "arch-not-built", message, remedy)


def driver_too_old(framework: str, loaded: Versions, driver_cuda: str) -> Finding | None:
    """From CUDA 11 on, a driver runs the machine code of every toolkit of its major version."""
    if loaded.cuda is None:
        return None
    any_minor = major(loaded.cuda) >= 11 and not toolkits.is_all_ptx(framework)
    needed = (major(loaded.cuda), 0) if any_minor else numbers(loaded.cuda)[:2]
    if numbers(driver_cuda) >= needed:
        return None
    return Finding(
        "driver-too-old",
        f"{framework} is built with CUDA {loaded.cuda}; this driver goes up to {driver_cuda}.",
        "Upgrade the driver, or build with --driver set to this one.",
    )
