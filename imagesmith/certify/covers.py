"""Says what a verdict rests on, and what it leaves out. Pure."""

from collections.abc import Sequence

from imagesmith.certify.judge_framework import judged_frameworks
from imagesmith.certify.judge_loading import is_unused_module
from imagesmith.certify.judge_start import how_far
from imagesmith.compat import plugins
from imagesmith.model.packages import waived_packages
from imagesmith.model.record import Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import PASSED_STATUSES, CheckResult, Covers, LeftOut, Question


def covers_of(
    record: Record, scan: ScanSummary, question: Question, checks: Sequence[CheckResult]
) -> Covers:
    """Sorts the image's packages by their evidence: tested, loaded, only scanned, or left out."""
    waived = waived_packages(question.policy.waive)
    frameworks = judged_frameworks(record, question)
    tested = _tested_names([*frameworks, *record.libraries], checks)
    imported = _imported_packages(record, scan)
    started_frameworks = {name for name in frameworks if record.versions(name)}

    # A tested library goes by its plugin's name, so its packages are not listed a second time.
    covered = set(tested)
    for package in imported | {file.package for file in scan.files}:
        if any(plugins.is_among(name, [package]) for name in tested):
            covered.add(package)

    loaded = (started_frameworks | imported) - covered - set(waived)
    covered |= loaded

    reasons = _reasons_not_run(record, frameworks, waived)
    counting = {file.package for file in scan.files if file.role != "optional"}
    counting |= {load.package for load in record.loads if not is_unused_module(load, scan)}
    scanned = counting - covered - set(reasons) - {""}
    covered |= scanned

    for file in scan.files:
        if file.package and file.package not in covered:
            reasons.setdefault(file.package, file.note)
    return Covers(
        tested=tuple(tested),
        loaded=tuple(sorted(loaded)),
        scanned=tuple(sorted(scanned)),
        left_out=tuple(LeftOut(name, reasons[name]) for name in sorted(reasons)),
        workloads=_passed_workloads(question, checks),
        start=how_far(record, question.policy),
        compiles=tuple(record.compiled),
    )


def _tested_names(names: Sequence[str], checks: Sequence[CheckResult]) -> list[str]:
    """Returns the frameworks and libraries among `names` to which at least one check applied."""
    with_a_check = set()
    for check in checks:
        if check.status != "not-applicable":
            with_a_check.add(check.name.partition(".")[0])
    return [name for name in names if name in with_a_check]


def _imported_packages(record: Record, scan: ScanSummary) -> set[str]:
    """Returns the packages that were imported, or whose files the dynamic linker checked."""
    packages = set()
    for load in record.loads:
        if load.status == "passed" and load.modules:
            packages.add(load.package)
    for file in scan.files:
        if f"/{file.path}" in record.linked:
            packages.add(file.package)
    return packages


def _reasons_not_run(
    record: Record, frameworks: Sequence[str], waived: Sequence[str]
) -> dict[str, str]:
    """Returns the reason why each waived package, and each untested framework, was left out."""
    reasons = dict.fromkeys(waived, "it is waived")
    for name in record.frameworks:
        if name not in frameworks:
            reasons.setdefault(name, "it is built for the CPU alone")
    for python, names in record.untested.items():
        why = "--framework leaves it out" if python == record.python else f"it is for {python}"
        for name in names:
            if name not in frameworks:
                reasons[name] = f"it was not run, as {why}"
    return reasons


def _passed_workloads(question: Question, checks: Sequence[CheckResult]) -> tuple[str, ...]:
    """Returns the names of the workloads that passed."""
    passed = {check.name for check in checks if check.status in PASSED_STATUSES}
    return tuple(workload.name for workload in question.workloads if workload.check_name in passed)
