"""Checks each cause against the facts of the setup.

An error's words can be wrong, or can be about something else than they seem. A cause that the facts
disprove is dropped, or replaced by one that fits both the words and the facts.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from imagesmith.compat import toolkits
from imagesmith.compat.archs import generation_names
from imagesmith.compat.tables import bundled
from imagesmith.diagnose.explain.cause import Cause, at_most, cause
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.diagnose.explain.symptoms import Case, Symptom
from imagesmith.model.versions import at_least, major

_DRIVER_FACTS = ("driver", "driver_cuda", "cuda", "nvcc")
# Only a process that has a GPU and a working driver gets these.
_SIGNS_OF_A_WORKING_GPU = ("illegal-access", "kernel-bug", "no-code", "graph-capture", "tf-ready")
_FIRST_ARCH_WITH_TYPE = {"bf16|bfloat16|tf32": 80, "fp8|e4m3|e5m2": 89, "fp4": 100}
_AT_LEAST = (
    r"or (?:newer|later|higher|above|greater)|and (?:above|newer|later)|at least|>=|minimum|\+"
)
_ARCH_IN_WORDS = re.compile(r"(?:capabilit\w+|\bsm)[a-z_:>=( ]{0,24}?(\d{1,2})[., ]{0,2}(\d)\b")
_NEEDED_CUDA = re.compile(r"cuda (?:version |toolkit )?(?:>= ?)?(\d+(?:\.\d)?)")
_OLDEST_ARCH_IN_EVERY_BUILD = 89  # no library has dropped a GPU as new as this


def checked(claim: Cause, symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields what is left of a symptom's cause once it has been held against the facts."""
    check = _CHECKS.get(claim.finding.code)
    if check:
        yield from check(claim, symptom, case)
    else:
        yield claim


def has_working_gpu(case: Case) -> bool:
    """Returns True if the log shows that the program has reached a GPU."""
    return case.shows(*_SIGNS_OF_A_WORKING_GPU) is not None


