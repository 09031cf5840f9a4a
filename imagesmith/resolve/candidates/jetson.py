"""Chooses for a Jetson, whose JetPack fixes the base, CUDA, cuDNN, Python and GCC."""

from collections.abc import Sequence
from dataclasses import replace

from imagesmith._util.text import some
from imagesmith.compat.bugs import matching_bugs
from imagesmith.compat.jetpack import JetPack, jetpacks
from imagesmith.compat.toolkits import JIT_SWITCH_SINCE
from imagesmith.config.extras import GivenWheel
from imagesmith.config.packages import name_in
from imagesmith.frameworks.recipe import Build
from imagesmith.frameworks.registry import recipes
from imagesmith.frameworks.torch import source_build
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.platform import ARM64
from imagesmith.model.versions import AUTO, at_least, numbers, starts_with
from imagesmith.plan.base_image import BaseImage, BasePython, assume_base
from imagesmith.resolve.candidates.choose import Candidate
from imagesmith.resolve.candidates.fit import distinct, unconfirmed
from imagesmith.resolve.candidates.no_build import set_to_auto


def fitting_jetpacks(wanted: Axes, version: str, host: JetPack | None) -> list[JetPack] | Finding:
    """Lists the JetPacks that suit a cell and the requested JetPack `version`, or says why none do.

    If the host's own JetPack suits, it is the only one. Otherwise confirmed JetPacks come first,
    from the newest down.
    """
    for_archs = [pack for pack in jetpacks() if set(wanted.image_archs) <= set(pack.archs)]
    archs = " and ".join(f"sm_{arch}" for arch in wanted.image_archs)
    if not for_archs:
        message = f"No JetPack that imagesmith knows is for {archs}."
        return Finding("platform-unsupported", message, "Choose another arch.")
    # 4.6 is a release of its own, whose images need not run on 4.6.1.
    named = [pack for pack in for_archs if version in (pack.version, f"{pack.version}.0")]
    if not named:
        named = [pack for pack in for_archs if _allows(version, pack.version)]
    if not named:
        listed = f"{for_archs[-1].version} to {for_archs[0].version}"
        message = f"JetPack {version} is not one for {archs}; those are {listed}."
        return Finding("platform-unsupported", message, "Choose one of them, or leave it out.")
    fitting = [pack for pack in named if not _conflicting_axes(wanted, pack)]
    if not fitting:
        versions = dict.fromkeys(map(_versions_of, named))
        message = f"On {archs}, JetPack fixes the versions: {'; or '.join(list(versions)[:3])}."
        fewest_conflicts = min((_conflicting_axes(wanted, pack) for pack in named), key=len)
        return Finding("no-such-build", message, set_to_auto(fewest_conflicts))
    for pack in fitting:
        if host and pack.version == host.version:
            return [pack]
    return sorted(fitting, key=lambda pack: bool(pack.doubt))


def _conflicting_axes(wanted: Axes, pack: JetPack) -> list[str]:
    """Names the axes on which the cell asks for another version than the JetPack has."""
    versions = {
        "cuda": (wanted.cuda, pack.cuda),
        "cudnn": (wanted.cudnn or AUTO, pack.cudnn),
        "python": (wanted.python, pack.python),
    }
    return [axis for axis, pair in versions.items() if not _allows(*pair)]


def _versions_of(pack: JetPack) -> str:
    """Returns the JetPack's CUDA, cuDNN and Python, for a message."""
    return f"CUDA {pack.cuda}, cuDNN {pack.cudnn} and Python {pack.python}"


def jetson_base(pack: JetPack, name: str | None, uses_jetpack_cuda: bool) -> BaseImage:
    """Describes the base of a Jetson image. `name` is the base in the matrix, if it has one.

    Such a base is taken to be the JetPack's own image, with more in it.
    """
    if not uses_jetpack_cuda:  # ordinary wheels bring their own CUDA
        return replace(assume_base(name, ARM64), jetpack=pack)
    return replace(
        assume_base(name or pack.base, ARM64),
        glibc=pack.glibc,
        gcc=pack.gcc,
        jetpack=pack,
        cuda=pack.cuda,
        has_cuda_headers=True,
        commands=frozenset({"nvcc"}),
        pythons={pack.python: BasePython("/usr/bin/python3", pack.python, True, False)},
        sets_library_path=True,
        lacks=("python3", "python3-dev", *source_build.APT_RUN),
    )


