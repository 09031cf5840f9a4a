"""Locks apt's packages by version. The base's own apt says what it would install."""

import os
import re
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from imagesmith._util import scratch
from imagesmith._util.addresses import masked
from imagesmith._util.network import Network
from imagesmith._util.text import last_lines
from imagesmith.builder.steps import BuildPlan, InstallDebs
from imagesmith.engine.build_process import BuildError
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.platform import AMD64
from imagesmith.model.progress import Progress
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve.lockfile import Debs, LockFile
from imagesmith.resolve.system.apt_job import apt_job

VERSION_IS_GONE = re.compile(r"Version '[^']+' for '[^']+' was not found")
_INSTALLS = re.compile(r"\bInst (\S+) (?:\[\S+\] )?\((\S+) ")
_UNKNOWN = re.compile(
    rf"Unable to locate package|no installation candidate|{VERSION_IS_GONE.pattern}"
)


@dataclass
class AptLock:
    """The versions of apt's packages in a lock, for each base and list of package names."""

    lock: LockFile
    network: Network
    progress: Progress
    _mutex: threading.Lock = field(default_factory=threading.Lock)
    _noticed_bases: set[str] = field(default_factory=set)

    def pinned(self, plan: BuildPlan, engine: Engine | None) -> BuildPlan:
        """Returns the plan with exact versions in each apt step.

        Versions that the lock lacks are looked up in `engine`, which must have the plan's base.
        """
        installed: dict[str | None, list[str]] = {}  # the names of packages, by stage
        stages = []
        for stage in plan.stages:
            names = list(installed.get(stage.parent, ()))
            steps = list(stage.steps)
            for number, step in enumerate(steps):
                if not isinstance(step, InstallDebs) or stage.name == "conda":  # it only downloads
                    continue
                if not step.is_lockable:
                    continue
                before = self._versions(plan.base, names, engine)
                names += step.packages
                after = self._versions(plan.base, names, engine)
                added = [version for version in after if version not in before]
                if added:
                    steps[number] = replace(step, lock=f"apt-{len(names)}.debs", versions=added)
            installed[stage.name] = names
            stages.append(replace(stage, steps=steps))
        return replace(plan, stages=stages)

    def _versions(self, base: BaseImage, names: Sequence[str], engine: Engine | None) -> list[str]:
        """Returns NAME=VERSION for all that apt installs on the base for these names.

        Returns [] if the lock does not have those versions, and they cannot be looked up here.
        """
        if not names:
            return []
        base_key = base.locked_as or base.name
        if base.platform != AMD64:
            base_key += f" {base.platform}"
        key = f"{base_key}: {' '.join(names)}"
        with self._mutex:
            entry = self.lock.get(lambda lock: lock.apt, key)
            if entry:
                return entry.packages
            if self.lock.frozen:
                if any(other.startswith(f"{base_key}: ") for other in self.lock.lock.apt):
                    raise self.lock.outdated(key)
            elif engine:
                entry = Debs(packages=self._simulate_install(engine, base, names))
                return self.lock.put(lambda lock: lock.apt, key, entry).packages
            self._notice_not_locked(base_key)
        return []

    def _notice_not_locked(self, base_key: str) -> None:
        """Says once for each base that its apt packages are not locked. Format 1 never had them."""
        if self.lock.lock.format_version > 1 and base_key not in self._noticed_bases:
            self._noticed_bases.add(base_key)
            self.progress.notice(
                f"apt's packages are not locked for {base_key}. That takes `lock` or "
                "`build`, with an engine that can get that image."
            )

    def _simulate_install(self, engine: Engine, base: BaseImage, names: Sequence[str]) -> list[str]:
        """Asks apt inside the base what it would install, and returns NAME=VERSION for each."""
        lines: list[str] = []
        with scratch.scratch_dir() as folder:
            unique = f"--option=Imagesmith::Run={os.urandom(8).hex()}"  # or the cache would answer
            job = apt_job(base, ["--simulate", unique, *names], Path(folder), self.network)
            try:
                engine.delete(engine.built(job, lines.append))
            except BuildError as error:
                raise _apt_error(masked(error.output)) from None
        installs = _INSTALLS.findall("\n".join(lines))
        return sorted({f"{name}={version}" for name, version in installs})


def _apt_error(output: str) -> HostError | UnsatisfiableError:
    """Turns the output of a failed apt into an error: an unknown package, or the network."""
    complaints = dict.fromkeys(re.findall(r"\b[EW]: .*", output))
    details = "\n".join(complaints) or output
    message = f"apt cannot install the packages:\n{last_lines(details, 4)}"
    if _UNKNOWN.search(output) and "Failed to fetch" not in output:
        return UnsatisfiableError(message, "Check the names under `apt`.", "unresolvable")
    remedy = "Check the network, and the mirror and proxy settings."
    return HostError(message, remedy, "index-unreachable")
