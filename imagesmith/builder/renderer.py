"""Turns a locked cell into the contents of its folder, with its bases and apt's packages locked."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from imagesmith.builder.apt_lock import AptLock
from imagesmith.builder.conda_variables import activation_variables
from imagesmith.builder.context import Context
from imagesmith.builder.library_lock import LibraryLock
from imagesmith.builder.own_dockerfile import images_of_named_folders, own_context
from imagesmith.builder.render import context_of
from imagesmith.builder.stages import plan_build
from imagesmith.builder.steps import BuildPlan, InstallDebs, InstallModel
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.cell import Cell, Plan
from imagesmith.resolve.locker import Locker, Pins
from imagesmith.resolve.models.files import ModelFiles
from imagesmith.resolve.system.base_image import require_platform
from imagesmith.resolve.system.base_lock import BaseLock


@dataclass(frozen=True)
class Renderer:
    """Makes a cell's build folder or build plan, and locks its bases and apt's packages."""

    plan: Plan
    locker: Locker
    bases: BaseLock
    apt: AptLock
    libraries: LibraryLock

    def for_engine(self, engine: Engine, cell: Cell, pins: Pins) -> tuple[Context, list[str]]:
        """Pulls the cell's bases. Returns a build folder for this engine, and the bases' ids."""
        base = cell.base or self.plan.base
        require_platform(engine, base.platform)
        dockerfile = cell.extras.dockerfile
        if dockerfile:
            local_names, image_ids = {}, []
            for name in self._base_names(cell):
                local_names[name], image = self.bases.fetch(engine, name, base.platform)
                image_ids.append(image.id)
            local_names |= images_of_named_folders(cell, engine, str(base.platform))
            return own_context(cell, dockerfile, self.plan.matrix.name, local_names), image_ids
        base, image = self.bases.fetched(engine, base)
        build = self.apt.pinned(self._full_plan(cell, pins, base), engine)
        return self._context(build, cell, pins), [image.id]

    def for_layers(self, cell: Cell, pins: Pins, engine: Engine | None) -> BuildPlan:
        """Returns a build plan for the layer builder. Without an engine, apt is not pinned.

        The plan's steps do not depend on the name that an engine has for the base.
        """
        base = cell.base or self.plan.base
        in_engine = None
        if engine:
            in_engine, _ = self.bases.fetched(engine, base)
        self.bases.pin(base.name, base.platform)
        digest = self.bases.locked_digest(base.name, base.platform)
        build = self._full_plan(cell, pins, replace(base, digest=digest))
        if in_engine is None:
            return build
        return self.apt.pinned(replace(build, base=in_engine), engine)

    def for_any_host(self, cell: Cell, pins: Pins) -> Context:
        """Returns a build folder that names each base by its digest. It pulls nothing."""
        base = cell.base or self.plan.base
        pinned_names = {}
        for name in self._base_names(cell):
            pinned_names[name] = self.bases.pinned_name(name, base.platform)
        if cell.extras.dockerfile:
            return own_context(cell, cell.extras.dockerfile, self.plan.matrix.name, pinned_names)
        self.lock_system(cell, pins, may_pull=False)
        pinned_base = replace(base, name=pinned_names[base.name], locked_as=base.name)
        build = self.apt.pinned(self._full_plan(cell, pins, pinned_base), None)
        return self._context(build, cell, pins)

    def lock_system(self, cell: Cell, pins: Pins, may_pull: bool) -> None:
        """Locks the bases, and apt's packages too if an engine here can run the base."""
        base = cell.base or self.plan.base
        engine = self.bases.engine()
        for name in self._base_names(cell):
            self.bases.pin(name, base.platform)
        if cell.extras.dockerfile:
            return
        build = self._build_plan(cell, pins, base)
        local_name = None
        if engine and build.steps_of(InstallDebs):
            local_name = self._runnable_name(engine, base, may_pull)
        if local_name is None:
            self.apt.pinned(replace(build, base=base), None)
        else:
            in_engine = replace(base, name=local_name, locked_as=base.name)
            self.apt.pinned(replace(build, base=in_engine), engine)

    def _context(self, build: BuildPlan, cell: Cell, pins: Pins) -> Context:
        """Returns all the files that an engine needs for the plan. It fetches the models."""
        locker = self.locker
        context = context_of(build, cell, pins, locker)
        report = partial(locker.models.session.progress.detail, cell.id)
        supply = ModelFiles(locker.network, locker.wheelhouse, report)
        for step in build.steps_of(InstallModel):
            context.add_folder(step.folder, supply.cached(step.model), are_locked=True)
        return context

    def _runnable_name(self, engine: Engine, base: BaseImage, may_pull: bool) -> str | None:
        """Returns the locked base's name in the engine, or None if the engine cannot run it."""
        with suppress(HostError):
            require_platform(engine, base.platform)
            local = self.bases.at_hand(base.name, base.platform)
            if may_pull and not local:
                local = self.bases.pulled(base.name, base.platform)
            if local:
                return local[0]
        return None

    def _full_plan(self, cell: Cell, pins: Pins, base: BaseImage) -> BuildPlan:
        """Returns the build plan with the variables that only conda's packages themselves tell."""
        return self._build_plan(cell, replace(pins, activation=activation_variables(cell)), base)

    def _build_plan(self, cell: Cell, pins: Pins, base: BaseImage) -> BuildPlan:
        """Returns the stages and steps that build the cell on a base, without apt's versions."""
        libraries = self.libraries.step_for(cell, pins, base)
        capabilities = self.libraries.capabilities_for(cell, pins, base)
        offline = bool(self.locker.wheelhouse)
        return plan_build(cell, pins, self.plan.matrix, base, offline, libraries, capabilities)

    def _base_names(self, cell: Cell) -> list[str]:
        """Lists the images that a cell is built from. The user's Dockerfile may have several."""
        dockerfile = cell.extras.dockerfile
        if dockerfile:
            return dockerfile.needs(cell.arguments).images
        return [(cell.base or self.plan.base).name]
