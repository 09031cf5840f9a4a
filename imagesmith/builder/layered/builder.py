"""Makes each cell's image from layers that it writes itself."""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.jobs import Jobs
from imagesmith.builder import disk
from imagesmith.builder.builder import Builder, Log
from imagesmith.builder.layered import route
from imagesmith.builder.layered.amend import with_archive
from imagesmith.builder.layered.assembly import Assembly, Inputs, Workers
from imagesmith.builder.layered.base import Base
from imagesmith.builder.layered.base_python import run_unpacked
from imagesmith.builder.layered.bytecode import Compiler, Python, run_in_engine
from imagesmith.builder.layered.conda_layer import CondaLayer
from imagesmith.builder.layered.engine_steps import EngineSteps
from imagesmith.builder.layered.loading import Loader
from imagesmith.builder.layered.wheel_layers import WheelLayers, is_cached
from imagesmith.builder.render import context_of
from imagesmith.builder.renderer import Renderer
from imagesmith.builder.steps import BuildPlan, InstallWheels
from imagesmith.builder.warm_cache import warm_image
from imagesmith.certify.certifier import Certifier
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError
from imagesmith.model.progress import Progress
from imagesmith.model.versions import series
from imagesmith.oci import pieces
from imagesmith.oci.image import Image
from imagesmith.oci.stored_image import Layer, StoredImage, stored_image
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins


class LayerBuilder(Builder):
    def __init__(
        self,
        renderer: Renderer,
        engine: Callable[[], Engine],
        loads: bool,
        on_layer: Callable[[Layer], object] | None,
        progress: Progress,
    ) -> None:
        """`engine` is called only if a step must run, or if it `loads` each image into one."""
        super().__init__(renderer, progress)
        self._connect, self._loads = engine, loads
        self._engine_in_use: Engine | None = None
        self._bases: dict[str, Base] = {}
        self._failed: set[str] = set()
        self._mutex = threading.Lock()
        self._loader = Loader()
        on_layer = on_layer or (lambda layer: None)
        downloads = Jobs(min(len(os.sched_getaffinity(0)) + 1, 6))
        wheels = WheelLayers(downloads, self.locker.network, on_layer)
        self._workers = Workers(wheels, Compiler(), Jobs(4), on_layer)

    def expect(self, cells: Sequence[tuple[Cell, Pins]], check_disk: bool) -> None:
        packages = disk.distinct_packages(pins for _, pins in cells)
        lacking = [package for package in packages if not is_cached(package)]
        needs: dict[Path | None, int] = {paths.cache_dir(): disk.space_for_layers(lacking)}
        if self._loads:
            engine = self._engine()
            new = [pins for cell, pins in cells if not engine.image(self.tag(cell))]
            needs[engine.storage()] = disk.space_needed(new)
        self._announce(lacking, needs, check_disk)

    def close(self) -> None:
        """A cell that has failed may have left work behind."""
        self._stop_workers()
        self._workers.wheels.jobs.close(wait=True)
        self._workers.others.close(wait=True)

    def _stop_workers(self) -> None:
        self._workers.wheels.jobs.close()
        self._workers.compiler.close()
        self._workers.others.close()

    def abort(self) -> None:
        self._stop_workers()
        if self._engine_in_use:
            self._engine_in_use.abort()

    def warm(self, certifier: Certifier, cell: Cell, image: Image, log: Log) -> Image:
        def add_files(archive: bytes, labels: dict[str, str]) -> Image:
            if not (below := stored_image(image.id)):
                raise HostError("The cache has lost the image's layers.", "Build it again.")
            stored = with_archive(below, archive, labels)
            stored.save()
            return self._load(cell, stored, self.tag(cell))

        return warm_image(certifier, image, self.tag(cell), log, add_files)

    def _load(self, cell: Cell, image: StoredImage, tag: str) -> Image:
        return self._loader.load(self._engine(), self._base(cell), image, tag, self._report(cell))

    def _engine(self) -> Engine:
        self._engine_in_use = self._connect()
        return self._engine_in_use

    def _report(self, cell: Cell) -> Callable[[str], None]:
        def report(text: str) -> None:
            if cell.id not in self._failed:  # its jobs go on, since other cells may share them
                self._progress.detail(cell.id, text)

        return report

    def _base(self, cell: Cell) -> Base:
        described = cell.base or self.plan.base
        new = Base(described.name, described.platform, self._renderer.bases, self._report(cell))
        return self._bases.setdefault(described.name, new)

    def _make(self, cell: Cell, pins: Pins, log: Log) -> Image:
        report = self._report(cell)
        inputs = self._inputs(cell, pins, log, report)
        self._failed.discard(cell.id)
        try:
            stored = Assembly(inputs, self._workers).image()
        except BaseException:
            self._failed.add(cell.id)
            raise
        stored.save()
        for layer in stored.layers:
            log(f"layer {layer.digest} {layer.size:>11} {layer.name}")
        if not self._loads:
            return stored.image
        return self._load(cell, stored, self.tag(cell))

    def _inputs(self, cell: Cell, pins: Pins, log: Log, report: Callable[[str], None]) -> Inputs:
        renderer, network = self._renderer, self.locker.network
        plan, engine_steps = renderer.for_layers(cell, pins, None), None
        must_run = any(map(route.must_run, route.image_steps(plan)))
        with self._mutex:
            if must_run or self._loads:
                plan = renderer.for_layers(cell, pins, self._engine())
            if must_run:
                self._engine().prepare_to_build()
            base = self._base(cell)
        context = context_of(plan, cell, pins, self.locker)
        if must_run:
            engine_steps = EngineSteps(self._engine(), plan, context, network, log)
        conda = {
            role: CondaLayer(role, pins.conda[role], network)
            for role in route.CONDA_ROLES
            if role in pins.conda
        }
        python = conda["python"].python if "python" in conda else self._python_of(base, plan, pins)
        load = partial(self._load, cell)
        target = self.locker.target(cell, pins.python)
        return Inputs(plan, context, target, base, conda, python, engine_steps, load, report)

    def _python_of(self, base: Base, plan: BuildPlan, pins: Pins) -> Python:
        """The base's Python runs in a container, where an engine has the base."""
        (program,) = filter(None, (step.new_venv for step in plan.steps_of(InstallWheels)))
        bases, version = self._renderer.bases, series(pins.python)
        engine, held = bases.engine(), bases.at_hand(base.name, base.platform)
        run = partial(run_unpacked, base, program, version)
        if engine and held:
            run = partial(run_in_engine, engine, held[1].id, program)
        return Python(pieces.key_of(base.key, program), version, run)
