"""Takes the cells of a plan from the lock to a verdict, a few at a time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.addresses import masked
from imagesmith._util.threads import Pool
from imagesmith.builder.build_progress import BuildProgress
from imagesmith.builder.builder import Builder, Log
from imagesmith.builder.failures import explain_failure
from imagesmith.builder.left_out import left_out_notices
from imagesmith.builder.pusher import Pusher
from imagesmith.builder.warming import is_warmed_by_checks, left_cold
from imagesmith.certify.certifier import Certifier
from imagesmith.certify.result import Result, error_result
from imagesmith.engine.build_process import BuildError
from imagesmith.model.errors import HostError, ImagesmithError, InputError, as_error
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Progress, Task
from imagesmith.model.project import Project
from imagesmith.model.versions import numbers
from imagesmith.oci.image import Image
from imagesmith.oci.secret_layers import secrets_finding
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.passed_over import summary
from imagesmith.store.projects import record_build

_VERDICTS_TO_PUSH = ("certified", "inspected", "built")


class Pipeline:
    """Builds, certifies and pushes the images of one plan."""

    def __init__(
        self,
        builder: Builder,
        certifier: Certifier | None,
        pusher: Pusher | None,
        progress: Progress,
        project: Project | None,
    ) -> None:
        """Takes None for `project` if the images are only trials, which nobody is to publish."""
        self._builder = builder
        self._certifier = certifier
        self._pusher = pusher
        self._progress = progress
        self._project = project
        self._plan = builder.plan
        self._results: dict[str, Result] = {}  # by cell id
        self._warming_findings: dict[str, tuple[Finding, ...]] = {}  # by image

    def run(self, jobs: int, check_disk: bool = True) -> list[Result]:
        """Builds, certifies and pushes every cell, and returns the results in the plan's order.

        `jobs` images are built at a time. An image is certified while the next ones are built.
        """
        locked = self._lock_cells()
        if locked:
            first_cell, _ = locked[0]
            for notice in left_out_notices(first_cell.extras.application):
                self._progress.notice(notice)
        self._builder.prepare(locked, check_disk)

        stacks: defaultdict[str, list[tuple[Cell, Pins]]] = defaultdict(list)
        for cell, pins in locked:
            stacks[cell.stack].append((cell, pins))
        tests_at_once = jobs
        if self._certifier:
            tests_at_once += self._certifier.runner.capacity()

        with Pool(tests_at_once) as testers, Pool(jobs) as builders:
            try:
                builds = []
                for stack in stacks.values():
                    builds.append(builders.submit(self._build_stack, stack, testers))
                tests = []
                for build in builds:
                    tests += build.result()
                for test in tests:
                    test.result()
            except BaseException:
                self._abort([builders, testers])
                raise
        return [self._results[cell.id] for cell in self._plan.cells]

    def _abort(self, pools: Sequence[Pool]) -> None:
        """Cancels the waiting jobs, and stops the builds, tests and uploads that are running."""
        for pool in pools:
            pool.stop()
        self._builder.abort()
        if self._certifier:
            self._certifier.engine.abort()
        if self._pusher:
            self._pusher.close()

    def _lock_cells(self) -> list[tuple[Cell, Pins]]:
        """Returns each cell with its pins. A cell that cannot be locked gets an error result."""
        locked = []
        for cell in self._plan.cells:
            self._progress.stage(cell.id, "locking")
            with self._errors_as_result(cell):
                locked.append((cell, self._builder.locker.pin(cell)))
                self._progress.stage(cell.id, "waiting")
        summaries = [summary(cell.chosen) for cell, _ in locked if cell.chosen]
        for text in dict.fromkeys(summaries):
            self._progress.notice(text)
        return locked

    def _build_stack(self, stack: Sequence[tuple[Cell, Pins]], testers: Pool) -> list[Future[None]]:
        """Builds the cells of one stack, and returns the jobs that certify and push their images.

        The cells are built one after another, so that the second finds every layer in the cache.
        """
        tests = []
        images: dict[str, Image] = {}  # by name, since several archs may share an image
        for cell, pins in stack:
            name = cell.axes.image
            with self._errors_as_result(cell, has_log=True), self._open_log(cell, "w") as log:
                self._progress.stage(cell.id, "building")
                if name not in images:
                    images[name] = self._build_image(cell, pins, log)
                self._progress.stage(cell.id, "waiting")
            has_failed = cell.id in self._results
            if not has_failed:
                tests.append(testers.submit(self._certify_and_push, cell, images[name]))
        return tests

    def _build_image(self, cell: Cell, pins: Pins, log: Log) -> Image:
        """Builds and warms the cell's image, and records it for the project.

        If the build fails, raises an error that explains the cause from the log.
        """
        try:
            image = self._builder.make(cell, pins, log)
            image = self._warm(cell, image, log)
        except BuildError as error:
            output = masked(error.output)
            is_user_dockerfile = bool(cell.extras.dockerfile)
            finding = explain_failure(output, self._log_path(cell), cell.axes, is_user_dockerfile)
            raise HostError(finding.message, finding.remedy, finding.code) from error
        if self._project:
            record_build(self._project, self._builder.tag(cell), image.id)
        return image

    def _warm(self, cell: Cell, image: Image, log: Log) -> Image:
        """Returns the image with its compile caches filled, if it is to be warm."""
        is_asked_for = self._plan.matrix.warm
        if not (is_asked_for or is_warmed_by_checks(image)):
            return image
        if self._certifier is None:
            warmed = left_cold(image)
        else:
            self._progress.stage(cell.id, "warming")
            warmed = self._builder.warm(self._certifier, cell, image, log)
        if is_asked_for:
            self._warming_findings[cell.axes.image] = warmed.findings
        return warmed.image

    def _certify_and_push(self, cell: Cell, image: Image) -> None:
        """Certifies the image, pushes it unless it has failed, and stores the cell's result."""
        with self._errors_as_result(cell, has_log=True), self._open_log(cell, "a") as log:
            result = self._certify(cell, image, log)
            if self._pusher and result.verdict in _VERDICTS_TO_PUSH:
                self._progress.stage(cell.id, "pushing")
                result = _with_push(result, partial(self._pusher.push, cell, image, log), log)

            findings = [*result.findings, *_unreported_warnings(cell, result)]
            findings += self._warming_findings.get(cell.axes.image, ())
            if secrets := secrets_finding(image):
                findings.append(secrets)
            floors = [floor for floor in (cell.driver_floor, result.driver_floor) if floor]
            self._results[cell.id] = replace(
                result,
                cell=cell.id,
                findings=tuple(findings),
                driver_floor=max(floors, key=numbers, default=None),
                log=self._log_path(cell),
            )
            self._progress.done(cell.id, result.verdict)

    def _certify(self, cell: Cell, image: Image, log: Log) -> Result:
        """Returns the result of certifying the image, or `built` if there is no certifier."""
        tag = self._builder.tag(cell)
        arch = cell.axes.arch
        if self._certifier is None:
            name = tag if tag in image.tags else None  # without the tag, it is in no engine
            return Result(arch, "built", (), image=name, image_id=image.id)
        result = self._certifier.certify(image, tag, arch, Task(self._progress, cell.id, log))
        log(f"verdict: {result.verdict}")
        return result

    @contextmanager
    def _errors_as_result(self, cell: Cell, has_log: bool = False) -> Iterator[None]:
        """Stores an error in the block as the cell's result, so that the other cells go on.

        An error in the user's input still stops the whole run.
        """
        try:
            yield
        except InputError:
            raise
        except (ImagesmithError, OSError) as error:
            self._results[cell.id] = replace(
                error_result(cell.axes.arch, error),
                cell=cell.id,
                driver_floor=cell.driver_floor,
                log=self._log_path(cell) if has_log else None,
            )
            self._progress.done(cell.id, "error")

    def _log_path(self, cell: Cell) -> Path:
        """Returns the path of the file that logs the cell's build and certification."""
        return paths.state_dir() / "logs" / f"{self._plan.matrix.name}-{cell.id}.log"

    @contextmanager
    def _open_log(self, cell: Cell, mode: str) -> Iterator[Log]:
        """Yields a function that writes a line to the cell's log, and shows it as progress.

        `mode` is "w" for the build, whose lines are summarized, and "a" for what follows it.
        Credentials are masked.
        """
        path = self._log_path(cell)
        path.parent.mkdir(parents=True, exist_ok=True)
        show: Log = partial(self._progress.detail, cell.id)
        if mode == "w":
            show = BuildProgress(show, is_user_dockerfile=bool(cell.extras.dockerfile)).read
        with path.open(mode, encoding="utf-8", buffering=1) as file:

            def log(line: str) -> None:
                line = masked(line)
                file.write(line + "\n")
                show(line)

            yield log


def _with_push(result: Result, push: Callable[[], str], log: Log) -> Result:
    """Pushes an image, and returns its result with the reference, or as an error of the push."""
    try:
        pushed = push()
    except InputError:
        raise
    except (ImagesmithError, OSError) as error:
        log(f"the push failed: {error}")
        remedy = "Mend the cause, and run the command again. The layers that were sent are kept."
        failure = Finding("push-failed", "The image was built, but the push failed.", remedy)
        findings = (failure, as_error(error).finding, *result.findings)
        return replace(result, verdict="error", findings=findings)
    log(f"pushed: {pushed}")
    return replace(result, pushed=pushed)


def _unreported_warnings(cell: Cell, result: Result) -> list[Finding]:
    """Returns the plan's warnings about the cell that the result does not already report."""
    reports_jit = any(finding.code in ("ptx-jit", "jit-waived") for finding in result.findings)
    warnings = []
    for warning in cell.warnings:
        is_reported = warning in result.findings or (reports_jit and warning.code == "ptx-jit")
        if not is_reported:
            warnings.append(warning)
    return warnings
