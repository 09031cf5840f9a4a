"""Asks the scan what keeps some wheels from running natively on an image's GPUs. Pure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from posixpath import basename

from imagesmith.model.arch import split_target
from imagesmith.model.packages import jit_waived_packages, waived_packages
from imagesmith.model.versions import at_least, numbers
from imagesmith.resolve.wheel_code.facts import Facts
from imagesmith.scan.binary import Binary
from imagesmith.scan.driver_floor import floor_of_nvrtc, linked_cuda_majors
from imagesmith.scan.file_findings import Judged
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.judge import ArchReport, ScanJudge
from imagesmith.scan.judge_file import assess
from imagesmith.scan.listing import VERSION_FILE, Listing, Node
from imagesmith.scan.names import is_nvidia, library_name
from imagesmith.scan.tree import Tree
from imagesmith.scan.unused_code import unusable_packages


@dataclass(frozen=True)
class ImageSetting:
    """All that the scan must know of an image, apart from its wheels."""

    drivers: Mapping[int, str | None]  # for each of the image's archs
    platform: str
    python: str  # such as 3.12
    frameworks: Sequence[tuple[str, str]] = ()  # each with its version
    cuda: str = ""
    named: Sequence[str] = ()  # the packages that the user asks for by name
    waivers: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    is_conda: bool = False  # the facts are of conda packages, with their paths in the image

    @property
    def gpus(self) -> str:
        """Names the image's archs for a message."""
        return " and ".join(f"sm_{arch}" for arch in self.drivers)


@dataclass(frozen=True)
class CodeFault:
    """Why a package does not run natively on one arch."""

    package: str
    name_in_scan: str  # for a waiver; in conda's package, that of its Python distribution
    arch: int
    code: str  # of the scan's finding
    file_name: str
    why: str  # what the scan says of that file
    is_fatal: bool  # or else the driver can compile the package's PTX
    is_waived: bool  # the matrix accepts that JIT
    is_too_old: bool  # all of the file's machine code is for older archs
    is_in_framework: bool
    cause: str  # the package that must change: `package`, or the NVRTC that it compiles with


