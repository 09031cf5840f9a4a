"""Judges whether an image's packages and programs can load. Pure.

A fault that the scan has already failed the image for is not reported a second time.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from imagesmith._util.text import some
from imagesmith.certify.causes import cause_of, describe
from imagesmith.certify.judge_scan import failing_blockers
from imagesmith.compat.capabilities import OPTIONAL_PART, VARIABLE, capability_of
from imagesmith.compat.libraries import library_facts
from imagesmith.model.finding import Finding
from imagesmith.model.packages import PACKAGE_WAIVER, waived_packages
from imagesmith.model.record import Listed, Load, Record, Unresolved
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import Question, Violation, violation, warning
from imagesmith.scan.kernels import demangled
from imagesmith.scan.names import is_nvidia, is_shared_library, library_name
from imagesmith.suite.loader import OF_THE_DRIVER

_WANTS_A_GPU = re.compile(
    r"lib(cuda|nvidia-[\w-]+|nvcuvid)\.so|NVML|InsufficientDriver|NoDevice|NO_DEVICE|CudaSupportError"
    r"|driver version is insufficient|\b0 active drivers|cuInit|Found no NVIDIA driver"
    r"|no (CUDA|GPU|NVIDIA)[\w -]* (are |is |was )?(available|detected|found)|no CUDA.capable"
    r"|(CUDA|GPU|driver)[\w ]* (is )?(not (available|found|detected)|unavailable|required)"
    r"|(requires|needs) (an? )?(NVIDIA |CUDA )?(GPU|CUDA|driver)|cannot find any \w+ accelerator",
    re.IGNORECASE,
)
_BUILT_FOR_ANOTHER_FRAMEWORK = re.compile(
    r"undefined symbol: (_Z|torch_|aoti_)|operator \S+ does not exist"
)


def judge_packages(record: Record, scan: ScanSummary, question: Question) -> Iterator[Violation]:
    """Judges whether each Python package that is not waived imports, and loads its binaries."""
    if record.listed:
        yield from _unfinished_load_check(record.listed, record.loads)
    waived = waived_packages(question.policy.waive)
    counting_paths = {f"/{file.path}" for file in scan.files if file.role != "optional"}
    for load in record.loads:
        if load.package in waived:
            continue
        if load.status != "passed" and not is_unused_module(load, scan):
            failure = _judge_failed_import(load, record, on_gpu=question.gpu_uuid is not None)
            yield _about_package(failure, load.package)
        for path, unresolved in load.files.items():
            if path not in counting_paths:
                continue
            file = path.removeprefix("/")
            for failure in _judge_package_file(load.package, file, unresolved, scan):
                yield _about_package(failure, load.package, file)


def is_unused_module(load: Load, scan: ScanSummary) -> bool:
    """Returns True if an import failed only in modules that are for another CUDA, torch or GPU."""
    return bool(load.failed_modules) and set(load.failed_modules) <= set(scan.unused_modules)


def _unfinished_load_check(listed: Listed, loads: Iterable[Load]) -> Iterator[Violation]:
    """Yields an error if the search for packages failed, or if a package was never imported."""
    unloaded = set(listed.packages) - {load.package for load in loads}
    if unloaded:
        why = f"it did not reach {some(sorted(unloaded))}"
    elif listed.status != "passed":
        why = describe(listed)
    else:
        return
    message = f"The check that packages load was cut short: {why}."
    yield violation("error", "not-run", message, "Certify again.")


def _about_package(failure: Violation, package: str, file: str = "") -> Violation:
    """Names the package in a finding's fields. If the finding fails the image, offers a waiver."""
    finding = replace(failure.finding, subject=package, package=package, file=file)
    if failure.verdict == "failed":
        waiver = f"If you do not use it, pass --waive {PACKAGE_WAIVER}{package}."
        finding = replace(finding, remedy=f"{finding.remedy} {waiver}")
    return Violation(failure.verdict, finding)


def _judge_failed_import(load: Load, record: Record, on_gpu: bool) -> Violation:
    """Explains why a package did not import. A lack of the GPU or its driver is only a warning."""
    is_abi_mismatch = bool(_BUILT_FOR_ANOTHER_FRAMEWORK.search(load.detail))
    if not is_abi_mismatch and not on_gpu and _WANTS_A_GPU.search(load.detail or load.output):
        message = f"{load.package} needs a GPU or its driver to import: {describe(load)}."
        return warning("needs-gpu", message, "Certify the image on a host with the GPU.")
    driver_part = re.search(OPTIONAL_PART, load.detail)
    if not is_abi_mismatch and driver_part:
        message = (
            f"{load.package} needs the driver's video or graphics libraries: {describe(load)}."
        )
        remedy = f"If you use it, keep {capability_of(driver_part[0])} in {VARIABLE}."
        return warning("not-checked", message, remedy)

    cause = cause_of(load, f"Importing {load.package}", "import-failed")
    message = cause.finding.message
    if is_abi_mismatch:
        loaded = some(_loaded_releases(record))
        remedy = f"Install the release of it that is made for {loaded}, or rebuild it against that."
        return violation("failed", "abi-mismatch", message, remedy)
    if cause.finding.code in ("import-failed", "not-environment"):
        remedy = "Install what it lacks, or another release of it."
        return violation(cause.verdict, "import-failed", message, remedy)
    return cause


