"""Compares the versions that an image loaded with what it declares, and with known facts. Pure."""

from collections.abc import Iterator, Sequence

from imagesmith.compat import toolkits
from imagesmith.compat.archs import ptx_runs_on, sass_runs_on
from imagesmith.compat.bugs import matching_bugs
from imagesmith.frameworks.registry import recipes
from imagesmith.model.contents import Contents
from imagesmith.model.finding import Finding
from imagesmith.model.record import Versions
from imagesmith.model.verdict import Question, Violation, violation, warning
from imagesmith.model.versions import major, numbers, series, starts_with


def judge_versions(framework: str, loaded: Versions, question: Question) -> Iterator[Violation]:
    """Reports a build without CUDA, versions that differ from the declared ones, and known bugs."""
    if loaded.cuda is None:
        message = f"{framework} {loaded.version} is built without CUDA."
        remedy = "Install a CUDA build of it, or name the others with `certify --framework`."
        yield violation("failed", "cpu-only-build", message, remedy)
        return

    if question.declared and framework in question.declared.frameworks:
        for name, promised, actual in _broken_promises(framework, loaded, question.declared):
            yield violation(
                "failed",
                "library-mismatch",
                f"The image declares {name} {promised}, but loaded {actual}.",
                "Build it again from its matrix. If you changed it on purpose, "
                'clear the claim with LABEL imagesmith.cell="".',
            )

    for bug in matching_bugs(framework, loaded.version, series(loaded.cuda), question.arch):
        if bug.id in question.policy.waive:
            yield warning("known-bug-waived", bug.finding.message, f"Waived: {bug.id}.")
        elif bug.confirmed and question.gpu_uuid is not None:
            yield Violation("failed", bug.finding)
        else:
            yield Violation(None, bug.finding)


def _broken_promises(
    framework: str, loaded: Versions, declared: Contents
) -> Iterator[tuple[str, str, str]]:
    """Yields the name, the declared version and the loaded version of each part that differs."""
    release = (framework, declared.version_of(framework), loaded.version.partition("+")[0])
    python = ("Python", declared.python, series(loaded.python))
    if declared.own_dockerfile or declared.has_conda:
        # The declared CUDA is only that of the base, and a wheel may well bring another. conda
        # pairs a build with any toolkit of its major version.
        for name, promised, actual in (release, python):
            if promised != actual and not starts_with(actual, promised):
                yield name, promised, actual
        return

    comparisons = [release, ("CUDA", declared.cuda, series(loaded.cuda or ""))]
    if loaded.cuda_runtimes and declared.cuda not in loaded.cuda_runtimes:
        comparisons.append(("the CUDA runtime", declared.cuda, loaded.cuda_runtimes[0]))
    if declared.cudnn and _is_cudnn_declared_for(framework, declared):
        cudnn = str(major(loaded.cudnn)) if loaded.cudnn else "none"
        comparisons.append(("cuDNN", declared.cudnn, cudnn))
    comparisons.append(python)
    for name, promised, actual in comparisons:
        if promised != actual:
            yield name, promised, actual


def _is_cudnn_declared_for(framework: str, declared: Contents) -> bool:
    """Returns True unless the image's cuDNN is there only for another of its frameworks."""
    if len(declared.releases) == 1:
        return True
    recipe = recipes().get(framework)
    return bool(recipe and recipe.uses_cudnn)


def judge_built_archs(framework: str, loaded: Versions, arch: int) -> Iterator[Violation]:
    """Reports a framework that has no machine code for `arch`, as far as that shows with no GPU.

    Uses the framework's own list of archs, or else the archs that its CUDA toolkit supports.
    """
    if loaded.cuda is None:
        return
    if not loaded.archs:
        finding = toolkits.against_arch(series(loaded.cuda), arch)
        if finding:
            yield Violation("failed", finding)
        return
    if any(sass_runs_on(target, arch) for target in _targets_in(loaded.archs, "sm")):
        return
    message = f"{framework} has no machine code for sm_{arch}, only {' '.join(loaded.archs)}."
    remedy = "Use a build that has this arch; `imagesmith plan` lists them."
    if any(ptx_runs_on(target, arch) for target in _targets_in(loaded.archs, "compute")):
        yield violation("jit-only", "ptx-jit", message, remedy)
    else:
        yield violation("failed", "arch-not-built", message, remedy)


def _targets_in(arch_flags: Sequence[str], wanted_kind: str) -> Iterator[str]:
    """Yields the targets of the flags of one kind: 'sm_90a' gives '90a' for the kind 'sm'."""
    for flag in arch_flags:
        kind, _, target = flag.partition("_")
        if kind == wanted_kind and target.rstrip("af").isdecimal():
            yield target


def driver_too_old(framework: str, loaded: Versions, driver_cuda: str) -> Finding | None:
    """Returns a finding if the framework needs a newer CUDA than the driver's `driver_cuda`.

    From CUDA 11 on, a driver runs the machine code of every toolkit of its major version.
    """
    if loaded.cuda is None:
        return None
    needed = numbers(loaded.cuda)[:2]
    if major(loaded.cuda) >= 11 and not toolkits.is_all_ptx(framework):
        needed = (major(loaded.cuda), 0)
    if numbers(driver_cuda) >= needed:
        return None
    return Finding(
        "driver-too-old",
        f"{framework} is built with CUDA {loaded.cuda}; this driver goes up to {driver_cuda}.",
        "Upgrade the driver, or build with --driver set to this one.",
    )
