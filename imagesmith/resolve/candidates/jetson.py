"""Plans for a Jetson, whose JetPack fixes the base, CUDA, cuDNN, Python and GCC. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from imagesmith._util.text import some
from imagesmith.compat.bugs import matching_bugs
from imagesmith.compat.jetpack import JetPack, jetpacks
from imagesmith.config.extras import GivenWheel
from imagesmith.frameworks.recipe import Build
from imagesmith.frameworks.torch import source_build
from imagesmith.model.cell import Axes
from imagesmith.model.finding import Finding
from imagesmith.model.platform import ARM64
from imagesmith.model.versions import AUTO, numbers, starts_with
from imagesmith.plan.base_image import BaseImage, BasePython, assume_base
from imagesmith.resolve.candidates.choose import Choice


def fitting_jetpacks(
    wanted: Axes, version: str, host: JetPack | None
) -> list[JetPack] | list[Finding]:
    """The preferred one first: the host's, then the newest that a source confirms."""
    able = [pack for pack in jetpacks() if set(wanted.image_archs) <= set(pack.archs)]
    archs = " and ".join(f"sm_{arch}" for arch in wanted.image_archs)
    if not able:
        message = f"No JetPack that imagesmith knows is for {archs}."
        return [Finding("platform-unsupported", message, "Choose another arch.")]
    # 4.6 is a release of its own, whose images need not run on 4.6.1.
    exact = [pack for pack in able if version in (pack.version, f"{pack.version}.0")]
    named = exact or [pack for pack in able if _allows(version, pack.version)]
    if not named:
        listed = f"{able[-1].version} to {able[0].version}"
        message = f"JetPack {version} is not one for {archs}; those are {listed}."
        return [Finding("platform-unsupported", message, "Choose one of them, or leave it out.")]
    packs = [
        pack
        for pack in named
        if _allows(wanted.cuda, pack.cuda)
        and _allows(wanted.cudnn or AUTO, pack.cudnn)
        and _allows(wanted.python, pack.python)
    ]
    if not packs:
        kinds = {f"CUDA {p.cuda}, cuDNN {p.cudnn} and Python {p.python}": None for p in named}
        message = f"On {archs}, JetPack fixes the versions: {'; or '.join(list(kinds)[:3])}."
        return [Finding("no-such-build", message, "Set cuda, cudnn and python to auto.")]
    own = [pack for pack in packs if host and pack.version == host.version]
    return own or sorted(packs, key=lambda pack: bool(pack.doubt))


def jetson_base(pack: JetPack, name: str | None, own_build: bool) -> BaseImage:
    """A base that the matrix names is taken to be that JetPack's, with more in it."""
    if not own_build:  # ordinary wheels bring their own CUDA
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


def own_build(
    wanted: Axes, pack: JetPack, wheels: Sequence[GivenWheel], from_source: bool
) -> Choice | list[Finding]:
    """The framework from a given wheel, or else from its source if that is asked for."""
    if len(wanted.releases) > 1:
        message = "A Jetson image holds one framework."
        return [Finding("platform-unsupported", message, "Do not combine frameworks for it.")]
    given = [wheel for wheel in wheels if wheel.framework == wanted.framework]
    for wheel in sorted(given, key=lambda wheel: numbers(wheel.version), reverse=True):
        if _allows(wanted.framework_version, wheel.version) and (
            not wheel.pythons or pack.python in wheel.pythons
        ):
            return replace(_choice(wanted, wheel.version, pack), wheel=wheel)
    if from_source and wanted.framework == "torch":
        return _from_source(wanted, pack)
    if given:
        message = (
            f"JetPack {pack.version} has Python {pack.python}, and no wheel of that Python and the "
            f"release asked for is among {some(wheel.path.name for wheel in given)}."
        )
        return [Finding("python-unsupported", message, "Give the wheel for that JetPack.")]
    source = ", or pass --from-source, which takes hours" if wanted.framework == "torch" else ""
    return [
        Finding(
            "platform-unsupported",
            f"No index has {wanted.framework} for JetPack {pack.version} on sm_{wanted.arch}.",
            f"Give a wheel of torch or CuPy that is built for it with --wheel{source}.",
        )
    ]


def _from_source(wanted: Axes, pack: JetPack) -> Choice | list[Finding]:
    known = source_build.source_releases()
    violations = []
    for version in (v for v in known if _allows(wanted.framework_version, v)):
        if violation := source_build.against_jetpack(version, pack):
            violations.append(violation)
            continue
        edits = source_build.edits_for(version, wanted.image_archs, pack.gcc, pack.cudnn)
        return replace(_choice(wanted, version, pack), source_edits=tuple(edits))
    message = f"imagesmith cannot build torch {wanted.framework_version} from source."
    return violations[-1:] or [Finding("no-such-build", message, f"Use {some(known, 40)}.")]


def _choice(wanted: Axes, version: str, pack: JetPack) -> Choice:
    cudnn = pack.cudnn if wanted.framework == "torch" else None
    build = Build(wanted.framework, version, pack.cuda, cudnn, (pack.python,))
    bugs = [
        b for a in wanted.image_archs for b in matching_bugs(build.framework, version, pack.cuda, a)
    ]
    return Choice((build,), pack.python, tuple(dict.fromkeys(bug.finding for bug in bugs)))


def _allows(wanted: str, version: str) -> bool:
    return not numbers(wanted) or starts_with(version, wanted)
