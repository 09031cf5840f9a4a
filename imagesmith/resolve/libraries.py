"""The rules of fit that need no wheel's code, and the NVIDIA wheels that libraries need. Pure."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from imagesmith.compat.libraries import LibraryRelease, library_facts
from imagesmith.model.finding import Finding
from imagesmith.model.versions import major, numbers
from imagesmith.resolve.candidates.fit import against_toolkit
from imagesmith.resolve.uv import Resolution, Resolved

_FRAMEWORKS_WITH_CUDNN = ("torch", "jax", "tensorflow")
WITHOUT = "<0"  # as a limit, this asks for a resolution that does without the package


@dataclass(frozen=True)
class Violation:
    """A reason to pass over the release that uv chose for a package."""

    package: str
    finding: Finding
    is_fatal: bool  # otherwise it is only a warning, where no other release will do
    limits: tuple[str, ...] = ()  # constraints that each lead to a better release, the best first
    version: str = ""  # of the release whose wheel the scan has found at fault
    nearest: str = ""  # of a framework's releases that do better
    doubt: Finding | None = None  # a release beyond the limit may be better still

    @property
    def is_in_code(self) -> bool:
        """Returns True if the scan has found the violation in a wheel, and no table has."""
        return bool(self.version)

    def is_worse_than(self, other: "Violation | None") -> bool:
        """Returns True if a release with the `other` violation, or with none, is better."""
        return other is None or (self.is_fatal and not other.is_fatal)


@dataclass(frozen=True)
class LibraryRules:
    """Holds the GPU libraries among some packages against an image."""

    archs: Sequence[int]
    driver: str | None
    cuda: str  # the image's, or ""

    def violations(self, packages: Resolution) -> Iterator[Violation]:
        """Yields what is wrong with each library, with a limit to better releases if any exist."""
        for package in packages.values():
            yield from _against_unpinned_torch(package)
            yield from self._against_source(package)
            yield from self._against_wheel(package)

    def _against_source(self, package: Resolved) -> Iterator[Violation]:
        """Yields a violation for each arch that a library's source cannot be compiled for."""
        source = library_facts(package.name).source
        if not (source and package.is_source):
            return
        for arch in self.archs:
            if not source.target_for(arch):
                message = f"{package.name} {package.version} cannot be compiled for sm_{arch}."
                finding = Finding("arch-not-built", message, "Leave it out for this GPU.")
                yield Violation(package.name, finding, is_fatal=True)

    def _against_wheel(self, package: Resolved) -> Iterator[Violation]:
        """Yields the gravest violation of a published wheel, limited to the newest better wheel."""
        row = published_release(package)
        violation = self._gravest_violation(package, row) if row else None
        if row is None or violation is None:
            return
        rows = library_facts(package.name).releases
        limits: tuple[str, ...] = ()
        for earlier, later in itertools.pairwise(rows[: rows.index(row) + 1]):
            if violation.is_worse_than(self._gravest_violation(package, earlier)):
                limits = (f"{package.name}<{later.since}",)
        yield replace(violation, limits=limits)

    def _gravest_violation(self, package: Resolved, row: LibraryRelease) -> Violation | None:
        """Returns the gravest violation that the package has, if `row` describes its wheel."""
        name, release = package.name, f"{package.name} {package.version}"
        built_with = f"{release} is built with CUDA {row.cuda}"
        for finding in against_toolkit(f"{row.cuda}.0", self.archs, self.driver):
            if finding.code != "toolkit-too-old":  # a later toolkit, or its PTX, may serve
                message = f"{built_with}. {finding.message}"
                return Violation(name, replace(finding, message=message), is_fatal=True)
        if self.cuda and major(self.cuda) != row.cuda:
            message = f"{built_with}, and the rest of the image with {major(self.cuda)}."
            remedy = f"For a smaller image, set cuda to {row.cuda}."
            return Violation(name, Finding("second-cuda", message, remedy), is_fatal=False)
        return None


def published_release(package: Resolved) -> LibraryRelease | None:
    """Returns the facts about a library's wheel on PyPI. They say nothing of any other build."""
    if package.is_custom or package.is_source or "+" in package.version:
        return None
    return library_facts(package.name).release(package.version)


def library_cudas(packages: Resolution) -> list[int]:
    """Lists the major CUDA version of each known library's wheel among the packages."""
    rows = [published_release(package) for package in packages.values()]
    return [row.cuda for row in rows if row]


def is_built_with_torch(package: Resolved) -> bool:
    """Returns True if the wheel is compiled for PyPI's build of the torch that it asks for."""
    is_compiled = any(not file.name.endswith("-any.whl") for file in package.files.values())
    is_published = not (package.is_custom or package.torch_index or package.is_source)
    return bool(library_facts(package.name).built_with_torch) and is_compiled and is_published


def undeclared_libraries(packages: Resolution, cuda: str) -> list[str]:
    """Lists the NVIDIA wheels that the packages use without asking for them."""
    framework_has_cudnn = any(name in packages for name in _FRAMEWORKS_WITH_CUDNN)
    wheels = []
    for package in packages.values():
        source = library_facts(package.name).source
        if source and package.is_source and cuda:
            wheels += [wheel_of(part, major(cuda)) for part in source.needs]
        row = published_release(package)
        if row is None:
            continue
        wheels += [wheel_of(part, row.cuda) for part in row.needs]
        if row.cudnn:
            # The cuDNNs for two CUDAs have the same files, and either serves both.
            cudnn_cuda = major(cuda) if cuda and framework_has_cudnn else row.cuda
            wheels.append(f"nvidia-cudnn-cu{cudnn_cuda}=={row.cudnn}.*")
    return list(dict.fromkeys(wheels))


def wheel_of(part: str, cuda: int) -> str:
    """Returns the name of NVIDIA's wheel for a part of the toolkit, such as nvidia-cublas-cu12."""
    if cuda < 13:
        return f"nvidia-{part}-cu{cuda}"
    return f"nvidia-{part}"


def _against_unpinned_torch(package: Resolved) -> Iterator[Violation]:
    """Yields a violation if a library's release is too old to pin the torch it is built for."""
    since = library_facts(package.name).built_with_torch
    if since and numbers(package.version) < numbers(since):
        message = f"{package.name} {package.version} does not say which torch it is built for."
        finding = Finding("abi-mismatch", message, "Use a later release.")
        limit = f"{package.name}>={since}"
        yield Violation(package.name, finding, is_fatal=False, limits=(limit,))
