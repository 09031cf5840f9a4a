"""Follows a build plan, step by step, and gives the image as layers."""

import posixpath
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

from imagesmith._util.jobs import Jobs
from imagesmith._util.meter import Meter
from imagesmith.builder import steps
from imagesmith.builder.context import Context
from imagesmith.builder.layered import host_steps, loader_cache, route
from imagesmith.builder.layered.base import Base
from imagesmith.builder.layered.bytecode import Compiler, Python
from imagesmith.builder.layered.changes import Changes
from imagesmith.builder.layered.conda_layer import PrefixLayer
from imagesmith.builder.layered.engine_steps import EngineSteps, StartingPoint
from imagesmith.builder.layered.files import Files
from imagesmith.builder.layered.grouping import (
    Wheel,
    bytecode_groups,
    groups_of,
    require_no_file_at_a_folder,
)
from imagesmith.builder.layered.image_config import ImageConfig, Setting
from imagesmith.builder.layered.layer import files_of, nodes_of
from imagesmith.builder.layered.limits import BeyondLayersError, require_plain_base
from imagesmith.builder.layered.model_layers import ModelLayers
from imagesmith.builder.layered.wheel_layers import WheelLayers, parts_of
from imagesmith.builder.steps import SITE_PACKAGES, BuildPlan, Step
from imagesmith.oci.stored_image import Layer, StoredImage
from imagesmith.resolve.lockfile import Package
from imagesmith.resolve.uv import Target
from imagesmith.scan import cache
from imagesmith.store.tags import temporary_tag

MOST_LAYERS = 110  # Docker takes 125, and an image should leave room for one that is built on it


@dataclass(frozen=True)
class Workers:
    """The background workers that all the images of one run share."""

    wheels: WheelLayers
    models: ModelLayers
    compiler: Compiler
    conda_and_apt: Jobs
    on_layer: Callable[[Layer], object]  # is called with each layer as soon as it is complete


@dataclass(frozen=True)
class Inputs:
    """All that is needed to assemble one image."""

    plan: BuildPlan
    context: Context
    target: Target
    wheel_jobs: dict[str, Future[Sequence[Wheel]]]  # as `start_wheels` returns them
    base: Base
    conda: dict[str, PrefixLayer]  # by role; `venv` is there if the host can install it
    python: Python
    engine_steps: EngineSteps | None  # None if no step needs an engine
    load: Callable[[StoredImage, str], object]  # puts an image into the engine, under a tag
    report: Callable[[str], None]


