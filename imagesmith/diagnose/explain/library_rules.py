"""Rules for the symptoms of single libraries, and of libraries from different CUDA versions."""

import re
from collections.abc import Iterator
from dataclasses import replace

from imagesmith.diagnose.explain.cause import Cause, Confidence, cause
from imagesmith.diagnose.explain.setup import Setup
from imagesmith.diagnose.explain.symptoms import Case, Symptom
from imagesmith.model.versions import major

# The CUDA major versions that ship each soname.
_CUDA_OF: dict[str, dict[int, tuple[int, ...]]] = {
    "cufft": {10: (10, 11), 11: (12,), 12: (13,)},
    "cusolver": {10: (10, 11), 11: (11, 12), 12: (13,)},
    "cusparse": {10: (10,), 11: (11,), 12: (12, 13)},
}
_NUMBERED_AS_CUDA = ("cudart", "cublas", "nvrtc", "nvjitlink", "cupti")
_SONAME = re.compile(r"lib(cudnn|cublas|nvinfer|[a-z]+)[\w-]*\.so\.(\d+)[.\d]*")
_OF_CUDA = re.compile(r"libcu|libnv|libnccl|nvjitlink|\b(cudnn|cublas|cusparse|cusolver|nccl)")
_SIGNS_OF_HIDING = ("jax-linker", "symbol", "version-clash", "library-failure", "part-absent")


def installed_in_other_version(name: str, case: Case) -> Cause | None:
    """Returns a cause if the library that failed to load is installed in another major version.

    `name` is the library's soname, such as libcudnn.so.8.
    """
    soname = _SONAME.fullmatch(name.lower())
    if not soname:
        return None
    family = soname[1]
    needed_version = int(soname[2])
    installed = _installed_versions(family, case)
    if needed_version in installed:
        return None
    if family == "cudnn" and case.setup.cudnn:
        installed.add(major(case.setup.cudnn))
    if installed and needed_version not in installed:
        message = f"A package needs {name}, and version {max(installed)} of that is installed."
        remedy = (
            "Install a build of the package for the installed version, or add the one it needs."
        )
        return cause("library-mismatch", "certain", message, "cudnn", remedy=remedy)

    needed = _cuda_majors_that_ship(family, needed_version)
    present = [cuda for cuda in (case.setup.cuda, case.setup.nvcc) if cuda]
    if not needed or not present:
        return None
    if any(major(cuda) in needed for cuda in present):
        return None
    message = f"A package needs {name}, of CUDA {needed[-1]}, and CUDA {present[0]} is installed."
    remedy = f"Install that package's build for CUDA {major(present[0])}."
    return cause("library-mismatch", "certain", message, "nvcc", "cuda", remedy=remedy)


def is_of_installed_cuda(name: str, setup: Setup) -> bool:
    """Returns True if every CUDA in the setup ships the library with this soname."""
    soname = _SONAME.fullmatch(name.lower())
    present = [cuda for cuda in (setup.cuda, setup.nvcc) if cuda]
    if not soname or not present:
        return False
    shipping = _cuda_majors_that_ship(soname[1], int(soname[2]))
    names_a_minor = re.search(r"\.so\.\d+\.[1-9]|\.so\.(9|10)\.0", name)
    return not names_a_minor and all(major(cuda) in shipping for cuda in present)


def _cuda_majors_that_ship(family: str, version: int) -> tuple[int, ...]:
    """Returns the CUDA major versions that ship this version of a library; () if unknown."""
    if family in _NUMBERED_AS_CUDA:
        return (version,)
    return _CUDA_OF.get(family, {}).get(version, ())


def _installed_versions(family: str, case: Case) -> set[int]:
    """Returns the major versions of a library, such as "cudnn", that the log shows as installed."""
    versions = set()
    for symptom in case.symptoms:
        if symptom.name != "installed-library":
            continue
        soname = _SONAME.fullmatch(symptom.values[0])
        if soname and soname[1] == family:
            versions.add(int(soname[2]))
    return versions


