"""What the packages of a conda environment tell: its frameworks, its CUDA and its glibc. Pure."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from imagesmith.config.conda_request import Spec, archive_parts
from imagesmith.frameworks.registry import aliases, framework_of_package
from imagesmith.model.contents import Release
from imagesmith.model.versions import numbers, series
from imagesmith.resolve.lockfile import CondaPackage, ProjectEnvironment

# The version of each of these is that of the toolkit. The first that is present tells the CUDA.
TOOLKIT_PACKAGES = ("pytorch-cuda", "cudatoolkit", "cuda-cudart", "cuda-version")
_OLDEST_GLIBC = "2.12"  # conda's oldest builds state none


@dataclass(frozen=True)
class Solved:
    """A package of an environment, with the match specs of what it needs."""

    package: CondaPackage
    depends: tuple[str, ...]

    @property
    def name(self) -> str:
        """Returns the package's name."""
        return archive_parts(self.package.name)[0]

    @property
    def glibc(self) -> str:
        """Returns the oldest glibc that the package runs on."""
        floors = re.findall(r"__glibc *>=([\d.]+)", " ".join(self.depends))
        return str(max([_OLDEST_GLIBC, *floors], key=numbers))

    @property
    def needed_names(self) -> set[str]:
        """Returns the names of the packages that this package needs."""
        return {Spec(text).name for text in self.depends}


def lock_entry(asked: str, solved: Sequence[Solved]) -> ProjectEnvironment:
    """Returns the lock's entry for solved packages."""
    by_name = {package.name: package for package in solved}
    glibc = max([_OLDEST_GLIBC, *(package.glibc for package in solved)], key=numbers)
    for_gpu, for_python = [], []
    for name, package in sorted(by_name.items()):
        if "python" in package.needed_names:
            for_python.append(name)
        # A package such as jax leaves its GPU code to another that it needs, such as jaxlib.
        needed = set(package.needed_names)
        for dependency in package.needed_names & by_name.keys():
            needed |= by_name[dependency].needed_names
        if needed & {"__cuda", *TOOLKIT_PACKAGES}:
            for_gpu.append(name)
    packages = sorted((package.package for package in solved), key=lambda package: package.name)
    return ProjectEnvironment(
        asked=asked, glibc=glibc, packages=packages, for_gpu=for_gpu, for_python=for_python
    )


def cuda_of(environment: ProjectEnvironment) -> str:
    """Returns the environment's CUDA toolkit, such as 12.6, or "" if it has none."""
    versions = environment.versions
    for name in TOOLKIT_PACKAGES:
        if name in versions:
            return series(versions[name])
    return ""


def has_nvcc(environment: ProjectEnvironment) -> bool:
    """Returns True if the environment has the CUDA compiler."""
    return not {"cuda-nvcc", "cudatoolkit-dev"}.isdisjoint(environment.versions)


def framework_named(conda_name: str) -> str | None:
    """Returns the framework that a conda package is, such as torch for pytorch, or None."""
    return aliases().get(conda_name) or framework_of_package(conda_name)


def frameworks_of(environment: ProjectEnvironment, for_gpu: bool) -> list[Release]:
    """Lists the environment's frameworks that are built for the GPU, or those that are not."""
    releases = {}
    for name, version in environment.versions.items():
        framework = framework_named(name)
        if framework and (name in environment.for_gpu) == for_gpu:
            releases[framework] = ".".join(map(str, numbers(version)))
    return sorted(releases.items(), key=lambda release: release[0] != "torch")
