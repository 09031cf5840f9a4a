"""Weighs what the scan of an image found. Pure."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from imagesmith.compat.forward import driver_in_effect, meets_floor
from imagesmith.compat.tables import scan_rows
from imagesmith.compat.toolkits import paired_driver
from imagesmith.model.driver_floor import DriverFloor
from imagesmith.model.finding import Finding
from imagesmith.model.packages import UNUSABLE, waived_packages
from imagesmith.model.record import Record
from imagesmith.model.scan_summary import FaultIfLoaded, ScanSummary
from imagesmith.model.verdict import Question, Verdict, Violation, violation
from imagesmith.model.versions import major

# A blocker with any other code fails the image.
_CODES_THAT_DO_NOT_FAIL = ("ptx-jit", "unreadable")


@dataclass(frozen=True)
class _Program:
    """One of the user's programs that ran, with the binaries that it loaded."""

    name: str
    paths: set[str]
    had_gpu: bool


def failing_blockers(scan: ScanSummary) -> list[Finding]:
    """Returns the findings of the scan that make the verdict `failed`."""
    return [finding for finding in scan.blockers if finding.code not in _CODES_THAT_DO_NOT_FAIL]


def judge_scan(
    scan: ScanSummary, question: Question, frameworks: Sequence[str]
) -> Iterator[Violation]:
    """Gives each finding of the scan its effect on the verdict.

    Missing code bars any image. Code that cannot be read bars an image only if no GPU has run it.
    """
    if_unreadable: Verdict | None = None if question.gpu_uuid else "error"
    for finding in scan.blockers:
        if finding.code not in _CODES_THAT_DO_NOT_FAIL:
            yield Violation("failed", finding)
        elif finding.code == "ptx-jit":
            yield Violation("jit-only", finding)
        else:
            yield Violation(if_unreadable, finding)
    if not scan.blockers and not _saw_all_framework_code(scan, question, frameworks):
        message = "The scan could not find or read all of the framework's GPU code."
        remedy = "Run `imagesmith scan` on the image to see what it holds."
        yield violation(if_unreadable, "unreadable", message, remedy)
    for finding in scan.warnings:
        if finding.code not in (UNUSABLE, "jit-waived"):  # see `judge_unused_code`, `judge_waivers`
            yield Violation(None, finding)


def judge_unused_code(scan: ScanSummary, record: Record) -> Iterator[Violation]:
    """Judges the code that does not fit the GPU, and that the scan took to be unused.

    Such code bars the image if a program has loaded it. A package that cannot use the GPU, and that
    no program has loaded, gets a warning.
    """
    reported: list[str] = []
    programs = _programs(record)
    for fault in scan.if_loaded:
        for program in programs:
            loaded = program.paths.intersection(fault.files)
            if not loaded or fault.finding.file in reported or _may_take_variant(program, fault):
                continue
            reported += fault.files
            message = f"{fault.finding.message} {program.name} loaded {min(loaded)}."
            finding = replace(fault.finding, message=message)
            if fault.verdict == "jit-only":
                yield Violation("jit-only", replace(finding, code="ptx-jit"))
            else:
                yield Violation("failed", finding)
    for finding in scan.warnings:
        if finding.code == UNUSABLE and finding.file not in reported:
            yield Violation(None, finding)


def _may_take_variant(program: _Program, fault: FaultIfLoaded) -> bool:
    """Returns True if a program has also loaded a variant that fits, or had no GPU to choose by."""
    if not fault.unless:
        return False
    return not program.had_gpu or not program.paths.isdisjoint(fault.unless)


def _programs(record: Record) -> list[_Program]:
    """Returns the image's own command and each workload, with the binaries that each loaded."""
    root = f"{record.prefix or ''}/"

    def program(name: str, paths: Sequence[str], had_gpu: bool) -> _Program:
        """Returns a program with its absolute paths turned into the scan's."""
        return _Program(name, {path.removeprefix(root) for path in paths}, had_gpu)

    programs = []
    start = record.start
    if start and not start.not_tried:
        paths = [*start.command[:1], *start.mapped]
        programs.append(program("The image's command", paths, start.on_gpu))
    for run in record.workloads:
        paths = run.loaded + run.mapped
        paths += [launches.library for launches in run.launches]
        paths += [refusal.library for refusal in run.refusals]
        programs.append(program(f"The workload {run.name}", paths, had_gpu=True))
    return programs


def _saw_all_framework_code(
    scan: ScanSummary, question: Question, frameworks: Sequence[str]
) -> bool:
    """Returns True if the required files are native, or have no GPU code and are not meant to."""
    if scan.required != "no-gpu-code":
        return scan.required == "native"
    scanned = set(frameworks) - set(waived_packages(question.policy.waive))
    return all(scan_rows().get(name, {}).get("may_lack_code") for name in scanned)


def judge_driver_floors(
    scan: ScanSummary, record: Record, question: Question
) -> Iterator[Violation]:
    """Compares the drivers that the image needs with --driver, and with the driver that ran."""
    arch, policy = question.arch, question.policy
    data_centre = [arch] if policy.data_centre else []
    requested = driver_in_effect(scan.compat_driver, policy.driver, [arch], data_centre)
    gpu = record.seen_gpu
    for floor in scan.floors:
        if requested and not meets_floor(floor, requested, arch, policy.data_centre):
            yield Violation("failed", floor.against(requested))
        elif gpu and _needs_newer_driver(floor, gpu.driver_cuda):
            message = f"{floor.why}; this driver goes up to {gpu.driver_cuda}."
            remedy = "Certify it on a newer driver, or use a build from an older CUDA."
            yield violation("error", "driver-too-old", message, remedy)


def _needs_newer_driver(floor: DriverFloor, driver_cuda: str) -> bool:
    """Returns True if a binary needs a newer driver than the one that goes up to `driver_cuda`.

    Machine code needs only the same major version of CUDA. PTX needs the minor version too.
    """
    if not floor.cuda:
        return False
    if major(floor.cuda) > major(driver_cuda):
        return True
    driver = paired_driver(driver_cuda)
    return driver is not None and major(floor.driver) > major(driver)