def hidden_by_system_cuda(case: Case) -> Iterator[Cause]:
    """Yields a cause for each error that suggests that a system CUDA hides pip's CUDA libraries.

    That happens when the system CUDA is on LD_LIBRARY_PATH.
    """
    setup = case.setup
    has_wheels = case.shows("pip-cuda") or setup.package or setup.framework in ("torch", "jax")
    if not (setup.system_cuda and has_wheels):
        return
    for symptom in case.symptoms:
        text = symptom.quote.text.lower()
        if symptom.name not in _SIGNS_OF_HIDING or not _OF_CUDA.search(text):
            continue
        if symptom.name == "part-absent" and "load" not in text:  # a header or a tool
            continue
        message = (
            f"LD_LIBRARY_PATH has {setup.system_cuda}, whose libraries are loaded in place of "
            "those that pip installed."
        )
        remedy = "Unset LD_LIBRARY_PATH, or unload the CUDA module. pip's packages need neither."
        confidence = _confidence_of_hiding(symptom, case)
        hidden = cause("library-mismatch", confidence, message, "system_cuda", remedy=remedy)
        yield replace(hidden, evidence=(symptom.quote,), image_helps=False)


def _confidence_of_hiding(symptom: Symptom, case: Case) -> Confidence:
    """Returns how surely this symptom shows that a system CUDA hides pip's libraries."""
    if symptom.name == "jax-linker":
        return "likely"
    if symptom.name != "library-failure":
        return "certain"
    # A GPU whose memory is full gives most of these failures too.
    is_typical = re.search("invalid_value|not_initialized", symptom.quote.text.lower())
    if is_typical and case.setup.cuda != (case.setup.nvcc or ""):
        return "likely"
    return "possible"


def explain_jax_on_cpu(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the cause for JAX's fallback to the CPU, as only possible if JAX has its GPU plugin.

    JAX prints the same words when the plugin is installed and has failed to start.
    """
    if case.shows("jax-plugin"):
        yield replace(symptom.default_cause(), confidence="possible")
    else:
        yield symptom.default_cause()


def explain_flashinfer_arch(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the cause for FlashInfer's refusal of an arch before sm_75.

    FlashInfer says the same of an old GPU, and of a list of archs that includes an old arch.
    """
    arch = case.setup.arch
    if arch and arch < 75:
        message = f"FlashInfer needs sm_75 or later, and this GPU is sm_{arch}."
        remedy = "Use another attention backend, or a newer GPU."
        yield cause("arch-dropped", "certain", message, "archs", remedy=remedy, image_helps=False)
    else:
        message = "FlashInfer found no arch, or one before sm_75 in TORCH_CUDA_ARCH_LIST."
        remedy = "Set TORCH_CUDA_ARCH_LIST and FLASHINFER_CUDA_ARCH_LIST to this GPU's arch alone."
        yield cause("arch-undetected", "likely", message, "archs", remedy=remedy, image_helps=False)


def explain_xformers_hopper(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the known bug in which xformers runs its Hopper kernel on a later GPU."""
    arch = case.setup.arch
    if "xformers" in symptom.quote.text.lower() and (arch is None or arch >= 100):
        message = "xformers 0.0.29 to 0.0.32 run a kernel for Hopper on later GPUs, where it fails."
        remedy = "Use xformers 0.0.33 or later, or torch's own attention."
        yield _library_bug("likely", message, remedy)


def explain_bitsandbytes_int8(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the known bug of bitsandbytes' 8-bit product, if the GPU is a Hopper."""
    if case.setup.arch == 90:
        message = "Before 0.45, the 8-bit product of bitsandbytes does not work on Hopper."
        yield _library_bug(
            "likely", message, "Use bitsandbytes 0.45 or later, or 4-bit quantization."
        )


def explain_ctranslate2_int8(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields the known bug of CTranslate2 with int8, unless the GPU is older than Blackwell."""
    arch = case.setup.arch
    if arch is None or arch >= 100:
        message = "Older releases of CTranslate2 cannot use int8 on Blackwell."
        remedy = 'Upgrade CTranslate2, or pass compute_type="float16".'
        yield _library_bug("likely" if arch else "possible", message, remedy)


def explain_triton_image(symptom: Symptom, case: Case) -> Iterator[Cause]:
    """Yields "driver-too-old" for a Triton kernel that does not load, unless the driver is new.

    Triton compiles for the exact GPU, with its own ptxas of CUDA 12 or later.
    """
    driver = case.setup.driver_branch
    if driver is None or major(driver) < 525:
        message = "Triton compiles with its own ptxas of CUDA 12, which needs driver 525 or later."
        remedy = "Upgrade the driver, or set TRITON_PTXAS_PATH to the ptxas of CUDA 11.8."
        yield cause("driver-too-old", "likely", message, "driver", remedy=remedy, image_helps=False)


def _library_bug(confidence: Confidence, message: str, remedy: str) -> Cause:
    """Returns a cause for a known bug of a library, which no image of a framework would fix."""
    return cause("known-bug", confidence, message, "archs", remedy=remedy, image_helps=False)
