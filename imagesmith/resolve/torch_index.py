"""Decides which packages come from the folders of PyTorch's index that the user's files name.

That index has PyTorch's own builds, such as torchao 0.9.0+cu126, beside old copies of PyPI's
packages. The matrix chooses the build of torch itself, unless the files name a nightly.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from imagesmith._util.network import Network
from imagesmith._util.threads import map_in_threads
from imagesmith.config.indexes import TORCH_FAMILY
from imagesmith.config.packages import Index, Packages, TorchFolder, name_in
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.model.packages import component
from imagesmith.resolve import owners
from imagesmith.resolve.listing import listed_files

if TYPE_CHECKING:
    from imagesmith.resolve.uv import Resolved


def address_of(folder: TorchFolder, network: Network) -> str:
    """Returns the address of a folder, on the mirror if there is one."""
    return f"{network.torch_index}/{folder.name}"


def with_folder_for(files: Packages, cuda: str) -> Packages:
    """Replaces torch's own folder in the files with the folder of the CUDA that the image has."""
    folders = []
    for folder in files.torch_folders:
        name = "cu" + cuda.replace(".", "") if folder.follows_the_image else folder.name
        folders.append(replace(folder, name=name))
    return replace(files, torch_folders=tuple(folders))


def resolve_with_ties(
    resolve: Callable[[Packages], list["Resolved"]],
    requirements: Sequence[str],
    files: Packages,
    network: Network,
) -> list["Resolved"]:
    """Calls `resolve` with each package that the files take from PyTorch's index tied to it.

    A package that has no fitting version there comes from the main index, as with pip.
    """
    if not files.torch_folders:
        return resolve(files)
    files += Packages(indexes=tuple(_named_ties(files, network)))
    seen = {name_in(text) for text in requirements if "@" not in text}
    ties = _found_ties(seen, requirements, files, network)
    # No stable release may take the place of a nightly torch that the files ask for.
    nightlies = [tie for tie in ties if _is_for_a_wanted_nightly(tie, files, network)]
    files += Packages(indexes=tuple(nightlies))
    ties = [tie for tie in ties if tie not in nightlies]
    while True:
        files, packages = _with_the_ties_that_fit(resolve, files, ties)
        names = {package.name for package in packages if package.origin in (None, "index")}
        ties = _found_ties(names - seen, requirements, files, network)
        seen |= names
        if not ties:
            return packages


def _is_for_a_wanted_nightly(tie: Index, files: Packages, network: Network) -> bool:
    """Returns True if a tie is for torch, and its folder has a version that the files allow."""
    wanted = [Requirement(text) for text in files.requirements if name_in(text) == "torch"]
    if tie.packages != ("torch",) or not wanted:
        return False
    for version in _wheel_versions("torch", tie.url, network):
        if all(requirement.specifier.contains(version, True) for requirement in wanted):
            return True
    return False


def _wheel_versions(name: str, address: str, network: Network) -> list[Version]:
    """Returns the version of each wheel that a folder has of a package."""
    versions = []
    for file in listed_files(name, address, False, network):
        with suppress(InvalidWheelFilename):
            versions.append(parse_wheel_filename(file.name)[1])
    return versions


def _with_the_ties_that_fit(
    resolve: Callable[[Packages], list["Resolved"]], files: Packages, ties: list[Index]
) -> tuple[Packages, list["Resolved"]]:
    """Adds those of the ties to the files that leave a solution, and returns that solution too."""
    if ties:
        with suppress(UnsatisfiableError):
            with_all = files + Packages(indexes=tuple(ties))
            return with_all, resolve(with_all)
    packages = resolve(files)
    for tie in ties:
        with suppress(UnsatisfiableError):
            packages = resolve(files + Packages(indexes=(tie,)))
            files += Packages(indexes=(tie,))
    return files, packages


def _named_ties(files: Packages, network: Network) -> list[Index]:
    """Returns an index for the packages that name a folder as their only source."""
    ties = []
    for folder in files.torch_folders:
        names = [name for name in folder.packages if not _is_left_to_the_matrix(name, folder)]
        if names:
            ties.append(Index(address_of(folder, network), tuple(names), explicit=True))
    return ties


def _found_ties(
    names: Collection[str], requirements: Sequence[str], files: Packages, network: Network
) -> list[Index]:
    """Returns an index for each of `names` that the project's tool would take from a folder."""
    free_names = {name for name in names if not _is_added_for_torch(name)}
    for index in files.indexes:
        free_names -= set(index.packages)
    ties = []
    for folder in files.torch_folders:
        if folder.serves in ("named", "missing"):
            continue
        reader = _FolderReader(folder, requirements, files, network)
        candidates = [name for name in free_names if not _is_left_to_the_matrix(name, folder)]
        answers = map_in_threads(reader.serves, candidates, at_once=8)
        served = {name for name, is_served in zip(candidates, answers, strict=True) if is_served}
        served -= owners.owners_of(served, files, network).keys()
        ties += [Index(reader.address, (name,), True) for name in sorted(served)]
        free_names -= served
    return ties


class _FolderReader:
    """Tells from the pages of one folder which packages it serves."""

    def __init__(
        self, folder: TorchFolder, requirements: Sequence[str], files: Packages, network: Network
    ) -> None:
        self.address = address_of(folder, network)
        self._network = network
        self._takes_copies = folder.serves == "all"
        if folder.serves == "main":  # pip can install such files only if the folder has everything
            direct_names = [name_in(text) for text in files.requirements if "@" not in text]
            self._takes_copies = all(map(self._has, direct_names))
        self._takes_prereleases = folder.serves == "main" or "--prerelease=allow" in files.uv_flags
        self._asked_as_prerelease = set()
        for requirement in map(Requirement, requirements):
            if requirement.specifier.prereleases:
                self._asked_as_prerelease.add(canonicalize_name(requirement.name))

    def serves(self, name: str) -> bool:
        """Returns True if the package should come from this folder."""
        if self._takes_copies:
            return self._has(name)
        takes_prereleases = self._takes_prereleases or name in self._asked_as_prerelease
        for version in _wheel_versions(name, self.address, self._network):
            if version.is_prerelease and not takes_prereleases:
                continue
            if version.local or version.is_devrelease:
                return True
        return False

    def _has(self, name: str) -> bool:
        """Returns True if the folder has any file of the package."""
        return bool(listed_files(name, self.address, False, self._network))


def _is_left_to_the_matrix(name: str, folder: TorchFolder) -> bool:
    """Returns True for torch and its companions, if they get the build that the image has."""
    return name in TORCH_FAMILY and folder.follows_the_image


def _is_added_for_torch(name: str) -> bool:
    """Returns True for pip and NVIDIA's wheels, whose copies on PyTorch's index are PyPI's own."""
    return bool(component(name)) or name in ("pip", "cuda-toolkit")
