"""Judges a whole target for one arch: which files count, and what they add up to. Pure."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from imagesmith.compat.archs import is_tegra
from imagesmith.compat.forward import driver_in_effect, meets_floor
from imagesmith.compat.tables import scan_rows
from imagesmith.compat.toolkits import driver_predates, first_driver
from imagesmith.model.driver_floor import THE_DRIVER, DriverFloor
from imagesmith.model.finding import Finding
from imagesmith.model.packages import package_name
from imagesmith.model.verdict import Role, ScanVerdict
from imagesmith.model.versions import at_least, numbers
from imagesmith.scan import driver_floor, unused_code, variant_choice
from imagesmith.scan.file_findings import Judged, code_findings, load_findings, with_waiver
from imagesmith.scan.hygiene import hygiene
from imagesmith.scan.installation import Fault, installation_faults
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.judge_file import WORST_FIRST, Assessment, assess
from imagesmith.scan.loading import Loader
from imagesmith.scan.names import is_nvidia
from imagesmith.scan.roles import Roles
from imagesmith.scan.symbols import framework_behind
from imagesmith.scan.unused_code import LatentFault
from imagesmith.scan.variant_choice import Fit


@dataclass(frozen=True)
class ArchReport:
    """The scan's verdict on a target for one arch, with the files and findings behind it."""

    arch: int
    verdict: ScanVerdict
    required: ScanVerdict  # of the required files alone
    files: tuple[Judged, ...]
    blockers: tuple[Finding, ...]
    warnings: tuple[Finding, ...]
    floors: tuple[DriverFloor, ...]
    at_fault: tuple[str, ...]  # the packages behind the blockers, NVIDIA's last
    latent_faults: tuple[LatentFault, ...]  # these count if a program is seen to load their files
    unused_modules: tuple[str, ...]  # Python packages that are for another CUDA, torch or GPU
    jit_files: tuple[File, ...]  # the counting files that a waiver lets use the driver's JIT


