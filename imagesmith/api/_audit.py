"""Scans many targets side by side. What was found in an image is kept for the next audit."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from pydantic import TypeAdapter

from imagesmith._util import disk_cache, paths
from imagesmith._util.jobs import Jobs
from imagesmith.compat.tables import table
from imagesmith.model import answers
from imagesmith.model.errors import ImagesmithError, InputError, as_error
from imagesmith.model.progress import Progress, Task
from imagesmith.model.verdict import ScanVerdict
from imagesmith.model.versions import numbers
from imagesmith.oci.image import Image
from imagesmith.scan.cache import scanner_hash
from imagesmith.scan.targets import NoImageError, reading
from imagesmith.workflows.scanner import Keys, Scanner, counting, keys_of, refused, unscanned
from imagesmith.workflows.subjects import Subject

MOST_TARGETS = 10_000
_AT_ONCE = 4
# An image with no GPU code is not hidden by others that are native, or unknown.
_WORST_FIRST: list[ScanVerdict] = ["unsupported", "jit-only", "no-gpu-code", "unknown", "native"]
_STORED = TypeAdapter(answers.AuditedTarget)


def audit(subjects: Sequence[Subject], scanner: Scanner, progress: Progress) -> answers.Audit:
    if len(subjects) > MOST_TARGETS:
        message = f"There are {len(subjects):,} targets; the limit is {MOST_TARGETS:,}."
        raise InputError(message, "Narrow the glob, or split the list.")
    gpus = list(dict.fromkeys(gpu for subject in subjects for gpu in subject.gpus))
    keys, task = keys_of(gpus), Task(progress, f"{len(subjects)} targets")
    task.stage("scanning")
    with closing(Jobs(_AT_ONCE)) as jobs:
        auditor = _Auditor(scanner, keys, jobs, task)
        started = [jobs.start(n, partial(auditor.row, each)) for n, each in enumerate(subjects)]
        rows = [row for row in (each.result() for each in started) if row]
    verdicts = {key: [row.archs[key] for row in rows if key in row.archs] for key in keys.values()}
    floors = filter(None, (row.driver_floor for row in rows))
    return answers.Audit(
        kind="audit",
        verdict=_worst([row.verdict for row in rows]),
        archs={key: _worst(each) for key, each in verdicts.items()},
        files=(),
        findings=tuple(row.error for row in rows if row.error),
        driver_floor=max(floors, key=numbers, default=None),
        gpus=tuple(
            answers.AuditGpu(key=key, arch=str(gpu.arch), driver=gpu.driver, label=gpu.label)
            for gpu, key in keys.items()
        ),
        targets=tuple(rows),
    )


def write_page(found: answers.Audit, folder: Path) -> Path:
    from imagesmith.report.audit_page import AUDIT_PAGE, audit_page  # slow to import
    from imagesmith.report.folder import require_ours

    path = folder / AUDIT_PAGE
    require_ours(path)
    paths.write_atomically(path, audit_page(found, has_report=(folder / "index.html").exists()))
    return path


def _worst(verdicts: Sequence[ScanVerdict]) -> ScanVerdict:
    return min(verdicts, key=_WORST_FIRST.index, default="unknown")


@dataclass(frozen=True)
class _Auditor:
    scanner: Scanner
    keys: Keys
    jobs: Jobs
    task: Task

    def row(self, subject: Subject) -> answers.AuditedTarget | None:
        """One target's trouble is its `error`. A tag that a glob matched may be no image at all."""
        try:
            with reading(subject.name):
                return self._scan(subject)
        except (ImagesmithError, OSError) as error:
            if isinstance(error, NoImageError) and subject.is_match:
                return None
            finding = as_error(error).finding
        return replace(unscanned(subject, self.keys, "unknown", (finding,)), error=finding)

    def _scan(self, subject: Subject) -> answers.AuditedTarget:
        def show(text: str) -> None:
            self.jobs.require_open()
            self.task.detail(f"{subject.name}: {text}")

        if subject.error:
            raise subject.error
        if subject.open is None:
            return refused(subject, self.keys)
        opened = subject.open()
        name = self._name_in_cache(opened.image, subject) if opened.image else None
        if name and (stored := disk_cache.load(name)):
            return replace(_STORED.validate_json(stored), target=subject.name)
        row = self.scanner.scan(subject, opened, self.keys, counting(show))
        if name:
            disk_cache.store(name, _STORED.dump_json(row))
        return row

    def _name_in_cache(self, image: Image, subject: Subject) -> str:
        contents = (image.platform, image.layers, image.env, image.labels)
        asked = (self.scanner, [(str(gpu), self.keys[gpu]) for gpu in subject.gpus])
        return (
            "layers/audits/"
            + hashlib.sha256(_rules() + ascii([contents, asked]).encode()).hexdigest()
        )


@cache
def _rules() -> bytes:
    """Stands for all the code and the facts that a row depends on."""
    code = scanner_hash("workflows/scanner.py", "model/*.py")
    return code + ascii([table("archs"), table("toolkits"), table("scan")]).encode()
