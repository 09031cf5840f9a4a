"""Finds the index that owns a package's name, so that no public namesake takes its place.

One of uv's indexes owns every name that it has, as in uv. pip knows no order, and takes the
highest version from anywhere. Here one of pip's indexes owns a name too, unless it has a file in
common with the main index. Then it is a mirror or a cache of the very same package.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.index_settings import ExtraIndex
from imagesmith._util.network import Network
from imagesmith._util.threads import map_in_threads
from imagesmith.config.packages import Packages, name_in
from imagesmith.resolve.asked import proof_file
from imagesmith.resolve.fetch import fetch_file, file_sha256
from imagesmith.resolve.listing import ListedFile, listed_files
from imagesmith.resolve.lockfile import LockedFile, Package, Stack

# The matrix chooses among PyTorch's own builds, so a stray copy of one owns nothing.
_TORCH_BUILD = re.compile(r"torch(vision|audio)?-[\d.]+\+(cpu|cu\d+|rocm[\d.]+)-")


def owners_of(names: Iterable[str], files: Packages, network: Network) -> dict[str, ExtraIndex]:
    """Returns the extra index that owns each name. Names that no extra index owns are left out."""
    indexes = search_order(files, network)
    if not indexes:
        return {}
    untied = set(names)
    for index in files.indexes:
        untied -= set(index.packages)
    free_names = sorted(untied)
    owners = map_in_threads(lambda name: _owner_of(name, indexes, network), free_names, at_once=8)
    return {name: owner for name, owner in zip(free_names, owners, strict=True) if owner}


def search_order(files: Packages, network: Network) -> list[ExtraIndex]:
    """Returns all extra indexes by priority: uv's, then those in the user's files, then pip's."""
    indexes = [index for index in network.searched if index.comes_first]
    indexes += [ExtraIndex(index.url, index.flat) for index in files.indexes if not index.explicit]
    indexes += [index for index in network.searched if not index.comes_first]
    by_address: dict[str, ExtraIndex] = {}
    for index in indexes:
        by_address.setdefault(index.url.rstrip("/"), index)
    return list(by_address.values())


def looks_in_every_index(files: Packages, network: Network) -> bool:
    """Returns True if uv must not stop at the first index that has a name, as pip does not."""
    if files.index_strategy or any(folder.is_searched for folder in files.torch_folders):
        return True
    return any(not index.comes_first for index in search_order(files, network))


def binding_owners(
    names: Iterable[str], files: Packages, network: Network
) -> dict[str, ExtraIndex]:
    """Returns the owners that are the only source of their packages.

    An extra index in a requirements file is only preferred: as with pip, a version that it lacks
    may come from the main index. So is a project's own index, if its `index-strategy` says so.
    """
    binding = list(network.searched)
    if files.index_strategy:
        of_project = {index.url.rstrip("/") for index in files.indexes}
        binding = [index for index in binding if index.url.rstrip("/") not in of_project]
    owners = owners_of(names, files, network)
    return {name: owner for name, owner in owners.items() if owner in binding}


def misplaced(
    chosen: Mapping[str, Iterable[LockedFile]], files: Packages, network: Network
) -> dict[str, ExtraIndex]:
    """Returns the owner of each package whose `chosen` files are not the owner's."""
    owners = binding_owners(chosen, files, network)
    return {
        name: owner
        for name, owner in owners.items()
        if not _has_files(owner, name, chosen[name], network)
    }


def without_shadowed_pins(pins: list[str], files: Packages, network: Network) -> list[str]:
    """Drops each pin whose package has an owner that lacks the pinned release."""
    owners = owners_of(map(name_in, pins), files, network)
    kept = []
    for pin in pins:
        owner = owners.get(name_in(pin))
        if owner is None or _has_release(owner, pin, network):
            kept.append(pin)
    return kept


def _has_release(index: ExtraIndex, pin: str, network: Network) -> bool:
    """Returns True if an index has a file of the release that NAME==VERSION names."""
    name, _, version = pin.partition("==")
    release = re.compile(rf"-{re.escape(version)}(-|\.tar\.gz$|\.zip$)")
    listed = listed_files(name_in(name), index.url, index.flat, network)
    return any(release.search(file.name) for file in listed)


def is_from_the_right_indexes(stack: Stack, files: Packages, network: Network) -> bool:
    """Returns False if the indexes that are set now would not supply the files of a locked stack.

    That happens when a private index is named after the lock was made. A stack that passes is
    remembered in the cache, so the indexes are asked only once.
    """
    if not (network.searched or network.has_own_index):
        return True
    if _record_of(stack, files, network).exists():
        return True
    packages = [package for package in stack.packages if _is_searched_for(package)]
    chosen = {package.name: package.files for package in packages}
    if misplaced(chosen, files, network):
        return False
    if network.has_own_index:
        owners = owners_of(chosen, files, network)
        main = ExtraIndex(network.index)
        for package in packages:
            is_from_main = not package.origin and package.name not in owners
            if is_from_main and not _has_files(main, package.name, package.files, network):
                return False
    remember_indexes(stack, files, network)
    return True


def remember_indexes(stack: Stack, files: Packages, network: Network) -> None:
    """Notes in the cache that a stack agrees with the indexes that are set now."""
    if network.searched or network.has_own_index:
        paths.write_atomically(_record_of(stack, files, network), "")


def _record_of(stack: Stack, files: Packages, network: Network) -> Path:
    """Returns the cache file whose presence says that a stack agrees with the indexes."""
    indexes = [(index.url, index.comes_first) for index in search_order(files, network)]
    return proof_file([network.index, indexes, stack.packages])


def _is_searched_for(package: Package) -> bool:
    """Returns False for a package that comes from an address, git, a stub or PyTorch's index."""
    return package.origin in (None, "index") and not (package.torch_index or package.stub)


def _owner_of(name: str, indexes: list[ExtraIndex], network: Network) -> ExtraIndex | None:
    """Returns the first of `indexes` that owns the name."""
    for index in indexes:
        listed = listed_files(name, index.url, index.flat, network)
        if listed and index.comes_first:
            return index
        listed = [file for file in listed if not _TORCH_BUILD.match(file.name)]
        if listed and not _shares_a_file_with_main(name, listed, network):
            return index
    return None


def _shares_a_file_with_main(name: str, listed: list[ListedFile], network: Network) -> bool:
    """Returns True if the main index has one of the `listed` files too, with the same hash."""
    record = proof_file([network.index, listed])
    if record.exists():
        return True
    on_main = {file.name: file for file in listed_files(name, network.index, False, network)}
    for file in listed:
        if file.name in on_main and _sha256(file, network) == _sha256(on_main[file.name], network):
            if file.sha256:  # otherwise the file could change, and its listing stay the same
                paths.write_atomically(record, "")
            return True
    return False


def _has_files(index: ExtraIndex, name: str, files: Iterable[LockedFile], network: Network) -> bool:
    """Returns True if an index has any of a package's `files`, with the same hash."""
    hashes = {file.name: file.sha256 for file in files}
    for file in listed_files(name, index.url, index.flat, network):
        if file.name in hashes and _sha256(file, network) == hashes[file.name]:
            return True
    return False


def _sha256(file: ListedFile, network: Network) -> str:
    """Returns a file's hash. If the index does not state it, the file is downloaded."""
    return file.sha256 or file_sha256(fetch_file(file.url, file.name, None, network))