def worst(verdicts: Iterable[ScanVerdict]) -> ScanVerdict:
    """Returns the worst of the verdicts, or `no-gpu-code` if there are none."""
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
        jit_waived: Collection[str] = (),
    ) -> None:
        """Prepares to judge a target.

        `extensions` names packages or files that are required, and `waived` packages that do not
        count. If `only` names frameworks, the other frameworks may be built for the CPU. A target
        that `borrows` may take libraries from its host. With `suggests_waivers`, the remedy of a
        blocker tells how to waive its package. The `jit_waived` packages may need the JIT.
        """
        self._inventory = inventory
        self._extensions = [inventory.declared(name) for name in extensions]
        self._waived = waived
        self._jit_waived = jit_waived
        self._only = only
        self._borrows = borrows
        self._suggests_waivers = suggests_waivers
        self._loader = Loader(inventory)
        self.compat_driver = driver_floor.compat_driver_of(inventory)
        self._nvrtc_floors: dict[File, DriverFloor] = {}
        for file in inventory.files:
            if floor := driver_floor.floor_of_nvrtc(inventory, file):
                self._nvrtc_floors[file] = floor
        self._files = list(filter(self._is_judged, inventory.files))
        self._roles = Roles(inventory, self._files, self._extensions, waived)

    @cached_property
    def warnings(self) -> list[Finding]:
        """Returns the warnings that hold on every arch."""
        conflicts = []
        if self._inventory.is_environment and self._inventory.packages:
            from imagesmith.scan.requirements import unmet_requirements  # slow to import

            for finding in unmet_requirements(self._inventory):
                if finding.package not in self._waived:
                    conflicts.append(finding)
        return conflicts + hygiene(self._inventory)

    def on(self, arch: int, driver: str | None = None, is_data_centre: bool = False) -> ArchReport:
        """Judges the target for one arch, and for one driver if that is given.

        `is_data_centre` says that the GPU is named as a data-centre model, such as a T4.
        """
        if too_old := driver_predates(arch, driver):
            return _with_driver_at_fault(self.on(arch), too_old)
        inventory = self._inventory
        data_centre = [arch] if is_data_centre else []
        driver = driver_in_effect(self.compat_driver, driver, [arch], data_centre)
        files = self._judge_files(arch, driver)
        counting = [judged for judged in files if not judged.skip_reason]
        required = [judged for judged in counting if judged.role == "required"]
        faults = self._package_faults()
        blocking_faults = [fault for fault in faults if fault.blocks]
        unusable = list(unused_code.unusable_packages(inventory, files, arch))
        named_unusable = [fault for fault in unusable if self._is_declared(fault.files)]

        target_blockers = [fault.finding for fault in named_unusable]
        target_blockers += self._fault_findings(blocking_faults)
        target_blockers += self._refusal_by_variables(arch, driver, is_data_centre)
        bad_code = [judged for judged in counting if judged.has_blocking_code]
        blockers = list(target_blockers)
        blockers += load_findings(counting, self._suggests_waivers)
        blockers += code_findings(bad_code, arch, self._suggests_waivers)

        latent_faults = [fault for fault in unusable if fault not in named_unusable]
        warnings = [fault.finding for fault in latent_faults]
        flawed = _files_to_warn_of(files, unusable)
        warnings += code_findings(flawed, arch, suggests_waivers=False)
        warnings += [fault.finding for fault in faults if not fault.blocks]
        warnings += self._loading_warnings(counting, arch)
        if not inventory.is_environment:
            warnings += self._fitting_variants(counting, arch)
        latent_faults += unused_code.faults_if_loaded(files, arch)

        at_fault = [fault.files[0].package for fault in named_unusable]
        at_fault += _packages_at_fault(blocking_faults, counting)
        return ArchReport(
            arch=arch,
            verdict=self._overall_verdict(counting, target_blockers),
            required=self._overall_verdict(required, []),
            files=tuple(judged for judged in files if self._is_shown(judged.file)),
            blockers=tuple(blockers),
            warnings=tuple(warnings),
            floors=tuple(self._driver_floors(counting, arch)),
            at_fault=tuple(dict.fromkeys(at_fault)),
            latent_faults=tuple(latent_faults),
            unused_modules=tuple(unused_code.unused_modules(inventory, files)),
            jit_files=tuple(judged.file for judged in counting if judged.may_use_jit),
        )

    def _is_judged(self, file: File) -> bool:
        """Returns True if a file uses the GPU, extends a framework, or is listed in a report."""
        is_extension = not file.framework and framework_behind(file.binary.needs or ())
        return file.is_for_gpu or bool(is_extension) or self._is_shown(file)

    def _is_shown(self, file: File) -> bool:
        """Returns True if a report lists the file: it has or makes GPU code, or has a fault."""
        binary = file.binary
        if binary.modules or binary.extra or binary.problem:
            return True
        return file in self._loader.faults or file in self._nvrtc_floors

    def _is_declared(self, files: Sequence[File]) -> bool:
        """Returns True if the user or the image names any of the files, or their package."""
        return any(not set(files).isdisjoint(extension) for extension in self._extensions)

    def _may_use_jit(self, file: File) -> bool:
        """Returns True if a waiver lets the file's package or framework use the driver's JIT."""
        return package_name(file.package) in self._jit_waived or file.framework in self._jit_waived

    def _overall_verdict(
        self, files: Sequence[Judged], target_blockers: Sequence[Finding]
    ) -> ScanVerdict:
        """Returns the worst verdict of the files, or `unsupported` if the whole target is blocked.

        A target that only has a CPU build, and no GPU code at all, is `no-gpu-code`.
        """
        verdicts: list[ScanVerdict] = [
            judged.verdict for judged in files if judged.verdict != "no-gpu-code"
        ]
        only_cpu_builds = all(finding.code == "cpu-only-build" for finding in target_blockers)
        if target_blockers and (verdicts or not only_cpu_builds):
            verdicts.append("unsupported")
        if self._inventory.tree.escaping:  # some files were not read
            verdicts.append("unknown")
        return worst(verdicts)

    def _judge_files(self, arch: int, driver: str | None) -> list[Judged]:
        """Assesses each GPU file's code, and decides whether the file is required or optional."""
        inventory = self._inventory
        assessments = {file: self._assess(file, arch, driver) for file in self._files}

        def fitness(file: File) -> Fit:
            """Returns a sort key that is highest for a file that loads and has native code."""
            verdict = assessments[file].verdict
            has_no_gap = verdict in ("native", "no-gpu-code")
            return Fit(not self._load_faults(file, arch), WORST_FIRST.index(verdict), has_no_gap)

        skipped = self._roles.skipped_on(arch, fitness)
        roots = [file for file in inventory.files if file.framework]
        for extension_files in self._extensions:
            roots += extension_files
        required = inventory.with_links([file for file in roots if file not in skipped])

        judged_files = []
        for file, assessment in assessments.items():
            role: Role = "extension"
            if file in skipped:
                role = "optional"
            elif file in required:
                role = "required"
            faults = self._load_faults(file, arch)
            may_use_jit = self._may_use_jit(file)
            judged = Judged(file, role, assessment, skipped.get(file), faults, may_use_jit)
            judged_files.append(judged)
        return judged_files

    def _assess(self, file: File, arch: int, driver: str | None) -> Assessment:
        """Assesses the GPU code that a file holds, and the PTX that the file makes at run time."""
        assessment = assess(file, arch, driver)
        floor = self._nvrtc_floors.get(file)
        if floor is None or is_tegra(arch) or assessment.verdict == "unsupported":
            return assessment
        why = f"makes PTX with NVRTC {floor.cuda}, which needs driver {floor.driver} or later"
        if driver and not at_least(driver, floor.driver):
            return Assessment("unsupported", None, "driver-too-old", f"{why}, not {driver}")
        if assessment.code:
            return assessment
        return replace(assessment, code="runtime-ptx", why=why)

    def _load_faults(self, file: File, arch: int) -> list[Finding]:
        """Returns the findings that surely keep a file from loading.

        A missing library is left out if something else may supply it, or if nothing may need it:
        a Jetson may lend its CUDA, and a system library's plugin is loaded only on request.
        """
        faults = self._loader.faults.get(file, [])
        is_plugin = not (file.binary.code or file.is_in_package or file.framework)
        if is_tegra(arch) or self._borrows or is_plugin or not self._inventory.is_environment:
            return [fault for fault in faults if not fault.missing]
        return faults

    def _package_faults(self) -> list[Fault]:
        """Returns the faults of whole packages that are not waived. They hold on every arch."""
        faults = list(self._installation_faults)
        for group in self._roles.variant_groups:
            faults += variant_choice.missing_variant(self._inventory, group)
        return [fault for fault in faults if fault.package not in self._waived]

    @cached_property
    def _installation_faults(self) -> list[Fault]:
        """Returns the faults in how packages are installed.

        A CPU build of a framework that `only` leaves out does not block.
        """
        frameworks_left_out: set[str] = set()
        if self._only:
            frameworks_left_out = scan_rows().keys() - set(self._only)
        faults = []
        for fault in installation_faults(self._inventory):
            if fault.finding.code == "cpu-only-build" and fault.package in frameworks_left_out:
                faults.append(replace(fault, blocks=False))
            else:
                faults.append(fault)
        return faults

    def _fault_findings(self, faults: Sequence[Fault]) -> list[Finding]:
        """Returns the blockers that come from the faults of whole packages."""
        blockers = []
        for fault in faults:
            if self._suggests_waivers and fault.package:
                blockers.append(with_waiver(fault.finding, fault.package))
            else:
                blockers.append(fault.finding)
        return blockers

    def _refusal_by_variables(
        self, arch: int, driver: str | None, is_data_centre: bool
    ) -> Iterator[Finding]:
        """Yields a blocker if NVIDIA_REQUIRE_CUDA keeps the image from starting on this driver."""
        floor = driver_floor.floor_of_variables(self._inventory)
        if floor and driver and not meets_floor(floor, driver, arch, is_data_centre):
            yield floor.against(driver)

    def _loading_warnings(self, counting: Sequence[Judged], arch: int) -> Iterator[Finding]:
        """Warns of missing libraries that may, but need not, keep a file from working."""
        for judged in counting:
            file = judged.file
            for fault in self._loader.faults.get(file, ()):
                if fault not in judged.faults:
                    yield fault
            if file.binary.code and self._inventory.is_environment and not is_tegra(arch):
                yield from self._loader.may_open(file)

    def _fitting_variants(self, counting: Sequence[Judged], arch: int) -> Iterator[Finding]:
        """Names the variant that fits the arch, for each library that a package has several of."""
        native_files = {judged.file for judged in counting if judged.verdict == "native"}
        for group in self._roles.variant_groups:
            for file in group:
                if len(group) > 1 and file in native_files:
                    statement = f"fits sm_{arch}. It is one of {len(group)} variants."
                    remedy = "Scan the whole image to learn which one is loaded there."
                    yield file.finding("variant", statement, remedy)

    def _driver_floors(self, counting: Sequence[Judged], arch: int) -> Iterator[DriverFloor]:
        """Yields the highest driver floor of the binaries, and the floor that the variables set.

        Yields nothing for a Jetson, whose driver has no such version.
        """
        if is_tegra(arch):
            return
        file_floors: list[DriverFloor] = []
        for judged in counting:
            if is_nvidia(judged.file.library):  # these are as new as the files that link to them
                continue
            floors = [driver_floor.floor_of_file(judged.file, arch)]
            floors.append(self._nvrtc_floors.get(judged.file))
            if judged.may_use_jit and judged.assessment.verdict == "jit-only":
                floors.append(driver_floor.floor_of_ptx(judged.file))
            file_floors += filter(None, floors)
        if file_floors:
            yield max(file_floors, key=lambda floor: numbers(floor.driver))
        floor_of_variables = driver_floor.floor_of_variables(self._inventory)
        if floor_of_variables:
            yield floor_of_variables


