"""Rules for the symptoms of code that does not fit the GPU. They share their facts with `plan`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from imagesmith.compat import toolkits
from imagesmith.compat.archs import is_known, is_tegra, known_archs, sass_runs_on
from imagesmith.compat.tables import table
from imagesmith.diagnose.explain.cause import Cause, Confidence, cause
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.diagnose.explain.symptoms import Case, Symptom
from imagesmith.frameworks.registry import recipes
from imagesmith.model.arch import split_target
from imagesmith.model.versions import at_least, major

_SUFFIX_SINCE = {"a": "12.0", "f": "12.9"}  # the first CUDA that knows targets such as sm_90a
_SLOW_START = 45  # seconds; a healthy TensorFlow makes its device in one or two
_SHIP_PTX = (None, "tensorflow", "jax")  # the frameworks that may run on PTX; None is any unknown


def explain_refused_target(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields why a compiler refused an arch: the compiler is too old, or has dropped the arch."""
    arch = case.setup.arch
    suffix = ""
    target = "".join(symptom.values).replace(".", "")
    if target:
        arch, suffix = split_target(target)
    mangled = _mangled_arch(arch, case)
    if mangled:
        yield mangled
        return
    refusal = _why_compiler_refuses(arch, suffix, symptom, case)
    if refusal.finding.code != "toolkit-too-old":
        yield _with_advice_that_fits_gpu(refusal, arch, case.setup)
        return
    if arch and case.shows("triton-ptxas"):
        message = f"Triton brings a ptxas of its own, which does not know sm_{arch}{suffix}."
        remedy = (
            "Upgrade Triton, or point TRITON_PTXAS_PATH (from Triton 3.6, "
            "TRITON_PTXAS_BLACKWELL_PATH) at the ptxas of a newer CUDA."
        )
        refusal = cause("toolkit-too-old", "certain", message, remedy=remedy, image_helps=False)
    yield replace(refusal, arch=arch)


