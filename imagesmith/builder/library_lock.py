"""Chooses and locks the apt packages, and the parts of the driver, that a cell's wheels need."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from imagesmith._util import scratch
from imagesmith._util.network import Network
from imagesmith._util.text import some
from imagesmith.builder.steps import InstallDebs
from imagesmith.compat.capabilities import VARIABLE
from imagesmith.compat.libraries import library_facts
from imagesmith.engine.interface import Engine
from imagesmith.model.progress import Progress
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.locker import Pins
from imagesmith.resolve.lockfile import LockFile, SystemLibraries
from imagesmith.resolve.system.apt_job import apt_job

# A line of a Contents index for a library on the loader's default path: its name, and its packages.
_PROVIDERS = re.compile(r"(?m)\s(?:usr/)?lib/(?:\w+-linux-gnu/)?([\w.+-]+) +(\S+/\S+)$")


@dataclass
class LibraryLock:
    """Remembers which apt packages and which capabilities of the driver each stack needs."""

    lock: LockFile
    network: Network
    progress: Progress
    _unlocked: dict[str, SystemLibraries] = field(default_factory=dict)  # if the lock is frozen

    def step_for(self, cell: Cell, pins: Pins, base: BaseImage) -> InstallDebs | None:
        """Returns the step that installs the packages which the cell is known to need, if any."""
        packages = self._entry(cell, pins, base).packages
        if not packages:
            return None
        locked = self._locked_entry(cell, pins, base)
        return InstallDebs(packages, is_lockable=packages == locked.packages)

    def capabilities_for(self, cell: Cell, pins: Pins, base: BaseImage) -> list[str]:
        """Returns the driver's capabilities that the cell is known to need, beyond the usual."""
        capabilities = set(self._entry(cell, pins, base).capabilities or ())
        for package in pins.stack.packages:
            capabilities.update(library_facts(package.name).capabilities)
        return sorted(capabilities)

    def add_capabilities(
        self, cell: Cell, pins: Pins, base: BaseImage, needed: Mapping[str, str]
    ) -> bool:
        """Adds the `needed` capabilities, each given with its user. Returns True if any is new."""
        known = self.capabilities_for(cell, pins, base)
        new = sorted(set(needed) - set(known))
        if not new:
            return False
        entry = self._entry(cell, pins, base)
        entry = entry.model_copy(update={"capabilities": sorted([*known, *new])})
        reasons = [f"{capability} for {needed[capability]}" for capability in new]
        self._store(cell, base, entry, f"The image's {VARIABLE} gets {some(reasons)}.")
        return True

    def add(
        self,
        cell: Cell,
        pins: Pins,
        base: BaseImage,
        missing: Mapping[str, Sequence[str]],
        engine: Engine,
    ) -> bool:
        """Adds the packages that hold the `missing` libraries. Returns True if any is new.

        `base` is named as the engine has it. A library that no package holds gets a notice.
        """
        providers = _find_providers(engine, base, list(missing), self.network)
        unknown = {name: users for name, users in missing.items() if name not in providers}
        if unknown:
            self.progress.notice(
                f"{describe(unknown)}, and apt knows no package that has it. "
                "Add it with `apt`, `copy` or the base."
            )
        entry = self._entry(cell, pins, base)
        new = sorted(set(providers.values()) - set(entry.packages))
        if not new:
            return False

        entry = entry.model_copy(update={"packages": sorted([*entry.packages, *new])})
        provided = {name: missing[name] for name in providers}
        self._store(cell, base, entry, f"{describe(provided)}, so the image gets {some(new, 9)}.")
        return True

    def _entry(self, cell: Cell, pins: Pins, base: BaseImage) -> SystemLibraries:
        """Returns what the cell is known to need, from this run or else from the lock."""
        return self._unlocked.get(_key_of(cell, base)) or self._locked_entry(cell, pins, base)

    def _locked_entry(self, cell: Cell, pins: Pins, base: BaseImage) -> SystemLibraries:
        """Returns the lock's entry for the cell's wheels. It is empty if the lock has none."""
        wheels = _hash_of_wheels(pins)
        entry = self.lock.get(lambda lock: lock.system_libraries, _key_of(cell, base))
        if entry and entry.wheels == wheels:
            return entry
        return SystemLibraries(wheels=wheels, packages=[])

    def _store(self, cell: Cell, base: BaseImage, entry: SystemLibraries, message: str) -> None:
        """Puts the entry in the lock, or keeps it for this run if that is frozen. Says so."""
        if self.lock.frozen:
            self._unlocked[_key_of(cell, base)] = entry
            message += " To lock that, build once without --locked."
        else:
            self.lock.put(lambda lock: lock.system_libraries, _key_of(cell, base), entry)
        self.progress.notice(message)


def describe(missing: Mapping[str, Sequence[str]]) -> str:
    """Returns a phrase such as "The image lacks libGL.so.1, which cv2 links to"."""
    users = sorted({user for packages in missing.values() for user in packages})
    verb = "links" if len(users) == 1 else "link"
    return f"The image lacks {some(missing, 9)}, which {some(users)} {verb} to"


def _key_of(cell: Cell, base: BaseImage) -> str:
    """Returns the key of a cell's entry in the lock. Cells that differ only in arch share it."""
    return f"{base.locked_as or base.name} {base.platform}: {cell.stack}"


def _hash_of_wheels(pins: Pins) -> str:
    """Returns a hash of the stack's files, so that an entry lapses when any package changes."""
    names = sorted(name for package in pins.stack.packages for name in package.file_names)
    return hashlib.sha256(" ".join(names).encode()).hexdigest()


def _find_providers(
    engine: Engine, base: BaseImage, libraries: Sequence[str], network: Network
) -> dict[str, str]:
    """Returns the package that holds each library, by the base's Contents indexes."""
    lines: list[str] = []
    with scratch.scratch_dir() as folder:
        unique = os.urandom(8).hex()  # or the engine's cache would answer
        job = apt_job(base, ["--providers", *libraries, unique], Path(folder), network)
        engine.delete(engine.built(job, lines.append))
    return choose_providers(lines, libraries)


def choose_providers(lines: Sequence[str], libraries: Sequence[str]) -> dict[str, str]:
    """Picks a package for each library from lines of a Contents index.

    Of several packages, the shortest name is the plain one: the others add a variant to it.
    """
    candidates: defaultdict[str, set[str]] = defaultdict(set)
    for line in lines:
        match = _PROVIDERS.search(f" {line.rstrip()}")
        if match and match[1] in libraries:
            candidates[match[1]].update(name.rpartition("/")[2] for name in match[2].split(","))
    return {library: min(sorted(names), key=len) for library, names in sorted(candidates.items())}