def _with_driver_at_fault(report: ArchReport, too_old: Finding) -> ArchReport:
    """Adds the finding that the driver is older than the GPU to a report made for any driver.

    No package is to blame for that. The remedy names a driver that suits the target's files too.
    """
    if report.verdict == "no-gpu-code":
        return report
    floors = [floor.driver for floor in report.floors]
    floors.append(first_driver(report.arch) or "")
    remedy = f"Use driver {max(floors, key=numbers)} or later."
    finding = replace(too_old, remedy=remedy, subject=THE_DRIVER)
    return replace(report, verdict="unsupported", blockers=(finding, *report.blockers))


def _files_to_warn_of(files: Sequence[Judged], unusable: Sequence[LatentFault]) -> list[Judged]:
    """Returns the files whose code has a flaw that does not block. Optional files come last.

    The files of an `unusable` package are left out, since the package has a finding of its own.
    """
    reported: set[File] = set()
    for fault in unusable:
        reported.update(fault.files)
    counting = []
    optional = []
    for judged in files:
        if not judged.assessment.code or judged.file in reported:
            continue
        if judged.skip_reason is None and not judged.has_blocking_code:
            counting.append(judged)
        elif judged.skip_reason and judged.skip_reason.warns:
            optional.append(judged)
    return counting + optional


def _packages_at_fault(faults: Sequence[Fault], counting: Sequence[Judged]) -> tuple[str, ...]:
    """Names the packages behind the blockers, without repeats.

    Package faults come first, then frameworks, then other packages, and NVIDIA's libraries last.
    """
    files = [judged.file for judged in counting if judged.faults or judged.has_blocking_code]
    files.sort(key=lambda file: (is_nvidia(file.library), not file.framework))
    packages = [fault.package for fault in faults]
    packages += [file.package for file in files]
    return tuple(dict.fromkeys(filter(None, packages)))
