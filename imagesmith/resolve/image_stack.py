"""Pins the packages of one image: the user's packages, and what imagesmith adds to them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.requirements import Requirement

from imagesmith._util import paths
from imagesmith._util.text import some
from imagesmith.config.packages import Packages, name_in
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.packages import component
from imagesmith.model.versions import major, numbers
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve import sources
from imagesmith.resolve.asked import noted, proof_file, settings_of
from imagesmith.resolve.cell import Cell, PinnedStack
from imagesmith.resolve.libraries import wheel_of
from imagesmith.resolve.lockfile import Package
from imagesmith.resolve.requirements import Requirements, loosened, requirements_of
from imagesmith.resolve.session import Session, index_pins, meets, pins_of
from imagesmith.resolve.stacks import StackRequest, as_package, read_source
from imagesmith.resolve.uv import Resolution, Resolved, Target


@dataclass(frozen=True)
class UserPackages:
    """What uv chose for the user's own requirements, before imagesmith added any."""

    packages: Resolution
    target: Target
    is_minimal: bool = True  # False if uv was asked for more, to keep packages in the resolution


class OtherBuildError(UnsatisfiableError):
    """The wheels are for another CUDA or cuDNN than the cell's name says."""

    code = "library-mismatch"

    def __init__(self, cell: Cell, difference: str, cuda: str, cudnn: str | None) -> None:
        super().__init__(
            f"{cell.id} resolved to wheels for {difference}, which is another build.",
            "Remove what pins NVIDIA's wheels to that version. If nothing does, the index has "
            "another wheel than the published one: use another index or release.",
        )
        self.cuda = cuda
        self.cudnn = cudnn


