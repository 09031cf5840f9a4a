"""Decides whether a stack in the lock is current, and puts resolved packages into layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from imagesmith._util.network import Network
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.versions import numbers
from imagesmith.plan.base_image import BaseImage
from imagesmith.resolve import owners
from imagesmith.resolve.cell import PinnedStack
from imagesmith.resolve.lockfile import Layer, LockFile, Package, Stack
from imagesmith.resolve.source_package import SourcePackage, read_archive
from imagesmith.resolve.uv import Resolved, Target

WHEELHOUSE_SUFFIX = "@wheelhouse"


@dataclass(frozen=True)
class StackRequest:
    """What a stack is resolved from. The stack is current for as long as this stays the same."""

    name: str
    target: Target
    network: Network
    requirements: list[str]
    constraints: list[str]
    settings: str | None = None
    is_chosen: bool = False
    optional: str | None = None  # format 1 had this requirement in the image, not in its tools
    limits: tuple[str, ...] = ()  # among `requirements`; a stack need only keep within them

    def find_in(self, lock: LockFile) -> PinnedStack | None:
        """Returns the lock's stack for this request, if that is current."""
        keys = [self.name]
        if self.target.wheelhouse:
            keys.append(self.name + WHEELHOUSE_SUFFIX)
        for key in keys:
            stack = lock.get(lambda held: held.stacks, key)
            if stack and self.is_met_by(stack):
                return PinnedStack(key, stack)
        return None

    def is_met_by(self, stack: Stack) -> bool:
        """Returns True if the stack was made for the same request, and can be installed here."""
        target = self.target
        return (
            self._without_optional(self.requirements) == self._without_optional(stack.requirements)
            and all(_is_within(stack, limit) for limit in self.limits)
            and self.constraints == (stack.constraints or [])
            and self.settings == stack.settings
            and numbers(stack.glibc) <= numbers(target.glibc)
            and all(map(self._can_install, stack.packages))
            and target.hash_rules.allows(stack.packages)
            and owners.is_from_the_right_indexes(stack, target.files, self.network)
        )

    @property
    def new_key(self) -> str:
        """Returns the key for a new stack. A wheelhouse's files leave the online entry alone."""
        if self.target.wheelhouse:
            return self.name + WHEELHOUSE_SUFFIX
        return self.name

    def answered_by(self, packages: list[Package]) -> PinnedStack:
        """Returns a new stack with these packages, which records this request."""
        stack = Stack(
            requirements=self.requirements,
            constraints=self.constraints or None,
            settings=self.settings,
            is_chosen=self.is_chosen or None,
            platform=str(self.target.platform),
            glibc=self.target.glibc,
            packages=packages,
        )
        owners.remember_indexes(stack, self.target.files, self.network)
        return PinnedStack(self.new_key, stack)

    def _without_optional(self, requirements: Sequence[str]) -> list[str]:
        """Drops the requirements that may be present or absent in a current stack."""
        return [text for text in requirements if text not in (self.optional, *self.limits)]

    def _can_install(self, package: Package) -> bool:
        """Returns False if the image gets the package elsewhere, or a wheelhouse lacks its file."""
        wheelhouse = self.target.wheelhouse
        if package.name in self.target.supplied:
            return False
        return not wheelhouse or package.origin == "file" or bool(files_in(wheelhouse, package))


def _is_within(stack: Stack, limit: str) -> bool:
    """Returns False if the stack pins the limit's package to a version that the limit excludes."""
    bound = Requirement(limit)
    versions = [package.version for package in stack.packages if package.name == bound.name]
    return all(bound.specifier.contains(version, prereleases=True) for version in versions)


def files_in(wheelhouse: Path, package: Package) -> list[Path]:
    """Lists the package's locked files that the wheelhouse has."""
    paths = [wheelhouse / name for name in package.file_names]
    return [path for path in paths if path.is_file()]


def as_package(resolved: Resolved, layer: Layer) -> Package:
    """Returns the lock's entry for a resolved package, which has no addresses."""
    return Package(
        name=resolved.name,
        version=resolved.version,
        layer=layer,
        torch_index=resolved.torch_index,
        origin=resolved.origin,
        stub=resolved.stub,
        commit=resolved.commit,
        subdirectory=resolved.subdirectory,
        files=list(resolved.files.values()),
    )


def read_source(package: Resolved, base: BaseImage, network: Network) -> SourcePackage:
    """Downloads a source package, and returns what building it takes.

    Raises an error if the source needs Rust, and the base has none.
    """
    (archive,) = package.fetch(network)
    source = read_archive(package.name, archive, package.subdirectory)
    if source.needs_rust and "cargo" not in base.commands:
        raise UnsatisfiableError(
            f"{package.name} {package.version} has no wheel here, and its source needs Rust.",
            "Use a release or a Python that has a wheel, or a base that has cargo.",
            "no-wheel",
        )
    return source
