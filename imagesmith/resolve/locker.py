"""Stores a resolved cell in the lock, together with the tools that build its image."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from imagesmith._util import conda
from imagesmith.config.packages import Packages, name_in
from imagesmith.frameworks.registry import framework_of_package
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.packages import component
from imagesmith.model.platform import AMD64
from imagesmith.model.versions import numbers
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve import sources
from imagesmith.resolve.asked import digest_of, noted
from imagesmith.resolve.build_tools import BuildTools, build_tools_of
from imagesmith.resolve.cell import Cell, Environment, PinnedStack, Plan
from imagesmith.resolve.conda.wheelhouse import installer_in
from imagesmith.resolve.local import local_sources
from imagesmith.resolve.lockfile import (
    Choice,
    CondaEnvironment,
    CondaPackage,
    Package,
    Refusal,
    Stack,
    platform_key,
)
from imagesmith.resolve.models.locking import ModelLock
from imagesmith.resolve.models.pinned import PinnedModel
from imagesmith.resolve.needs import Compiles
from imagesmith.resolve.requirements import Requirements, requirements_of
from imagesmith.resolve.session import Session, index_pins, pins_of
from imagesmith.resolve.source_package import read_archive
from imagesmith.resolve.stacks import StackRequest, as_package
from imagesmith.resolve.uv import Resolved, Target


@dataclass(frozen=True)
class Pins:
    """All that is locked for one cell."""

    stack: Stack
    python: str  # the exact version
    conda: dict[str, CondaEnvironment]  # by role: micromamba, tools, python, nvcc
    uv: Package | None  # when pip, not conda-forge, supplies uv
    build: Stack | None = None  # for the stages that compile
    tools: Mapping[str, Stack] = field(default_factory=dict)  # to build each source package with
    folders: Mapping[str, Compiles] = field(default_factory=dict)  # the user's own packages
    models: Sequence[PinnedModel] = ()
    from_conda: Sequence[CondaPackage] = ()  # the project's conda environment
    installer: CondaEnvironment | None = None  # of that environment
    activation: Mapping[str, str] = field(default_factory=dict)  # its variables; only for a build

    @property
    def packages(self) -> list[Package]:
        """Lists the packages of the image, and of the stages that compile."""
        if self.build is None:
            return list(self.stack.packages)
        return [*self.stack.packages, *self.build.packages]

    @property
    def stacks(self) -> list[Stack]:
        """Lists every stack that a build needs: the image's, the compilers' and the tools'."""
        stacks = [self.stack]
        if self.build:
            stacks.append(self.build)
        return [*stacks, *self.tools.values()]


