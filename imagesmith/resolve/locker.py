"""Keeps a lock up to date: what it holds is reused, and only the rest is resolved."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith.config.packages import name_in
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import numbers
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve import owners, sources, stacks
from imagesmith.resolve.asked import digest_of, noted, settings_of
from imagesmith.resolve.cell import Cell
from imagesmith.resolve.local import local_sources
from imagesmith.resolve.lockfile import (
    Choice,
    CondaEnvironment,
    CondaPackage,
    LockFile,
    Package,
    Stack,
)
from imagesmith.resolve.metadata import SourceMetadata
from imagesmith.resolve.needs import Chosen, Compiles
from imagesmith.resolve.requirements import Requirements, requirements_of
from imagesmith.resolve.uv import Target, resolve


@dataclass(frozen=True)
class Pins:
    """All that is locked for one cell."""

    stack: Stack
    python: str  # the exact version
    conda: dict[str, CondaEnvironment]  # by role: micromamba, tools, python, nvcc
    uv: Package | None  # when pip, not conda-forge, supplies it
    build: Stack | None = None  # for the stages that compile
    tools: Mapping[str, Stack] = field(default_factory=dict)  # to build each source package with
    folders: Mapping[str, Compiles] = field(default_factory=dict)  # the user's own packages

    @property
    def packages(self) -> list[Package]:
        return [*self.stack.packages, *(self.build.packages if self.build else ())]

    @property
    def stacks(self) -> list[Stack]:
        return [self.stack, *filter(None, [self.build]), *self.tools.values()]


@dataclass(frozen=True)
class _Asked:
    requirements: list[str]
    constraints: list[str]
    settings: str | None = None
    is_chosen: bool = False
    optional: str | None = None  # format 1 had this requirement in the image, not in its tools

    def is_met_by(self, entry: Stack) -> bool:
        mine, theirs = (
            [text for text in each if text != self.optional]
            for each in (self.requirements, entry.requirements)
        )
        return (mine, self.constraints, self.settings) == (
            theirs,
            entry.constraints or [],
            entry.settings,
        )


class Locker:
    def __init__(
        self,
        lock: LockFile,
        base: BaseImage,
        network: Network,
        wheelhouse: Path | None = None,
        metadata: SourceMetadata | None = None,
    ) -> None:
        self.lock, self.base, self.network, self.wheelhouse = lock, base, network, wheelhouse
        self._metadata = metadata or SourceMetadata()
        self._mutex = threading.Lock()

    def pin(self, cell: Cell) -> Pins:
        if cell.unresolved:
            raise cell.unresolved
        base = cell.base or self.base
        if cell.extras.dockerfile:  # it installs what it likes
            return Pins(
                Stack(requirements=[], platform=str(base.platform), glibc="", packages=[]),
                "",
                {},
                None,
            )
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
            target = replace(
                self.target(cell, python), from_source=wants.from_source, supplied=wants.supplied
            )
            stack = self._image_stack(cell, wants, target)
            build = self._build_stack(cell, wants, stack, target)
            folders = local_sources(cell.extras)
            needed = {p.name: p.build_requires or [] for p in stack.packages if p.layer == "built"}
            needed |= {name: list(source.build_requires) for name, source in folders.items()}
            tools = {
                name: self._tools(cell, name, each, stack, target) for name, each in needed.items()
            }
            if cell.choice and not self.lock.frozen:
                self.lock.put_choice(cell.choice[0], Choice(asked=cell.choice[1], needs=cell.needs))
            kinds = {name: source.compiles for name, source in folders.items()}
            return Pins(stack, python, environments, uv, build, tools, kinds)

    def target(self, cell: Cell, python: str) -> Target:
        base = cell.base or self.base
        local = next((build.local for build in cell.builds if build.local), cell.needs.torch_build)
        return Target(
            python,
            base.glibc,
            None if self.wheelhouse or cell.needs.own_torch else local or None,
            self.wheelhouse,
            base.platform,
            files=cell.extras.packages,
            metadata=self._metadata,
        )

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

        return self.lock.entry(lambda lock: lock.conda, _key(name, base), fits, make)

    def _uv(self, base: BaseImage) -> Package:
        def make(_: object) -> Package:
            target = Target("3.12", "2.17", platform=base.platform)
            (found,) = resolve(["uv>=0.12"], target, self.network)
            return stacks.as_package(found, "extras")

        return self.lock.entry(lambda lock: lock.tools, _key("uv", base), lambda _: True, make)

    def _image_stack(self, cell: Cell, wants: Requirements, target: Target) -> Stack:
        core = list(wants.core)
        files = cell.extras.packages
        if (
            any(self.wheelhouse.glob("pip-*.whl"))
            if self.wheelhouse
            else "--no-index" not in files.uv_flags
        ):
            core.append("pip")
        # An extension is compiled, even where another package would bring its wheel.
        target = stacks.without(target, [extension.name for extension in cell.extras.extensions])
        base = cell.base or self.base
        asked = _Asked(
            [*core, *map(noted, files.requirements)],
            [*map(noted, files.constraints), *cell.needs.limits],
            settings_of(files),
            is_chosen=bool(cell.choice),
            optional=wants.headers,
        )
        earlier = self.lock.get(lambda lock: lock.stacks, cell.stack)
        stack = self._stack(
            cell.stack,
            asked,
            target,
            lambda old: stacks.image_packages(
                cell, core, target, old or self._earlier_stack(cell), base, self.network
            ),
        )
        if stack is earlier:
            stacks.require_all_hashes(stack.packages, target, self.network)
        return stack

    def _earlier_stack(self, cell: Cell) -> Stack | None:
        """Returns the one that went with the cell's last choice."""
        choice = self.lock.get(lambda lock: lock.choices, cell.choice[0]) if cell.choice else None
        if choice is None:
            return None
        return self.lock.get(lambda lock: lock.stacks, cell.axes.stack + choice.needs.suffix)

    def _tools(
        self, cell: Cell, name: str, requirements: list[str], image: Stack, target: Target
    ) -> Stack:
        return self._stack(
            f"{cell.stack}+{name}",
            _Asked(list(map(noted, requirements)), [], digest_of(stacks.pins_of(image.packages))),
            target,
            lambda _: stacks.build_tools(requirements, image, target, self.network),
        )

    def _build_stack(
        self, cell: Cell, wants: Requirements, image: Stack, target: Target
    ) -> Stack | None:
        asked = [*wants.tools, *wants.extensions]
        if not asked:
            return None
        return self._stack(
            f"{cell.stack}+build",
            _Asked(asked, stacks.pins_of(image.packages), optional=wants.headers),
            target,
            lambda _: stacks.build_packages(asked, image, target, self.network),
        )

    def _stack(
        self,
        key: str,
        asked: _Asked,
        target: Target,
        find: Callable[[Stack | None], list[Package]],
    ) -> Stack:
        def fits(entry: Stack) -> bool:
            return (
                asked.is_met_by(entry)
                and numbers(entry.glibc) <= numbers(target.glibc)
                and not any(package.name in target.supplied for package in entry.packages)
                and all(self._can_supply(package) for package in entry.packages)
                and target.hash_rules.allows(entry.packages)
                and owners.is_from_the_right_indexes(entry, target.files, self.network)
            )

        def make(old: Stack | None) -> Stack:
            stack = Stack(
                requirements=asked.requirements,
                constraints=asked.constraints or None,
                settings=asked.settings,
                is_chosen=asked.is_chosen or None,
                platform=str(target.platform),
                glibc=target.glibc,
                packages=find(old),
            )
            owners.remember_indexes(stack, target.files, self.network)
            return stack

        online = self.lock.lock.stacks.get(key)
        # A wheelhouse with other files gets an entry of its own, and leaves the online one be.
        if self.wheelhouse and (self.lock.upgrade or not (online and fits(online))):
            key += "@wheelhouse"
        return self.lock.entry(lambda lock: lock.stacks, key, fits, make)

    def _can_supply(self, package: Package) -> bool:
        return (
            not self.wheelhouse
            or package.origin == "file"
            or bool(files_in(self.wheelhouse, package))
        )