def _check_old_driver(claim: Cause, symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Replaces "the driver is too old" if the driver is as new as the CUDA that the log shows."""
    setup = case.setup
    needed = _newest_cuda_in_use(symptom, setup)
    driver = setup.driver_branch
    if claim.facts or not (driver and needed and toolkits.paired_driver(needed)):
        yield claim
    elif toolkits.predates_ptx(driver, needed):
        yield replace(claim, facts=_DRIVER_FACTS)
    elif claim.for_ptx or symptom.is_general:
        # The error stands, since some part is newer than the CUDA that the log shows.
        message = f"{claim.finding.message} That part is newer than the log's CUDA {needed}."
        finding = replace(claim.finding, message=message)
        yield at_most(replace(claim, finding=finding, facts=_DRIVER_FACTS), "likely")
    elif _may_use_unseen_cuda(symptom, setup):
        yield at_most(claim, "likely")
    else:
        yield from _causes_beside_new_driver(driver, needed)


def _newest_cuda_in_use(symptom: Symptom, setup: Setup) -> str | None:
    """Returns the CUDA that an error asks for, or else the newest CUDA of the setup."""
    if symptom.name == "image-requires":
        return symptom.values[0]
    return max(filter(None, (setup.cuda, setup.nvcc)), key=float, default=None)


def _may_use_unseen_cuda(symptom: Symptom, setup: Setup) -> bool:
    """Returns True if the program may bring a CUDA of its own, which the log does not show."""
    return symptom.name != "image-requires" and setup.brings_unseen_cuda


def _causes_beside_new_driver(driver: str, cuda: str) -> Iterator[Cause]:
    """Yields why a program calls a driver too old, when that driver is new enough."""
    fact = f"Driver {driver} is new enough for CUDA {cuda}"
    first_of_next_major = bundled("toolkits")["minor_compatibility"].get(str(major(cuda) + 1))
    if first_of_next_major and at_least(driver, first_of_next_major):
        message = (
            f"{fact}, and is of a later major version. The program most likely asks for the "
            "driver's functions in a way that no longer works there."
        )
        remedy = "Upgrade the library that makes the call, to a release that knows this driver."
        yield cause(
            "known-bug", "likely", message, *_DRIVER_FACTS, remedy=remedy, image_helps=False
        )
    message = f"{fact}, so the process may load an older libcuda than the host's."
    remedy = "Take cuda-compat, and any other copy of libcuda, off the library path."
    yield cause("driver-mismatch", "possible", message, *_DRIVER_FACTS, remedy=remedy)


def _check_no_gpu(claim: Cause, symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Doubts "no GPU" if the program has used a GPU, or is a build that cannot look for one."""
    is_hearsay = symptom.row.get("fallback") or symptom.row.get("warning")
    if has_working_gpu(case) or (is_hearsay and case.shows("cpu-version")):
        yield at_most(claim, "possible")
    else:
        yield claim


def _check_cpu_build(claim: Cause, symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Rewords "built without CUDA" if the facts show a framework that is built with CUDA."""
    setup = case.setup
    has_cuda_build = setup.framework == "torch" and setup.framework_version and setup.cuda
    if not has_cuda_build or claim.confidence != "certain" or case.shows("cpu-version"):
        yield claim
        return
    message = (
        f"torch {setup.framework_version} has CUDA {setup.cuda}, so the build without CUDA is "
        "another package, or a torch in another environment."
    )
    remedy = "Check which Python runs the program. Compile extensions again with FORCE_CUDA=1."
    facts = ("framework_version", "cuda")
    yield cause("cpu-only-build", "likely", message, *facts, remedy=remedy, image_helps=False)


def _check_old_gpu(claim: Cause, symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Replaces "the GPU is too old" if the GPU is as new as the error asks for."""
    arch = case.setup.arch
    needed = _oldest_arch_asked_for(symptom)
    if claim.facts or not arch or symptom.row.get("rule"):
        yield claim
    elif arch >= (needed or _OLDEST_ARCH_IN_EVERY_BUILD):
        yield _build_predates_gpu(claim, arch, case.setup)
    else:
        yield claim


def _check_missing_feature(claim: Cause, symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Replaces "the GPU lacks this feature" if the GPU has it."""
    arch = case.setup.arch
    if symptom.name not in ("data-type-too-new", "kernel-too-new") or not arch:
        yield claim
        return
    needed = _oldest_arch_asked_for(symptom)
    if needed is None and symptom.name == "data-type-too-new":
        needed = _first_arch_with_type(symptom)
    if needed and arch >= needed:
        yield _build_predates_gpu(claim, arch, case.setup)
    else:
        yield claim


def _build_predates_gpu(claim: Cause, arch: int, setup: Setup) -> Cause:
    """Returns the cause for an error that asks for no more than the GPU has."""
    if min(setup.archs) < arch:  # the error may be about the host's older GPU
        return at_most(claim, "likely")
    message = (
        f"sm_{arch} is new enough for what the error asks, so the library does not know this GPU, "
        "or was compiled for an older one."
    )
    remedy = "Use a later release of the library, or compile it for this GPU's arch."
    return cause("arch-not-built", "likely", message, "archs", remedy=remedy, image_helps=False)


def _oldest_arch_asked_for(symptom: Symptom) -> int | None:
    """Returns 80 for "Ampere or newer" or "capability of at least 8.0"; None for no lower limit."""
    text = symptom.quote.text.lower()
    if not re.search(_AT_LEAST, text):
        return None
    archs = [int(tens + ones) for tens, ones in _ARCH_IN_WORDS.findall(text)]
    for name in generation_names():
        if re.search(rf"\b{name}\b", text):
            archs.append(min(bundled("generations")[name]["archs"]))
    # An error often names the GPU's own arch too, which is then the lower number.
    return max(archs, default=None)


def _first_arch_with_type(symptom: Symptom) -> int | None:
    """Returns the first arch that has the newest data type that an error names, or None."""
    text = symptom.quote.text.lower()
    if re.search(r"only|requires? ", text) and not re.search(_AT_LEAST, text):
        return None  # it may ask for one kind of GPU exactly
    archs = [arch for names, arch in _FIRST_ARCH_WITH_TYPE.items() if re.search(names, text)]
    return max(archs, default=None)


def _check_old_toolkit(claim: Cause, symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Replaces "needs a newer CUDA" if every toolkit in the log is as new as the error asks for."""
    setup = case.setup
    needed = _NEEDED_CUDA.search(symptom.quote.text.lower())
    present = [cuda for cuda in (setup.cuda, setup.nvcc) if cuda]
    if symptom.name != "old-toolkit" or not needed or not present:
        yield claim
    elif all(at_least(cuda, needed[1]) for cuda in present):
        message = f"CUDA {present[0]} is new enough, so the build has found another, older toolkit."
        remedy = "Point CUDA_HOME and PATH at the new toolkit."
        facts = ("cuda", "nvcc")
        yield cause("toolkit-too-old", "likely", message, *facts, remedy=remedy, image_helps=False)
    else:
        yield replace(claim, facts=("cuda", "nvcc"))


def _check_compiler(claim: Cause, symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Rewords "nvcc refuses this compiler" if the log's nvcc accepts the log's GCC."""
    setup = case.setup
    newest = toolkits.newest_gcc(setup.nvcc or "")
    is_about_gcc = re.search(r"gnu|gcc", symptom.quote.text.lower())
    is_refusal = symptom.name == "compiler-too-new" and is_about_gcc
    if is_refusal and newest and setup.gcc and int(setup.gcc) <= newest:
        message = (
            f"nvcc {setup.nvcc} accepts GCC {setup.gcc}, so the build uses another nvcc or "
            "another compiler than the log shows."
        )
        yield cause("host-compiler", "likely", message, "nvcc", "gcc")
    else:
        yield claim


_CHECKS: dict[str, Callable[[Cause, Symptom, Case], Iterator[Cause]]] = {
    "arch-dropped": _check_old_gpu,
    "cpu-only-build": _check_cpu_build,
    "driver-too-old": _check_old_driver,
    "gpu-not-visible": _check_no_gpu,
    "host-compiler": _check_compiler,
    "not-environment": _check_missing_feature,
    "toolkit-too-old": _check_old_toolkit,
}
