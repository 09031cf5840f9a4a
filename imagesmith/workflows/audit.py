"""Scans many targets side by side. The result for an image is cached for the next audit."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

from pydantic import TypeAdapter

from imagesmith._util import disk_cache, paths
from imagesmith._util.jobs import Jobs
from imagesmith._util.threads import results_of
from imagesmith.model.answers import scanning as answers
from imagesmith.model.errors import ImagesmithError, InputError, as_error
from imagesmith.model.fleet import FleetGpu
from imagesmith.model.progress import Progress, Task
from imagesmith.model.verdict import ScanVerdict
from imagesmith.model.versions import numbers
from imagesmith.oci.image import Image
from imagesmith.scan.cache import rules_hash
from imagesmith.scan.targets import NoImageError, reading
from imagesmith.workflows.scanner import (
    GpuKeys,
    Scanner,
    counting,
    keys_of,
    unbuildable_row,
    unscanned_row,
)
from imagesmith.workflows.subjects import Subject

MOST_TARGETS = 10_000
_SCANS_AT_ONCE = 4
# An image with no GPU code is not hidden by others that are native, or unknown.
_WORST_FIRST: list[ScanVerdict] = ["unsupported", "jit-only", "no-gpu-code", "unknown", "native"]
_ROW_AS_JSON = TypeAdapter(answers.AuditedTarget)


def audit(subjects: Sequence[Subject], scanner: Scanner, progress: Progress) -> answers.Audit:
    """Scans the subjects in parallel, and returns a table of their verdicts on each GPU."""
    if len(subjects) > MOST_TARGETS:
        message = f"There are {len(subjects):,} targets; the limit is {MOST_TARGETS:,}."
        raise InputError(message, "Narrow the glob, or split the list.")
    gpus: list[FleetGpu] = []
    for subject in subjects:
        gpus += subject.gpus
    keys = keys_of(list(dict.fromkeys(gpus)))
    task = Task(progress, f"{len(subjects)} targets")
    task.stage("scanning")
    with closing(Jobs(_SCANS_AT_ONCE)) as jobs:
        auditor = _Auditor(scanner, keys, jobs, task)
        futures = []
        for number, subject in enumerate(subjects):
            futures.append(jobs.start(number, partial(auditor.audit_subject, subject)))
        rows = results_of(futures)
    return _summarize([row for row in rows if row], keys)


def write_page(answer: answers.Audit, folder: Path) -> Path:
    """Writes the audit as an HTML page in the folder, and returns the page's path."""
    from imagesmith.report.audit_page import AUDIT_PAGE, audit_page  # slow to import
    from imagesmith.report.html import require_ours

    path = folder / AUDIT_PAGE
    require_ours(path)
    paths.write_atomically(path, audit_page(answer, has_report=(folder / "index.html").exists()))
    return path


def _summarize(rows: Sequence[answers.AuditedTarget], keys: GpuKeys) -> answers.Audit:
    """Returns the audit of these rows, with the worst verdict overall and on each GPU."""
    worst_by_gpu, gpus = {}, []
    for gpu, key in keys.items():
        worst_by_gpu[key] = _worst_verdict([row.archs[key] for row in rows if key in row.archs])
        gpus.append(
            answers.AuditGpu(key=key, arch=str(gpu.arch), driver=gpu.driver, label=gpu.label)
        )
    driver_floors = [row.driver_floor for row in rows if row.driver_floor]
    return answers.Audit(
        kind="audit",
        verdict=_worst_verdict([row.verdict for row in rows]),
        archs=worst_by_gpu,
        files=(),
        findings=tuple(row.error for row in rows if row.error),
        driver_floor=max(driver_floors, key=numbers, default=None),
        gpus=tuple(gpus),
        targets=tuple(rows),
    )


def _worst_verdict(verdicts: Sequence[ScanVerdict]) -> ScanVerdict:
    """Returns the worst of the verdicts of several targets, or `unknown` if there are none."""
    return min(verdicts, key=_WORST_FIRST.index, default="unknown")


@dataclass(frozen=True)
class _Auditor:
    """Scans the subjects of one audit. Several threads use it at once."""

    scanner: Scanner
    keys: GpuKeys
    jobs: Jobs
    task: Task

    def audit_subject(self, subject: Subject) -> answers.AuditedTarget | None:
        """Returns the subject's row. An error is not raised, but stored in the row.

        Returns None for a tag that a glob matched, and that is not an image at all.
        """
        try:
            with reading(subject.name):
                return self._scan_with_cache(subject)
        except (ImagesmithError, OSError) as error:
            if isinstance(error, NoImageError) and subject.is_match:
                return None
            finding = as_error(error).finding
        return replace(unscanned_row(subject, self.keys, "unknown", (finding,)), error=finding)

    def _scan_with_cache(self, subject: Subject) -> answers.AuditedTarget:
        """Scans the subject. The row of an image is cached, and taken from the cache next time."""
        if subject.error:
            raise subject.error
        if subject.open is None:
            return unbuildable_row(subject, self.keys)
        opened = subject.open()
        report = counting(partial(self._show_progress, subject))
        if not opened.image:
            return self.scanner.scan(subject, opened, self.keys, report)
        cache_name = self._cache_name(opened.image, subject)
        cached = disk_cache.load(cache_name)
        if cached:
            return replace(_ROW_AS_JSON.validate_json(cached), target=subject.name)
        row = self.scanner.scan(subject, opened, self.keys, report)
        disk_cache.store(cache_name, _ROW_AS_JSON.dump_json(row))
        return row

    def _show_progress(self, subject: Subject, text: str) -> None:
        """Reports how far the subject's scan is. Raises if the audit was interrupted."""
        self.jobs.require_open()
        self.task.detail(f"{subject.name}: {text}")

    def _cache_name(self, image: Image, subject: Subject) -> str:
        """Returns the row's name in the cache: a hash of the image, the settings and the rules."""
        contents = (image.platform, image.layers, image.env, image.labels)
        gpus = [(str(gpu), gpu.is_data_centre, self.keys[gpu]) for gpu in subject.gpus]
        inputs = ascii([contents, (self.scanner, gpus)]).encode()
        return "layers/audits/" + hashlib.sha256(_rules_fingerprint() + inputs).hexdigest()


@cache
def _rules_fingerprint() -> bytes:
    """Returns bytes that change whenever the code or the tables behind a scan's verdict change."""
    return rules_hash(Scanner.__module__)