class Locker:
    """Writes the lock. It never changes a version that resolving chose for an image."""

    def __init__(self, session: Session, base: BaseImage) -> None:
        self.lock = session.lock
        self.network = session.network
        self.wheelhouse = session.wheelhouse
        self.base = base
        self.models = ModelLock(session)
        self._session = session
        self._mutex = threading.Lock()

    def pin(self, cell: Cell) -> Pins:
        """Stores the cell's packages, locks the tools that build its image, and returns both.

        Raises the cell's own error if its packages could not be resolved.
        """
        if cell.unresolved:
            raise cell.unresolved
        base = cell.base or self.base
        if cell.pinned is None:  # the user's own Dockerfile installs what it likes
            nothing = Stack(requirements=[], platform=str(base.platform), glibc="", packages=[])
            return Pins(nothing, "", {}, None)
        with self._mutex:
            pins = self._with_tools(cell, cell.pinned.stack, base)
            self._store_stack(cell.pinned)
            if cell.conda:
                installer = self._store_environment(cell.conda, base)
                pins = replace(pins, from_conda=cell.conda.locked.packages, installer=installer)
            if cell.choice and not self.lock.frozen:
                key, asked = cell.choice
                self.lock.put_choice(key, Choice(asked=asked, needs=cell.needs))
            return replace(pins, models=self.models.pin(cell.extras.application.models))

    def store_dead_ends(self, plan: Plan) -> None:
        """Stores what the index said of the combinations that got no image."""
        for key, outcome in plan.dead_ends.items():
            if isinstance(outcome, Refusal):
                self.lock.put(lambda lock: lock.refusals, key, outcome)
                continue
            # Under --upgrade, a current choice may belong to an image that this run leaves alone.
            stored = self.lock.lock.choices.get(key)
            if stored is None or stored.asked != outcome.asked:
                self.lock.put_choice(key, outcome)

    def target(self, cell: Cell, python: str) -> Target:
        """Returns the target by which the files of a cell's locked packages are looked up."""
        return self._session.target_of(cell, cell.base or self.base, python)

    def _with_tools(self, cell: Cell, image: Stack, base: BaseImage) -> Pins:
        """Locks the Python, the installer, nvcc and the build tools for an image's packages."""
        requirements = requirements_of(cell, base)
        environments = self._conda_environments(cell, requirements, base)
        in_base = sources.base_python(cell, base, offline=bool(self.wheelhouse))
        python = in_base.version if in_base else environments["python"].version_of("python")
        uv = None
        if sources.python_with_pip(base) and not self.wheelhouse:
            uv = self._uv_wheel(base)
        target = replace(
            self.target(cell, python),
            from_source=requirements.from_source,
            supplied=requirements.supplied,
        )
        compilers = self._compiler_stack(cell, requirements, image, target)
        folders = local_sources(cell.extras)
        tools = {}
        for name, wanted in build_tools_of(image, folders, cell.extras.packages).items():
            tools[name] = self._tool_stack(f"{cell.stack}+{name}", wanted, image, target)
        compiles = {name: source.compiles for name, source in folders.items()}
        return Pins(image, python, environments, uv, compilers, tools, compiles)

    def _store_environment(self, environment: Environment, base: BaseImage) -> CondaEnvironment:
        """Writes a project's conda environment to the lock, and returns its locked installer."""
        key, locked = environment.key, environment.locked
        if self.lock.get(lambda lock: lock.environments, key) != locked and not self.lock.frozen:
            self.lock.put(lambda lock: lock.environments, key, locked)
        if environment.choice and not self.lock.frozen:
            self.lock.put_choice(*environment.choice)
        if self.wheelhouse:
            return installer_in(self.wheelhouse, base.platform)
        return self._conda("micromamba", ["micromamba 2.*"], base)

    def _conda_environments(
        self, cell: Cell, requirements: Requirements, base: BaseImage
    ) -> dict[str, CondaEnvironment]:
        """Locks what conda-forge must supply because the base lacks it. The keys are roles."""
        environments = {}
        if not sources.base_python(cell, base, offline=bool(self.wheelhouse)):
            python = cell.axes.python
            environments["python"] = self._conda(f"python{python}", [f"python {python}.*"], base)
        if not (sources.python_with_pip(base) or self.wheelhouse):
            uv_spec = "uv >=0.12" if base.platform == AMD64 else "uv >=0.11"
            environments["tools"] = self._conda("tools", ["python 3.12.*", uv_spec], base)
        if requirements.conda_nvcc:
            name = f"nvcc{cell.axes.cuda}"
            environments["nvcc"] = self._conda(name, requirements.conda_nvcc, base)
        if environments:
            environments["micromamba"] = self._conda("micromamba", ["micromamba 2.*"], base)
        return environments

    def _conda(self, name: str, specs: Sequence[str], base: BaseImage) -> CondaEnvironment:
        """Returns the locked conda environment with this name, and solves it first if needed."""

        def solve() -> CondaEnvironment:
            is_alone = name == "micromamba"
            packages = []
            for record in conda.solve(specs, base.glibc, self.network, is_alone, base.platform):
                sha256 = (record.sha256 or b"").hex()
                packages.append(
                    CondaPackage(
                        name=record.file_name, subdir=record.subdir, sha256=sha256, size=record.size
                    )
                )
            packages.sort(key=lambda package: package.name)
            return CondaEnvironment(specs=list(specs), glibc=base.glibc, packages=packages)

        def fits(entry: CondaEnvironment) -> bool:
            return entry.specs == list(specs) and numbers(entry.glibc) <= numbers(base.glibc)

        key = platform_key(name, base.platform)
        return self.lock.entry(lambda lock: lock.conda, key, fits, solve)

    def _uv_wheel(self, base: BaseImage) -> Package:
        """Returns the locked wheel of uv, which the base's own pip installs."""

        def resolve() -> Package:
            target = Target("3.12", "2.17", platform=base.platform)
            return as_package(self._session.uv.resolve(["uv>=0.12"], target)["uv"], "extras")

        key = platform_key("uv", base.platform)
        return self.lock.entry(lambda lock: lock.tools, key, lambda _: True, resolve)

    def _compiler_stack(
        self, cell: Cell, requirements: Requirements, image: Stack, target: Target
    ) -> Stack | None:
        """Locks what the stages that compile need, beyond the image's own packages.

        The compiler's CCCL replaces the image's CCCL, in those stages alone.
        """
        wanted = [*requirements.tools, *requirements.extensions]
        if not wanted:
            return None
        in_image = pins_of(image.packages)

        def resolve() -> list[Package]:
            present = [p for p in image.packages if component(p.name) != "cuda-cccl"]
            resolved = self._session.uv.resolve(
                wanted, _beside(present, target), index_pins(present)
            )
            packages = []
            for name, package in resolved.items():
                if f"{name}=={package.version}" in in_image:
                    continue
                if name in target.from_source:
                    packages.append(self._extension_entry(package))
                else:
                    packages.append(as_package(package, "build"))
            return packages

        name = f"{cell.stack}+build"
        request = StackRequest(
            name, target, self.network, wanted, in_image, optional=requirements.headers
        )
        return self._locked_stack(request, resolve)

    def _extension_entry(self, package: Resolved) -> Package:
        """Returns the lock's entry for an extension from an index, after a look at its source."""
        (archive,) = package.fetch(self.network)
        variables = read_archive(package.name, archive, package.subdirectory).arch_variables
        entry = as_package(package, "extensions")
        return entry.model_copy(update={"arch_variables": list(variables) or None})

    def _tool_stack(self, name: str, tools: BuildTools, image: Stack, target: Target) -> Stack:
        """Locks what one source package is built with. The image's versions serve if they can."""

        def resolve() -> list[Package]:
            large, small = [], []
            for package in image.packages:
                if package.layer == "cuda" or package.origin or framework_of_package(package.name):
                    large.append(package)
                elif package.layer != "built":
                    small.append(package)
            for_tools = replace(
                _beside(large, target), flags=("--only-binary=:all:",), from_source=()
            )
            in_image = pins_of(small)
            try:
                resolved = self._session.uv.resolve(
                    tools.requirements, for_tools, [*in_image, *tools.constraints]
                )
            except UnsatisfiableError:
                resolved = self._session.uv.resolve(
                    tools.requirements, for_tools, tools.constraints
                )
            missing = [p for p in resolved.values() if f"{p.name}=={p.version}" not in in_image]
            return [as_package(package, "build") for package in missing]

        requirements = [noted(text) for text in tools.requirements]
        constraints = [noted(text) for text in tools.constraints]
        image_digest = digest_of(pins_of(image.packages))
        request = StackRequest(name, target, self.network, requirements, constraints, image_digest)
        return self._locked_stack(request, resolve)

    def _locked_stack(self, request: StackRequest, resolve: Callable[[], list[Package]]) -> Stack:
        """Returns the lock's stack for the request. If it has none, resolves and stores one."""
        pinned = request.find_in(self.lock)
        if pinned is None:
            if self.lock.frozen:
                raise self.lock.outdated(request.new_key)
            pinned = request.answered_by(resolve())
            self._store_stack(pinned)
        return pinned.stack

    def _store_stack(self, pinned: PinnedStack) -> None:
        """Writes a stack to the lock, unless the lock has that stack already."""
        if self.lock.get(lambda lock: lock.stacks, pinned.key) != pinned.stack:
            self.lock.put(lambda lock: lock.stacks, pinned.key, pinned.stack)


def _beside(present: Sequence[Package], target: Target) -> Target:
    """Returns a target for build tools, which takes the large `present` packages as they are."""
    supplied = list(target.supplied)
    for package in present:
        is_special = package.origin or package.torch_index or package.layer == "built"
        if is_special or framework_of_package(package.name):
            supplied.append(package.name)
    # An extension is installed, so its hashes hold. The tools that build it are free.
    hashes = []
    for listed in target.files.all_listed_hashes:
        if name_in(listed.requirement) in target.from_source:
            hashes.append(listed)
    files = Packages(indexes=target.files.indexes, listed_hashes=tuple(hashes))
    files = replace(files, installed=target.files.installed)
    return replace(target, supplied=tuple(supplied), files=files, torch_index=None)