def choose_wheel_or_source(
    wanted: Axes, pack: JetPack, wheels: Sequence[GivenWheel], from_source: bool
) -> Candidate | list[Finding]:
    """Takes the framework from one of the user's wheels, or else from source if that is allowed."""
    if len(wanted.releases) > 1:
        message = "A Jetson image holds one framework."
        return [Finding("platform-unsupported", message, "Do not combine frameworks for it.")]
    own_wheels = [wheel for wheel in wheels if wheel.framework == wanted.framework]
    for wheel in sorted(own_wheels, key=lambda wheel: numbers(wheel.version), reverse=True):
        fits_python = not wheel.pythons or pack.python in wheel.pythons
        if fits_python and _allows(wanted.framework_version, wheel.version):
            return replace(_candidate(wanted, wheel.version, pack), wheel=wheel)
    if from_source and wanted.framework == "torch":
        return _choose_source(wanted, pack)
    if own_wheels:
        message = (
            f"JetPack {pack.version} has Python {pack.python}, and no wheel of that Python and the "
            f"release asked for is among {some(wheel.path.name for wheel in own_wheels)}."
        )
        return [Finding("python-unsupported", message, "Give the wheel for that JetPack.")]
    message = f"No index has {wanted.framework} for JetPack {pack.version} on sm_{wanted.arch}."
    remedy = "Give a wheel of torch or CuPy that is built for it with --wheel"
    if wanted.framework == "torch":
        remedy += ", or pass --from-source, which takes hours"
    return [Finding("platform-unsupported", message, f"{remedy}.")]


def _choose_source(wanted: Axes, pack: JetPack) -> Candidate | list[Finding]:
    """Returns the newest wanted torch release that builds on the JetPack, or why none does."""
    releases = source_build.source_releases()
    message = f"imagesmith cannot build torch {wanted.framework_version} from source."
    reason = Finding("no-such-build", message, f"Use {some(releases, 40)}.")
    for version in releases:
        if not _allows(wanted.framework_version, version):
            continue
        violation = source_build.against_jetpack(version, pack)
        if violation:
            reason = violation
            continue
        edits = source_build.edits_for(version, wanted.image_archs, pack.gcc, pack.cudnn)
        return replace(_candidate(wanted, version, pack), source_edits=tuple(edits))
    return [reason]


def _candidate(wanted: Axes, version: str, pack: JetPack) -> Candidate:
    """Returns a release on the JetPack's CUDA and Python, with its known bugs as warnings."""
    cudnn = pack.cudnn if wanted.framework == "torch" else None
    build = Build(wanted.framework, version, pack.cuda, cudnn, (pack.python,))
    warnings = []
    for arch in wanted.image_archs:
        for bug in matching_bugs(build.framework, version, pack.cuda, arch):
            warnings.append(bug.finding)
    return Candidate((build,), pack.python, distinct(warnings))


def jetpack_warnings(pack: JetPack) -> list[Finding]:
    """Lists the warnings that hold for every image on this JetPack."""
    warnings = []
    if not at_least(pack.cuda, JIT_SWITCH_SINCE):
        message = f"The driver of {pack} predates the switch that turns PTX JIT off."
        remedy = "Expect `error` at best: the checks show faults there, but cannot certify."
        warnings.append(Finding("jit-not-disabled", message, remedy))
    if pack.doubt:
        warnings.append(unconfirmed(pack.doubt))
    return warnings


def companion_warnings(requirements: Sequence[str]) -> list[Finding]:
    """Warns of each package, such as torchvision, whose published wheel is not for a Jetson."""
    companions: set[str] = set()
    for recipe in recipes().values():
        companions.update(recipe.companions)
    warnings = []
    for requirement in requirements:
        if name_in(requirement) in companions:
            message = (
                f"The index's {requirement} is not built for a Jetson's GPU, or for this torch."
            )
            remedy = "List a folder with its source under `extensions` instead."
            warnings.append(Finding("cpu-only-build", message, remedy))
    return warnings


def _allows(wanted: str, version: str) -> bool:
    """Returns True if `wanted` is a word such as `auto`, or a prefix of `version`."""
    return not numbers(wanted) or starts_with(version, wanted)
