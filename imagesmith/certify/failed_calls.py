"""Sorts the CUDA calls that failed in a watched run into those that lost work, and the rest. Pure.

The watcher notes what the program did around each failed call. The rules here go by those notes,
and not by the library that made the call.
"""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from posixpath import basename

from imagesmith._util.text import some
from imagesmith.certify.causes import JIT_DISABLED
from imagesmith.compat.tables import bundled
from imagesmith.model.verdict import Violation, violation
from imagesmith.model.watched import Refusal, Watched
from imagesmith.scan.kernels import demangled

# CUDA's error codes. The driver and the runtime number these alike.
OUT_OF_MEMORY = 2
_PTX_TOO_NEW = 222
_NO_CODE_ERRORS = (98, 200, 209, 218, _PTX_TOO_NEW, JIT_DISABLED)
_KERNEL_FAULTS = (700, 710, 714, 715, 716, 717, 718, 719)
_HOST_ERRORS = {
    OUT_OF_MEMORY: "gpu-memory",
    214: "gpu-trouble",
    702: "gpu-trouble",
    999: "gpu-trouble",
}

_DIRECT_MODULE_LOADS = ("cuModuleLoad", "cuModuleLoadData", "cuModuleLoadDataEx")

# The watcher of release 0.1.0 took no notes. It went by these names, and so skipped the second
# run for these libraries. The names serve only to read the records of that release.
_PROBERS_OF_0_1 = ("libcudnn*", "libcublas*", "libcusparse*", "libcutensor*", "xla_cuda_plugin.so")
_TUNERS_OF_0_1 = ("libcudnn*", "xla_cuda_plugin.so")


def is_one_of(library: str, globs: Sequence[str]) -> bool:
    """Returns True if the file name in the path `library` matches any of the globs."""
    return any(fnmatchcase(basename(library), glob) for glob in globs)


def name_kernels(refusals: Sequence[Refusal]) -> str:
    """Returns a phrase that names the kernels and libraries of failed calls, for a message.

    One lost kernel can fail several calls, and only some of those calls know the kernel's name.
    """
    kernels_by_library: dict[str, list[str]] = {}
    for refusal in refusals:
        kernels = kernels_by_library.setdefault(refusal.library or "an unknown library", [])
        if refusal.kernel and demangled(refusal.kernel) not in kernels:
            kernels.append(demangled(refusal.kernel))
    phrases = []
    for library, kernels in kernels_by_library.items():
        if not kernels:
            phrases.append(f"a kernel in {library}")
        elif len(kernels) == 1:
            phrases.append(f"the kernel {kernels[0]} in {library}")
        else:
            phrases.append(f"the kernels {some(kernels, 3)} in {library}")
    return some(phrases, 3)


def failed_cuda_call(name: str, run: Watched, arch: int) -> Violation | None:
    """Returns a violation if a kernel had no code for the GPU, faulted, or failed to launch."""
    ignored = " The program ignored that, and exited with 0." if run.exit_code == 0 else ""
    lost = _lost_for_lack_of_code(run)
    if lost:
        return lacks_code(name, lost + _questions_that_name(lost, run), arch, ignored)

    faults = [refusal for refusal in run.refusals if refusal.code in _KERNEL_FAULTS]
    if faults:
        return _kernel_fault(name, faults, run.exit_code)

    launches = [launch for launch in _failed_launches(run) if not _was_tuned_out(launch)]
    for launch in launches:
        if launch.code in _HOST_ERRORS:
            message = f"{name}: {launch.call} gave CUDA error {launch.code}."
            remedy = "Free or reset the GPU, and certify again."
            return violation("error", _HOST_ERRORS[launch.code], message, remedy)
    if launches:
        message = (
            f"{name}: the launch of {name_kernels(launches)} failed (CUDA error "
            f"{launches[0].code}).{ignored}"
        )
        remedy = "Check the sizes of its grid and blocks."
        return violation("failed", "launch-failed", message, remedy)
    return None


def lacks_code(name: str, refusals: Sequence[Refusal], arch: int, remark: str = "") -> Violation:
    """Returns the violation for kernels that have no code that this GPU and driver can run."""
    if refusals[0].code == _PTX_TOO_NEW:
        message = f"{name}: the PTX of {name_kernels(refusals)} is too new for the driver.{remark}"
        remedy = "Upgrade the driver, or make that PTX with an older CUDA."
        return violation("failed", "driver-too-old", message, remedy)
    message = (
        f"{name}: there is no code for sm_{arch} of {name_kernels(refusals)} (CUDA error "
        f"{refusals[0].code}).{remark}"
    )
    return violation("failed", "arch-not-built", message, f"Rebuild it for sm_{arch}.")


