"""The rules that weigh a symptom against the facts of the setup.

A row in compat/data/symptoms names its rule by a key of RULES. A rule yields the possible causes
of the symptom, the likeliest first.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from imagesmith.compat import toolkits
from imagesmith.compat.bugs import Suspect, suspected_bugs
from imagesmith.compat.capabilities import USUAL, capability_of
from imagesmith.diagnose.explain import arch_rules, library_rules
from imagesmith.diagnose.explain.cause import Cause, Confidence, cause
from imagesmith.diagnose.explain.driver_libraries import explain_no_graphics, missing_capability
from imagesmith.diagnose.explain.fact_check import has_working_gpu
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.diagnose.explain.symptoms import Case, Symptom
from imagesmith.model.finding import Finding

_DRIVER_FACTS = ("driver", "driver_cuda", "cuda", "nvcc")
_OPTIONAL_LIBRARY = re.compile(
    r"nvinfer|cupti|libmlx|libibverbs|nccl-net|torchvision|libjpeg|libpng"
)
_CUDA_LIBRARY = re.compile(r"(lib)?(cu|nv|nccl|npp)")
_OF_A_KNOWN_LIBRARY = re.compile(r"cu(da|blas|dnn|fft|pti|solver|sparse)|nccl|nv|glibc|cxxabi|lib")
_CALL_AFTER_START = re.compile(r"sync|launch|memcpy|kernel|download|upload")
_QUERY_OF_THE_DRIVER = re.compile(r"devicegetattribute|getprocaddress|getdriverentrypoint")
_FRAMEWORK_SYMBOL = re.compile(r"_zn?k?\d+(at|c10|torch|caffe2|tensorflow|tsl|absl)")


def check_driver(setup: Setup) -> Finding | None:
    """Returns a finding if the driver is too old for the setup's CUDA; None if not, or unknown."""
    if not setup.toolkit or not setup.driver_branch:
        return None
    return toolkits.against_driver(setup.toolkit, setup.arch or 0, setup.driver_branch)


