"""The steps of `scan`."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, fields, replace
from pathlib import Path

from imagesmith._util import paths
from imagesmith.config import values
from imagesmith.config.flags import read_flag, read_one
from imagesmith.model.answers import scanning as answers
from imagesmith.model.errors import ImagesmithError
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Progress, Task
from imagesmith.options.gpus import GpuChoice
from imagesmith.scan.targets import is_glob, reading
from imagesmith.workflows.fleet import named_gpus
from imagesmith.workflows.scanner import Scanner, counting, keys_of, unbuildable_row
from imagesmith.workflows.subjects import Subject, Subjects, read_target_list

_PROJECT_FILES = ("pyproject.toml", "requirements.txt", "environment.yml", "setup.py")


@dataclass(frozen=True, kw_only=True)
class ScanRequest:
    """What to scan, and how to judge it. The values are still as the user typed."""

    targets: Sequence[str]
    packages: Sequence[str]
    projects: Sequence[str]
    target_files: Sequence[Path]  # each lists more targets
    gpu_choice: GpuChoice
    driver: str | None
    platform: str | None
    extensions: Sequence[str]
    waivers: Sequence[str]
    report_folder: Path | None
    is_list: bool  # the targets came as a list, so even one target gives an audit

    @property
    def wants_audit(self) -> bool:
        """Returns True if the answer must be an audit, even if there is only one thing to scan."""
        if self.is_list or self.target_files or self.report_folder:
            return True
        return any(is_glob(target) for target in self.targets)


def scan(request: ScanRequest, engine_name: str, progress: Progress) -> answers.Scan:
    """Scans all that the request names. Returns a plain Scan for one target, else an Audit."""
    targets = list(request.targets)
    for file in request.target_files:
        targets += read_target_list(file)
    gpus = named_gpus(request.gpu_choice.arch, request.gpu_choice.fleet, progress)
    driver = None
    if request.driver is not None:
        driver = read_one("driver", values.driver, request.driver)
    waivers = read_flag("waive", values.waiver, request.waivers)
    scanner = Scanner(request.platform, request.extensions, waivers)

    with closing(Subjects(gpus, driver, request.platform, engine_name, progress)) as finder:
        subjects = _find_subjects(finder, targets, request.packages, request.projects)
        if len(subjects) == 1 and not request.wants_audit:
            return _scan_one(subjects[0], scanner, progress)
        from imagesmith.workflows.audit import audit, write_page  # slow to import

        answer = audit(subjects, scanner, progress)
    if request.report_folder:
        return replace(answer, page=write_page(answer, request.report_folder))
    return answer


def _find_subjects(
    finder: Subjects, targets: Sequence[str], packages: Sequence[str], projects: Sequence[str]
) -> list[Subject]:
    """Returns the things to scan for all the names.

    If there are several names, a name that fails becomes a subject with an error, and so stops
    no other. The error of a single name is raised.
    """
    lookups: list[tuple[str, Callable[[str], list[Subject]]]] = []
    lookups += [(name, finder.of_target) for name in targets]
    lookups += [(name, finder.of_package) for name in packages]
    lookups += [(name, finder.of_project) for name in projects]
    if len(lookups) == 1:
        name, look_up = lookups[0]
        return look_up(name)
    gpus = finder.require_gpus()
    subjects = []
    for name, look_up in lookups:
        try:
            subjects += look_up(name)
        except ImagesmithError as error:
            subjects.append(Subject(name, gpus, error=error))
    return subjects


def _scan_one(subject: Subject, scanner: Scanner, progress: Progress) -> answers.Scan:
    """Scans a single subject. Unlike an audit, it raises any error."""
    if subject.error:
        raise subject.error
    keys = keys_of(subject.gpus)
    if subject.open is None:
        row = unbuildable_row(subject, keys)
    else:
        task = Task(progress, subject.name)
        task.stage("scanning")
        with reading(subject.name):
            row = scanner.scan(subject, subject.open(), keys, counting(task.detail))
    is_plain_target = not subject.kind  # and not a project or a matrix, whose packages were read
    if row.verdict == "no-gpu-code" and is_plain_target:
        hint = _hint_for_wrong_target(subject.name)
        if hint:
            row = replace(row, findings=(*row.findings, hint))
    scan_fields = {field.name: getattr(row, field.name) for field in fields(answers.Scan)}
    return answers.Scan(**scan_fields)


def _hint_for_wrong_target(target: str) -> Finding | None:
    """Returns a hint if the target is a project's folder or a Python, which hold no packages."""
    path = paths.expanded(target)
    if any((path / name).is_file() for name in _PROJECT_FILES):
        message = "This is a project's folder. Its own files were scanned, and not its packages."
        return Finding("not-scanned", message, f"Run `imagesmith scan --project {target}`.")
    if path.is_file() and path.name.startswith("python") and path.parent.name == "bin":
        message = "This is Python itself. Its packages were not scanned."
        return Finding("not-scanned", message, f"Scan the folder {path.parent.parent}.")
    return None
