"""Whether one binary has code for one arch. Pure."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from imagesmith.compat import toolkits
from imagesmith.compat.archs import ptx_runs_on, sass_runs_on
from imagesmith.compat.tables import table
from imagesmith.model.arch import split_target
from imagesmith.model.verdict import ScanVerdict
from imagesmith.model.versions import at_least
from imagesmith.scan.binary import Modules, count_targets
from imagesmith.scan.fatbin import Entry
from imagesmith.scan.inventory import File, is_nvidia, matches

WORST_FIRST: tuple[ScanVerdict, ...] = (
    "unsupported",
    "jit-only",
    "unknown",
    "no-gpu-code",
    "native",
)

# How much code an arch must have, as a share of what the best-served arch has.
ENOUGH, ENOUGH_IF_SPLIT = 0.5, 0.02


@dataclass(frozen=True)
class Assessment:
    verdict: ScanVerdict
    via: str | None = None  # the target whose code does most of the work
    code: str = ""  # of the finding, if there is something to say
    why: str = ""


def assess(file: File, arch: int, driver: str | None) -> Assessment:
    binary, code = file.binary, file.binary.code
    if binary.problem:
        return Assessment("unknown", None, "unreadable", f"cannot be judged: {binary.problem}")
    if not code:
        return Assessment("no-gpu-code")
    best, best_count = _best_served(code)
    if not best_count:
        why = "has only LTO code, which becomes machine code if a program links it at run time"
        return Assessment("unknown", None, "unreadable", why)

    def is_native(entry: Entry) -> bool:
        return entry.kind == "sass" and sass_runs_on(entry.target, arch)

    def compiles(entry: Entry) -> bool:
        return entry.kind == "ptx" and ptx_runs_on(entry.target, arch)

    def loads(entry: Entry) -> bool:
        return compiles(entry) and (not driver or toolkits.compiles_ptx(driver, entry.version))

    is_split = matches(file.library, table("scan")["split_by_arch"])
    enough = best_count * (ENOUGH_IF_SPLIT if is_split else ENOUGH)
    native = _served(code, is_native)
    if native >= enough:
        via = _main_target(code, is_native)
        return _against_driver(file, arch, driver, _with_gaps(file, arch, via, is_split))

    has = f"has no machine code for sm_{arch} (it has {_summary(code)})"
    if native:
        has = (
            f"has far less code for sm_{arch} ({native} fatbins) than for sm_{best} ({best_count})"
        )
    if _served(code, lambda entry: is_native(entry) or loads(entry)) >= enough:
        found = Assessment(
            "jit-only",
            _main_target(code, loads),
            "ptx-jit",
            f"{has}, so the driver must compile its PTX",
        )
        return _against_driver(file, arch, driver, found)
    if _served(code, lambda entry: is_native(entry) or compiles(entry)) >= enough:
        why = f"{has}, and its PTX is too new for driver {driver}"
        return Assessment("unsupported", None, "driver-too-old", why)
    return Assessment("unsupported", None, "arch-not-built", has)


def _served(code: Modules, fits: Callable[[Entry], bool]) -> int:
    return sum(count for module, count in code if any(map(fits, module)))


def _best_served(code: Modules) -> tuple[int, int]:
    """The arch that the most fatbins are built for, and how many those are."""
    counts: Counter[int] = Counter()
    for module, count in code:
        # PTX counts only where it stands alone: beside machine code, it is for future GPUs.
        kind = "sass" if any(entry.kind == "sass" for entry in module) else "ptx"
        for arch in sorted({split_target(e.target)[0] for e in module if e.kind == kind}):
            counts[arch] += count
    return counts.most_common(1)[0] if counts else (0, 0)


def _main_target(code: Modules, fits: Callable[[Entry], bool]) -> str | None:
    """In each fatbin the driver takes the newest that fits. This is the one that it takes most."""
    taken: Counter[str] = Counter()
    for module, count in code:
        if fitting := [entry.target for entry in module if fits(entry)]:
            taken[max(fitting, key=split_target)] += count
    return taken.most_common(1)[0][0] if taken else None


def _with_gaps(file: File, arch: int, via: str | None, is_split: str | None) -> Assessment:
    """Native on the whole. A fatbin for older GPUs alone may still be one that this GPU needs."""
    gaps = sum(
        count
        for module, count in file.binary.modules
        if not any(e.kind == "sass" and sass_runs_on(e.target, arch) for e in module)
        and any(e.kind != "lto" and e.target.isdecimal() for e in module)
        and all(split_target(e.target)[0] <= arch for e in module)
    )
    if not gaps or is_split or is_nvidia(file.library):
        return Assessment("native", via)
    total = sum(count for _, count in file.binary.modules)
    why = f"has no machine code for sm_{arch} in {gaps} of its {total} fatbins"
    return Assessment("native", via, "partial-code", why)


def _against_driver(file: File, arch: int, driver: str | None, fitting: Assessment) -> Assessment:
    """The toolkit shows in the runtime that a file needs, or in the format of its code."""
    names = " ".join([file.binary.soname or "", *(file.binary.needs or ())])
    runtime = re.search(r"libcudart(?:-\w+)?\.so\.(\d+)(\.\d+)?", names)
    cuda = runtime[1] + (runtime[2] or ".0") if runtime else "9.2"
    entries = (entry for module, _ in file.binary.code for entry in module if entry.kind == "sass")
    if any(e.version == "1.8" and split_target(e.target)[0] < 100 for e in entries):
        cuda = max(cuda, "13.0", key=float)
    floor = toolkits.driver_floor(cuda, arch)
    if any(entry.grouped for module, _ in file.binary.code for entry in module):
        floor = table("scan")["concat_driver"]
        if not driver:
            why = f"is built with nvcc --concat, which takes a driver of about {floor} or later"
            return replace(fitting, code=fitting.code or "new-format", why=fitting.why or why)
    if not driver or not floor or at_least(driver, floor):
        return fitting
    why = f"needs driver {floor} or later on sm_{arch}, not {driver}"
    return Assessment("unsupported", None, "driver-too-old", why)


def _summary(code: Modules) -> str:
    sass, ptx = count_targets(code, "sass"), count_targets(code, "ptx")
    parts = [f"sm_{', '.join(sass)}"] if sass else []
    return " and ".join([*parts, *([f"PTX for {', '.join(ptx)}"] if ptx else [])])
