"""Judges how the image, its driver and its environment were set up for the run. Pure."""

from collections.abc import Iterator, Sequence
from posixpath import basename, dirname

from imagesmith._util.text import some
from imagesmith.certify.judge_framework import judged_frameworks
from imagesmith.compat import forward, plugins
from imagesmith.compat.slow_paths import slow_variables
from imagesmith.model.finding import NO_ACTION
from imagesmith.model.packages import jit_waived_packages, waived_packages
from imagesmith.model.record import Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import WAIVER_REFUSED, Question, Violation, note, violation, warning
from imagesmith.scan.names import library_name
from imagesmith.suite.catalog import NO_FRAMEWORK

# The flag of `docker run` for each way of giving a container the GPU.
_ACCESS_FLAGS = {
    "gpus": "--gpus",
    "cdi": "--device nvidia.com/gpu=...",
    "runtime": "--runtime nvidia",
}
_LONG_COMPILING = 5  # seconds between files; the work before the first file is not seen
_CERTIFY_AFTER_CHANGES = "Certify again whenever it changes."


def judge_image_setup(record: Record, question: Question) -> Iterator[Violation]:
    """Judges which frameworks the image has, and its CUDA variables."""
    frameworks = judged_frameworks(record, question)
    yield from _missing_requirements(record, question, frameworks)
    yield from _parts_without_checks(record, frameworks)
    if record.hides_gpus:
        message = "The image sets CUDA_VISIBLE_DEVICES so that no GPU is used."
        yield violation("failed", "cpu-fallback", message, "Remove that variable from the image.")
    if record.forces_jit:
        message = "The image sets CUDA_FORCE_PTX_JIT, so in ordinary use it ignores machine code."
        yield violation("jit-only", "ptx-jit", message, "Remove that variable from the image.")
    yield from _untested_frameworks(record)


def _missing_requirements(
    record: Record, question: Question, frameworks: Sequence[str]
) -> Iterator[Violation]:
    """Yields an error for each framework or Python that is required, and that the image lacks."""
    why_required = {name: f"--framework names {name}" for name in question.policy.frameworks}
    for file in question.own_checks:
        if file.framework != NO_FRAMEWORK:
            why_required[file.framework] = f"{file.name}.py checks {file.framework}"
        elif not record.has_python:
            message = f"{file.name}.py needs a Python, and the image has none."
            yield violation("error", "not-run", message, "Make it a workload, or leave it out.")
    if question.declared:
        for name in question.declared.frameworks:
            why_required[name] = f"The image declares {name}"
    for name, why in why_required.items():
        if name not in frameworks:
            message = f"{why}, which {record.python or 'the image'} lacks."
            yield violation("error", "no-framework", message, "Check --interpreter, or rebuild it.")


def _parts_without_checks(record: Record, frameworks: Sequence[str]) -> Iterator[Violation]:
    """Names each CPU build of a framework, and each library that is too old for its checks."""
    for name in record.frameworks:
        if name not in frameworks:
            message = f"The image also has {name}, built for the CPU alone; it was not tested."
            yield note("not-checked", message, f"{NO_ACTION} unless you want it on the GPU.")
    for name, version in record.library_versions.items():
        if name not in record.libraries:
            message = (
                f"{name} {version} is older than its checks, so it was only scanned and loaded."
            )
            yield warning("not-checked", message, "A workload can run it.")


def _untested_frameworks(record: Record) -> Iterator[Violation]:
    """Warns of frameworks that belong to another Python, or that --framework left out."""
    for python, frameworks in record.untested.items():
        names = " and ".join(frameworks)
        if python == record.python:
            message = f"The image also has {names}, which was not tested."
            remedy = "To test it too, leave out --framework."
        else:
            message = f"{python} has {names}, but {record.python} was tested."
            remedy = "To test it too, use --interpreter."
        yield warning("not-checked", message, remedy)


def judge_waivers(question: Question) -> Iterator[Violation]:
    """Yields a warning for each waived package. Under --strict, each waiver fails the image."""
    for name in waived_packages(question.policy.waive):
        message = f"The package {name} is waived, so the verdict says nothing of it."
        if question.policy.strict:
            yield violation("failed", WAIVER_REFUSED, message, "--strict accepts no such waiver.")
        else:
            yield warning("package-waived", message, "Do not count on it in this image.")
    for name in jit_waived_packages(question.policy.waive):
        message = f"A waiver lets the driver compile the PTX of {name}."
        if question.policy.strict:
            yield violation("failed", WAIVER_REFUSED, message, "--strict accepts no such waiver.")
        else:
            remedy = "Expect a slow first start in each new container."
            yield warning("jit-waived", message, remedy).about(name)