def explain_old_driver(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the cause for an error that calls the driver too old, with the versions if known."""
    setup = case.setup
    if symptom.values:  # the error names the CUDA that it needs
        setup = replace(setup, cuda=symptom.values[0])
    finding = check_driver(setup)
    if finding:
        yield Cause(finding, "certain", _DRIVER_FACTS)
    else:
        yield symptom.default_cause()


def explain_insufficient_driver(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for "driver version is insufficient": an old driver, or no driver.

    The CUDA runtime prints the same words when it finds no driver at all.
    """
    setup = case.setup
    finding = check_driver(setup)
    if finding:
        yield Cause(finding, "certain", _DRIVER_FACTS)
        return
    if setup.driver_branch and setup.cuda:
        message = (
            f"Driver {setup.driver_branch} is new enough for CUDA {setup.cuda}, "
            "so the process does not reach it, or loads another libcuda or a newer runtime."
        )
        yield cause("gpu-not-visible", "possible", message, *_DRIVER_FACTS)
        yield replace(symptom.default_cause(), confidence="possible")
        return
    yield symptom.default_cause()
    if not setup.driver_branch:
        yield cause("gpu-not-visible", "possible", "A container with no GPU gets the same error.")


def explain_forward_compatibility(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for a failure of forward compatibility, among them an old host driver.

    An image loads its own libcuda only because the host's driver is older than the image's CUDA.
    """
    finding = check_driver(case.setup)
    if finding:
        yield Cause(finding, "likely", _DRIVER_FACTS)
    yield symptom.default_cause()
    message = "In a container, the host's driver is too old for it."
    yield cause("driver-too-old", "possible", message)


def explain_ptx_too_new(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for PTX that is too new for the driver, with the versions if known."""
    driver = case.setup.driver_branch
    default = symptom.default_cause()
    for cuda in (case.setup.nvcc, case.setup.cuda):
        if cuda and toolkits.predates_ptx(driver, cuda):
            paired = toolkits.paired_driver(cuda)
            message = f"Driver {driver} cannot compile the PTX of CUDA {cuda}."
            remedy = f"Use driver {paired} or later, an older CUDA, or machine code for this GPU."
            finding = Finding("driver-too-old", message, remedy)
            yield Cause(finding, default.confidence, _DRIVER_FACTS, for_ptx=True)
    yield replace(default, for_ptx=True)


def explain_old_assembler(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the cause for an unsupported PTX version: an old driver, or an old ptxas.

    The driver's JIT and the toolkit's ptxas use the same words, so the rest of the log decides.
    """
    ptx_version, newest_known = symptom.values
    problem = f"PTX {ptx_version} went to an assembler that knows only {newest_known}"
    is_in_driver = re.search(r"application ptx input|cumodule|culink", symptom.quote.text.lower())
    if is_in_driver or case.shows("ptx-too-new"):
        yield cause("driver-too-old", "certain", f"{problem}: the driver's.", for_ptx=True)
        return
    remedy = "Put the ptxas of the toolkit that made the PTX first on PATH."
    yield cause("library-mismatch", "likely", f"{problem}: an older toolkit's.", remedy=remedy)


def explain_floating_point_error(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the known bug of cuBLAS 12.1 on an H20, if the setup may be that one."""
    setup = case.setup
    is_h20 = re.search(r"\bh20\b", setup.gpu or "", re.IGNORECASE)
    if is_h20 and setup.cuda in (None, "12.0", "12.1"):
        message = "On an H20, cuBLAS 12.1 divides by zero (pytorch/pytorch#152017)."
        remedy = "Use a build with CUDA 12.4 or later."
        yield cause("known-bug", "likely", message, "archs", "cuda", remedy=remedy)


def explain_refused_compiler(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for nvcc's refusal of the host compiler, with the versions if known."""
    for gcc_too_new in explain_compile_error(symptom, case):
        yield replace(gcc_too_new, confidence=symptom.row["sure"])
    yield symptom.default_cause()


def explain_compile_error(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields a cause for a compile error if the setup's GCC is too new for its nvcc."""
    setup = case.setup
    if setup.compiler and setup.gcc and toolkits.against_compiler(setup.compiler, int(setup.gcc)):
        newest = toolkits.newest_gcc(setup.compiler)
        message = f"nvcc {setup.compiler} accepts GCC up to {newest}, and this is GCC {setup.gcc}."
        yield cause("host-compiler", "likely", message, "nvcc", "gcc")


def explain_undefined_symbol(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the cause for an undefined symbol, judged by the library that the symbol is from."""
    symbol = symptom.values[0]
    if _FRAMEWORK_SYMBOL.match(symbol):
        message = "An extension was compiled against another build of its framework."
        remedy = "Compile it again here, or install its build for exactly this release and CUDA."
        yield cause("library-mismatch", "certain", message, remedy=remedy)
    elif symbol.startswith("__nvjitlink"):
        message = "An older nvJitLink was loaded than the one that the other CUDA libraries need."
        remedy = "Take other CUDA folders off LD_LIBRARY_PATH, or install the packages again."
        yield cause("library-mismatch", "certain", message, remedy=remedy)
    elif _OF_A_KNOWN_LIBRARY.match(symbol):
        yield symptom.default_cause()
    else:  # it may also be the program's own, from a source file that its build left out
        yield replace(symptom.default_cause(), confidence="likely")


def explain_missing_library(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for a shared library that cannot be opened, by the kind of library."""
    name = symptom.original_spelling(symptom.values[0])
    capability = capability_of(name)
    if name.lower() == "nvcuda.dll":
        yield cause("gpu-not-visible", "certain", f"The driver's own {name} is not here.")
    elif capability in USUAL and name.endswith(".so"):
        absent = missing_capability(f"The driver's own {name} is not here", capability, case)
        yield replace(absent, confidence="likely")
        message = f"{name} is only a link to {name}.1, and a container may have that file alone."
        remedy = "Make the link in the image."
        yield cause("library-missing", "possible", message, remedy=remedy, image_helps=False)
    elif capability:
        yield missing_capability(f"The driver's own {name} is not here", capability, case)
    elif _OPTIONAL_LIBRARY.search(name.lower()):
        yield cause("library-missing", "possible", f"{name} is missing; most programs do without.")
    elif _CUDA_LIBRARY.match(name.lower()):
        yield from _explain_missing_cuda_library(name, case)
    else:
        message = f"{name} is not on the loader's path."
        remedy = "Install the package that has it."
        yield cause("library-missing", "likely", message, remedy=remedy, image_helps=False)


def _explain_missing_cuda_library(name: str, case: Case) -> Iterator[Cause]:
    """Yields why a CUDA library cannot be opened: it is absent, or is there in another version."""
    mismatch = library_rules.installed_in_other_version(name, case)
    if mismatch:
        yield mismatch
        return
    # Unless the log shows which CUDA is installed, it may be another than the package needs.
    confidence: Confidence = "likely"
    if library_rules.is_of_installed_cuda(name, case.setup):
        confidence = "certain"
    yield cause("library-missing", confidence, f"{name} is not on the loader's path.")
    if re.fullmatch(r"libcudnn_\w+_(infer|train)\.so\.8", name):
        message = "That is cuDNN 8, and torch from 2.4 on brings cuDNN 9."
        remedy = "Upgrade the package that needs it, or install cuDNN 8."
        yield cause("library-mismatch", "possible", message, remedy=remedy)


def explain_init_error(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for "initialization error": a forked process, or a driver not ready."""
    has_workers = case.shows("workers") or case.setup.framework == "tvm"
    message = "CUDA failed to start in a process, as it does when forked from one that uses CUDA."
    yield cause("fork-after-init", "likely" if has_workers else "possible", message)
    yield cause("gpu-not-visible", "possible", "A driver that is not ready gives the same error.")


def explain_unknown_error(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the cause for "unknown error", which depends on whether CUDA had started by then."""
    if _CALL_AFTER_START.search(symptom.quote.text.lower()) or has_working_gpu(case):
        message = "A kernel crashed, or was stopped by a display's watchdog, with no reason given."
        remedy = "Run it under compute-sanitizer, and read `dmesg` for Xid messages."
        yield cause("not-environment", "possible", message, remedy=remedy)
    yield symptom.default_cause()


def explain_bad_argument(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the cause for an invalid value. In a query, that is one which the driver predates."""
    if _QUERY_OF_THE_DRIVER.search(symptom.quote.text.lower()):
        message = "The program asks the driver for a property or function that it does not know."
        yield cause("driver-too-old", "likely", message)
    yield symptom.default_cause()


def explain_launch_resources(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for "too many resources requested", starting with torch on a Jetson."""
    if case.setup.arch in (53, 62, 72) and case.setup.framework in (None, "torch"):
        message = f"torch's largest launches do not fit a Jetson's sm_{case.setup.arch}."
        remedy = "Use a torch that is built for this Jetson, with smaller blocks."
        yield cause(
            "launch-resources", "certain", message, "archs", remedy=remedy, image_helps=True
        )
    yield symptom.default_cause()


def explain_thrustrtc_error(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the causes for ThrustRTC's "internal error": an old driver, or no libnvrtc.

    ThrustRTC raises that one message for every failure, and prints the reason to C's stdout.
    """
    cuda = case.setup.toolkit
    driver = case.setup.driver_branch
    if toolkits.predates_ptx(driver, cuda):
        message = f"ThrustRTC makes PTX, and driver {driver} cannot read CUDA {cuda}'s."
        yield cause("driver-too-old", "likely", message, *_DRIVER_FACTS)
    message = "ThrustRTC says this of any failure. Most often it has not found libnvrtc."
    remedy = "Link it as /usr/local/cuda/lib64/libnvrtc.so, or call set_libnvrtc_path() first."
    yield cause("library-missing", "possible", message, remedy=remedy)
    if not driver or not toolkits.paired_driver(cuda or ""):
        yield cause("driver-too-old", "possible", "It also needs a driver as new as its NVRTC.")


def known_bugs(case: Case) -> Iterator[Cause]:
    """Yields the known bugs whose symptoms the log shows, and that no fact rules out."""
    setup = case.setup
    for bug in suspected_bugs(setup.framework, setup.framework_version, setup.toolkit, setup.arch):
        symptoms = [case.shows(name) for name in bug.shows_as]
        if not symptoms[0]:  # the first is the error itself
            continue
        shows_all = all(symptoms)
        # A GPU's fault often surfaces in a later operator, so the log need not name the right one.
        facts_suffice = bug.matched >= max(bug.assumed, 1)
        symptoms_suffice = shows_all and len(symptoms) > 1
        if facts_suffice or symptoms_suffice:
            facts = ("framework_version", "cuda", "archs")
            evidence = tuple(symptom.quote for symptom in symptoms if symptom)
            yield Cause(bug.finding, _confidence_of_bug(bug, shows_all), facts, evidence)


def _confidence_of_bug(bug: Suspect, shows_all_symptoms: bool) -> Confidence:
    """Returns how sure it is that a suspected bug is the cause of the log's error."""
    if not shows_all_symptoms:
        return "possible"
    if bug.confirmed and not bug.assumed:
        return "certain"
    return "likely" if bug.matched else "possible"


RULES: dict[str, Callable[[Symptom, Case], Iterator[Cause]]] = {
    "assembler": explain_old_assembler,
    "bad_argument": explain_bad_argument,
    "bad_ptx": arch_rules.explain_bad_ptx,
    "bitsandbytes_int8": library_rules.explain_bitsandbytes_int8,
    "compile_error": explain_compile_error,
    "compiler": explain_refused_compiler,
    "ctranslate2_int8": library_rules.explain_ctranslate2_int8,
    "driver": explain_old_driver,
    "flashinfer_arch": library_rules.explain_flashinfer_arch,
    "floating_point": explain_floating_point_error,
    "forward_compatibility": explain_forward_compatibility,
    "graphics": explain_no_graphics,
    "init_error": explain_init_error,
    "insufficient_driver": explain_insufficient_driver,
    "jax_on_cpu": library_rules.explain_jax_on_cpu,
    "launch": explain_launch_resources,
    "library": explain_missing_library,
    "library_arch": arch_rules.explain_library_arch,
    "library_failure": arch_rules.explain_library_failure,
    "listed_archs": arch_rules.explain_unlisted_arch,
    "no_code": arch_rules.explain_no_kernel_image,
    "no_function": arch_rules.explain_invalid_function,
    "ptx_driver": explain_ptx_too_new,
    "symbol": explain_undefined_symbol,
    "target": arch_rules.explain_refused_target,
    "thrustrtc": explain_thrustrtc_error,
    "triton_image": library_rules.explain_triton_image,
    "unknown_error": explain_unknown_error,
    "xformers_hopper": library_rules.explain_xformers_hopper,
}
