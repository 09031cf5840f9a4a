"""Makes each cell's image from layers that imagesmith writes itself."""

import io
import json
import tarfile
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.jobs import Jobs
from imagesmith._util.worker_processes import processor_count
from imagesmith.builder import disk
from imagesmith.builder.builder import Builder, Log
from imagesmith.builder.conda_environment import replaced_names
from imagesmith.builder.layered import route
from imagesmith.builder.layered.assembly import Assembly, Inputs, Workers, start_wheels
from imagesmith.builder.layered.base import Base
from imagesmith.builder.layered.base_python import compile_with_unpacked_python
from imagesmith.builder.layered.bytecode import Compiler, Python, compile_in_engine
from imagesmith.builder.layered.changes import Changes
from imagesmith.builder.layered.conda_layer import CondaLayer, PrefixLayer
from imagesmith.builder.layered.engine_steps import EngineSteps
from imagesmith.builder.layered.environment_layer import EnvironmentLayer
from imagesmith.builder.layered.gzip_layers import as_gzip
from imagesmith.builder.layered.image_config import ImageConfig
from imagesmith.builder.layered.layer import files_of
from imagesmith.builder.layered.limits import BeyondLayersError
from imagesmith.builder.layered.loading import Loader
from imagesmith.builder.layered.model_layers import ModelLayers, uncached_bytes
from imagesmith.builder.layered.wheel_layers import WheelLayers, is_cached
from imagesmith.builder.linked_libraries import Libraries, libraries_in_layers
from imagesmith.builder.render import context_of
from imagesmith.builder.renderer import Renderer
from imagesmith.builder.steps import BuildPlan, InstallWheels, SetLabels
from imagesmith.builder.warming import Warmed, warm_image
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

_MODEL_JOBS = 3
_CONDA_AND_APT_JOBS = 4