class Assembly:
    """Makes the layers of one image, and stacks them in the order of the plan's steps."""

    def __init__(self, inputs: Inputs, workers: Workers) -> None:
        """Starts all the work that waits for no other step: conda, apt and bytecode."""
        self._inputs = inputs
        self._workers = workers
        self._steps = route.image_steps(inputs.plan)
        base = inputs.base
        self._config = ImageConfig(base.config, base.name)
        self._changes = Changes(base.files())
        require_plain_base(base.name, self._changes.files, bool(inputs.engine_steps))

        meter = Meter("compiling", inputs.report)
        self._conda_jobs = self._start_conda_layers(meter)
        self._apt_steps = [step for step in self._steps if isinstance(step, steps.InstallDebs)]
        self._apt_jobs = self._start_apt_layers()
        self._wheel_jobs = inputs.wheel_jobs
        self._bytecode_jobs = self._start_compiling(_wheel_packages(self._steps), meter)

        self._layers = list(base.image.layers)
        self._sonames: dict[str, str] = {}  # of the CUDA wheels' libraries, by path
        self._loader_conf: str | None = None  # lists their folders; None with no such wheels
        for model_step in inputs.plan.steps_of(steps.InstallModel):
            workers.models.start(model_step.model, self._changes.files, inputs.report)
        for layer in self._layers:
            workers.on_layer(layer)

    def finish(self) -> StoredImage:
        """Does every step of the plan, waiting for the background work, and returns the image."""
        require_no_file_at_a_folder(parts_of(self._wheel_jobs, self._wheel_jobs.keys()))

        # The CUDA libraries lie right on the base, so no other change makes a host pull them again.
        library_steps = []
        other_steps = []
        for step in self._steps:
            if isinstance(step, steps.InstallWheels) and step.python:
                library_steps.append(step)
            else:
                other_steps.append(step)
        if library_steps:
            self._add_cuda_libraries(library_steps)
        for step in other_steps:  # these layers need not wait for apt
            if isinstance(step, steps.InstallWheels) and route.installs_only_wheels(step):
                self._start_wheel_layers(step)

        for key, group in groupby(other_steps, route.command_key):
            if key is not None:  # the commands under one key share a layer
                self._run_in_engine(list(group))
            else:
                for step in group:
                    self._do_step(step)

        image = self._image_so_far()
        if len(image.layers) > MOST_LAYERS:
            message = f"The image would have {len(image.layers)} layers, with those of its base."
            raise BeyondLayersError(message)
        return image

    def _start_conda_layers(self, meter: Meter) -> dict[str, Future[Layer]]:
        """Starts a job for each conda environment that the image copies. Returns them by role."""
        jobs = {}
        copied = {step.stage for step in self._steps if isinstance(step, steps.Copy)}
        for role, conda in self._inputs.conda.items():
            if role in copied or role == "venv":
                make_layer = partial(self._make_conda_layer, conda, meter)
                jobs[role] = self._workers.conda_and_apt.start(conda.key, make_layer)
        return jobs

    def _make_conda_layer(self, conda: PrefixLayer, meter: Meter) -> Layer:
        """Makes the layer of a conda environment, and passes it to `on_layer`."""
        layer = conda.make(self._workers.compiler, meter)
        self._workers.on_layer(layer)
        return layer

    def _start_apt_layers(self) -> list[Future[Layer | None]]:
        """Starts a job for each apt step, and returns the jobs in the order of the steps."""
        jobs: list[Future[Layer | None]] = []
        for index in range(len(self._apt_steps)):
            steps_so_far = self._apt_steps[: index + 1]
            job_name = (self._inputs.base.name, repr(steps_so_far))
            make_layer = partial(self._make_apt_layer, steps_so_far, list(jobs))
            jobs.append(self._workers.conda_and_apt.start(job_name, make_layer))
        return jobs

    def _make_apt_layer(
        self, apt_steps: Sequence[steps.InstallDebs], earlier_jobs: Sequence[Future[Layer | None]]
    ) -> Layer | None:
        """Runs the last of `apt_steps` in the engine, on the base and the earlier apt layers.

        Returns the new layer, or None if apt changed nothing.
        """
        base = self._inputs.base
        assert self._inputs.engine_steps
        earlier_layers = []
        for job in earlier_jobs:
            if earlier_layer := job.result():
                earlier_layers.append(earlier_layer)
        start = StartingPoint(
            stages=[route.system_stage(apt_steps[:-1])],
            image_key=base.key,
            get_files=partial(files_of, [*base.image.layers, *earlier_layers]),
        )
        layer = self._inputs.engine_steps.run("system packages", apt_steps[-1:], start)
        if layer:
            self._workers.on_layer(layer)
        return layer

    def _start_compiling(
        self, packages: Sequence[Package], meter: Meter
    ) -> dict[str, Future[Wheel]]:
        """Starts a bytecode job for each package but the CUDA libraries. Returns them by name."""
        jobs = {}
        for package in packages:
            if package.layer != "cuda":
                wheel = self._wheel_jobs[package.name]
                jobs[package.name] = self._workers.compiler.start(wheel, self._inputs.python, meter)
        return jobs

    def _do_step(self, step: Step) -> None:
        """Applies one step to the image: on this host if possible, or else in the engine."""
        if isinstance(step, Setting):
            self._apply_setting(step)
        elif isinstance(step, steps.InstallDebs):
            job = self._apt_jobs[self._apt_steps.index(step)]
            self._add_layer(job.result())
            self._update_loader_cache()
        elif isinstance(step, steps.InstallWheels):
            self._install_packages(step)
        elif isinstance(step, steps.InstallModel):
            self._flush_changes()  # these may hold the folders above the model
            files, report = self._changes.files, self._inputs.report
            self._add_layer(self._workers.models.layer(step.model, files, report))
        elif isinstance(step, steps.InstallEnvironment) and "venv" in self._conda_jobs:
            self._add_layer(self._conda_jobs["venv"].result())
            checksums = self._inputs.context.written["conda/packages.sha256"]
            self._changes.write("/opt/locks/conda.sha256", checksums)
        elif isinstance(step, steps.InstallEnvironment) or route.needs_engine(step):
            self._run_in_engine([step])
        elif isinstance(step, steps.Remove):
            self._changes.remove(step.folder, step.pattern)
        elif isinstance(step, steps.AddUser):
            host_steps.add_user(self._changes, step.user, step.folder)
        elif isinstance(step, steps.Copy) and step.stage:
            self._add_layer(self._conda_jobs[step.stage].result())
        elif isinstance(step, steps.Copy):
            self._copy_from_context(step)

    def _apply_setting(self, step: Setting) -> None:
        """Changes the image's config. A new working folder is also created, as WORKDIR does."""
        self._config.apply(step)
        workdir = self._config.workdir
        if isinstance(step, steps.SetWorkdir) and not self._changes.files.is_folder(workdir):
            self._changes.make_folder(workdir)

    def _copy_from_context(self, step: steps.Copy) -> None:
        """Copies files from the build context into the image.

        The user's files get layers of their own, since they change most often.
        """
        copies_user_files = step.sources[0].startswith(("project", "copy/"))
        if copies_user_files:
            self._flush_changes()
        owner = host_steps.owner_of(self._changes.files, step.owner)
        target = posixpath.join(self._config.workdir, step.target)
        for source in step.sources:
            self._changes.copy(self._inputs.context, source, target, owner)
        if copies_user_files:
            self._flush_changes(layer_name=target)

    def _install_packages(self, step: steps.InstallWheels) -> None:
        """Adds the layers of a step's wheels and bytecode. Source packages go to the engine."""
        if step.new_venv:
            host_steps.make_venv(self._changes, step.new_venv, self._inputs.target.python)
        if not route.installs_only_wheels(step):
            self._run_in_engine([replace(step, new_venv=None)])
            return

        for job in self._start_wheel_layers(step):
            self._add_layer(job.result())
        self._write_lock_file(step)

    def _start_wheel_layers(self, step: steps.InstallWheels) -> list[Future[Layer]]:
        """Returns the jobs for the layers of a step's wheels and bytecode. Each starts once."""
        groups = self._groups_of(step)
        jobs = [self._workers.wheels.layer(group) for group in groups]
        bytecode = {}
        for package in step.wheels.packages:
            bytecode[package.name] = self._bytecode_jobs[package.name].result()
        for group in bytecode_groups(groups, bytecode):
            jobs.append(self._workers.wheels.layer(group, "bytecode"))
        return jobs

    def _add_cuda_libraries(self, library_steps: Sequence[steps.InstallWheels]) -> None:
        """Adds the layers of the CUDA wheels, and makes their libraries known to the loader."""
        groups = []
        for step in library_steps:
            groups += self._groups_of(step)
        layer_jobs = [self._workers.wheels.layer(group) for group in groups]
        for job in layer_jobs:
            layer = job.result()
            self._add_layer(layer)
            self._sonames |= _sonames_in(layer)
        for step in library_steps:
            self._write_lock_file(step)
        folders = _wheel_library_folders(self._changes.files)
        self._loader_conf = "".join(f"/{folder}\n" for folder in folders)
        self._update_loader_cache()

    def _groups_of(self, step: steps.InstallWheels) -> list[list[Wheel]]:
        """Waits for the step's wheels, and returns them in groups, one for each layer."""
        names = [package.name for package in step.wheels.packages]
        return groups_of(parts_of(self._wheel_jobs, names))

    def _update_loader_cache(self) -> None:
        """Adds the CUDA wheels' libraries, if there are any, to the image's /etc/ld.so.cache."""
        if self._loader_conf is None:
            return
        self._changes.write(loader_cache.OUR_CONF, self._loader_conf.encode())
        platform = self._inputs.plan.base.platform
        content = loader_cache.with_wheels(self._changes.files, self._sonames, platform)
        self._changes.write(loader_cache.CACHE, content)

    def _write_lock_file(self, step: steps.InstallWheels) -> None:
        """Copies the list of the step's locked packages to /opt/locks in the image."""
        name = f"locks/{step.wheels.name}.txt"
        self._changes.write(f"/opt/{name}", self._inputs.context.written[name])

    def _run_in_engine(self, group: Sequence[Step]) -> None:
        """Runs steps in the engine on the image so far, and adds their changes as one layer."""
        inputs = self._inputs
        assert inputs.engine_steps
        image = self._image_so_far()
        tag = temporary_tag(image.config_digest)
        start = StartingPoint(
            stages=route.stages_for(inputs.plan, group[0], tag),
            image_key=image.config_digest,
            get_files=lambda: self._changes.files,
            load_image=partial(inputs.load, image, tag),
        )
        self._add_layer(inputs.engine_steps.run(route.layer_name(group[0]), group, start))

    def _add_layer(self, layer: Layer | None) -> None:
        """Puts a layer on top of the image, and passes it to `on_layer`. Ignores None."""
        if layer:
            self._layers.append(layer)
            self._changes.files.apply(nodes_of(layer))
            self._workers.on_layer(layer)

    def _flush_changes(self, layer_name: str = "settings and locks") -> None:
        """Adds the pending small changes, if there are any, to the image as one layer."""
        self._add_layer(self._changes.take_layer(layer_name))

    def _image_so_far(self) -> StoredImage:
        """Turns the pending changes into a layer, and returns the image as it is now."""
        self._flush_changes()
        return StoredImage(self._config.as_bytes(self._layers), tuple(self._layers))


