"""Keeps a lock up to date: what it holds is reused, and only the rest is resolved."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from imagesmith._util import conda, paths
from imagesmith._util.network import Network
from imagesmith.lock import sources, stacks
from imagesmith.lock.lockfile import (
    CondaEnvironment,
    CondaPackage,
    Lock,
    Package,
    Stack,
    read_lock,
    write_lock,
)
from imagesmith.lock.requirements import Requirements, requirements_of
from imagesmith.lock.resolve import Target, resolve
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import numbers
from imagesmith.plan.base_image import BaseImage
from imagesmith.plan.cell import Cell

T = TypeVar("T")


@dataclass(frozen=True)
class Pins:
    """All that is locked for one cell."""

    stack: Stack
    python: str  # the exact version
    conda: dict[str, CondaEnvironment]  # by role: micromamba, tools, python, nvcc
    uv: Package | None  # when pip, not conda-forge, supplies it
    build: Stack | None = None  # for the stages that compile

    @property
    def packages(self) -> list[Package]:
        return [*self.stack.packages, *(self.build.packages if self.build else ())]


class Locker:
    def __init__(
        self,
        path: Path,
        base: BaseImage,
        network: Network,
        wheelhouse: Path | None = None,
        *,
        upgrade: bool = False,
        frozen: bool = False,
    ) -> None:
        self.path, self.base, self.network, self.wheelhouse = path, base, network, wheelhouse
        self._upgrade, self._frozen = upgrade, frozen
        self._lock = read_lock(path)
        self._mutex = threading.Lock()
        self.resolved: set[str] = set()  # the entries that this run has written

    def pin(self, cell: Cell) -> Pins:
        base = cell.base or self.base
        wants = requirements_of(cell, base)
        with self._mutex:
            own = sources.base_python(cell, base, offline=bool(self.wheelhouse))
            python = own.version if own else cell.axes.python
            pip = sources.python_with_pip(base)
            environments: dict[str, CondaEnvironment] = {}
            if not own:
                environments["python"] = self._conda(
                    f"python{python}", [f"python {python}.*"], base
                )
                python = environments["python"].version_of("python")
            if not (pip or self.wheelhouse):
                uv_spec = "uv >=0.12" if base.platform == AMD64 else "uv >=0.11"
                environments["tools"] = self._conda("tools", ["python 3.12.*", uv_spec], base)
            if wants.conda_nvcc:
                environments["nvcc"] = self._conda(f"nvcc{cell.axes.cuda}", wants.conda_nvcc, base)
            if environments:
                environments["micromamba"] = self._conda("micromamba", ["micromamba 2.*"], base)
            uv = self._uv(base) if pip and not self.wheelhouse else None
            local = next((build.local for build in cell.builds if build.local), None)
            target = Target(
                python,
                base.glibc,
                None if self.wheelhouse else local,
                self.wheelhouse,
                base.platform,
                wants.from_source,
                wants.supplied,
            )
            stack = self._image_stack(cell, wants, target)
            build = self._build_stack(cell, wants, stack, target)
            return Pins(stack, python, environments, uv, build)

    def _entry(
        self,
        section: Callable[[Lock], dict[str, T]],
        key: str,
        fits: Callable[[T], bool],
        make: Callable[[T | None], T],
    ) -> T:
        entry = section(self._lock).get(key)
        if self._upgrade and key not in self.resolved:
            entry = None
        if entry is not None and fits(entry):
            return entry
        if self._frozen:
            raise UnsatisfiableError(
                f"{self.path} has no up-to-date entry for {key}.",
                "Run `imagesmith lock` with the same flags, or leave out --locked.",
                "lock-outdated",
            )
        entry = make(entry)
        guard = paths.cache_dir() / "locks" / sha256(bytes(self.path.absolute())).hexdigest()
        with FileLock(guard):  # another imagesmith may have added entries meanwhile
            self._lock = read_lock(self.path)
            section(self._lock)[key] = entry
            write_lock(self.path, self._lock)
        self.resolved.add(key)
        return entry

    def _conda(self, name: str, specs: Sequence[str], base: BaseImage) -> CondaEnvironment:
        def make(_: object) -> CondaEnvironment:
            found = conda.solve(
                specs, base.glibc, self.network, name == "micromamba", base.platform
            )
            packages = [
                CondaPackage(
                    name=r.file_name, subdir=r.subdir, sha256=(r.sha256 or b"").hex(), size=r.size
                )
                for r in found
            ]
            packages.sort(key=lambda package: package.name)
            return CondaEnvironment(specs=list(specs), glibc=base.glibc, packages=packages)

        def fits(entry: CondaEnvironment) -> bool:
            return entry.specs == list(specs) and numbers(entry.glibc) <= numbers(base.glibc)

        return self._entry(lambda lock: lock.conda, _key(name, base), fits, make)

    def _uv(self, base: BaseImage) -> Package:
        def make(_: object) -> Package:
            target = Target("3.12", "2.17", platform=base.platform)
            (found,) = resolve(["uv>=0.12"], target, self.network)
            return stacks.as_package(found, "extras")

        return self._entry(lambda lock: lock.tools, _key("uv", base), lambda _: True, make)

    def _image_stack(self, cell: Cell, wants: Requirements, target: Target) -> Stack:
        core = list(wants.core)
        if not self.wheelhouse or any(self.wheelhouse.glob("pip-*.whl")):
            core.append("pip")
        # An extension is compiled, even where another package would bring its wheel.
        target = stacks.without(target, [extension.name for extension in cell.extras.extensions])
        return self._stack(
            cell.axes.stack,
            [*core, *cell.extras.pip],
            list(cell.extras.constraints),
            target,
            lambda old: stacks.image_packages(cell, core, target, old, self.network),
        )

    def _build_stack(
        self, cell: Cell, wants: Requirements, image: Stack, target: Target
    ) -> Stack | None:
        asked = [*wants.tools, *wants.extensions]
        if not asked:
            return None
        return self._stack(
            f"{cell.axes.stack}+build",
            asked,
            stacks.pins_of(image.packages),
            target,
            lambda _: stacks.build_packages(asked, image, target, self.network),
        )

    def _stack(
        self,
        key: str,
        requirements: list[str],
        constraints: list[str],
        target: Target,
        find: Callable[[Stack | None], list[Package]],
    ) -> Stack:
        def fits(entry: Stack) -> bool:
            return (
                (entry.requirements, entry.constraints or []) == (requirements, constraints)
                and numbers(entry.glibc) <= numbers(target.glibc)
                and not any(package.name in target.supplied for package in entry.packages)
                and all(self._can_supply(package) for package in entry.packages)
            )

        def make(old: Stack | None) -> Stack:
            return Stack(
                requirements=requirements,
                constraints=constraints or None,
                platform=str(target.platform),
                glibc=target.glibc,
                packages=find(old),
            )

        online = self._lock.stacks.get(key)
        # A wheelhouse with other files gets an entry of its own, and leaves the online one be.
        if self.wheelhouse and (self._upgrade or not (online and fits(online))):
            key += "@wheelhouse"
        return self._entry(lambda lock: lock.stacks, key, fits, make)

    def _can_supply(self, package: Package) -> bool:
        return not self.wheelhouse or bool(files_in(self.wheelhouse, package))


def files_in(wheelhouse: Path, package: Package) -> list[Path]:
    return [path for file in package.files if (path := wheelhouse / file.name).is_file()]


def _key(name: str, base: BaseImage) -> str:
    return name if base.platform == AMD64 else f"{name}-{base.platform.name}"