def _loaded_releases(record: Record) -> Iterator[str]:
    """Yields the name and version of each framework that was imported, such as 'torch 2.11.0'."""
    for name in record.frameworks:
        versions = record.versions(name)
        if versions:
            yield f"{name} {versions.version}"


def _judge_package_file(
    package: str, file: str, unresolved: Unresolved, scan: ScanSummary
) -> Iterator[Violation]:
    """Reports the libraries and symbols that one binary of a package lacked after the import."""
    label = f"{package}: {file}"
    missing = _not_reported_by_scan(unresolved.missing, scan)
    if missing:
        message = f"{label} needs {some(missing)}, which the loader cannot find."
        remedy = "Install that, or put its folder on LD_LIBRARY_PATH."
        yield _missing_libraries(missing, message, remedy)

    unopened = _not_reported_by_scan(unresolved.unopened, scan)
    if unopened:
        message = f"{label} opens {some(unopened)}, which is not on the loader's path."
        yield _missing_libraries(unopened, message, "Put its folder on LD_LIBRARY_PATH.")

    if unresolved.symbols and not _is_failed_by_scan(file, scan):
        symbols = some(map(demangled, unresolved.symbols), 2)
        message = f"{label} cannot load: undefined symbol {symbols}."
        remedy = "Rebuild it against the libraries of this image."
        yield violation("failed", "abi-mismatch", message, remedy)

    off_path = [name for name in unresolved.off_path if is_nvidia(library_name(name))]
    if off_path and not library_facts(package).preloads:
        message = f"{label} needs {some(off_path)}, which is not on the loader's path."
        remedy = "Unless the package loads that itself, put its folder on LD_LIBRARY_PATH."
        yield warning("library-off-path", message, remedy)


def judge_programs(record: Record, scan: ScanSummary) -> Iterator[Violation]:
    """Judges whether the GPU programs and libraries of an image with no Python can load."""
    for file in scan.files:
        linker_output = record.linked.get(f"/{file.path}")
        if file.role == "optional" or not linker_output:
            continue
        for failure in _judge_linker_output(file.path, linker_output, scan):
            finding = replace(failure.finding, subject=file.path, file=file.path)
            yield Violation(failure.verdict, finding)


def _judge_linker_output(path: str, output: str, scan: ScanSummary) -> Iterator[Violation]:
    """Reports the libraries, versions and symbols that the dynamic linker missed for one file."""
    not_found = list(dict.fromkeys(re.findall(r"(\S+) => not found", output)))
    needed_in_image = [name for name in not_found if not OF_THE_DRIVER.match(name)]
    lacking = _not_reported_by_scan(needed_in_image, scan)
    missing = [name for name in lacking if name not in scan.libraries]
    if missing:
        message = f"{path} needs {some(missing)}, which the image lacks."
        yield _missing_libraries(missing, message, "Install that in the image.")
    elif lacking:  # a script may set the path, and a plugin's program may have them loaded
        message = f"{path} needs {some(lacking)}, which is not on the loader's path."
        remedy = "Unless its program does that itself, put the folder on LD_LIBRARY_PATH."
        yield warning("library-off-path", message, remedy)

    unmet = re.findall(r"version `([^']+)' not found", output)
    # Undefined symbols count only in a program whose libraries were all found. A shared library
    # may rely on the symbols of the program that loads it.
    if not unmet and not not_found and not is_shared_library(path):
        symbols = re.findall(r"undefined symbol: ([\w$.]+)", output)
        unmet = [demangled(symbol) for symbol in symbols]
    if unmet:
        message = f"{path} cannot load: the image's libraries lack {some(dict.fromkeys(unmet), 2)}."
        remedy = "Build it on the same base that it runs on."
        yield violation("failed", "abi-mismatch", message, remedy)


def _missing_libraries(libraries: Iterable[str], message: str, remedy: str) -> Violation:
    """Returns the violation that fails an image, because a file cannot find these libraries."""
    finding = Finding("library-missing", message, remedy, missing=tuple(libraries))
    return Violation("failed", finding)


def _not_reported_by_scan(libraries: Iterable[str], scan: ScanSummary) -> list[str]:
    """Returns the libraries for whose absence the scan has not failed the image already."""
    reported: set[str] = set()
    for finding in failing_blockers(scan):
        reported.update(finding.missing)
    return [name for name in libraries if name not in reported]


def _is_failed_by_scan(file: str, scan: ScanSummary) -> bool:
    """Returns True if the scan has already failed the image because of this file."""
    return any(finding.file == file for finding in failing_blockers(scan))
