"""Corrects a planned cell by what its packages need: from the lock, or else from the index."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from imagesmith._util.network import Network
from imagesmith.compat.archs import is_tegra
from imagesmith.config.extras import Extras
from imagesmith.frameworks.registry import recipes
from imagesmith.model.cell import Axes
from imagesmith.model.errors import HostError, ImagesmithError, InputError
from imagesmith.model.finding import Finding
from imagesmith.model.progress import Progress
from imagesmith.model.versions import LATEST, at_least, numbers
from imagesmith.resolve import asked, owners
from imagesmith.resolve.candidates.planner import Planner, prefer
from imagesmith.resolve.cell import Cell, Excluded
from imagesmith.resolve.choose import Choosing
from imagesmith.resolve.local import local_sources
from imagesmith.resolve.lockfile import Choice, Lock, LockFile
from imagesmith.resolve.metadata import SourceMetadata
from imagesmith.resolve.needs import Needs
from imagesmith.resolve.stacks import without_owned
from imagesmith.resolve.uv import Target, name_at


@dataclass
class Refiner:
    """What it learns is written only when a cell is locked, so that `plan` changes no file."""

    lock: LockFile
    network: Network
    wheelhouse: Path | None
    metadata: SourceMetadata
    progress: Progress
    only_plans: bool
    _outcomes: dict[tuple[str, str], Choice | Excluded] = field(default_factory=dict)
    _trouble: HostError | None = None  # once the index has failed, it is not asked for each cell

    def __call__(self, planner: Planner, wanted: Axes, stated: Cell | Excluded) -> Cell | Excluded:
        """`stated` is the cell as the files alone give it."""
        needs = planner.stated.needs(wanted)
        if planner.own.packages.is_empty or isinstance(needs, Finding):
            return stated
        if isinstance(stated, Excluded) and (wanted.releases or is_tegra(wanted.arch)):
            return stated
        if is_tegra(wanted.arch) and not planner.own.packages.unnamed:
            return stated
        try:
            planned = self._on(planner, wanted, needs, stated, planner.asked_driver(wanted))
            driver = planner.host_driver(wanted)
            if isinstance(planned, Cell) and driver and planned is not stated and not planned.base:
                return self._for_host(planner, wanted, needs, planned, driver)
        except InputError:
            raise
        except ImagesmithError as error:
            if isinstance(error, HostError):
                self._trouble = error
            if isinstance(stated, Excluded):
                return stated
            doubt = Finding(
                error.finding.code,
                f"Its packages may change this image's versions. {error}",
                error.finding.remedy,
            )
            return replace(stated, unresolved=error, warnings=(*stated.warnings, doubt))
        return planned

    def _for_host(
        self, planner: Planner, wanted: Axes, needs: Needs, cell: Cell, driver: str
    ) -> Cell:
        """Prefers what this host's driver runs, and the same releases if they will do."""
        same = planner.with_needs(wanted, cell.needs, driver)
        if isinstance(same, Cell) and at_least(driver, cell.driver_floor or driver):
            return cell if self.lock.frozen else replace(same, choice=cell.choice)
        if self.lock.frozen and not self.lock.get(_choices, self._key(wanted, driver)):
            return prefer(same, cell)
        return prefer(self._on(planner, wanted, needs, cell, driver), cell)

    def _on(
        self,
        planner: Planner,
        wanted: Axes,
        needs: Needs,
        stated: Cell | Excluded,
        driver: str | None,
    ) -> Cell | Excluded:
        own, _ = planner.own.for_image(wanted.frameworks, bool(wanted.releases))
        kinds = [(name, source.compiles) for name, source in local_sources(own).items()]
        digest = asked.all_that_is_asked(
            own.packages, [kinds, [each.name for each in own.extensions]]
        )
        key, old = self._key(wanted, driver), None
        for each in dict.fromkeys([key.removesuffix("@wheelhouse"), key]):
            entry = self.lock.get(_choices, each)
            if entry and entry.asked == digest:
                planned = self._planned(planner, wanted, stated, entry, each, driver)
                if isinstance(planned, Cell) and self._has_the_right_indexes(planned):
                    return planned
            old = entry or old
        if isinstance(stated, Cell) and self._stands(wanted, stated, old):
            return stated
        if self.lock.frozen:
            raise self.lock.outdated(key)
        if (key, planner.base.name) not in self._outcomes:
            if self._trouble:
                raise self._trouble
            self.progress.stage(key, "resolving")
            try:
                found = self._choose(planner, wanted, needs, own, driver, old)
            finally:
                self.progress.done(key, "resolved")
            outcome = found if isinstance(found, Excluded) else Choice(asked=digest, needs=found)
            self._outcomes[key, planner.base.name] = outcome
        outcome = self._outcomes[key, planner.base.name]
        if isinstance(outcome, Excluded):
            return replace(outcome, axes=replace(outcome.axes, arch=wanted.arch), alternative=None)
        return self._planned(planner, wanted, stated, outcome, key, driver)

    def _has_the_right_indexes(self, cell: Cell) -> bool:
        """Returns False if the cell was locked with packages that other indexes own now."""
        stack = self.lock.get(lambda lock: lock.stacks, cell.stack)
        files = cell.extras.packages
        return stack is None or owners.is_from_the_right_indexes(stack, files, self.network)

    def _key(self, wanted: Axes, driver: str | None) -> str:
        return (
            wanted.image
            + (f"@{driver}" if driver else "")
            + ("@wheelhouse" if self.wheelhouse else "")
        )

    def _stands(self, wanted: Axes, stated: Cell, old: Choice | None) -> bool:
        """Whether the cell needs no choice: its axes are fixed, or it was locked without one."""
        if not wanted.releases:
            return False
        if self.only_plans and all(version != LATEST for _, version in wanted.releases):
            return True
        keys = [
            stated.axes.stack,
            *([f"{stated.axes.stack}@wheelhouse"] if self.wheelhouse else []),
        ]
        stacks = filter(None, (self.lock.get(lambda lock: lock.stacks, key) for key in keys))
        pip = list(stated.extras.pip)
        is_plain = not (stated.extras.packages.unnamed or asked.settings_of(stated.extras.packages))
        is_locked = any(
            stack.requirements[-len(pip) :] == pip and not stack.is_chosen for stack in stacks
        )
        return old is None and is_plain and is_locked

    def _planned(
        self,
        planner: Planner,
        wanted: Axes,
        stated: Cell | Excluded,
        choice: Choice,
        key: str,
        driver: str | None,
    ) -> Cell | Excluded:
        if is_tegra(wanted.arch) and isinstance(stated, Cell):
            packages = stated.extras.packages.named(choice.needs.names)
            planned: Cell | Excluded = replace(
                stated, extras=replace(stated.extras, packages=packages), needs=choice.needs
            )
        else:
            planned = planner.with_needs(wanted, choice.needs, driver)
        return (
            replace(planned, choice=(key, choice.asked)) if isinstance(planned, Cell) else planned
        )

    def _choose(
        self,
        planner: Planner,
        wanted: Axes,
        needs: Needs,
        own: Extras,
        driver: str | None,
        old: Choice | None,
    ) -> Needs | Excluded:
        base, files = planner.base, own.packages
        target = Target(
            planner.pythons(wanted)[0],
            base.glibc,
            None if self.wheelhouse else needs.torch_build or None,
            self.wheelhouse,
            base.platform,
            tuple(name for recipe in recipes().values() for name in recipe.source_packages),
            (*(each.name for each in files.folders), *(each.name for each in own.extensions)),
            files=files,
            metadata=self.metadata,
        )
        names = tuple(name_at(address, target, self.network) for address in files.unnamed)
        if is_tegra(wanted.arch):  # its JetPack has fixed all else
            return Needs(names=names)
        named = replace(own, packages=files.named(names))
        folders = local_sources(named)
        kept = list(old.needs.limits) if old else []
        for name, version in old.needs.releases if old else ():
            if name in recipes() and numbers(version):
                kept.append(f"{recipes()[name].distribution or name}=={version}")
        kept = without_owned(kept, target, self.network)
        stated = replace(needs, names=names)
        return Choosing(
            planner, wanted, driver, stated, named.packages, target, self.network, folders, kept
        ).run()


def _choices(lock: Lock) -> dict[str, Choice]:
    return lock.choices
