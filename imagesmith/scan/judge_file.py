"""Decides whether one binary has code for one arch. Pure."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from imagesmith._util.text import some
from imagesmith.compat import toolkits
from imagesmith.compat.archs import ptx_runs_on, sass_runs_on
from imagesmith.compat.libraries import Part
from imagesmith.compat.tables import runtime_ptx, table
from imagesmith.model.arch import split_target
from imagesmith.model.verdict import ScanVerdict
from imagesmith.model.versions import at_least
from imagesmith.scan.binary import Binary, Module, Modules, count_targets
from imagesmith.scan.driver_floor import floor_of_file, has_dropped_arch, is_concatenated
from imagesmith.scan.fatbin import Entry
from imagesmith.scan.inventory import File
from imagesmith.scan.names import is_nvidia, matches

WORST_FIRST: tuple[ScanVerdict, ...] = (
    "unsupported",
    "jit-only",
    "unknown",
    "no-gpu-code",
    "native",
)

# NVIDIA's libraries choose among kernels at run time, so their fatbins are counted and not named.
# An arch needs this share of the fatbins that the best-served arch has, not counting the fatbins
# that are for newer archs alone.
_ENOUGH = 0.5
_ENOUGH_IF_SPLIT = 0.02  # in a library that has other kernels for each arch by design
# A library is split in that way if this share of its fatbins is for one arch or two.
_SHARE_OF_SPLIT = 0.3
# This many fatbins with NVIDIA's kernels show that cuBLAS or cuDNN is linked in. Each has hundreds.
_MANY_NVIDIA_FATBINS = 20

_EntryTest = Callable[[Entry], bool]


@dataclass(frozen=True)
class Assessment:
    """The verdict on one file's GPU code, for one arch."""

    verdict: ScanVerdict
    via: str | None = None  # the target whose code does most of the work
    code: str = ""  # of the finding, if there is something to say
    why: str = ""  # the finding's message, without the file's name in front


@dataclass(frozen=True)
class _Gpu:
    """The arch that code is judged for, and the driver if that is known."""

    arch: int
    driver: str | None

    def runs(self, entry: Entry) -> bool:
        """Returns True if the entry is machine code that runs on this GPU."""
        return entry.kind == "sass" and sass_runs_on(entry.target, self.arch)

    def could_compile(self, entry: Entry) -> bool:
        """Returns True if the entry is PTX that a new enough driver can compile for this GPU."""
        return entry.kind == "ptx" and ptx_runs_on(entry.target, self.arch)

    def compiles(self, entry: Entry) -> bool:
        """Returns True if the entry is PTX that this GPU's driver can compile for this GPU."""
        knows_version = not self.driver or toolkits.compiles_ptx(self.driver, entry.version)
        return self.could_compile(entry) and knows_version


def assess(file: File, arch: int, driver: str | None) -> Assessment:
    """Returns whether a file's GPU code runs on an arch, and with a driver if that is given."""
    gpu = _Gpu(arch, driver)
    return _assess_once(file.path, file.package, file.binary, file.is_in_package, gpu)


@lru_cache(4096)  # the images of an audit share most of their files
def _assess_once(
    path: str, package: str, binary: Binary, is_in_package: bool, gpu: _Gpu
) -> Assessment:
    """Does the work of `assess`. It takes the file's fields, so that equal files share a result."""
    file = File(path, package, binary, is_in_package)
    if binary.problem:
        return Assessment("unknown", None, "unreadable", f"cannot be judged: {binary.problem}")
    if not binary.code:
        return _apply_driver_floor(file, gpu, Assessment("no-gpu-code"))
    code = _modules_where(binary.code, lambda module: bool(_targets(module)))
    if not code:
        why = "has only LTO code, which becomes machine code if a program links it at run time"
        return Assessment("unknown", None, "unreadable", why)

    if is_nvidia(file.library) or _embeds_nvidia(file):
        assessment = _assess_by_amount(file, code, gpu)
    else:
        assessment = _assess_by_kernels(file, code, gpu)
    if assessment.verdict == "unsupported":
        return assessment
    if assessment.verdict == "jit-only" and _uses_ptx_by_design(file):
        assessment = replace(assessment, verdict="native", code="runtime-ptx")
    return _apply_driver_floor(file, gpu, assessment)


