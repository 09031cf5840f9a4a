"""Takes the cells of a plan from the lock to a verdict, a few at a time."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from imagesmith import paths
from imagesmith.build import disk
from imagesmith.build.failures import explain_failure
from imagesmith.build.maker import Maker
from imagesmith.build.warming import warm
from imagesmith.certify.certifier import Certifier, Result
from imagesmith.engine.builder import BuildError
from imagesmith.engine.interface import Image
from imagesmith.errors import HostError, ImagesmithError, InputError, as_error
from imagesmith.matrix.cell import Cell
from imagesmith.matrix.locker import Pins
from imagesmith.progress import Progress

Elsewhere = Callable[[Image, str, int, str], Result]  # given the image, its name, arch and task
MOST_WAITING = 256  # cells that are with a fleet, or in line for it


class Pipeline:
    def __init__(
        self, maker: Maker, certifier: Certifier, progress: Progress, elsewhere: Elsewhere | None
    ) -> None:
        self._maker, self._certifier, self._progress = maker, certifier, progress
        self._elsewhere = elsewhere
        self._plan, self._engine = maker.plan, certifier.engine
        self._results: dict[str, Result] = {}

    def run(self, jobs: int, check_disk: bool = True) -> list[Result]:
        """Images are certified while the next ones are built."""
        locked = self._lock()
        if check_disk:
            new = [pins for cell, pins in locked if not self._engine.image(self._maker.tag(cell))]
            disk.check_space(self._engine.storage(), disk.space_needed(new))
        self._maker.expect(locked)
        stacks: defaultdict[str, list[tuple[Cell, Pins]]] = defaultdict(list)
        for cell, pins in locked:
            stacks[cell.axes.stack].append((cell, pins))
        at_once = MOST_WAITING if self._elsewhere else jobs + len(self._certifier.host.gpus)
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
                self._engine.abort()
                raise
        return [self._results[cell.id] for cell in self._plan.cells]

    def _lock(self) -> list[tuple[Cell, Pins]]:
        locked = []
        for cell in self._plan.cells:
            self._progress.stage(cell.id, "locking")
            with self._contained(cell):
                locked.append((cell, self._maker.locker.pin(cell)))
                self._progress.stage(cell.id, "waiting")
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
                tests.append(testers.submit(self._certify, cell, images[cell.axes.image]))
        return tests

    def _make(self, cell: Cell, pins: Pins, log: Callable[[str], None]) -> Image:
        try:
            image = self._maker.make(cell, pins, log)
            return warm(self._certifier, image, self._maker.tag(cell), log)
        except BuildError as error:
            output = self._maker.locker.network.redact(error.output)
            finding = explain_failure(output, self._log_path(cell), cell.axes)
            raise HostError(finding.message, finding.remedy, finding.code) from error

    def _certify(self, cell: Cell, image: Image) -> None:
        with self._contained(cell, has_log=True), self._log(cell, "a") as log:
            tag, arch = self._maker.tag(cell), cell.axes.arch
            if self._elsewhere:
                result = self._elsewhere(image, tag, arch, cell.id)
            else:
                on_gpu = self._certifier.host.gpu_for(arch)
                self._progress.stage(cell.id, "certifying" if on_gpu else "inspecting")
                result = self._certifier.certify(image, tag, arch, log)
            log(f"verdict: {result.verdict}")
            warnings = [finding for finding in cell.warnings if finding not in result.findings]
            self._results[cell.id] = replace(
                result,
                cell=cell.id,
                findings=(*result.findings, *warnings),
                driver_floor=cell.driver_floor,
                log=self._log_path(cell),
            )
            self._progress.done(cell.id, result.verdict)

    @contextmanager
    def _contained(self, cell: Cell, has_log: bool = False) -> Iterator[None]:
        """One cell's trouble is that cell's result, and stops no other."""
        try:
            yield
            return
        except InputError:
            raise
        except (ImagesmithError, OSError) as error:
            finding = as_error(error).finding
        self._results[cell.id] = Result(
            cell.axes.arch,
            "error",
            (finding,),
            cell=cell.id,
            driver_floor=cell.driver_floor,
            log=self._log_path(cell) if has_log else None,
        )
        self._progress.done(cell.id, "error")

    def _log_path(self, cell: Cell) -> Path:
        return paths.state_dir() / "logs" / f"{self._plan.matrix.name}-{cell.id}.log"

    @contextmanager
    def _log(self, cell: Cell, mode: str) -> Iterator[Callable[[str], None]]:
        path = self._log_path(cell)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8", buffering=1) as file:

            def log(line: str) -> None:
                line = self._maker.locker.network.redact(line)
                file.write(line + "\n")
                if text := re.sub(r"^#\d+ ([\d.]+ )?|--mount=\S+ +", "", line).strip():
                    self._progress.detail(cell.id, text)

            yield log
