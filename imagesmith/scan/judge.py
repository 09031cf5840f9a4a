"""Judges a whole target for one arch: which files count, and what they add up to. Pure."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from posixpath import basename

from imagesmith._util.text import some
from imagesmith.compat.archs import is_tegra
from imagesmith.compat.forward import driver_in_effect
from imagesmith.compat.tables import scan_rows
from imagesmith.compat.toolkits import required_floor
from imagesmith.model.driver_floor import DriverFloor
from imagesmith.model.finding import NO_ACTION, Finding
from imagesmith.model.packages import PACKAGE_WAIVER
from imagesmith.model.verdict import Role, ScanVerdict
from imagesmith.model.versions import at_least, numbers
from imagesmith.scan import variants
from imagesmith.scan.driver_floor import compat_driver_of, floor_of_file
from imagesmith.scan.hygiene import hygiene
from imagesmith.scan.installation import Fault, installation_faults
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.judge_file import WORST_FIRST, Assessment, assess
from imagesmith.scan.loading import Loader
from imagesmith.scan.names import is_nvidia
from imagesmith.scan.roles import Excuse, excuses

_REMEDIES = {
    "arch-not-built": "Use a release that has code for sm_{arch}, or rebuild it for that.",
    "ptx-jit": "Use a release that has machine code for sm_{arch}, or rebuild it for that.",
    "runtime-ptx": f"{NO_ACTION}: it does so on every GPU.",
    "driver-too-old": "Upgrade the driver, or use a build from an older CUDA.",
    "new-format": "Pass --driver to judge it for yours, or rebuild it without --concat.",
    "partial-code": "If those kernels are used on sm_{arch}, rebuild them for it.",
    "unreadable": "Replace it with an intact copy, or test it on a GPU.",
}


@dataclass(frozen=True)
class Judged:
    file: File
    role: Role
    assessment: Assessment  # of its code
    excuse: Excuse | None
    faults: Sequence[Finding]  # that keep it from loading

    @property
    def verdict(self) -> ScanVerdict:
        return "unsupported" if self.faults else self.assessment.verdict

    @property
    def note(self) -> str:
        return self.excuse.why if self.excuse else ""


@dataclass(frozen=True)
class ArchReport:
    arch: int
    verdict: ScanVerdict
    required: ScanVerdict  # of the required files alone
    files: tuple[Judged, ...]
    blockers: tuple[Finding, ...]
    warnings: tuple[Finding, ...]
    floors: tuple[DriverFloor, ...]
    at_fault: tuple[str, ...]  # the packages behind the blockers, NVIDIA's last


def worst(verdicts: Iterable[ScanVerdict]) -> ScanVerdict:
    return min(verdicts, key=WORST_FIRST.index, default="no-gpu-code")


class ScanJudge:
    """Judges one target on any number of archs."""

    def __init__(
        self,
        inventory: Inventory,
        extensions: Sequence[str] = (),
        waived: Collection[str] = (),
        only: Collection[str] = (),
        borrows: bool = False,
        suggests_waivers: bool = True,
    ) -> None:
        """With `only`, the other frameworks may be built for the CPU.

        One that `borrows` may take libraries from its host.
        """
        self._only, self._borrows = only, borrows
        self._suggests_waivers = suggests_waivers
        self._inventory, self._waived = inventory, waived
        self._declared = [inventory.declared(name) for name in extensions]
        self._loader = Loader(inventory)
        self.compat_driver = compat_driver_of(inventory)
        self._files = [f for f in inventory.files if f.is_for_gpu or self._is_listed(f)]

    @cached_property
    def warnings(self) -> list[Finding]:
        """Those that hold on every arch."""
        if not (self._inventory.is_environment and self._inventory.packages):
            return hygiene(self._inventory)
        from imagesmith.scan.requirements import unmet_requirements  # slow to import

        unmet = unmet_requirements(self._inventory)
        conflicts = [finding for package, finding in unmet if package not in self._waived]
        return [*conflicts, *hygiene(self._inventory)]

    def on(self, arch: int, driver: str | None = None) -> ArchReport:
        driver = driver_in_effect(self.compat_driver, driver, [arch])
        files = self._judged(arch, driver)
        counting = [judged for judged in files if not judged.excuse]
        faults = self._package_faults(files)
        floors = self._floors(counting, arch)

        def is_fault(judged: Judged) -> bool:
            verdict = judged.assessment.verdict
            is_unknown = verdict == "unknown" and judged.role == "required"
            return is_unknown or verdict in ("unsupported", "jit-only")

        of_whole = [
            _with_waiver(f.finding, f.package if self._suggests_waivers else "")
            for f in faults
            if f.blocks
        ]
        of_whole += self._against_variables(driver)
        blockers = [*of_whole, *_load_findings(counting, self._suggests_waivers)]
        blockers += _code_findings(list(filter(is_fault, counting)), arch, self._suggests_waivers)
        remarks = [j for j in counting if j.assessment.code and not is_fault(j)]
        remarks += [j for j in files if j.excuse and j.excuse.warns and j.assessment.code]
        warnings = [*_code_findings(remarks, arch), *(f.finding for f in faults if not f.blocks)]
        warnings += self._doubts(counting, arch)

        unread: list[ScanVerdict] = ["unknown"] if self._inventory.tree.escaping else []
        verdicts = [judged.verdict for judged in counting if judged.verdict != "no-gpu-code"]
        has_only_cpu_build = not verdicts and all(f.code == "cpu-only-build" for f in of_whole)
        if of_whole and not has_only_cpu_build:
            verdicts.append("unsupported")
        required = (
            j.verdict for j in counting if j.role == "required" and j.verdict != "no-gpu-code"
        )
        faulty = [judged.file for judged in counting if judged.faults or is_fault(judged)]
        faulty.sort(key=lambda file: (is_nvidia(file.library), not file.framework))
        at_fault = [*(f.package for f in faults if f.blocks), *(file.package for file in faulty)]
        shown = [judged for judged in files if self._is_listed(judged.file)]
        return ArchReport(
            arch,
            worst([*verdicts, *unread]),
            worst([*required, *unread]),
            tuple(shown),
            tuple(blockers),
            tuple(warnings),
            tuple(floors),
            tuple(dict.fromkeys(filter(None, at_fault))),
        )

    def _is_listed(self, file: File) -> bool:
        binary = file.binary
        return bool(binary.modules or binary.extra or binary.problem) or file in self._loader.faults

    def _judged(self, arch: int, driver: str | None) -> list[Judged]:
        inventory = self._inventory
        assessed = {file: assess(file, arch, driver) for file in self._files}

        def merit(file: File) -> tuple[bool, int]:
            return not self._faults_of(file, arch), WORST_FIRST.index(assessed[file].verdict)

        excused = excuses(inventory, self._files, arch, self._declared, self._waived, merit)
        roots = [file for file in inventory.files if file.framework]
        roots += [file for files in self._declared for file in files]
        needed = inventory.with_links([file for file in roots if file not in excused])
        judged = []
        for file, assessment in assessed.items():
            role: Role = "required" if file in needed else "extension"
            role = "optional" if file in excused else role
            faults = self._faults_of(file, arch)
            judged.append(Judged(file, role, assessment, excused.get(file), faults))
        return judged

    def _faults_of(self, file: File, arch: int) -> list[Finding]:
        faults = self._loader.faults.get(file, [])
        # A Jetson may lend its CUDA, and a system library's plugin is loaded only on request.
        is_plugin = not (file.binary.code or file.is_in_package or file.framework)
        if is_tegra(arch) or self._borrows or is_plugin or not self._inventory.is_environment:
            return [fault for fault in faults if fault.code != "library-missing"]
        return faults

    def _package_faults(self, files: Sequence[Judged]) -> list[Fault]:
        faults = list(self._installation)
        for group in variants.variant_groups(judged.file for judged in files):
            faults += variants.unserved(self._inventory, group)
        return [fault for fault in faults if fault.package not in self._waived]

    @cached_property
    def _installation(self) -> list[Fault]:
        faults = []
        for fault in installation_faults(self._inventory):
            is_aside = self._only and fault.package in scan_rows().keys() - set(self._only)
            is_cpu_build = fault.finding.code == "cpu-only-build"
            faults.append(replace(fault, blocks=False) if is_aside and is_cpu_build else fault)
        return faults

    def _doubts(self, counting: Sequence[Judged], arch: int) -> Iterator[Finding]:
        for judged in counting:
            file = judged.file
            yield from (f for f in self._loader.faults.get(file, ()) if f not in judged.faults)
            if file.binary.code and self._inventory.is_environment and not is_tegra(arch):
                yield from self._loader.may_open(file)
        if not self._inventory.is_environment:
            yield from self._fitting_variants(counting, arch)

    def _fitting_variants(self, counting: Sequence[Judged], arch: int) -> Iterator[Finding]:
        native = [judged.file for judged in counting if judged.verdict == "native"]
        for group in variants.variant_groups(self._files):
            for file in (file for file in native if file in group and len(group) > 1):
                message = f"fits sm_{arch}. It is one of {len(group)} variants."
                remedy = "Scan the whole image to learn which one is loaded there."
                yield file.finding("variant", message, remedy)

    def _floors(self, counting: Sequence[Judged], arch: int) -> list[DriverFloor]:
        """The highest of the binaries, and that of the variables. A Jetson's driver has none."""
        if is_tegra(arch):
            return []
        # NVIDIA's libraries are as new as the files that link to them.
        files = (judged.file for judged in counting if not is_nvidia(judged.file.library))
        floors = filter(None, (floor_of_file(file, arch) for file in files))
        highest = max(floors, key=lambda floor: numbers(floor.driver), default=None)
        return list(filter(None, [highest, required_floor(self._inventory.tree.env)]))

    def _against_variables(self, driver: str | None) -> Iterator[Finding]:
        floor = required_floor(self._inventory.tree.env)
        if floor and driver and not at_least(driver, floor.driver):
            yield floor.against(driver)