def _uses_ptx_by_design(file: File) -> bool:
    """Returns True for a library of NVIDIA's that hands PTX to the driver on every GPU.

    The checks of such a library run with JIT on anyway. cuFFT for CUDA 12.8, for example, has only
    PTX for sm_120.
    """
    return is_nvidia(file.library) and file.library.removeprefix("lib") in runtime_ptx()


def _assess_by_kernels(file: File, code: Modules, gpu: _Gpu) -> Assessment:
    """Assesses a file in which each module needs code for the GPU, unless it is for other GPUs."""
    general = _general_modules(file, code)
    lacking = _modules_where(general, lambda module: not _has_entry(module, gpu.runs))
    no_code = f"has no machine code for sm_{gpu.arch}"
    if len(lacking) == len(general):  # kernels for this very arch do not stand in for the rest
        why = f"{no_code} (it has {_list_targets(lacking)}){_list_kernels(lacking)}"
        return _assess_ptx(lacking, gpu, why)

    parts = [part for part in file.facts.parts_of(file.path) if not part.is_whole_files]
    needed = []
    maybe_needed = []
    reasons = []
    for module, count in lacking:
        part = _part_of(module, parts)
        use = _use_on_arch(module, part, gpu.arch)
        if use == "used":
            needed.append((module, count))
        elif use == "maybe":
            maybe_needed.append((module, count))
            if part and part.why not in reasons:
                reasons.append(part.why)

    if needed:
        why = f"{no_code}{_list_kernels(needed)}, only {_list_targets(needed)}"
        return _assess_ptx(tuple(needed), gpu, why)
    via = _main_target(code, gpu.runs)
    if maybe_needed:
        why = f"{no_code}{_list_kernels(maybe_needed)}, only {_list_targets(maybe_needed)}"
        return Assessment("native", via, "partial-code", "; ".join([why, *reasons]))
    return Assessment("native", via)


def _general_modules(file: File, code: Modules) -> Modules:
    """Returns the modules that are not made for one kind of GPU, or all modules if none is left.

    A library loads what lies outside the section for fatbins by itself. So it can choose among
    those modules by the GPU, if each has one target.
    """
    chosen_by_gpu = {module for module, _ in file.binary.extra if len(set(_targets(module))) == 1}
    general = []
    for module, count in code:
        if not _is_specialised(module) and module not in chosen_by_gpu:
            general.append((module, count))
    return tuple(general) or code


def _use_on_arch(
    module: Module, part: Part | None, arch: int
) -> Literal["used", "maybe", "unused"]:
    """Says whether a library would use a module on an arch, although it has no code for the arch.

    The library's facts decide, if the module is in a known `part`. Otherwise there are two signs
    that the module is for other GPUs: it is only for newer archs, and its kernels name an arch.
    """
    if part:
        if part.used_on is None:  # it is used only on request
            return "maybe"
        return "unused" if part.is_unused_on(arch) else "used"
    is_for_newer_archs = _is_for_newer_archs(module, arch)
    if is_for_newer_archs and module.names_an_arch:
        return "unused"
    if is_for_newer_archs or module.names_an_arch:
        return "maybe"
    return "used"


def _assess_ptx(code: Modules, gpu: _Gpu, why: str) -> Assessment:
    """Assesses modules that lack machine code: `jit-only` if each has PTX that the driver takes."""
    if all(_has_entry(module, gpu.compiles) for module, _ in code):
        why += ", so the driver must compile its PTX"
        return Assessment("jit-only", _main_target(code, gpu.compiles), "ptx-jit", why)
    if all(_has_entry(module, gpu.could_compile) for module, _ in code):
        why += f", and its PTX is too new for driver {gpu.driver}"
        return Assessment("unsupported", None, "driver-too-old", why)
    return Assessment("unsupported", None, "arch-not-built", why)