def _mangled_arch(refused: int | None, case: Case) -> Cause | None:
    """Returns a cause if the refused arch is what a build script has made of a newer GPU's arch.

    Old scripts expect two digits. They cut 120 to 20 or 12, or take 12.1 for a kind of 2.1.
    """
    if refused is None or is_known(refused):
        return None
    wanted = list(case.setup.archs)
    evidence = []
    for symptom in case.symptoms:
        if symptom.name == "gencode" and int(symptom.values[0]) == refused:
            wanted.insert(0, int(symptom.values[1]))
            evidence.append(symptom.quote)
    for arch in wanted:
        digits = str(arch)
        if arch >= 100 and (str(refused) == digits[:2] or refused // 10 == int(digits[1])):
            message = (
                f"The build script has mangled sm_{arch} into {refused}, which it cannot mean."
            )
            remedy = (
                f"Give the build its arch yourself, as CMAKE_CUDA_ARCHITECTURES={arch} does, or "
                "use a release whose script knows archs of three digits."
            )
            mangled = cause("arch-undetected", "likely", message, "archs", remedy=remedy)
            return replace(mangled, evidence=tuple(evidence[:1]), image_helps=False)
    return None


def _with_advice_that_fits_gpu(refusal: Cause, refused: int | None, setup: Setup) -> Cause:
    """Takes back the advice to use an older CUDA, if the refused arch is not the GPU's own."""
    if refused is None or not setup.archs or refused >= min(setup.archs):
        return refusal
    remedy = f"Take {refused} out of the build's list of archs. This GPU needs only {setup.arch}."
    finding = replace(refusal.finding, remedy=remedy)
    return replace(refusal, finding=finding, facts=(*refusal.facts, "archs"))


def _why_compiler_refuses(arch: int | None, suffix: str, symptom: Symptom, case: Case) -> Cause:
    """Returns why a compiler refused a target, judged by the compiler's CUDA version if known."""
    if arch is None:
        message = "The CUDA compiler does not know this GPU's arch."
        return cause("toolkit-too-old", "likely", message)
    setup = case.setup
    # NVRTC and ptxas come with the framework, and nvcc from the toolkit beside it.
    cuda = setup.cuda
    facts = ["cuda"]
    if setup.nvcc and ("nvcc" in symptom.quote.text or not setup.cuda):
        cuda = setup.nvcc
        facts = ["nvcc"]
    if not symptom.values:  # the error names no arch, so the arch comes from the setup
        facts.append("archs")

    if cuda:
        finding = toolkits.against_arch(cuda, arch)
        if finding:
            return Cause(finding, "certain", tuple(facts))
        if suffix and not at_least(cuda, _SUFFIX_SINCE[suffix]):
            since = _SUFFIX_SINCE[suffix]
            message = (
                f"CUDA {cuda} predates the target sm_{arch}{suffix}, which came with CUDA {since}."
            )
            remedy = f"Use CUDA {since} or later."
            return cause("toolkit-too-old", "certain", message, *facts, remedy=remedy)
    return _guess_from_age_of_arch(arch, suffix, cuda, case)


def _guess_from_age_of_arch(arch: int, suffix: str, cuda: str | None, case: Case) -> Cause:
    """Guesses why a compiler refused an arch: an old arch was dropped, and a new one is unknown.

    `cuda` is the log's CUDA version, if it has one. That version does support the arch.
    """
    row = table("archs").get(str(arch), {})
    hint = f" CUDA {cuda} knows it, so another toolkit or tool is in use." if cuda else ""
    # Before Python 3.9 there is no software for the toolkits that drop Maxwell to Volta.
    predates_the_drop = arch >= 50 and not at_least(case.setup.python or "3.9", "3.9")
    if arch < min(known_archs()) or ("last" in row and not predates_the_drop):
        last = row.get("last", "8.0")
        message = f"The compiler refuses sm_{arch}, which was dropped after CUDA {last}.{hint}"
        remedy = f"Take it out of the list of archs, or use CUDA {last} or earlier."
        confidence: Confidence = "certain" if arch < 50 and not cuda else "likely"
        return cause("arch-dropped", confidence, message, remedy=remedy)

    unknown_target = f"The compiler does not know sm_{arch}{suffix}"
    if not row:
        return cause("toolkit-too-old", "likely", f"{unknown_target}.{hint}")
    first = max(row.get("first", "0"), _SUFFIX_SINCE.get(suffix, "0"), key=float)
    message = f"{unknown_target}, which came with CUDA {first}.{hint}"
    remedy = f"Use CUDA {first} or later, and check which nvcc is first on PATH."
    return cause("toolkit-too-old", "likely", message, remedy=remedy)


def explain_unlisted_arch(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for a framework's own warning that it was not built for the GPU."""
    yield replace(_missing_code_cause(case.setup), confidence="certain")
    yield from _toolkit_causes(case.setup, "likely")


def explain_no_kernel_image(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for "no kernel image": the toolkit or the build lacks the GPU's arch."""
    yield from _toolkit_causes(case.setup)
    yield from _no_build_fits(case.setup)
    yield _missing_code_cause(case.setup)


def explain_invalid_function(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for "invalid device function", which usually means missing code.

    An extension that was compiled with another CUDA than its framework gives this error too.
    """
    setup = case.setup
    yield from _toolkit_causes(setup)
    missing_code = _missing_code_cause(setup)
    has_two_cudas = setup.cuda and setup.nvcc and setup.cuda != setup.nvcc
    if has_two_cudas and missing_code.confidence != "certain":
        message = f"The framework has CUDA {setup.cuda}, and extensions get nvcc {setup.nvcc}."
        yield cause("library-mismatch", "likely", message, "cuda", "nvcc")
    yield missing_code


def explain_library_arch(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for a CUDA library's report that it does not support the GPU's arch."""
    setup = case.setup
    yield from _toolkit_and_cudnn_causes(setup, "certain")
    if setup.arch and setup.arch >= 80:
        message = f"A CUDA library predates sm_{setup.arch}."
        yield cause("toolkit-too-old", "likely", message, "archs")
    else:
        message = "A CUDA library needs a feature that this GPU is too old for."
        yield cause("arch-dropped", "likely" if setup.arch else "possible", message, "archs")


def explain_bad_ptx(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for PTX that the driver failed to compile."""
    setup = case.setup
    if toolkits.predates_ptx(setup.driver_branch, setup.toolkit):
        message = f"Driver {setup.driver_branch} cannot compile the PTX of CUDA {setup.toolkit}."
        yield cause("driver-too-old", "likely", message, "driver", "cuda", "nvcc", for_ptx=True)
    yield from _toolkit_causes(setup)
    message = (
        "No machine code fits this GPU, and the driver could not compile the PTX in its place."
    )
    yield cause("ptx-jit", "possible", message)


def explain_library_failure(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the faults of the setup that could explain a general failure of a CUDA library."""
    setup = case.setup
    yield from _toolkit_and_cudnn_causes(setup, "likely")
    if setup.toolkit and setup.arch:
        finding = toolkits.against_arch(setup.toolkit, setup.arch)
        if finding:
            yield Cause(finding, "possible", ("cuda", "archs"))
    built = case.shows("cudnn-built")
    if built and setup.cudnn and str(major(setup.cudnn)) != built.values[0]:
        message = f"The build is for cuDNN {built.values[0]}, and cuDNN {setup.cudnn} is installed."
        yield cause("library-mismatch", "likely", message, "cudnn")


def causes_from_facts(case: Case) -> Iterator[Cause]:
    """Yields the ways in which the software does not fit the GPU, even if the log has no error."""
    setup = case.setup
    yield from _slow_start_causes(case)
    yield from _toolkit_causes(setup, "likely")
    recipe = recipes().get(setup.framework or "")
    build = setup.build
    if recipe and build and setup.arch:
        for finding in (*recipe.blockers(build, [setup.arch]), *recipe.flaws(build, setup.arch)):
            yield Cause(finding, "possible", ("framework_version", "cuda", "archs"))
    missing_code = _missing_code_cause(setup)
    if missing_code.confidence == "certain":
        yield replace(missing_code, confidence="likely")
    yield from _no_build_fits(setup)


def _no_build_fits(setup: Setup) -> Iterator[Cause]:
    """Yields a cause if the release's CUDA is unknown, and none of its builds fits the GPU."""
    recipe = recipes().get(setup.framework or "")
    version, arch = setup.framework_version, setup.arch
    if not (recipe and version and arch) or setup.cuda or version not in recipe.releases:
        return
    if is_tegra(arch) or setup.platform == "linux/arm64":  # these have builds of their own
        return
    targets: list[int] = []
    for build in recipe.builds(version):
        if not build.sass:  # its archs are unknown
            return
        targets += build.sass
    if targets and not _has_code_for(targets, arch):
        code = "arch-dropped" if arch < min(targets) else "arch-not-built"
        message = f"No published build of {recipe.name} {version} has code for sm_{arch}."
        yield cause(code, "likely", message, "framework_version", "archs")


def _slow_start_causes(case: Case) -> Iterator[Cause]:
    """Yields "ptx-jit" if the start was slow, or if the toolkit is too old to have machine code."""
    seconds = _seconds_to_start(case)
    ready = case.shows("tf-ready")
    if ready and seconds >= _SLOW_START:
        message = f"Making the device took {seconds} s, as when the driver compiles a build's PTX."
        yield replace(cause("ptx-jit", "likely", message, "archs"), evidence=(ready.quote,))
    if case.setup.framework not in _SHIP_PTX or case.vague_error:
        return
    if case.shows("no-code", "no-function"):  # so there was no PTX to compile
        return
    for misfit in _toolkit_causes(case.setup):
        if misfit.finding.code != "arch-dropped":
            message = f"{misfit.finding.message} Its PTX is compiled at the start, for minutes."
            yield cause("ptx-jit", "likely", message, *misfit.facts)


def _seconds_to_start(case: Case) -> int:
    """Returns how long TensorFlow took to make its GPU device, or 0 if the log does not show it."""
    opening = case.shows("tf-opening")
    ready = case.shows("tf-ready")
    if not opening or not ready:
        return 0
    gap = (_seconds_since_midnight(ready) - _seconds_since_midnight(opening)) % 86400
    return gap if gap < 7200 else 0  # any longer, and the lines are from different runs


def _seconds_since_midnight(symptom: Symptom) -> int:
    """Returns the time of day in a symptom whose values are hours, minutes and seconds."""
    hours, minutes, seconds = map(int, symptom.values)
    return hours * 3600 + minutes * 60 + seconds


def _toolkit_causes(setup: Setup, confidence: Confidence | None = None) -> Iterator[Cause]:
    """Yields a cause for each GPU on which no machine code from the setup's toolkit can run.

    Without `confidence`, a cause is certain unless the framework may bring another toolkit.
    """
    cuda = setup.toolkit
    if not cuda:
        return
    if confidence is None:
        confidence = "likely" if setup.brings_unseen_cuda else "certain"
    fact = "cuda" if setup.cuda else "nvcc"
    for arch in setup.archs:
        finding = toolkits.against_arch(cuda, arch)
        if not finding:
            continue
        targets = [target for target in known_archs() if not toolkits.against_arch(cuda, target)]
        if not _has_code_for(targets, arch):
            yield Cause(finding, confidence, (fact, "archs"))


def _toolkit_and_cudnn_causes(setup: Setup, confidence: Confidence) -> Iterator[Cause]:
    """Yields a cause if the setup's toolkit, or its cuDNN, does not support the GPU."""
    yield from _toolkit_causes(setup, confidence)
    cudnn = setup.cudnn or (setup.build and setup.build.cudnn)
    if not (cudnn and setup.arch):
        return
    # Which GPUs a cuDNN serves does not depend on the CUDA, so without one, any will do.
    for cuda in [setup.cuda] if setup.cuda else toolkits.known_toolkits():
        finding = toolkits.against_cudnn(cuda, cudnn, setup.arch)
        if finding and (setup.cuda or finding.code != "library-mismatch"):
            yield Cause(finding, confidence, ("cudnn", "archs"))
            return


def _has_code_for(targets: Sequence[int], arch: int) -> bool:
    """Returns True if machine code for any of the targets runs on the arch."""
    return any(sass_runs_on(str(target), arch) for target in targets)


def _built_for(setup: Setup) -> tuple[int, ...]:
    """Returns the archs that the framework has machine code for, from the log or from our data."""
    if setup.built_for:
        return setup.built_for
    build = setup.build
    if build and build.sass and build.sass_confirmed:
        return build.sass
    return ()


def _arch_without_code(setup: Setup) -> int | None:
    """Returns the host's first arch that the framework has no code for, or else its first arch."""
    targets = _built_for(setup)
    for arch in setup.archs:
        if not _has_code_for(targets, arch):
            return arch
    return setup.arch


def _missing_code_cause(setup: Setup) -> Cause:
    """Returns the cause for missing machine code, naming the framework if its archs are known."""
    arch = _arch_without_code(setup)
    if arch is None:
        return cause("arch-not-built", "likely", "A library has no machine code for this GPU.")
    targets = _built_for(setup)
    if not targets:
        if arch < 50 and not is_tegra(arch):
            message = f"Few builds still have code for sm_{arch}, and this one has none."
            return cause("arch-dropped", "likely", message, "archs")
        message = f"A library has no machine code for sm_{arch}."
        return cause("arch-not-built", "likely", message, "archs")

    name = str(setup.build or setup.framework or "The build")
    facts = ("archs", "built_for") if setup.built_for else ("archs", "framework_version", "cuda")
    if _has_code_for(targets, arch):
        message = f"{name} has code for sm_{arch}, so some other package or extension lacks it."
        return cause("arch-not-built", "likely", message, *facts, image_helps=False)
    if arch < min(targets):
        message = f"{name} starts at sm_{min(targets)}, and no longer has code for sm_{arch}."
        return cause("arch-dropped", "certain", message, *facts)
    listed = ", ".join(map(str, targets))
    message = f"{name} has no machine code for sm_{arch}; it is built for {listed}."
    return cause("arch-not-built", "certain", message, *facts)