@dataclass(frozen=True)
class ImageStack:
    """Finds the packages of a cell's image in the lock, or resolves them."""

    cell: Cell
    base: BaseImage
    session: Session

    @cached_property
    def request(self) -> StackRequest:
        """Returns all that decides the image's packages, as the lock records it."""
        files = self._files
        requirements = self._added + [noted(text) for text in files.requirements]
        constraints = [noted(text) for text in files.constraints]
        constraints += self.cell.needs.limits
        return StackRequest(
            self.cell.stack,
            self._target,
            self.session.network,
            requirements,
            constraints,
            settings=settings_of(files),
            is_chosen=bool(self.cell.choice),
            optional=self._requirements.headers,
            limits=tuple(self._limits),
        )

    def resolve(self, user: UserPackages | None, earlier: Sequence[str] = ()) -> PinnedStack:
        """Resolves the image's packages. `earlier` are the pins of an outdated lock."""
        added, packages = self.resolve_packages(user, earlier)
        installed = list(packages.values())
        ours = self.names_brought_by(added, installed)
        entries = [self._lock_entry(package, package.name in ours) for package in installed]
        self.require_all_hashes(entries)
        _require_the_named_build(self.cell, entries)
        return self.request.answered_by(entries)

    def resolve_packages(
        self, user: UserPackages | None, earlier: Sequence[str]
    ) -> tuple[list[str], Resolution]:
        """Returns the requirements that imagesmith adds, and all that the image installs.

        The user's packages keep the versions that uv chose for them alone, wherever that is
        possible. Otherwise a package that we add, such as the newest NumPy, could push one of the
        user's packages back by years.
        """
        if self.session.is_trial and user and self._adds_only_libraries(user):
            # NVIDIA's libraries give way to the user's packages, so they cause no conflict.
            supplied = self._target.supplied
            return [], {name: p for name, p in user.packages.items() if name not in supplied}
        target = self.session.preferring(self._target, earlier)
        user = user or self._resolve_user_packages(target)
        if user and self._is_complete(user):
            added, packages = self._added, user.packages
        else:
            if user:
                target = replace(target, preferred=_merged_pins(target.preferred, user.packages))
            added, packages = self._resolve_with_additions(target)
        return added, {name: package for name, package in packages.items() if not package.is_folder}

    def require_all_hashes(self, packages: Sequence[Package]) -> None:
        """Refuses a dependency with no hash, where a requirements file with hashes brings it in.

        The packages that imagesmith or the user's other files add are not held to that.
        """
        files, rules = self._files, self._target.hash_rules
        requirements = [text for text in files.fully_hashed if text in files.requirements]
        unhashed = set()
        for package in packages:
            if not (rules.covers(package.name) or package.commit or package.name == "pip"):
                unhashed.add(package.name)
        if not (requirements and unhashed):
            return
        proof = proof_file([requirements, packages, sorted(unhashed)])
        if proof.exists():
            return
        pins = pins_of(package for package in packages if package.origin in (None, "index"))
        brought = self.session.uv.resolve(requirements, self._target, pins)
        lacking = pins_of(package for name, package in brought.items() if name in unhashed)
        if lacking:
            raise UnsatisfiableError(
                f"Requirements with hashes need packages that have none: {some(lacking)}.",
                "List those too, as `uv pip compile --generate-hashes` does for Linux.",
                "hash-mismatch",
            )
        paths.write_atomically(proof, "")

    @property
    def _files(self) -> Packages:
        """Returns what the user's files ask for in this image."""
        return self.cell.extras.packages

    @cached_property
    def _requirements(self) -> Requirements:
        """Returns what imagesmith itself needs for this image."""
        return requirements_of(self.cell, self.base)

    @cached_property
    def _added(self) -> list[str]:
        """Lists the requirements that imagesmith adds: the frameworks, their libraries and pip."""
        pip = pip_requirement(self._files, self.session.wheelhouse)
        return [*self._requirements.core, *self._limits, *pip]

    @property
    def _limits(self) -> list[str]:
        """Lists the bounds that the cell's frameworks set on other packages."""
        limits = []
        for recipe, build in self.cell.recipes:
            limits += recipe.limits(build)
        return limits

    @cached_property
    def _target(self) -> Target:
        """Returns the target for the image, without the packages that it gets elsewhere."""
        cell, session = self.cell, self.session
        in_base = sources.base_python(cell, self.base, offline=bool(session.wheelhouse))
        python = in_base.version if in_base else session.conda_python(cell.axes.python, self.base)
        # An extension is compiled, even where another package would bring its wheel.
        extensions = [extension.name for extension in cell.extras.extensions]
        return replace(
            session.target_of(cell, self.base, python),
            from_source=self._requirements.from_source,
            supplied=(*self._requirements.supplied, *extensions),
        )

    def _resolve_user_packages(self, target: Target) -> UserPackages | None:
        """Resolves only the user's requirements, for the cell's releases. None if that fails."""
        if self._files.is_empty or self._files.locked:
            return None
        constraints = list(self.cell.needs.limits)
        for recipe, build in self.cell.recipes:
            constraints.append(f"{recipe.package}=={build.version}.*")
        with suppress(UnsatisfiableError):
            return UserPackages(
                self.session.uv.resolve_files([], self._files, target, constraints), target
            )
        return None

    def _is_complete(self, user: UserPackages) -> bool:
        """Returns True if the user's packages already hold all that imagesmith would add."""
        ours, theirs = self._target, user.target
        if not user.is_minimal or ours.python != theirs.python:
            return False
        if ours.torch_index != theirs.torch_index or ours.files != theirs.files:
            return False
        # The two targets may differ in what they leave out, or take as source.
        special = {*ours.supplied, *ours.from_source, *theirs.from_source}
        if not set(theirs.supplied) <= special or not special.isdisjoint(user.packages):
            return False
        for requirement in map(Requirement, self._added):
            package = user.packages.get(name_in(requirement.name))
            if package is None or requirement.extras:
                return False
            if not requirement.specifier.contains(package.version, prereleases=True):
                return False
        return True

    def _adds_only_libraries(self, user: UserPackages) -> bool:
        """Returns True if the user's packages hold the cell's frameworks, and meet all limits."""
        if self._target.torch_index != user.target.torch_index:
            return False
        for recipe, _ in self.cell.recipes:
            if not any(map(recipe.is_package, user.packages)):
                return False
        return all(
            meets(user.packages, limit) for limit in (*self._limits, *self.cell.needs.limits)
        )

    def _resolve_with_additions(self, target: Target) -> tuple[list[str], Resolution]:
        """Resolves the user's requirements with ours, and returns ours too as they were used.

        Our own pins of NVIDIA's wheels give way, where the packages want other versions.
        """
        files, limits = self._files, self.cell.needs.limits
        loose = loosened(self._added, self.cell.axes.cuda)
        if files.locked:  # that lock has settled what a recipe would only guess at
            locked = set(map(name_in, files.locked))
            loose = [text for text in loose if not self._gives_way(name_in(text), locked)]
        else:
            with suppress(UnsatisfiableError):
                return self._added, self.session.uv.resolve_files(
                    self._added, files, target, limits
                )
        return loose, self.session.uv.resolve_files(loose, files, target, limits)

    def _gives_way(self, name: str, locked: set[str]) -> bool:
        """Returns True if another tool's lock decides this package, and not our requirement."""
        is_framework = any(recipe.is_package(name) for recipe, _ in self.cell.recipes)
        return name in locked and not (is_framework or component(name))

    def names_brought_by(self, added: Sequence[str], packages: Sequence[Resolved]) -> set[str]:
        """Names the packages that our own requirements bring, which get layers of their own."""
        files = self._files
        if files.is_empty:
            return {package.name for package in packages}
        added_names = set(map(name_in, added))
        if added_names <= {"pip"}:  # pip needs no other package
            return added_names
        requirements = list(added)
        for text in (*files.requirements, *files.locked):
            if "@" in text and name_in(text) in added_names:
                requirements.append(text)
        return set(self.session.uv.resolve(requirements, self._target, index_pins(packages)))

    def _lock_entry(self, package: Resolved, is_ours: bool) -> Package:
        """Returns a package's entry for the lock, with its layer and what it takes to build it."""
        if is_ours and package.name in self._target.from_source:
            return as_package(package, "source")
        if is_ours:
            file_names = [file.name for file in package.files.values()]
            is_cuda = sources.is_cuda_library(package.name, file_names)
            return as_package(package, "cuda" if is_cuda else "framework")
        if not package.is_source:
            return as_package(package, "extras")
        source = read_source(package, self.base, self.session.network)
        how_to_build = {
            "compiles": source.compiles,
            "build_requires": list(source.build_requires),
            "arch_variables": list(source.arch_variables) or None,
        }
        return as_package(package, "built").model_copy(update=how_to_build)


