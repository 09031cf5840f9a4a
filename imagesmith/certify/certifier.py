"""Certifies one image for one arch: has the suite run, scans, judges, stores and tags."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cache, partial

from imagesmith._util.threads import Pool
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

_SCANS = threading.Semaphore(2)  # limits scans, since hundreds of images may wait for a cluster


@dataclass(frozen=True)
class Certifier:
    """Certifies images with one runner and one set of options."""

    engine: Engine  # the engine that holds the image
    runner: Runner
    options: Options

    def certify(self, image: Image, reference: str, arch: int, task: Task) -> Result:
        """Tests, scans and judges an image on one arch, and stores the certificate.

        With `options.reuse`, an earlier run is judged again if a new run would be the same.
        """
        request = make_request(self.engine, image, reference, arch, self.options)
        if self.options.reuse:
            result = self._judge_earlier_run(request)
            if result:
                return result
        start_in_background(request.scan)

        def conclude(run: Run) -> Saved:
            """Waits for the scan, and then issues and saves the certificate of the finished run."""
            task.detail("scanning")
            certificate = issue_for(self.runner, request, run, request.scan())
            return save(self.engine, image, certificate, None, run.asked)

        return result_of(self.runner.run(request, task, conclude), image)

    def certify_side_by_side(
        self, image: Image, reference: str, archs: Sequence[int], progress: Progress
    ) -> list[Result]:
        """Certifies an image on several archs at the same time. Returns a result for each arch."""
        certify = partial(self.certify, image, reference)
        return side_by_side(certify, reference, image.id, archs, progress, self.engine.abort)

    def _judge_earlier_run(self, request: Request) -> Result | None:
        """Judges the record of the image's last run again, in place of a new run.

        Returns None if a new run is needed, because it would differ or the verdict is `error`.
        """
        image, digest, arch = request.image, request.config_digest, request.arch
        latest = latest_certificate(digest, arch)
        if latest is None:
            return None
        earlier, path = latest
        if not asks_the_same(request, earlier):
            return None
        if not self.runner.would_repeat(request, earlier, path):
            return None
        scan = earlier.scan if earlier.terms == terms_of(self.options) else request.scan()
        # A fault that was found after the earlier run still stands.
        started = earlier.created + timedelta(microseconds=1)
        run = Run(earlier.record, earlier.gpu, earlier.engine, started, earlier.ran_on)
        again = issue_for(self.runner, request, run, scan)
        if again.verdict == "error":  # that says nothing about the image, so it is tested again
            return None
        times = {"created": earlier.created, "judged": earlier.judged}
        if again.model_copy(update=times) == earlier:  # nothing but the time has changed
            saved = save(self.engine, image, earlier, path, earlier.created)
        else:
            again.judged = again.created
            again.created = next_time(digest, arch, earlier.created)  # it keeps its run's time
            saved = save(self.engine, image, again, None, started)
        return replace(result_of(saved, image), ran_at=saved.certificate.created)


def side_by_side(
    certify: Callable[[int, Task], Result],
    reference: str,
    image_id: str,
    archs: Sequence[int],
    progress: Progress,
    abort: Callable[[], None],
) -> list[Result]:
    """Calls `certify` for each arch in a thread of its own, and returns the results in order.

    Trouble with the host gives that arch an `error` result, and does not stop the other archs. Any
    other exception, such as Ctrl-C, calls `abort` and is raised again.
    """

    def certify_on(arch: int) -> Result:
        """Certifies on one arch, and turns trouble with the host into an `error` result."""
        task = Task(progress, f"{reference} on sm_{arch}")
        try:
            result = certify(arch, task)
        except (HostError, OSError) as error:
            result = replace(error_result(arch, error, reference), image_id=image_id)
        task.done(result.verdict)
        return result

    with Pool(len(archs)) as pool:
        try:
            return list(pool.map(certify_on, archs))
        except BaseException:
            abort()
            raise


def issue_for(runner: Runner, request: Request, run: Run, scan: ScanSummary) -> Certificate:
    """Issues the certificate of a run. If the run had no GPU, adds the runner's reason for that."""
    certificate = issue_certificate(request, run, scan)
    if certificate.verdict == "inspected" and not run.gpu:
        reason = runner.why_no_gpu(request.arch)
        if reason:
            certificate.findings.insert(0, reason)
    return certificate


def make_request(
    engine: Engine, image: Image, reference: str, arch: int, options: Options
) -> Request:
    """Gathers what a runner needs to test an image: its digest, checks, workloads and scan.

    The scan is not done yet. It runs when `request.scan` is first called.
    """
    require_whole(engine, image)
    checks = _user_check_files(image, options)
    scan = scanned_once(partial(scan_image, engine, image, arch, options))
    workloads = workloads_for(read_workloads_label(image.labels), options)
    require_harmless_mounts(workloads, image.env)
    digest = config_digest(engine, image)
    return Request(image, reference, digest, arch, options.on(arch), checks, scan, workloads)


def _user_check_files(image: Image, options: Options) -> tuple[CheckFile, ...]:
    """Returns the check files that the image carries, and the check files that the user gives."""
    files = {file.name: file for file in read_checks_label(image.labels)}
    for file in options.checks:
        if files.setdefault(file.name, file) != file:
            message = f"The image carries other checks under the name {file.name}.py."
            raise InputError(message, "Rename the file given to --checks.")
    return tuple(files.values())


def scanned_once(scan: Callable[[], ScanSummary]) -> Callable[[], ScanSummary]:
    """Wraps `scan` so that it runs only once: one thread scans, and other callers wait for that."""
    lock = threading.Lock()
    cached_scan = cache(scan)

    def scan_or_wait() -> ScanSummary:
        """Returns the result of the scan. Scans first, if no other thread has done so."""
        with lock, _SCANS:
            return cached_scan()

    return scan_or_wait


def start_in_background(scan: Callable[[], ScanSummary]) -> None:
    """Starts `scan` in a daemon thread. A pool's thread would hold up the exit after Ctrl-C."""

    def scan_ignoring_errors() -> None:
        """Runs the scan, and drops any exception."""
        with suppress(BaseException):  # whoever needs the result meets the error again
            scan()

    threading.Thread(target=scan_ignoring_errors, daemon=True).start()
