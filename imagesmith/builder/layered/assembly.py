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
from imagesmith.builder.layered import accounts, loader_cache, route
from imagesmith.builder.layered.base import Base
from imagesmith.builder.layered.bytecode import Compiler, Python
from imagesmith.builder.layered.changes import Changes
from imagesmith.builder.layered.conda_layer import CondaLayer
from imagesmith.builder.layered.engine_steps import EngineSteps
from imagesmith.builder.layered.grouping import bytecode_groups, groups_of, require_one_owner
from imagesmith.builder.layered.image_config import ImageConfig, Setting
from imagesmith.builder.layered.layer import files_of, layer_of, nodes_of
from imagesmith.builder.layered.venv import make_venv
from imagesmith.builder.layered.wheel_layers import WheelLayers, joined
from imagesmith.builder.steps import SITE_PACKAGES, BuildPlan, Step
from imagesmith.model.errors import HostError
from imagesmith.oci.stored_image import Layer, StoredImage
from imagesmith.resolve.uv import Target
from imagesmith.scan import cache
from imagesmith.store.tags import temporary_tag

MOST_LAYERS = 110  # Docker takes 125, and an image should leave room for one that is built on it


@dataclass(frozen=True)
class Workers:
    """What the images of one run share."""

    wheels: WheelLayers
    compiler: Compiler
    others: Jobs  # for conda and apt
    on_layer: Callable[[Layer], object]


@dataclass(frozen=True)
class Inputs:
    plan: BuildPlan
    context: Context
    target: Target
    base: Base
    conda: dict[str, CondaLayer]  # by role
    python: Python
    engine_steps: EngineSteps | None  # None if no step must run
    load: Callable[[StoredImage, str], object]  # into the engine, under a tag
    report: Callable[[str], None]


