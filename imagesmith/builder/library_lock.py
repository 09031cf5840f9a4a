"""Chooses and locks the apt packages that hold the libraries which a cell's wheels link to."""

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
    """Remembers which apt packages each stack needs for the libraries that its wheels link to."""

    lock: LockFile
    network: Network
    progress: Progress
    _unlocked: dict[str, list[str]] = field(default_factory=dict)  # found while the lock is frozen

    def step_for(self, cell: Cell, pins: Pins, base: BaseImage) -> InstallDebs | None:
        """Returns the step that installs the packages which the cell is known to need, if any."""
        key = _key_of(cell, base)
        if key in self._unlocked:
            return InstallDebs(self._unlocked[key], is_lockable=False)
        entry = self.lock.get(lambda lock: lock.system_libraries, key)
        if entry and entry.wheels == _hash_of_wheels(pins):
            return InstallDebs(entry.packages)
        return None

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
        step = self.step_for(cell, pins, base)
        known = set(step.packages if step else ())
        new = sorted(set(providers.values()) - known)
        if not new:
            return False

        packages = sorted([*known, *new])
        provided = {name: missing[name] for name in providers}
        message = f"{describe(provided)}, so the image gets {some(new, 9)}."
        if self.lock.frozen:
            self._unlocked[_key_of(cell, base)] = packages
            message += " To lock that, build once without --locked."
        else:
            entry = SystemLibraries(wheels=_hash_of_wheels(pins), packages=packages)
            self.lock.put(lambda lock: lock.system_libraries, _key_of(cell, base), entry)
        self.progress.notice(message)
        return True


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