def _kernel_fault(name: str, faults: Sequence[Refusal], exit_code: int | None) -> Violation:
    """Returns the violation for a kernel that faulted. It says whether the program was told."""
    reported = [fault for fault in faults if fault.call]
    if reported:
        fault = reported[0]
        where, remark = f", as {fault.call} in {fault.library} reported", "ignored that"
    else:
        fault = faults[0]
        where, remark = f" in {fault.library}", "did not wait for that kernel"
    message = f"{name}: a kernel faulted{where} (CUDA error {fault.code})."
    if exit_code == 0:
        message += f" The program {remark}, and exited with 0."
    return violation("failed", "crash", message, "Run it under compute-sanitizer.")


def refused_ptx(run: Watched) -> list[Refusal]:
    """Returns the calls of a run that failed because JIT was off."""
    return [refusal for refusal in run.refusals if refusal.code == JIT_DISABLED]


def needed_ptx(run: Watched) -> list[Refusal]:
    """Returns the calls that failed because JIT was off, and whose PTX could have done work."""
    return [refusal for refusal in refused_ptx(run) if not _is_empty_module(refusal)]


def unanswered_questions(run: Watched) -> list[Refusal]:
    """Returns the calls that only asked about a kernel, and found no code for the GPU."""
    return [refusal for refusal in _calls_without_code(run) if _only_asked(refusal, run)]


def modules_done_without(run: Watched) -> list[Refusal]:
    """Returns the refused modules that could have done work, in a run that lost no kernel."""
    return [refusal for refusal in _calls_without_code(run) if not _only_asked(refusal, run)]


def tuned_out_launches(run: Watched) -> list[Refusal]:
    """Returns the failed launches that were candidates of a tuner."""
    return [launch for launch in _failed_launches(run) if _was_tuned_out(launch)]


def _failed_launches(run: Watched) -> list[Refusal]:
    """Returns the failed calls of a run that were meant to launch a kernel."""
    return [refusal for refusal in run.refusals if "Launch" in refusal.call]


def _calls_without_code(run: Watched) -> list[Refusal]:
    """Returns the calls that found no code for the GPU, except the loads of empty modules."""
    calls = []
    for refusal in run.refusals:
        if refusal.code in _NO_CODE_ERRORS and not _is_empty_module(refusal):
            calls.append(refusal)
    return calls


def _lost_for_lack_of_code(run: Watched) -> list[Refusal]:
    """Returns the calls that wanted to run a kernel or a module that has no code for the GPU."""
    kernel_calls = []
    module_loads = []
    for refusal in modules_done_without(run):
        if refusal.kernel or "Launch" in refusal.call or "Func" in refusal.call:
            kernel_calls.append(refusal)
        elif _is_lost_module(refusal):
            module_loads.append(refusal)
    return kernel_calls + module_loads


def _questions_that_name(lost: Sequence[Refusal], run: Watched) -> list[Refusal]:
    """Returns the questions of the libraries whose failed launches name no kernel.

    The runtime looks a kernel up only once, so the name may be in an earlier question alone.
    """
    launched = {refusal.library for refusal in lost if "Launch" in refusal.call}
    named = {refusal.library for refusal in lost if refusal.kernel}
    return [call for call in unanswered_questions(run) if call.library in launched - named]


def _is_lost_module(refusal: Refusal) -> bool:
    """Returns True if a program failed to load a module by itself, and loaded none in its place.

    A program may try several modules. The CUDA runtime's own loads do not count, since it loads
    whole fatbins. Refused PTX does not count either, since that leads to a second run.
    """
    if refusal.call not in _DIRECT_MODULE_LOADS:
        return False
    return refusal.code != JIT_DISABLED and not refusal.replaced


def _only_asked(refusal: Refusal, run: Watched) -> bool:
    """Returns True if the program asked about a kernel with this call, and meant no launch."""
    for glob in bundled("watcher")["asked_before_launch"]:
        if fnmatchcase(refusal.kernel, glob):
            return False
    if refusal.asked is not None:
        return refusal.asked
    # In an older record, the library's other failed calls show why the kernel was looked up.
    calls = [other.call for other in run.refusals if other.library == refusal.library]
    if "cudaFuncGetAttributes" not in calls or refusal.call in _DIRECT_MODULE_LOADS:
        return False
    return not any("Launch" in call for call in calls)


def _is_empty_module(refusal: Refusal) -> bool:
    """Returns True if the refused module did nothing, and was only a test of the driver's JIT."""
    if refusal.empty is None:
        return "Load" in refusal.call and is_one_of(refusal.library, _PROBERS_OF_0_1)
    return refusal.empty


def _was_tuned_out(launch: Refusal) -> bool:
    """Returns True if the program was timing candidates, and left out this failed launch."""
    if launch.tuned is None:
        return is_one_of(launch.library, _TUNERS_OF_0_1)
    return launch.tuned
