"""Turns a locked cell into the contents of its folder, with its bases and apt's packages locked."""

from contextlib import suppress
from dataclasses import dataclass, replace

from imagesmith.builder.apt_lock import AptLock
from imagesmith.builder.context import Context
from imagesmith.builder.own_dockerfile import own_context
from imagesmith.builder.render import context_of
from imagesmith.builder.stages import plan_build
from imagesmith.builder.steps import BuildPlan, InstallDebs
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.cell import Cell, Plan
from imagesmith.resolve.locker import Locker, Pins
from imagesmith.resolve.system.base_image import require_platform
from imagesmith.resolve.system.base_lock import BaseLock


@dataclass(frozen=True)
class Renderer:
    plan: Plan
    locker: Locker
    bases: BaseLock
    apt: AptLock

    def for_engine(self, engine: Engine, cell: Cell, pins: Pins) -> tuple[Context, list[str]]:
        """Pulls the bases, and names each as the engine has it. Their ids come with the folder."""
        base = cell.base or self.plan.base
        require_platform(engine, base.platform)
        if file := cell.extras.dockerfile:
            found = {
                name: self.bases.fetch(engine, name, base.platform) for name in self._bases_of(cell)
            }
            names = {name: local for name, (local, _) in found.items()}
            return own_context(cell, file, self.plan.matrix.name, names), [
                image.id for _, image in found.values()
            ]
        base, image = self.bases.fetched(engine, base)
        build = self._build_plan(cell, pins, base, engine)
        return context_of(build, cell, pins, self.locker), [image.id]

    def for_layers(self, cell: Cell, pins: Pins, engine: Engine | None) -> BuildPlan:
        """Its steps do not depend on how an engine names the base. With none, apt is not pinned."""
        base = cell.base or self.plan.base
        local = self.bases.fetched(engine, base)[0] if engine else None
        entry = self.bases.pin(base.name, base.platform)
        base = replace(base, digest=entry.digest if entry else None)
        build = plan_build(cell, pins, self.plan.matrix, base, bool(self.locker.wheelhouse))
        return self.apt.pinned(replace(build, base=local), engine) if local else build

    def for_any_host(self, cell: Cell, pins: Pins) -> Context:
        """Names each base by its digest, and pulls nothing."""
        base = cell.base or self.plan.base
        if file := cell.extras.dockerfile:
            names = {
                name: self.bases.pinned_name(name, base.platform) for name in self._bases_of(cell)
            }
            return own_context(cell, file, self.plan.matrix.name, names)
        pinned = replace(
            base, name=self.bases.pinned_name(base.name, base.platform), locked_as=base.name
        )
        self.lock_system(cell, pins, may_pull=False)
        return context_of(self._build_plan(cell, pins, pinned, None), cell, pins, self.locker)

    def lock_system(self, cell: Cell, pins: Pins, may_pull: bool) -> None:
        """Locks the bases, and apt's packages too if an engine here can run the base."""
        base, engine = cell.base or self.plan.base, self.bases.engine()
        for name in self._bases_of(cell):
            self.bases.pin(name, base.platform)
        if cell.extras.dockerfile:
            return
        build, found = (
            plan_build(cell, pins, self.plan.matrix, base, bool(self.locker.wheelhouse)),
            None,
        )
        if engine and build.steps_of(InstallDebs):
            with suppress(HostError):
                require_platform(engine, base.platform)
                found = self.bases.at_hand(base.name, base.platform)
                if may_pull:
                    found = found or self.bases.pulled(base.name, base.platform)
        local = replace(base, name=found[0], locked_as=base.name) if found else base
        self.apt.pinned(replace(build, base=local), engine if found else None)

    def _build_plan(
        self, cell: Cell, pins: Pins, base: BaseImage, engine: Engine | None
    ) -> BuildPlan:
        build = plan_build(cell, pins, self.plan.matrix, base, bool(self.locker.wheelhouse))
        return self.apt.pinned(build, engine)

    def _bases_of(self, cell: Cell) -> list[str]:
        if file := cell.extras.dockerfile:
            return list(dict.fromkeys(file.bases(cell.arguments).values()))
        return [(cell.base or self.plan.base).name]
