"""Reports on code that does not count: packages that are left with none, and late faults. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from imagesmith._util.text import some
from imagesmith.model.finding import Finding
from imagesmith.model.packages import PACKAGE_WAIVER, UNUSABLE
from imagesmith.model.verdict import ScanVerdict
from imagesmith.scan.file_findings import Judged, own_code_finding
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.names import is_nvidia
from imagesmith.scan.roles import owner_of


@dataclass(frozen=True)
class LatentFault:
    """A fault that counts only if a program loads one of `files`, and none of `unless`."""

    finding: Finding
    verdict: ScanVerdict
    files: tuple[File, ...]
    unless: tuple[File, ...] = ()


def unusable_packages(
    inventory: Inventory, files: Sequence[Judged], arch: int
) -> Iterator[LatentFault]:
    """Yields a fault for each package that has no counting file, and cannot use the GPU."""
    packages: dict[tuple[str, str], list[Judged]] = {}
    for judged in files:
        if not judged.file.framework and not is_nvidia(judged.file.library):
            packages.setdefault(owner_of(judged.file), []).append(judged)
    for package in packages.values():
        fault = _without_fitting_code(package, arch)
        if fault is None and inventory.has_system_libraries:
            fault = _without_system_libraries(package)
        if fault:
            yield fault


def _without_fitting_code(package: Sequence[Judged], arch: int) -> LatentFault | None:
    """Returns a fault if all of a package's GPU code is skipped, and none of it could be used."""
    with_code = [judged for judged in package if _can_hold_kernels(judged.file)]
    guesses = []
    for judged in with_code:
        if judged.skip_reason is None or _is_usable(judged):
            return None
        if judged.skip_reason.is_guess:
            guesses.append(judged)
    if not guesses:
        return None
    with_ptx = [judged for judged in guesses if judged.verdict == "jit-only"]
    nearest = (with_ptx or guesses)[0]
    why = f"is skipped, as {nearest.note}"
    if nearest.assessment.verdict in ("unsupported", "jit-only"):
        why = nearest.assessment.why
    cannot = f"cannot use sm_{arch} natively" if with_ptx else f"cannot use sm_{arch}"
    finding = _unusable_finding(
        nearest.file,
        f"{cannot}: {nearest.file.path} {why}.",
        f"If you need it, use a release that has code for sm_{arch}.",
    )
    verdict: ScanVerdict = "jit-only" if with_ptx else "unsupported"
    return LatentFault(finding, verdict, tuple(judged.file for judged in guesses))


def _can_hold_kernels(file: File) -> bool:
    """Returns True for a library or a program with GPU code, or for a package's bare kernels."""
    is_bare = file.is_in_package and file.binary.format in ("cubin", "fatbin")
    return bool(file.binary.code) and (file.is_loadable or is_bare)


def _is_usable(judged: Judged) -> bool:
    """Returns True if a skipped file would work on the GPU, or may work."""
    is_for_other_setup = judged.skip_reason is not None and judged.skip_reason.is_for_other_setup
    return judged.verdict in ("native", "unknown") and not is_for_other_setup


def _without_system_libraries(package: Sequence[Judged]) -> LatentFault | None:
    """Returns a fault if every file of a package is a variant that lacks its system libraries."""
    absent: tuple[str, ...] = ()
    for judged in package:
        if judged.skip_reason is None or not judged.skip_reason.absent:
            return None
        absent = absent or judged.skip_reason.absent
    finding = _unusable_finding(
        package[0].file,
        f"cannot load: each of its variants needs libraries that are not here, as {some(absent)}.",
        "Install the libraries of one variant.",
    )
    return LatentFault(finding, "unsupported", tuple(judged.file for judged in package))


def _unusable_finding(file: File, statement: str, remedy: str) -> Finding:
    """Returns the finding that the package of `file` is of no use on this GPU."""
    name = file.package or file.path
    return Finding(
        UNUSABLE,
        f"{name} {statement}",
        f"{remedy} If you do not use it, pass --waive {PACKAGE_WAIVER}{name}.",
        subject=name,
        package=file.package if file.has_named_package else "",
        file=file.path,
    )


def faults_if_loaded(files: Sequence[Judged], arch: int) -> Iterator[LatentFault]:
    """Yields a fault for each unfit file that is skipped only because nothing should load it."""
    fitting: dict[tuple[File, ...], list[File]] = {}  # other variants that fit, by the chosen ones
    for judged in files:
        if judged.skip_reason and judged.skip_reason.instead and judged.verdict == "native":
            fitting.setdefault(judged.skip_reason.instead, []).append(judged.file)
    for judged in files:
        reason, verdict = judged.skip_reason, judged.code_verdict
        if reason is None or not reason.is_void_if_loaded or not judged.file.is_loadable:
            continue
        if verdict in ("unsupported", "jit-only") and judged.file.binary.code:
            finding = own_code_finding(judged, arch)
            unless = (*reason.instead, *fitting.get(reason.instead, ()))
            yield LatentFault(finding, verdict, (judged.file,), unless)


def unused_modules(inventory: Inventory, files: Sequence[Judged]) -> list[str]:
    """Names the Python packages whose GPU files are all for another CUDA, torch or GPU.

    Such a package may fail to import in a healthy image.
    """
    unused: set[str] = set()
    used = set()
    for judged in files:
        reason = judged.skip_reason
        if reason is None:
            used.add(judged.file.top_folder)
        elif reason.is_for_other_setup and reason.instead:  # the whole package has a twin
            unused.update(file.top_folder for file in inventory.files_of(judged.file))
        elif reason.is_for_other_setup:
            unused.add(judged.file.top_folder)
    return sorted(name for name in unused - used if name.isidentifier())