def start_wheels(
    wheels: WheelLayers,
    plan: BuildPlan,
    context: Context,
    target: Target,
    report: Callable[[str], None],
) -> dict[str, Future[Sequence[Wheel]]]:
    """Starts to fetch and install the plan's wheels, which need not wait for the base."""
    packages = _wheel_packages(route.image_steps(plan))
    return wheels.start(packages, target, _wheel_files_in(context), report)


def _wheel_packages(image_steps: Sequence[Step]) -> list[Package]:
    """Returns the packages that the layer builder installs itself, in the order to fetch them.

    The CUDA libraries have no bytecode. They come last, and download while the rest compiles.
    The largest of them start first, so that none is left to run alone at the end.
    """
    with_bytecode: list[Package] = []
    cuda_libraries: list[Package] = []
    for step in image_steps:
        if isinstance(step, steps.InstallWheels) and route.installs_only_wheels(step):
            if step.wheels.layer == "cuda":
                cuda_libraries += step.wheels.packages
            else:
                with_bytecode += step.wheels.packages
    cuda_libraries.sort(key=lambda package: package.files[0].size or 0, reverse=True)
    return with_bytecode + cuda_libraries


def _wheel_files_in(context: Context) -> dict[str, Path]:
    """Returns the wheels that the build context already has on this host, by file name."""
    wheel_files = {}
    for name, path in context.placed.items():
        if name.startswith("wheels/"):
            wheel_files[Path(name).name] = path
    return wheel_files


def _wheel_library_folders(files: Files) -> list[str]:
    """Returns the sorted paths of the folders named `lib` below site-packages."""
    site_packages = SITE_PACKAGES.lstrip("/")
    folders = []
    for path, node in files.nodes.items():
        if path.startswith(site_packages) and path.endswith("/lib") and node.kind == "folder":
            folders.append(path)
    return sorted(folders)


def _sonames_in(layer: Layer) -> dict[str, str]:
    """Returns the soname of each shared library in the layer's `lib` folders, by its path."""
    listing = cache.load(layer.diff_id)
    if not listing:
        return {}
    sonames = {}
    for path, node in listing.entries.items():
        folder, name = posixpath.split(path)
        is_library = name.startswith("lib") and ".so" in name and folder.endswith("/lib")
        if is_library and node.binary and node.binary.format == "elf":
            sonames[path] = node.binary.soname or name
    return sonames