class Assembly:
    def __init__(self, inputs: Inputs, workers: Workers) -> None:
        """Starts all the work that waits for no other step."""
        self._inputs, self._workers = inputs, workers
        self._steps = route.image_steps(inputs.plan)
        meter = Meter("compiling", inputs.report)
        self._conda = {
            each.stage: self._start_conda(inputs.conda[each.stage], meter)
            for each in self._steps
            if isinstance(each, steps.Copy) and each.stage and each.stage in route.CONDA_ROLES
        }
        self._debs = [each for each in self._steps if isinstance(each, steps.InstallDebs)]
        self._system = self._start_system()
        sets = [
            each.wheels
            for each in self._steps
            if isinstance(each, steps.InstallWheels) and route.is_only_wheels(each)
        ]
        # Those with bytecode come first, so that compiling goes on beside the other downloads.
        ordered = sorted(sets, key=lambda each: each.layer == "cuda")
        at_hand = {
            Path(n).name: at for n, at in inputs.context.placed.items() if n.startswith("wheels/")
        }
        packages = [package for each in ordered for package in each.packages]
        self._wheels = workers.wheels.start(packages, inputs.target, at_hand, inputs.report)
        self._bytecode = {
            package.name: workers.compiler.start(self._wheels[package.name], inputs.python, meter)
            for package in packages
            if package.layer != "cuda"
        }
        base = inputs.base
        self._config = ImageConfig(base.config, base.name)
        self._changes = Changes(base.files())
        self._layers = list(base.image.layers)
        self._sonames: dict[str, str] = {}
        self._loader_settings: str | None = None
        for layer in self._layers:
            workers.on_layer(layer)

    def image(self) -> StoredImage:
        self._require_plain_opt()
        require_one_owner([each.result() for each in self._wheels.values()])
        # They lie right on the base, so that a change to anything else makes no host pull them.
        libraries = [s for s in self._steps if isinstance(s, steps.InstallWheels) and s.python]
        self._add_libraries(libraries)
        rest = [step for step in self._steps if step not in libraries]
        for is_run, group in groupby(rest, lambda step: isinstance(step, steps.Run)):
            if is_run:
                self._run(list(group))
                continue
            for step in group:
                self._do(step)
        image = self._so_far()
        if len(image.layers) > MOST_LAYERS:
            message = f"The image would have {len(image.layers)} layers, with those of its base."
            raise HostError(message, "Pass --builder dockerfile.", "build-failed")
        return image

    def _do(self, step: Step) -> None:
        changes = self._changes
        if isinstance(step, Setting):
            self._config.apply(step)
            if isinstance(step, steps.SetWorkdir) and not changes.files.is_folder(
                self._config.workdir
            ):
                changes.folder(self._config.workdir)
        elif isinstance(step, steps.InstallDebs):
            self._add(self._system[self._debs.index(step)].result())
            self._update_loader()
        elif isinstance(step, steps.InstallWheels):
            self._install(step)
        elif route.must_run(step):
            self._run([step])
        elif isinstance(step, steps.AddUser):
            accounts.add_user(changes, step.user, step.folder)
        elif isinstance(step, steps.Copy) and step.stage:
            self._add(self._conda[step.stage].result())
        elif isinstance(step, steps.Copy):
            self._copy(step)

    def _copy(self, step: steps.Copy) -> None:
        """The user's files get layers of their own, since they change most."""
        is_users = step.sources[0].startswith(("project", "copy/"))
        if is_users:
            self._flush()
        owner = accounts.owner_of(self._changes.files, step.owner)
        target = posixpath.join(self._config.workdir, step.target)
        for source in step.sources:
            self._changes.copy(self._inputs.context, source, target, owner)
        if is_users:
            self._flush(target)

    def _install(self, step: steps.InstallWheels) -> None:
        if step.new_venv:
            make_venv(self._changes, step.new_venv, self._inputs.target.python)
        if not route.is_only_wheels(step):
            self._run([replace(step, new_venv=None)])
            return
        names = [package.name for package in step.wheels.packages]
        groups = groups_of([self._wheels[name].result() for name in names])
        started = list(map(self._workers.wheels.layer, groups))
        compiled = [[self._bytecode[each.name].result() for each in group] for group in groups]
        for layer in started:
            self._add(layer.result())
        for group in bytecode_groups(compiled):
            self._add(layer_of("bytecode", joined(group)))
        self._keep_lock(step)

    def _add_libraries(self, found: Sequence[steps.InstallWheels]) -> None:
        wheels = [self._wheels[p.name].result() for step in found for p in step.wheels.packages]
        for started in list(map(self._workers.wheels.layer, groups_of(wheels))):
            self._add(layer := started.result())
            self._sonames |= _sonames(layer)
        for step in found:
            self._keep_lock(step)
        if found:
            nodes, site = self._changes.files.nodes, SITE_PACKAGES.lstrip("/")
            folders = (at for at in nodes if at.startswith(site) and at.endswith("/lib"))
            text = "".join(f"/{at}\n" for at in sorted(folders) if nodes[at].kind == "folder")
            self._loader_settings = text
            self._update_loader()

    def _update_loader(self) -> None:
        if self._loader_settings is not None:
            changes, platform = self._changes, self._inputs.plan.base.platform
            path = f"{loader_cache.SETTINGS}/{loader_cache.OUR_SETTINGS}"
            changes.write(path, self._loader_settings.encode())
            data = loader_cache.with_wheels(changes.files, self._sonames, platform)
            changes.write(loader_cache.CACHE, data)

    def _keep_lock(self, step: steps.InstallWheels) -> None:
        name = f"locks/{step.wheels.name}.txt"
        self._changes.write(f"/opt/{name}", self._inputs.context.written[name])

    def _start_conda(self, conda: CondaLayer, meter: Meter) -> Future[Layer]:
        def job() -> Layer:
            self._workers.on_layer(layer := conda.layer(self._workers.compiler, meter))
            return layer

        return self._workers.others.start(conda.key, job)

    def _start_system(self) -> list[Future[Layer | None]]:
        started: list[Future[Layer | None]] = []
        for count in range(1, len(self._debs) + 1):
            debs = self._debs[:count]
            job = partial(self._system_layer, debs, list(started))
            started.append(self._workers.others.start((self._inputs.base.name, repr(debs)), job))
        return started

    def _system_layer(
        self, debs: Sequence[steps.InstallDebs], earlier: Sequence[Future[Layer | None]]
    ) -> Layer | None:
        inputs = self._inputs
        assert inputs.engine_steps
        below = list(filter(None, (each.result() for each in earlier)))
        files = partial(files_of, [*inputs.base.image.layers, *below])
        stages = [route.system_stage(debs[:-1])]
        layer = inputs.engine_steps.layer(
            "system packages", stages, debs[-1:], (inputs.base.key, lambda: None), files
        )
        if layer:
            self._workers.on_layer(layer)
        return layer

    def _run(self, group: Sequence[Step]) -> None:
        inputs, before = self._inputs, self._so_far()
        assert inputs.engine_steps
        tag = temporary_tag(before.config_digest)
        stages = route.stages_for(inputs.plan, group[0], tag)
        below = before.config_digest, partial(inputs.load, before, tag)
        name = route.name_of(group[0])
        self._add(
            inputs.engine_steps.layer(name, stages, group, below, lambda: self._changes.files)
        )

    def _add(self, layer: Layer | None) -> None:
        if layer:
            self._layers.append(layer)
            self._changes.files.apply(nodes_of(layer))
            self._workers.on_layer(layer)

    def _flush(self, name: str = "settings and locks") -> None:
        self._add(self._changes.take_layer(name))

    def _so_far(self) -> StoredImage:
        self._flush()
        return StoredImage(self._config.as_bytes(self._layers), tuple(self._layers))

    def _require_plain_opt(self) -> None:
        """A wheel's layer is the same on every base, so it cannot follow a link."""
        if self._changes.files.resolve(SITE_PACKAGES) != SITE_PACKAGES.lstrip("/"):
            message = f"The base {self._inputs.base.name} has a link on the way to {SITE_PACKAGES}."
            raise HostError(message, "Pass --builder dockerfile.", "build-failed")


def _sonames(layer: Layer) -> dict[str, str]:
    listing = cache.load(layer.diff_id)
    found = {}
    for path, node in listing.entries.items() if listing else ():
        folder, name = posixpath.split(path)
        is_library = name.startswith("lib") and ".so" in name and folder.endswith("/lib")
        if is_library and node.binary and node.binary.format == "elf":
            found[path] = node.binary.soname or name
    return found
