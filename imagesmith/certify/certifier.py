"""Certifies one image for one arch: has the suite run, scans, judges, stores and tags."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache, partial

from imagesmith.certify.image_scan import config_digest, scan_image
from imagesmith.certify.issue import issue_certificate
from imagesmith.certify.result import Result, error_result, result_of
from imagesmith.certify.reuse import asks_the_same, terms_of
from imagesmith.certify.workloads import require_harmless_mounts, workloads_for
from imagesmith.engine.interface import Engine
from imagesmith.model.check_file import CheckFile
from imagesmith.model.errors import HostError, InputError
from imagesmith.model.labels import read_checks_label, read_workloads_label
from imagesmith.model.progress import Progress, Task
from imagesmith.model.scan_summary import ScanSummary
from imagesmith.oci.image import Image
from imagesmith.runners.interface import Options, Request, Run, Runner
from imagesmith.scan.images import require_whole
from imagesmith.store.certificate import Certificate, latest_certificate
from imagesmith.store.ledger import next_time
from imagesmith.store.save import Saved, save

_SCANS = threading.Semaphore(2)  # hundreds of images may be waiting for a cluster


@dataclass(frozen=True)
class Certifier:
    engine: Engine  # the one that holds the image
    runner: Runner
    options: Options

    def certify(self, image: Image, reference: str, arch: int, task: Task) -> Result:
        request = make_request(self.engine, image, reference, arch, self.options)
        if self.options.reuse and (result := self._judge_again(request)):
            return result
        start_in_background(request.scan)

        def conclude(run: Run) -> Saved:
            task.detail("scanning")
            certificate = issue_for(self.runner, request, run, request.scan())
            return save(self.engine, image, certificate, None, run.asked)

        return result_of(self.runner.run(request, task, conclude), image)

    def certify_side_by_side(
        self, image: Image, reference: str, archs: Sequence[int], progress: Progress
    ) -> list[Result]:
        certify = partial(self.certify, image, reference)
        return side_by_side(certify, reference, image.id, archs, progress, self.engine.abort)

    def _judge_again(self, request: Request) -> Result | None:
        """Judges the last run's raw results, if a new run would be the same one."""
        image, digest, arch = request.image, request.config_digest, request.arch
        earlier, path = latest_certificate(digest, arch) or (None, None)
        if not (earlier and path and asks_the_same(request, earlier)):
            return None
        if not self.runner.would_repeat(request, earlier, path):
            return None
        scan = earlier.scan if earlier.terms == terms_of(self.options) else request.scan()
        # A fault that was found after the earlier run still stands.
        asked = earlier.created + timedelta(microseconds=1)
        run = Run(earlier.record, earlier.gpu, earlier.engine, asked, earlier.ran_on)
        again = issue_for(self.runner, request, run, scan)
        if again.verdict == "error":  # that says nothing of the image, so it is asked anew
            return None
        times = {"created": earlier.created, "judged": earlier.judged}
        if again.model_copy(update=times) == earlier:
            saved = save(self.engine, image, earlier, path, earlier.created)
        else:
            again.judged = again.created
            again.created = next_time(digest, arch, earlier.created)  # it keeps its run's time
            saved = save(self.engine, image, again, None, asked)
        return replace(result_of(saved, image), ran_at=saved.certificate.created)


def side_by_side(
    certify: Callable[[int, Task], Result],
    reference: str,
    image_id: str,
    archs: Sequence[int],
    progress: Progress,
    abort: Callable[[], None],
) -> list[Result]:
    """One arch's trouble is its `error` result, and stops no other."""

    def on(arch: int) -> Result:
        task = Task(progress, f"{reference} on sm_{arch}")
        try:
            result = certify(arch, task)
        except (HostError, OSError) as error:
            result = replace(error_result(arch, error, reference), image_id=image_id)
        task.done(result.verdict)
        return result

    with ThreadPoolExecutor(len(archs)) as pool:
        try:
            return list(pool.map(on, archs))
        except BaseException:
            abort()
            raise


def issue_for(runner: Runner, request: Request, run: Run, scan: ScanSummary) -> Certificate:
    certificate = issue_certificate(request, run, scan)
    is_inspected = certificate.verdict == "inspected" and not run.gpu
    if is_inspected and (why := runner.why_no_gpu(request.arch)):
        certificate.findings.insert(0, why)
    return certificate


def make_request(
    engine: Engine, image: Image, reference: str, arch: int, options: Options
) -> Request:
    require_whole(engine, image)
    checks = user_check_files(image, options)
    scan = scanned_once(partial(scan_image, engine, image, arch, options))
    workloads = workloads_for(read_workloads_label(image.labels), options)
    require_harmless_mounts(workloads, image.env)
    digest = config_digest(engine, image)
    return Request(image, reference, digest, arch, options.on(arch), checks, scan, workloads)


def user_check_files(image: Image, options: Options) -> tuple[CheckFile, ...]:
    """Joins the checks that the image carries and those that the user gives."""
    files = {file.name: file for file in read_checks_label(image.labels)}
    for file in options.checks:
        if files.setdefault(file.name, file) != file:
            message = f"The image carries other checks under the name {file.name}.py."
            raise InputError(message, "Rename the file given to --checks.")
    return tuple(files.values())


def scanned_once(scan: Callable[[], ScanSummary]) -> Callable[[], ScanSummary]:
    """The first thread to ask does the work, and the others wait for it."""
    lock, cached = threading.Lock(), cache(scan)

    def result() -> ScanSummary:
        with lock, _SCANS:
            return cached()

    return result


def start_in_background(scan: Callable[[], ScanSummary]) -> None:
    """Unlike a pool's thread, this one does not hold up the exit after Ctrl-C."""

    def run() -> None:
        with suppress(BaseException):  # whoever needs the result meets the error again
            scan()

    threading.Thread(target=run, daemon=True).start()
