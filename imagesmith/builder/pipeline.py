"""Takes the cells of a plan from the lock to a verdict, a few at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.addresses import masked
from imagesmith.builder.build_progress import BuildProgress
from imagesmith.builder.builder import Builder, Log
from imagesmith.builder.failures import explain_failure
from imagesmith.builder.left_out import left_out_notices
from imagesmith.builder.pusher import Pusher
from imagesmith.certify.certifier import Certifier
from imagesmith.certify.result import Result, error_result
from imagesmith.engine.build_process import BuildError
from imagesmith.model.errors import HostError, ImagesmithError, InputError
from imagesmith.model.progress import Progress, Task
from imagesmith.model.project import Project
from imagesmith.model.versions import numbers
from imagesmith.oci.image import Image
from imagesmith.oci.secret_layers import secrets_finding
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins, chosen_in
from imagesmith.resolve.passed_over import summary
from imagesmith.store.projects import record_build


class Pipeline:
    def __init__(
        self,
        builder: Builder,
        certifier: Certifier | None,
        pusher: Pusher | None,
        progress: Progress,
        project: Project | None,
    ) -> None:
        """Takes None for `project` if the images are only trials, which nobody is to publish."""
        self._project = project
        self._builder, self._certifier, self._pusher = builder, certifier, pusher
        self._plan, self._progress = builder.plan, progress
        self._results: dict[str, Result] = {}

    def run(self, jobs: int, check_disk: bool = True) -> list[Result]:
        """Images are certified while the next ones are built."""
        locked = self._lock()
        if locked:
            for notice in left_out_notices(locked[0][0].extras.application):
                self._progress.notice(notice)
        self._builder.prepare(locked, check_disk)
        stacks: defaultdict[str, list[tuple[Cell, Pins]]] = defaultdict(list)
        for cell, pins in locked:
            stacks[cell.stack].append((cell, pins))
        at_once = jobs + (self._certifier.runner.capacity() if self._certifier else 0)
        with (
            ThreadPoolExecutor(at_once) as testers,
            ThreadPoolExecutor(jobs) as builders,
        ):
            try:
                builds = [builders.submit(self._build, each, testers) for each in stacks.values()]
                for test in [test for build in builds for test in build.result()]:
                    test.result()
            except BaseException:
                for pool in (builders, testers):
                    pool.shutdown(wait=False, cancel_futures=True)
                self._builder.abort()
                if self._certifier:
                    self._certifier.engine.abort()
                if self._pusher:
                    self._pusher.close()
                raise
        return [self._results[cell.id] for cell in self._plan.cells]

    def _lock(self) -> list[tuple[Cell, Pins]]:
        locked = []
        for cell in self._plan.cells:
            self._progress.stage(cell.id, "locking")
            with self._contained(cell):
                locked.append((cell, self._builder.locker.pin(cell)))
                self._progress.stage(cell.id, "waiting")
        for text in dict.fromkeys(
            summary(chosen_in(cell, pins)) for cell, pins in locked if cell.needs.chosen
        ):
            self._progress.notice(text)
        return locked

    def _build(
        self, stack: Sequence[tuple[Cell, Pins]], testers: ThreadPoolExecutor
    ) -> list[Future[None]]:
        """The cells of one stack take turns: the second finds every layer in the cache."""
        tests = []
        images: dict[str, Image] = {}  # by name: several archs may share one
        for cell, pins in stack:
            with self._contained(cell, has_log=True), self._log(cell, "w") as log:
                self._progress.stage(cell.id, "building")
                if cell.axes.image not in images:
                    images[cell.axes.image] = self._make(cell, pins, log)
                self._progress.stage(cell.id, "waiting")
            if cell.id not in self._results:
                tests.append(testers.submit(self._finish, cell, images[cell.axes.image]))
        return tests

    def _make(self, cell: Cell, pins: Pins, log: Log) -> Image:
        try:
            image = self._builder.make(cell, pins, log)
            if self._certifier:
                image = self._builder.warm(self._certifier, cell, image, log)
        except BuildError as error:
            output = masked(error.output)
            is_users = bool(cell.extras.dockerfile)
            finding = explain_failure(output, self._log_path(cell), cell.axes, is_users)
            raise HostError(finding.message, finding.remedy, finding.code) from error
        if self._project:
            record_build(self._project, self._builder.tag(cell), image.id)
        return image

    def _finish(self, cell: Cell, image: Image) -> None:
        """An image that has failed is not pushed."""
        with self._contained(cell, has_log=True), self._log(cell, "a") as log:
            result = self._certify(cell, image, log)
            if self._pusher and result.verdict in ("certified", "inspected", "built"):
                self._progress.stage(cell.id, "pushing")
                result = replace(result, pushed=self._pusher.push(cell, image, log))
                log(f"pushed: {result.pushed}")
            said = {finding.code for finding in result.findings} & {"ptx-jit"}
            warnings = [
                each
                for each in cell.warnings
                if each not in result.findings and each.code not in said
            ]
            if secrets := secrets_finding(image):
                warnings.append(secrets)
            floors = filter(None, [cell.driver_floor, result.driver_floor])
            self._results[cell.id] = replace(
                result,
                cell=cell.id,
                findings=(*result.findings, *warnings),
                driver_floor=max(floors, key=numbers, default=None),
                log=self._log_path(cell),
            )
            self._progress.done(cell.id, result.verdict)

    def _certify(self, cell: Cell, image: Image, log: Log) -> Result:
        tag, arch = self._builder.tag(cell), cell.axes.arch
        if self._certifier is None:
            name = tag if tag in image.tags else None  # else it is in no engine
            return Result(arch, "built", (), image=name, image_id=image.id)
        result = self._certifier.certify(image, tag, arch, Task(self._progress, cell.id, log))
        log(f"verdict: {result.verdict}")
        return result

    @contextmanager
    def _contained(self, cell: Cell, has_log: bool = False) -> Iterator[None]:
        """One cell's trouble is that cell's result, and stops no other."""
        try:
            yield
            return
        except InputError:
            raise
        except (ImagesmithError, OSError) as error:
            result = error_result(cell.axes.arch, error)
        self._results[cell.id] = replace(
            result,
            cell=cell.id,
            driver_floor=cell.driver_floor,
            log=self._log_path(cell) if has_log else None,
        )
        self._progress.done(cell.id, "error")

    def _log_path(self, cell: Cell) -> Path:
        return paths.state_dir() / "logs" / f"{self._plan.matrix.name}-{cell.id}.log"

    @contextmanager
    def _log(self, cell: Cell, mode: str) -> Iterator[Log]:
        path = self._log_path(cell)
        path.parent.mkdir(parents=True, exist_ok=True)
        show: Log = partial(self._progress.detail, cell.id)
        if mode == "w":
            show = BuildProgress(show, is_users=bool(cell.extras.dockerfile)).read
        with path.open(mode, encoding="utf-8", buffering=1) as file:

            def log(line: str) -> None:
                line = masked(line)
                file.write(line + "\n")
                show(line)

            yield log