def pip_requirement(files: Packages, wheelhouse: Path | None) -> list[str]:
    """Returns ["pip"], which every image gets, or [] if there is nowhere to get pip from."""
    if files.conda:  # its own tool decides whether it has pip
        return []
    has_pip = "--no-index" not in files.uv_flags
    if wheelhouse:
        has_pip = any(wheelhouse.glob("pip-*.whl"))
    return ["pip"] if has_pip else []


def _merged_pins(earlier: Sequence[str], packages: Resolution) -> tuple[str, ...]:
    """Returns pins for the resolved packages, and the earlier pins of all other packages."""
    others = [pin for pin in earlier if name_in(pin) not in packages]
    installed = [package for package in packages.values() if not package.is_folder]
    return (*index_pins(installed), *others)


def _require_the_named_build(cell: Cell, packages: Sequence[Package]) -> None:
    """Raises an error unless NVIDIA's wheels have the CUDA and the cuDNN in the cell's name."""
    libraries = [package for package in packages if package.layer == "cuda"]
    cuda = sources.locked_cuda(libraries, cell.axes.cuda)
    cudnn = sources.locked_cudnn(libraries)
    if cuda is None or _is_second_cuda(cuda, cell):
        cuda = cell.axes.cuda
    if cuda != cell.axes.cuda:
        raise OtherBuildError(cell, f"CUDA {cuda}", cuda, cudnn)
    if cudnn and cell.axes.cudnn and str(major(cudnn)) != cell.axes.cudnn:
        raise OtherBuildError(cell, f"cuDNN {cudnn}", cuda, cudnn)


def _is_second_cuda(cuda: str, cell: Cell) -> bool:
    """Returns True if a library has brought this CUDA, beside the cell's own CUDA."""
    is_other_major = numbers(cuda)[:1] != numbers(cell.axes.cuda)[:1]
    return is_other_major and wheel_of("cuda-runtime", major(cuda)) in cell.needs.libraries
