"""`scan`."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import fields, replace

from imagesmith._util import paths
from imagesmith.config import values
from imagesmith.config.flags import read_flag, read_one
from imagesmith.model import answers
from imagesmith.model.errors import ImagesmithError, InputError
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Progress, Task
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Files, Word, Words, command, engine_name
from imagesmith.scan.targets import is_glob, reading
from imagesmith.workflows.fleet import named_gpus
from imagesmith.workflows.scanner import Scanner, counting, keys_of, refused
from imagesmith.workflows.subjects import Subject, Subjects, targets_in

_Find = Callable[[str], list[Subject]]

_PROJECT_FILES = ("pyproject.toml", "requirements.txt", "environment.yml", "setup.py")


@command
def scan(
    target: Files,
    *,
    package: Words = None,
    project: Files = None,
    from_file: Files = None,
    arch: Words = None,
    fleet: File | None = None,
    driver: Word | None = None,
    platform: str | None = None,
    extension: Words = None,
    waive: Words = None,
    report: File | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> answers.Scan:
    """Reads the GPU code in an image, wheel, folder or binary, or in what a build would install.

    It returns an Audit for a list, a glob, `from_file` or `report`, and for several images.
    """
    progress, targets = progress or Progress(), arguments.words("target", target)
    listed = [name for path in arguments.files("from_file", from_file) for name in targets_in(path)]
    gpus = named_gpus(arch, fleet, progress)
    version = None
    if driver is not None:
        version = read_one("driver", values.driver, arguments.word("driver", driver))
    waivers = read_flag("waive", values.waiver, arguments.words("waive", waive))
    scanner = Scanner(platform, arguments.words("extension", extension), waivers)
    with closing(Subjects(gpus, version, platform, engine_name(engine), progress)) as subjects:
        asked: list[tuple[str, _Find]] = []
        asked += [(name, subjects.of_target) for name in (*targets, *listed)]
        asked += [(name, subjects.of_package) for name in arguments.words("package", package)]
        asked += [(name, subjects.of_project) for name in arguments.words("project", project)]
        if not asked:
            raise InputError(
                f"target: {target!r} is not something that can be scanned.",
                "Give an image, a file or a folder.",
            )
        if len(asked) == 1:
            found = asked[0][1](asked[0][0])
        else:
            subjects.require_gpus()
            found = [each for name, find in asked for each in _or_error(subjects, name, find)]
        is_list = isinstance(target, list | tuple) or any(map(is_glob, targets))
        if len(found) == 1 and not (is_list or listed or report):
            return _scan_one(found[0], scanner, progress)
        from imagesmith.api._audit import audit, write_page  # slow to import

        answer = audit(found, scanner, progress)
    if report:
        return replace(answer, page=write_page(answer, arguments.file("report", report)))
    return answer


def _or_error(subjects: Subjects, name: str, find: _Find) -> list[Subject]:
    try:
        return find(name)
    except ImagesmithError as error:
        return [Subject(name, subjects.require_gpus(), error=error)]


def _scan_one(subject: Subject, scanner: Scanner, progress: Progress) -> answers.Scan:
    task, keys = Task(progress, subject.name), keys_of(subject.gpus)
    if subject.error:
        raise subject.error
    if subject.open is None:
        row = refused(subject, keys)
    else:
        task.stage("scanning")
        with reading(subject.name):
            row = scanner.scan(subject, subject.open(), keys, counting(task.detail))
    if row.verdict == "no-gpu-code" and (hint := _meant_otherwise(subject.name)):
        row = replace(row, findings=(*row.findings, hint))
    return answers.Scan(**{each.name: getattr(row, each.name) for each in fields(answers.Scan)})


def _meant_otherwise(target: str) -> Finding | None:
    """Notices a project's folder or an environment's Python, in which no package lies."""
    path = paths.expanded(target)
    if any((path / name).is_file() for name in _PROJECT_FILES):
        message = "This is a project's folder. Its own files were scanned, and not its packages."
        return Finding("not-scanned", message, f"Run `imagesmith scan --project {target}`.")
    if path.is_file() and path.name.startswith("python") and path.parent.name == "bin":
        message = "This is Python itself. Its packages were not scanned."
        return Finding("not-scanned", message, f"Scan the folder {path.parent.parent}.")
    return None
