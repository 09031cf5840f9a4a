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
    lock: LockFile
    network: Network
    progress: Progress
    _mutex: threading.Lock = field(default_factory=threading.Lock)
    _told: set[str] = field(default_factory=set)

    def pinned(self, plan: BuildPlan, engine: Engine | None) -> BuildPlan:
        """Gives each of apt's steps its versions. `engine` has the base, if any does."""
        installed: dict[str | None, list[str]] = {}  # by stage
        stages = []
        for stage in plan.stages:
            names, steps = list(installed.get(stage.parent, ())), list(stage.steps)
            for number, step in enumerate(steps):
                if isinstance(step, InstallDebs) and stage.name != "conda":  # that only downloads
                    before = self._versions(plan.base, names, engine)
                    names += step.packages
                    after = self._versions(plan.base, names, engine)
                    if new := [each for each in after if each not in before]:
                        steps[number] = replace(step, lock=f"apt-{len(names)}.debs", versions=new)
            installed[stage.name] = names
            stages.append(replace(stage, steps=steps))
        return replace(plan, stages=stages)

    def _versions(self, base: BaseImage, names: Sequence[str], engine: Engine | None) -> list[str]:
        """Returns nothing if they are not locked, and cannot be here."""
        prefix = base.locked_as or base.name
        prefix += ": " if base.platform == AMD64 else f" {base.platform}: "
        key = prefix + " ".join(names)
        with self._mutex:
            entry = self.lock.get(lambda lock: lock.apt, key) if names else Debs(packages=[])
            if entry is None and self.lock.frozen:
                if any(each.startswith(prefix) for each in self.lock.lock.apt):
                    raise self.lock.outdated(key)
            elif entry is None and engine:
                found = Debs(packages=self._simulate(engine, base, names))
                entry = self.lock.put(lambda lock: lock.apt, key, found)
            if entry is None and self.lock.lock.format_version > 1 and prefix not in self._told:
                self._told.add(prefix)
                self.progress.notice(
                    f"apt's packages are not locked for {prefix[:-2]}. That takes `lock` or "
                    "`build`, with an engine that can get that image."
                )
        return entry.packages if entry else []

    def _simulate(self, engine: Engine, base: BaseImage, names: Sequence[str]) -> list[str]:
        lines: list[str] = []
        with scratch.scratch_dir() as folder:
            unique = f"--option=Imagesmith::Run={os.urandom(8).hex()}"  # or the cache would answer
            job = apt_job(base, ["--simulate", unique, *names], Path(folder), self.network)
            try:
                engine.delete(engine.built(job, lines.append))
            except BuildError as error:
                raise _failure(masked(error.output)) from None
        return sorted(
            {f"{name}={version}" for name, version in _INSTALLS.findall("\n".join(lines))}
        )


def _failure(output: str) -> HostError | UnsatisfiableError:
    said = "\n".join(dict.fromkeys(re.findall(r"\b[EW]: .*", output))) or output
    message = f"apt cannot install the packages:\n{last_lines(said, 4)}"
    if _UNKNOWN.search(output) and "Failed to fetch" not in output:
        return UnsatisfiableError(message, "Check the names under `apt`.", "unresolvable")
    remedy = "Check the network, and the mirror and proxy settings."
    return HostError(message, remedy, "index-unreachable")