@dataclass(frozen=True)
class ImageCode:
    """The GPU code of an image's wheels, as the scan judges it."""

    setting: ImageSetting
    wheels: Mapping[str, Facts]  # by package

    @cached_property
    def faults(self) -> list[CodeFault]:
        """Lists the gravest fault of each package on each arch. NVIDIA's libraries come last."""
        gravest: dict[tuple[str, int], CodeFault] = {}
        for report in self._reports:
            for judged in self._files_at_fault(report):
                fault = self._fault_of(judged, report.arch)
                gravest.setdefault((fault.package, fault.arch), fault)
        return sorted(gravest.values(), key=lambda fault: self._is_nvidias(fault.package))

    def uses_gpu(self, package: str) -> bool:
        """Returns True if a file of the package that is for the GPU counts in the verdict."""
        for_gpu = [file for file in self._counting_files if file.is_for_gpu]
        return package in map(self._package_of, for_gpu)

    @cached_property
    def undefined_functions(self) -> int:
        """Counts the files that need functions which the image's NVIDIA libraries lack."""
        count = 0
        for judged in self._reports[0].files:
            if not judged.skip_reason:
                count += sum(fault.code == "abi-mismatch" for fault in judged.faults)
        return count

    @property
    def missing_libraries(self) -> list[tuple[str, int | None]]:
        """Lists the absent libraries that counting files need, each with its package's CUDA."""
        missing: list[tuple[str, int | None]] = []
        for report in self._reports:
            for judged in report.files:
                if not judged.skip_reason:
                    missing += self._missing_for(judged)
        return list(dict.fromkeys(missing))

    @property
    def driver_floors(self) -> dict[int, str]:
        """Returns the oldest driver that runs the wheels, for each arch on which they show that."""
        floors = {}
        for report in self._reports:
            drivers = [floor.driver for floor in report.floors]
            if drivers:
                floors[report.arch] = max(drivers, key=numbers)
        return floors

    @cached_property
    def _inventory(self) -> Inventory:
        """Lays all the wheels into one site-packages folder, as a build would."""
        setting = self.setting
        folder = "" if setting.is_conda else f"opt/venv/lib/python{setting.python}/site-packages/"
        tree = Tree("image", env=setting.env, platform=setting.platform, is_planned=True)
        for facts in (_stand_in_frameworks(setting), *self.wheels.values()):
            tree.apply(Listing({folder + path: node for path, node in facts.items()}))
        return Inventory(tree)

    def _package_of(self, file: File) -> str:
        """Names the wheel or the conda package that holds a file."""
        if not self.setting.is_conda:
            return file.package
        return [name for name, facts in self.wheels.items() if file.path in facts][-1]

    @cached_property
    def _reports(self) -> list[ArchReport]:
        """Returns the scan's report on each arch. A waiver of the JIT is applied later."""
        setting = self.setting
        judge = ScanJudge(self._inventory, setting.named, waived_packages(setting.waivers))
        return [judge.on(arch, driver) for arch, driver in setting.drivers.items()]

    @cached_property
    def _counting_files(self) -> set[File]:
        """Returns the files that count in the verdict for any of the archs."""
        files: set[File] = set()
        for report in self._reports:
            files.update(judged.file for judged in report.files if not judged.skip_reason)
        return files

    def _files_at_fault(self, report: ArchReport) -> Iterator[Judged]:
        """Yields the files whose code blocks the verdict, those that cannot run at all first."""
        must_work = {judged.file for judged in report.files if not judged.skip_reason}
        for unusable in unusable_packages(self._inventory, report.files, report.arch):
            if unusable.finding in report.blockers:
                must_work.update(f for f in unusable.files if f.path == unusable.finding.file)
        for verdict in ("unsupported", "jit-only"):
            for judged in report.files:
                if judged.file in must_work and judged.assessment.verdict == verdict:
                    yield judged

    def _missing_for(self, judged: Judged) -> Iterator[tuple[str, int | None]]:
        """Yields each absent library of one file, with the major CUDA of the file's package."""
        majors = linked_cuda_majors(self._inventory.files_of(judged.file))
        cuda = majors.pop() if len(majors) == 1 else None
        for fault in judged.faults:
            if fault.code == "library-missing":
                yield library_name(fault.missing[0]), cuda

    def _fault_of(self, judged: Judged, arch: int) -> CodeFault:
        """Describes what is wrong with one file's code."""
        file, assessment = judged.file, judged.assessment
        is_fatal = assessment.verdict == "unsupported"
        may_use_jit = jit_waived_packages(self.setting.waivers)
        is_waived = not is_fatal and (file.package in may_use_jit or file.framework in may_use_jit)
        return CodeFault(
            package=self._package_of(file),
            name_in_scan=file.package,
            arch=arch,
            code=assessment.code,
            file_name=basename(file.path),
            why=assessment.why,
            is_fatal=is_fatal,
            is_waived=is_waived,
            is_too_old=_predates(file, arch),
            is_in_framework=bool(file.framework),
            cause=self._too_new_nvrtc(file, arch) or self._package_of(file),
        )

    def _too_new_nvrtc(self, file: File, arch: int) -> str | None:
        """Names the package of a file's NVRTC, if only its PTX is too new for the driver."""
        driver = self.setting.drivers[arch]
        floor = floor_of_nvrtc(self._inventory, file)
        if not (floor and driver) or at_least(driver, floor.driver):
            return None
        if assess(file, arch, driver).verdict == "unsupported":
            return None
        for name in file.binary.needs or ():
            if name.startswith("libnvrtc"):
                return self._package_of(self._inventory.providers(name, file)[0])
        return None

    def _is_nvidias(self, package: str) -> bool:
        """Returns True if all the GPU code of a package is in libraries of NVIDIA's."""
        files = [file for file in self._inventory.files if file.package == package]
        return all(is_nvidia(file.library) for file in files if file.binary.code)


def _predates(file: File, arch: int) -> bool:
    """Returns True if a file lacks code for the arch, and its machine code is all older."""
    if assess(file, arch, None).verdict not in ("unsupported", "jit-only"):
        return False
    targets = [entry.target for entry in file.binary.entries if entry.kind == "sass"]
    return all(split_target(target)[0] < arch for target in targets)


def _stand_in_frameworks(setting: ImageSetting) -> Facts:
    """Returns the few files by which the scan knows a framework, its release and torch's CUDA.

    The tables say which GPUs a framework's own wheels serve, so those are not downloaded.
    """
    files = {}
    for name, version in setting.frameworks:
        files[f"{name}/lib/lib{name}.so"] = Node("file", binary=Binary("elf", 0))
        files[f"{name}-{version}.dist-info/METADATA"] = Node("file", lines=(f"Version: {version}",))
        if name == "torch":
            files[VERSION_FILE] = Node("file", lines=(f"cuda = '{setting.cuda}'",))
    return files