class LayerBuilder(Builder):
    """Builds images as layers in the cache, and uses an engine only where it must."""

    def __init__(
        self,
        renderer: Renderer,
        connect: Callable[[], Engine],
        loads_into_engine: bool,
        on_layer: Callable[[Layer], object] | None,
        progress: Progress,
        compression: str,
        push_host: str | None,
        make_fallback: Callable[[], Builder] | None = None,
    ) -> None:
        """Sets up the workers. `on_layer` is called with each layer as soon as it is complete.

        `connect` is called only if a step must run in an engine, or if `loads_into_engine` is set.
        `compression` is one of COMPRESSIONS.
        `make_fallback` gives the builder for the images that this builder cannot make.
        """
        super().__init__(renderer, progress)
        self._connect = connect
        self._loads_into_engine = loads_into_engine
        self._engine_in_use: Engine | None = None
        self._bases: dict[str, Base] = {}
        self._failed_cell_ids: set[str] = set()
        self._mutex = threading.Lock()
        self._loader = Loader()
        self._make_fallback = make_fallback
        self._fallback: Builder | None = None
        self._fallback_image_ids: set[str] = set()

        self._push_host = push_host
        self._compression = compression
        self._makes_gzip = self._needs_gzip(bool(self.plan.matrix.healthcheck))
        self._on_layer = on_layer or (lambda layer: None)
        self._gzip_jobs = Jobs(processor_count())

        wheels = WheelLayers(self.locker.network, self._pass_on)
        models = ModelLayers(Jobs(_MODEL_JOBS), self.locker.network, self.locker.wheelhouse)
        conda_and_apt = Jobs(_CONDA_AND_APT_JOBS)
        self._workers = Workers(wheels, models, Compiler(), conda_and_apt, self._pass_on)

    def prepare(self, cells: Sequence[tuple[Cell, Pins]], check_disk: bool) -> None:
        """Announces what the cells will download and store, and checks the free disk space."""
        packages = disk.distinct_packages(pins for _, pins in cells)
        uncached = [package for package in packages if not is_cached(package)]
        fetches_at_once = self._workers.wheels.fetches_at_once
        in_cache = disk.space_for_layers(uncached, fetches_at_once, self._makes_gzip)
        in_cache += sum(map(uncached_bytes, disk.distinct_models(pins for _, pins in cells)))
        space_needs: dict[Path | None, int] = {paths.cache_dir(): in_cache}
        if self._loads_into_engine:
            engine = self._engine()
            unbuilt = [pins for cell, pins in cells if not engine.image(self.tag(cell))]
            space_needs[engine.storage()] = disk.space_needed(unbuilt)
        self._announce_needs(uncached, space_needs, check_disk)
        if self._loads_into_engine:
            self._notice_old_engine(self._engine())

    def _notice_old_engine(self, engine: Engine) -> None:
        """Says so if this host's own engine could not pull the layers that are to be made."""
        if self._compression == "auto" and not self._makes_gzip and not engine.reads_zstd():
            self._progress.notice(
                f"The layers are compressed with zstd, which Docker {engine.version()} cannot pull "
                "from a registry. For hosts with a Docker before 23, pass --compression gzip."
            )

    def close(self) -> None:
        """Stops the workers, and waits for any job that a failed cell has left running."""
        self._stop_workers()
        self._workers.wheels.close(wait=True)
        self._workers.models.jobs.close(wait=True)
        self._workers.conda_and_apt.close(wait=True)
        self._gzip_jobs.close(wait=True)

    def abort(self) -> None:
        """Stops the workers and any build in the engine, without waiting for them."""
        self._stop_workers()
        if self._engine_in_use:
            self._engine_in_use.abort()

    def make(self, cell: Cell, pins: Pins, log: Log) -> Image:
        """Builds the cell's image, or has the fallback build it if it cannot be made of layers."""
        try:
            return super().make(cell, pins, log)
        except BeyondLayersError as error:
            if self._make_fallback is None:
                raise
            self._progress.notice(f"{error} So the engine builds {cell.axes.image} instead.")
        with self._mutex:
            self._engine()  # so that `abort` reaches it
            self._fallback = self._fallback or self._make_fallback()
        image = self._fallback.make(cell, pins, log)
        self._fallback_image_ids.add(image.id)
        return image

    def warm(self, certifier: Certifier, cell: Cell, image: Image, log: Log) -> Warmed:
        """Runs the image's workloads, and returns it with what they compiled as a layer."""
        if image.id in self._fallback_image_ids:
            return super().warm(certifier, cell, image, log)

        def add_files(parent: Image, archive: bytes, labels: dict[str, str]) -> Image:
            cold_image = stored_image(parent.id)
            if not cold_image:
                raise HostError("The cache has lost the image's layers.", "Build it again.")
            warmed_image = self._compressed(with_archive(cold_image, archive, labels))
            warmed_image.save()
            return self._load(cell, warmed_image, self.tag(cell))

        return warm_image(certifier, image, self.tag(cell), cell.axes.image_archs, log, add_files)

    def _libraries_in(self, image: Image) -> Libraries:
        """Returns the image's shared libraries, from the listings made as its layers were read."""
        return libraries_in_layers(image)

    def _libraries_in_trial(self, cell: Cell, pins: Pins) -> Libraries:
        """Assembles the cell's image only in the cache, and returns its shared libraries."""
        inputs = self._gather_inputs(cell, pins, lambda line: None)
        return libraries_in_layers(Assembly(inputs, self._workers).finish().image)

    def _engine_for_apt(self) -> Engine:
        """Connects to the engine, and makes it ready to build."""
        with self._mutex:
            engine = self._engine()
            engine.prepare_to_build()
        return engine

    def _build(self, cell: Cell, pins: Pins, log: Log) -> Image:
        """Assembles the cell's image in the cache, and loads it into the engine if that is set."""
        inputs = self._gather_inputs(cell, pins, log)
        self._failed_cell_ids.discard(cell.id)
        try:
            stored = self._compressed(Assembly(inputs, self._workers).finish())
        except BaseException:
            self._failed_cell_ids.add(cell.id)
            raise
        stored.save()
        for layer in stored.layers:
            log(f"layer {layer.digest} {layer.size:>11} {layer.name}")
        if not self._loads_into_engine:
            return stored.image
        return self._load(cell, stored, self.tag(cell))

    def _needs_gzip(self, has_healthcheck: bool) -> bool:
        """Returns True if an image's layers must be gzip.

        Podman reads a health check only from Docker's media types, and these have no zstd.
        """
        if self._compression == "auto":
            return has_healthcheck
        return self._compression == "gzip"

    def _pass_on(self, layer: Layer) -> None:
        """Gives a new layer to `on_layer`, or has that done with its gzip copy if it needs one."""
        if self._makes_gzip:
            self._start_gzip_copy(layer)
        else:
            self._on_layer(layer)

    def _start_gzip_copy(self, layer: Layer) -> Future[Layer]:
        """Starts a job that makes a gzip copy of the layer, and gives the copy to `on_layer`."""

        def copy() -> Layer:
            gzip_layer = as_gzip(layer, self.locker.network)
            self._on_layer(gzip_layer)
            return gzip_layer

        return self._gzip_jobs.start(layer.digest, copy)

    def _compressed(self, image: StoredImage) -> StoredImage:
        """Returns the image with gzip layers if it needs them, and else as it is."""
        if not self._needs_gzip(bool(image.image.healthcheck)):
            return image
        jobs = [self._start_gzip_copy(layer) for layer in image.layers]
        return StoredImage(image.config, tuple(job.result() for job in jobs))

    def _gather_inputs(self, cell: Cell, pins: Pins, log: Log) -> Inputs:
        """Returns all that is needed to assemble the cell's image: plan, files, base and tools."""
        network = self.locker.network
        plan = self._renderer.for_layers(cell, pins, None)
        runs_steps = any(route.needs_engine(step) for step in route.image_steps(plan))
        conda: dict[str, PrefixLayer] = {}
        environment = None
        if cell.conda:
            environment = EnvironmentLayer("venv", cell.conda, replaced_names(cell, pins))
            if environment.has_link_scripts:
                runs_steps = True
            else:
                conda["venv"] = environment
        with self._mutex:
            if runs_steps or self._loads_into_engine:
                plan = self._renderer.for_layers(cell, pins, self._engine())
            if runs_steps:
                self._engine().prepare_to_build()
            base = self._base_of(cell)
        context = context_of(plan, cell, pins, self.locker)
        target = self.locker.target(cell, pins.python)
        report = self._reporter_for(cell)
        wheel_jobs = start_wheels(self._workers.wheels, plan, context, target, report)
        engine_steps = None
        if runs_steps:
            secrets = cell.extras.application.secret_values()
            engine_steps = EngineSteps(self._engine(), plan, context, network, secrets, log)

        for role in route.CONDA_ROLES:
            if role in pins.conda:
                conda[role] = CondaLayer(role, pins.conda[role], network)
        if environment and environment.python_version:
            python = environment.python
        elif "python" in conda:
            python = conda["python"].python
        else:
            python = _base_python(base, plan, pins)
        return Inputs(
            plan=plan,
            context=context,
            target=target,
            wheel_jobs=wheel_jobs,
            base=base,
            conda=conda,
            python=python,
            engine_steps=engine_steps,
            load=partial(self._load, cell),
            report=report,
        )

    def _load(self, cell: Cell, image: StoredImage, tag: str) -> Image:
        """Loads a stored image of the cell into the engine under `tag`, and returns it."""
        engine = self._engine()
        return self._loader.load(engine, self._base_of(cell), image, tag, self._reporter_for(cell))

    def _engine(self) -> Engine:
        """Connects to the engine, and remembers it so that `abort` can stop its work."""
        self._engine_in_use = self._connect()
        return self._engine_in_use

    def _stop_workers(self) -> None:
        """Cancels the jobs that have not started. Does not wait for those that are running."""
        self._workers.wheels.close()
        self._workers.models.jobs.close()
        self._workers.compiler.close()
        self._workers.conda_and_apt.close()
        self._gzip_jobs.close()

    def _reporter_for(self, cell: Cell) -> Callable[[str], None]:
        """Returns a function that shows the cell's progress, until the cell fails.

        The jobs of a failed cell go on, since other cells may share them.
        """

        def report(text: str) -> None:
            if cell.id not in self._failed_cell_ids:
                self._progress.detail(cell.id, text)

        return report

    def _base_of(self, cell: Cell) -> Base:
        """Returns the cell's base. Cells with the same base share it, so it is read only once."""
        described = cell.base or self.plan.base
        report = self._reporter_for(cell)
        bases, run = self._renderer.bases, self._workers.wheels.processes.run
        base = Base(described.name, described.platform, bases, report, run, self._push_host)
        return self._bases.setdefault(described.name, base)


