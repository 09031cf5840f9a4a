"""Finds the files that are builds of one library, of which a program loads only one. Pure.

The evidence is what the files export, which kernels they hold, and what they link to.
"""

import re
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from posixpath import basename, normpath

from imagesmith.scan import symbols
from imagesmith.scan.driver_floor import linked_cuda_majors
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.marks import unmarked
from imagesmith.scan.names import is_nvidia

# Builds of one library differ a little. Those of bitsandbytes share 83% of their exports or more.
_SAME_EXPORTS = 0.75
_SAME_KERNELS = 0.5  # only the first few kernels of each fatbin are known, and their order varies
_HASHES_COMPARED = 4  # files with mostly the same exports share one of their lowest hashes
_MOST_COMPARED = 50  # a file is compared with at most this many others that look like it


class _Traits:
    """The traits by which one file is compared with another."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.exports = symbols.unpacked([file.binary.interface])
        self.path = normpath(unmarked(file.path_in_site))
        self.name = _letters_of(basename(file.path))

    @cached_property
    def kernels(self) -> set[str]:
        """Returns the known names of the file's kernels, without any arch or version in them."""
        names: set[str] = set()
        for module, _ in self.file.binary.code:
            names.update(module.kernels or ())
        return set(map(_letters_of, names))

    def search_keys(self) -> Iterator[Hashable]:
        """Yields keys, at least one of which every variant of this file has too."""
        yield self.path
        yield self.name
        yield from sorted(self.exports)[:_HASHES_COMPARED]


def _letters_of(name: str) -> str:
    """Returns a name without its marks, digits and signs: 'libcore4_sm90.so' gives 'libcoreso'."""
    return re.sub(r"[^a-z]", "", unmarked(name))


def variant_groups(files: Iterable[File]) -> list[list[File]]:
    """Groups the files that are builds of one library. A file with no variant is a group of one.

    The variants of a Python package's file lie in that package. Any other file's may lie anywhere.
    """
    groups: dict[File, list[File]] = {}
    lookalikes: dict[Hashable, list[_Traits]] = {}
    for file in files:
        if file.binary.format != "elf" or file.binary.is_object or is_nvidia(file.library):
            continue
        traits = _Traits(file)
        owner = (file.site, file.package) if file.is_in_package else None
        groups[file] = [file]
        for key in traits.search_keys():
            others = lookalikes.setdefault((owner, key), [])
            for other in others[-_MOST_COMPARED:]:
                if groups[other.file] is not groups[file] and _are_variants(other, traits):
                    _merge_groups(groups, other.file, file)
            others.append(traits)
    return [group for file, group in groups.items() if group[0] is file]


def _merge_groups(groups: dict[File, list[File]], first: File, second: File) -> None:
    """Moves the members of the second file's group into the first file's group."""
    merged = groups[first]
    for member in groups[second]:
        merged.append(member)
        groups[member] = merged


def _are_variants(first: _Traits, second: _Traits) -> bool:
    """Returns True if two files are builds of one library.

    That is so if their paths say it. Otherwise some evidence must be for it, and none against it.
    """
    if first.path == second.path:
        return True
    if first.file.framework or second.file.framework:  # a framework loads all of its own files
        return False
    has_code = bool(first.file.binary.code)
    if has_code != bool(second.file.binary.code):  # a build for the CPU stands in for nothing
        return False
    same_exports = _have_same_exports(first, second)
    same_kernels = _have_same_kernels(first, second)
    if same_exports is False or same_kernels is False:
        return False
    if same_exports and same_kernels:
        return True
    if first.name != second.name:  # the plugins of one program all export the same entry point
        return False
    return bool(same_exports or same_kernels) or _are_for_other_cudas([first.file], [second.file])


def _have_same_exports(first: _Traits, second: _Traits) -> bool | None:
    """Returns whether two files export mostly the same symbols, or None if either exports none."""
    if not first.exports or not second.exports:
        return None
    return symbols.interface_overlap(first.exports, second.exports) >= _SAME_EXPORTS


def _have_same_kernels(first: _Traits, second: _Traits) -> bool | None:
    """Returns whether two files hold mostly the same kernels, or None if no names are known."""
    fewest = min(len(first.kernels), len(second.kernels))
    if not fewest:
        return None
    return len(first.kernels & second.kernels) >= fewest * _SAME_KERNELS


def _are_for_other_cudas(first: Sequence[File], second: Sequence[File]) -> bool:
    """Returns True if both lists of files link to CUDA, and have no major version in common."""
    first_majors, second_majors = linked_cuda_majors(first), linked_cuda_majors(second)
    return bool(first_majors and second_majors) and first_majors.isdisjoint(second_majors)


def twin_packages(
    inventory: Inventory, files: Iterable[File]
) -> Iterator[tuple[list[File], list[File]]]:
    """Yields the files of each two packages that are one release, built for two major CUDAs."""
    versions = {(f"{p.site}/".lstrip("/"), p.name): p.version for p in inventory.packages}
    releases: dict[tuple[str, str], dict[str, list[File]]] = {}
    for file in files:
        version = versions.get((file.site, file.package))
        if version and not file.framework and not is_nvidia(file.library):
            packages = releases.setdefault((file.site, version), {})
            packages.setdefault(file.package, []).append(file)
    for packages in releases.values():
        for first, second in combinations(packages.values(), 2):
            if _are_for_other_cudas(first, second) and _mirrors(first, second):
                yield first, second


def _mirrors(first: Sequence[File], second: Sequence[File]) -> bool:
    """Returns True if two packages have the same layout, and most of their files are variants."""
    by_path = {traits.path: traits for traits in map(_Traits, second)}
    paired = 0
    for traits in map(_Traits, first):
        other = by_path.get(traits.path)
        if other and _have_same_exports(traits, other) is not False:
            paired += 1
    return 2 * paired > max(len(first), len(second))