def slow_path_warnings(record: Record) -> Iterator[Violation]:
    """Warns of each variable or setting that made a framework slow, and of long compiling."""
    seconds = max((cache.seconds for cache in record.compiled.values()), default=0)
    if seconds >= _LONG_COMPILING:
        names = some(list(record.compiled), 4)
        message = f"Each new container compiles for {seconds:.0f} s or more, with {names}."
        remedy = "Set `warm: true`, or pass --warm, on a host with this model of GPU."
        yield warning("slow-path", message, remedy).about("compiling")
    for process in record.processes:
        for finding in slow_variables(process.variables):
            yield Violation(None, finding)
        known = plugins.data_of(process.framework or "").get("slow_paths", {})
        for name in process.slow_paths:
            row = known.get(name, {"message": f"{process.framework}: {name}.", "remedy": ""})
            yield warning("slow-path", row["message"], row["remedy"])


def own_driver(record: Record, host_driver: str | None) -> str | None:
    """Returns the version of the libcuda that ran, if that was the image's and not the host's."""
    gpu = record.seen_gpu
    if gpu is None or not host_driver or not host_driver[0].isdigit():
        return None
    version = forward.version_in(gpu.libcuda)
    if version == host_driver:
        return None
    return version


def driver_warnings(record: Record, scan: ScanSummary, question: Question) -> Iterator[Violation]:
    """Warns if the GPU or its driver reached the image in another way than users expect."""
    for access, why in record.refused_access.items():
        flag = _ACCESS_FLAGS.get(access, access)
        yield warning(
            "gpu-access-refused",
            f"On this host it does not start with `{flag}`, so it was tested "
            f"through {record.gpu_access}: {why.rstrip('.')}.",
            "Fix that before you deploy it that way; `imagesmith doctor --image IMAGE` tries "
            "each way.",
        )
    host_driver = question.host_driver
    if not host_driver:
        return
    image_driver = own_driver(record, host_driver)
    compat = scan.compat_driver
    if image_driver:
        yield Violation(None, forward.relied_on(image_driver, host_driver))
    elif compat and record.probe and forward.is_swapped_in(compat, host_driver):
        yield warning(
            "libcuda-compat",
            f"The host's driver {host_driver} ran. NVIDIA's container toolkit may load the image's "
            f"own libcuda {compat.version} in its place, which was not tested.",
            f"That fails on GeForce cards. If you do not need it, remove {forward.COMPAT_FOLDER}.",
        )


def judge_environment(record: Record, scan: ScanSummary, question: Question) -> Iterator[Violation]:
    """Reports what a virtual or conda environment took from outside. Yields nothing for images."""
    if question.environment is None:
        return
    yield from _shadowed_libraries(record, scan)
    for name, file in record.files.items():
        if not file.startswith(f"{record.prefix}/"):
            message = (
                f"{name} lies outside the environment, in {dirname(dirname(file))}, so it was "
                "tested but not scanned or hashed."
            )
            yield warning("outside-environment", message, _CERTIFY_AFTER_CHANGES)
    yield from _packages_outside(record, scan, question)


def _shadowed_libraries(record: Record, scan: ScanSummary) -> Iterator[Violation]:
    """Warns of CUDA libraries that were loaded from outside, although the environment has them."""
    installed = {library_name(basename(file.path)) for file in scan.files}
    names_by_folder: dict[str, list[str]] = {}
    for path in record.cuda_libraries:
        is_outside = not path.startswith(f"{record.prefix}/")
        if is_outside and library_name(basename(path)) in installed:
            names_by_folder.setdefault(dirname(path), []).append(basename(path))
    for folder, names in names_by_folder.items():
        message = f"{some(names)} came from {folder}, in place of the environment's own."
        remedy = "Take that folder off LD_LIBRARY_PATH, or unload the module that put it there."
        yield warning("library-shadowed", message, remedy)


def _packages_outside(record: Record, scan: ScanSummary, question: Question) -> Iterator[Violation]:
    """Reports packages with binaries outside the environment. An unscanned binary is an error."""
    if record.listed is None:
        return
    waived = waived_packages(question.policy.waive)
    for path, package in record.listed.outside.items():
        if path in scan.outside:
            message = f"{package} lies outside the environment, so the hash does not cover it."
            yield warning("outside-environment", message, _CERTIFY_AFTER_CHANGES)
        elif package not in waived:
            message = (
                f"{package} lies outside the environment, and this host cannot read {path} to "
                "scan it."
            )
            remedy = f"Install it into the environment, or pass --waive package:{package}."
            yield violation("error", "unreadable", message, remedy)