def _with_waiver(finding: Finding, package: str) -> Finding:
    if not package:
        return finding
    waiver = f"If you do not use it, pass --waive {PACKAGE_WAIVER}{package}."
    return replace(finding, remedy=f"{finding.remedy} {waiver}")


def _waivable(file: File) -> str:
    return "" if file.framework or is_nvidia(file.library) else file.package


def _load_findings(files: Sequence[Judged], may_waive: bool) -> Iterator[Finding]:
    """One for each package and cause."""
    groups: dict[tuple[str, str], list[tuple[File, Finding]]] = {}
    for judged in files:
        for fault in judged.faults:
            groups.setdefault((judged.file.package, fault.remedy), []).append((judged.file, fault))
    for (file, fault), *rest in groups.values():
        message = fault.message + _likewise([other for other, _ in rest])
        yield _with_waiver(replace(fault, message=message), _waivable(file) if may_waive else "")


def _likewise(files: Sequence[File]) -> str:
    return f" Likewise {some(basename(file.path) for file in files)}." if files else ""


def _code_findings(files: Sequence[Judged], arch: int, may_waive: bool = False) -> list[Finding]:
    """One for each package and cause. NVIDIA's libraries come last, and as one package."""
    groups: dict[tuple[str, str, bool], list[Judged]] = {}
    for judged in sorted(files, key=lambda judged: is_nvidia(judged.file.library)):
        package = "nvidia" if is_nvidia(judged.file.library) else judged.file.package
        key = (package, judged.assessment.code, bool(judged.excuse))
        groups.setdefault(key, []).append(judged)
    findings = []
    for (_, code, optional), (first, *rest) in groups.items():
        message = f"{first.assessment.why}."
        message += _likewise([judged.file for judged in rest])
        if optional:
            remedy = f"{NO_ACTION} unless you use it on sm_{arch}: {first.note}."
            finding = first.file.finding("optional-library", message, remedy)
            findings.append(replace(finding, severity="note"))
        else:
            finding = first.file.finding(code, message, _REMEDIES[code].format(arch=arch))
            if code == "runtime-ptx":
                finding = replace(finding, severity="note")
            findings.append(_with_waiver(finding, _waivable(first.file) if may_waive else ""))
    return findings