def _assess_by_amount(file: File, code: Modules, gpu: _Gpu) -> Assessment:
    """Assesses a library that chooses its kernels at run time, by counting the fatbins that fit."""
    best_arch, best_count = _best_served_arch(code)
    enough = best_count * _ENOUGH_IF_SPLIT
    if has_dropped_arch(file, gpu.arch):  # then any code for the arch is a leftover
        enough = best_count * _ENOUGH
    elif not _embeds_nvidia(file) and not _is_split_by_arch(code):
        general = _modules_where(code, lambda module: not _is_for_newer_archs(module, gpu.arch))
        if general:
            enough = max(enough, _best_served_arch(general)[1] * _ENOUGH)
    native_count = _count_fatbins(code, gpu.runs)
    if native_count >= enough:
        return _assess_beside_nvidia(file, code, gpu)

    if native_count:
        why = (
            f"has code for sm_{gpu.arch} in {native_count} fatbins, against {best_count} for "
            f"sm_{best_arch}"
        )
    else:
        why = f"has no machine code for sm_{gpu.arch} (it has {_list_targets(code)})"
    not_native = _modules_where(code, lambda module: not _has_entry(module, gpu.runs))
    for ptx_fits in (gpu.compiles, gpu.could_compile):
        if native_count + _count_fatbins(not_native, ptx_fits) >= enough:
            return _assess_ptx(_modules_with(code, ptx_fits), gpu, why)
    return Assessment("unsupported", None, "arch-not-built", why)


def _assess_beside_nvidia(file: File, code: Modules, gpu: _Gpu) -> Assessment:
    """Returns `native` for a file with enough fatbins, with a warning if its own kernels lack code.

    A file's own kernels cannot be told for sure from those of a linked-in library, so a gap in them
    does not block.
    """
    native = Assessment("native", _main_target(code, gpu.runs))
    own_code = _modules_where(code, lambda module: bool(module.kernels) and not _is_nvidias(module))
    if not own_code:
        return native
    of_own_code = _assess_by_kernels(file, own_code, gpu)
    if not of_own_code.code:
        return native
    return replace(native, code="partial-code", why=of_own_code.why)


def _apply_driver_floor(file: File, gpu: _Gpu, assessment: Assessment) -> Assessment:
    """Turns an assessment into `unsupported` if the GPU's driver is too old for the file.

    With no known driver, it only adds a warning for code that needs a very new driver.
    """
    floor = floor_of_file(file, gpu.arch)
    if floor is None:
        return assessment
    if gpu.driver and not at_least(gpu.driver, floor.driver):
        why = f"needs driver {floor.driver} or later on sm_{gpu.arch}, not {gpu.driver}"
        return Assessment("unsupported", None, "driver-too-old", why)
    if not gpu.driver and is_concatenated(file) and not assessment.code:
        why = f"is built with nvcc --concat, which needs a driver of about {floor.driver} or later"
        return replace(assessment, code="new-format", why=why)
    return assessment


def _is_nvidias(module: Module) -> bool:
    """Returns True if a module has a kernel that is named like those of cuBLAS or cuDNN."""
    pattern = re.compile(table("scan")["nvidia_kernels"])
    return any(map(pattern.search, module.kernels or ()))


def _embeds_nvidia(file: File) -> bool:
    """Returns True if a file has cuBLAS or cuDNN linked in."""
    if matches(file.library, table("scan")["holds_nvidia"]):
        return True
    nvidia_fatbins = sum(count for module, count in file.binary.code if _is_nvidias(module))
    return nvidia_fatbins >= _MANY_NVIDIA_FATBINS


def _is_split_by_arch(code: Modules) -> bool:
    """Returns True if a library has other kernels for each arch, as cuBLASLt and cuDNN have."""
    all_archs: set[int] = set()
    narrow_fatbins = 0
    for module, count in code:
        archs = {split_target(target)[0] for target in _targets(module)}
        all_archs |= archs
        if len(archs) <= 2:
            narrow_fatbins += count
    all_fatbins = sum(count for _, count in code)
    return len(all_archs) > 2 and narrow_fatbins >= all_fatbins * _SHARE_OF_SPLIT


