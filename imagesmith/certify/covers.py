"""Says what a verdict rests on, and what it leaves out. Pure."""

from collections.abc import Sequence

from imagesmith.certify.judge import judged_frameworks
from imagesmith.compat import plugins
from imagesmith.model.packages import waived_packages
from imagesmith.model.record import Record
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.model.verdict import CheckResult, Covers, LeftOut, Question


def covers_of(
    record: Record, scan: ScanSummary, question: Question, checks: Sequence[CheckResult]
) -> Covers:
    waived = waived_packages(question.policy.waive)
    frameworks = judged_frameworks(record, question)
    ran = {each.name.partition(".")[0] for each in checks if each.status != "not-applicable"}
    tested = [name for name in (*frameworks, *record.libraries) if name in ran]
    started = [name for name in frameworks if record.versions(name)]
    imported = [load.package for load in record.loads if load.status == "passed" and load.modules]
    imported += [file.package for file in scan.files if f"/{file.path}" in record.linked]
    with_checks = {
        p
        for p in (*imported, *(f.package for f in scan.files))
        if any(plugins.is_among(name, [p]) for name in tested)
    }
    loaded = {*started, *imported} - {*tested, *with_checks, *waived}

    left_out = dict.fromkeys(waived, "it is waived")
    for name in set(record.frameworks) - set(frameworks):
        left_out.setdefault(name, "it is built for the CPU alone")
    for python, names in record.untested.items():
        why = "--framework leaves it out" if python == record.python else f"it is for {python}"
        left_out |= {name: f"it was not run, as {why}" for name in names if name not in frameworks}

    counting = {file.package for file in scan.files if file.role != "optional"}
    counting |= {load.package for load in record.loads}
    scanned = counting - {*tested, *with_checks, *loaded, *left_out, ""}
    for file in scan.files:
        if file.package and file.package not in {*tested, *with_checks, *loaded, *scanned}:
            left_out.setdefault(file.package, file.note)
    reasons = tuple(LeftOut(name, left_out[name]) for name in sorted(left_out))
    passed = {each.name for each in checks if each.status in ("native", "runtime-ptx")}
    workloads = tuple(each.name for each in question.workloads if each.check_name in passed)
    return Covers(tuple(tested), tuple(sorted(loaded)), tuple(sorted(scanned)), reasons, workloads)