def _base_python(base: Base, plan: BuildPlan, pins: Pins) -> Python:
    """Returns the base's Python, for compiling bytecode.

    It runs in a container if an engine has the base. Otherwise it is unpacked on this host.
    """
    (program,) = [step.new_venv for step in plan.steps_of(InstallWheels) if step.new_venv]
    version = series(pins.python)
    if local_copy := base.find_in_engine():
        engine, image_id = local_copy
        compile_batch = partial(compile_in_engine, engine, image_id, program)
    else:
        compile_batch = partial(compile_with_unpacked_python, base, program, version)
    return Python(pieces.key_of(base.key, program), version, compile_batch)


def with_archive(image: StoredImage, archive: bytes, labels: dict[str, str]) -> StoredImage:
    """Returns the image with `labels` added, and with the archive's files as one more layer.

    `archive` is an uncompressed tar that has only plain files and folders.
    """
    changes = Changes(files_of(image.layers))
    with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as source:
        for member in source:
            if file := source.extractfile(member):
                changes.write(member.name, file.read(), member.mode)
            else:
                changes.make_folder(member.name, mode=member.mode)
    layers = image.layers
    if new_layer := changes.take_layer("compiled kernels"):
        layers = (*layers, new_layer)
    config = ImageConfig(json.loads(image.config), "")
    config.apply(SetLabels(labels))
    return StoredImage(config.as_bytes(layers), layers)