def _targets(module: Module) -> list[str]:
    """Returns the targets of a module's machine code and PTX. LTO code is left out."""
    return [entry.target for entry in module.entries if entry.kind != "lto"]


def _is_for_newer_archs(module: Module, arch: int) -> bool:
    """Returns True if every target of a module is newer than `arch`."""
    return all(split_target(target)[0] > arch for target in _targets(module))


def _is_specialised(module: Module) -> bool:
    """Returns True if a module is built only for targets with special instructions, such as 90a."""
    return all(target.endswith(("a", "f")) for target in _targets(module))


def _part_of(module: Module, parts: Sequence[Part]) -> Part | None:
    """Returns the first of a library's known parts that a module's kernels and targets match."""
    if not parts:
        return None
    targets = " ".join(sorted(set(_targets(module)), key=split_target))
    names = module.kernels or ("",)
    for part in parts:
        has_kernel = any(re.search(part.kernels, name) for name in names)
        if has_kernel and re.fullmatch(part.targets or ".*", targets):
            return part
    return None


def _has_entry(module: Module, fits: _EntryTest) -> bool:
    """Returns True if `fits` accepts any entry of the module."""
    return any(map(fits, module.entries))


def _modules_where(code: Modules, test: Callable[[Module], bool]) -> Modules:
    """Returns the modules that pass the test, each with its count."""
    return tuple((module, count) for module, count in code if test(module))


def _modules_with(code: Modules, fits: _EntryTest) -> Modules:
    """Returns the modules that have an entry which `fits` accepts, each with its count."""
    return _modules_where(code, lambda module: _has_entry(module, fits))


def _count_fatbins(code: Modules, fits: _EntryTest) -> int:
    """Counts the fatbins that have an entry which `fits` accepts."""
    return sum(count for _, count in _modules_with(code, fits))


def _best_served_arch(code: Modules) -> tuple[int, int]:
    """Returns the arch that the most fatbins are built for, and the number of those fatbins."""
    counts: Counter[int] = Counter()
    for module, count in code:
        targets = [entry.target for entry in module.entries if entry.kind == "sass"]
        if not targets:  # PTX counts only alone: beside machine code, it is for future GPUs
            targets = [entry.target for entry in module.entries if entry.kind == "ptx"]
        for arch in sorted({split_target(target)[0] for target in targets}):
            counts[arch] += count
    return counts.most_common(1)[0]


def _main_target(code: Modules, fits: _EntryTest) -> str | None:
    """Returns the target that the driver would take from the most fatbins, or None if none fits.

    From each fatbin, the driver takes the newest target that fits.
    """
    taken: Counter[str] = Counter()
    for module, count in code:
        fitting = [entry.target for entry in module.entries if fits(entry)]
        if fitting:
            taken[max(fitting, key=split_target)] += count
    if not taken:
        return None
    return taken.most_common(1)[0][0]


def _list_kernels(code: Sequence[tuple[Module, int]]) -> str:
    """Returns a phrase such as ' in the kernels a, b', or '' if no kernel's name is known."""
    all_names: list[str] = []
    for module, _ in code:
        all_names += module.kernels or ()
    names = list(dict.fromkeys(all_names))
    if not names:
        return ""
    noun = "kernel" if len(names) == 1 else "kernels"
    return f" in the {noun} {some(names, 4)}"


def _list_targets(code: Sequence[tuple[Module, int]]) -> str:
    """Returns a phrase for what the modules are built for, such as 'sm_70, 80 and PTX for 80'."""
    sass = count_targets(tuple(code), "sass")
    ptx = count_targets(tuple(code), "ptx")
    phrases = []
    if sass:
        phrases.append(f"sm_{', '.join(sass)}")
    if ptx:
        phrases.append(f"PTX for {', '.join(ptx)}")
    return " and ".join(phrases)