def files_in(wheelhouse: Path, package: Package) -> list[Path]:
    return [path for name in package.file_names if (path := wheelhouse / name).is_file()]


def _key(name: str, base: BaseImage) -> str:
    return name if base.platform == AMD64 else f"{name}-{base.platform.name}"


def chosen_in(cell: Cell, pins: Pins) -> tuple[Chosen, ...]:
    """Lists the packages that the user named, in the versions that the lock has."""
    locked = {package.name: package.version for package in pins.stack.packages}
    found = []
    for each in cell.needs.chosen:
        version = locked.get(each.name, each.version)
        if version.partition("+")[0] == each.version.partition("+")[0]:
            found.append(replace(each, version=version))
        elif version == each.newest or numbers(version) > numbers(each.version):
            found.append(Chosen(each.name, version))
        else:
            why = "The framework needs an earlier one, or the lock has this one."
            found.append(Chosen(each.name, version, each.newest or each.version, each.why or why))
    return tuple(found)


def locked_versions(lock: LockFile, cell: Cell) -> dict[str, str]:
    """Returns the version of each package that the user named. It resolves nothing."""
    versions = {each.name: each.version for each in cell.needs.chosen}
    named = {*versions, *map(name_in, cell.extras.pip)}
    stack = lock.get(lambda held: held.stacks, cell.stack)
    locked = {each.name: each.version for each in stack.packages} if stack else {}
    return versions | {name: version for name, version in locked.items() if name in named}
