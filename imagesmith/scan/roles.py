"""Decides which binaries do not count in the verdict for an arch, and why. Pure."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from posixpath import basename
from typing import Any

from imagesmith.compat.archs import generation_pattern
from imagesmith.model.packages import package_name
from imagesmith.scan import variants
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.names import is_nvidia, why_optional, why_unused
from imagesmith.scan.symbols import framework_behind

_NAMES_AN_ARCH = re.compile(
    rf"(?<![a-z])(sm_?\d\d|{generation_pattern('files')}|fa[34](?![a-z0-9]))", re.I
)

Fitness = Callable[[File], Any]  # a sort key: higher for a file that fits the arch and image better


@dataclass(frozen=True)
class SkipReason:
    """Why a file does not count in the verdict."""

    why: str
    # Warn if the file does not fit the arch. The other reasons hold in every healthy image.
    warns: bool = False
    # The reason is not certain, so it is dropped if no other file of the package would count.
    is_guess: bool = False


def skipped_files(
    inventory: Inventory,
    gpu_files: Sequence[File],
    arch: int,
    extensions: Sequence[Sequence[File]],
    waived: Collection[str],
    fitness: Fitness,
) -> dict[File, SkipReason]:
    """Returns each file that does not count in the verdict for an arch, with the reason.

    `extensions` has the files of each extension that the user or the image declares. Each rule
    looks only at the files that the rules before it have left.
    """
    skipped: dict[File, SkipReason] = {}
    for file in inventory.files:
        if package_name(file.package) in waived or file.framework in waived:
            skipped[file] = SkipReason("it is waived")
        elif reason := _never_loaded(inventory, file, arch):
            skipped[file] = reason

    skipped |= _for_absent_frameworks(inventory, _without(gpu_files, skipped))
    skipped |= _unchosen_variants(inventory, _without(gpu_files, skipped), fitness)
    has_framework = any(file.framework for file in inventory.files)
    if has_framework:
        skipped |= _unlinked_nvidia_libraries(inventory, gpu_files, skipped)
    for file in _without(gpu_files, skipped):
        if reason := _for_one_kind_of_gpu(file):
            skipped[file] = reason

    # If every file of such a group is for one arch or another, one file has to be for this arch.
    groups = list(extensions)
    if not has_framework:
        groups.append(gpu_files)
    groups += _packages_with_only_older_archs(gpu_files, arch)
    for group in groups:
        _keep_one_file(group, skipped, fitness)
    return skipped


def _without(files: Sequence[File], skipped: Collection[File]) -> list[File]:
    """Returns the files that are not among `skipped`."""
    return [file for file in files if file not in skipped]


def _keep_one_file(
    files: Sequence[File], skipped: dict[File, SkipReason], fitness: Fitness
) -> None:
    """Makes one of the files with GPU code count, if all are skipped and some only by a guess.

    The fittest of those that were skipped by a guess is removed from `skipped`.
    """
    with_code = [file for file in files if file.binary.code]
    if _without(with_code, skipped):
        return
    guesses = [file for file in with_code if skipped[file].is_guess]
    if guesses:
        del skipped[max(guesses, key=fitness)]


def _never_loaded(inventory: Inventory, file: File, arch: int) -> SkipReason | None:
    """Returns a reason if the file's place, name or format shows that no program loads it."""
    binary = file.binary
    if inventory.tree.kind == "file":  # the user has asked about this very file
        return None
    if why := why_unused(file.path):
        return SkipReason(why)
    if why := why_optional(file.library):
        return SkipReason(why, is_guess=not inventory.is_environment)
    for part in file.facts.parts_of(file.path):
        if part.is_whole_files and (part.used_on is None or part.is_unused_on(arch)):
            return SkipReason(part.why, warns=part.used_on is None)
    if binary.format == "ptx":
        return SkipReason("it is a file of PTX, which a program may compile or only hold as data")
    if binary.format == "static" or binary.is_object:
        return SkipReason("it is used only when compiling", is_guess=not is_nvidia(file.library))
    is_toolkit = is_nvidia(file.library) and not file.is_in_package
    if is_toolkit and binary.machine not in (None, inventory.machine):
        return SkipReason("it serves to compile for another CPU")
    return None


def _for_absent_frameworks(inventory: Inventory, files: Sequence[File]) -> dict[File, SkipReason]:
    """Skips the files that link to a framework which is not installed.

    A package that works by itself may also bring operators for each of several frameworks. So a
    file is skipped only if its package has other GPU code.
    """
    if not inventory.is_environment:
        return {}
    installed = {file.framework for file in inventory.files}
    absent_frameworks = {}
    self_sufficient_packages = set()
    for file in files:
        framework = framework_behind(file.binary.needs or ())
        if framework and framework not in installed:
            absent_frameworks[file] = framework
        elif file.binary.code:
            self_sufficient_packages.add(file.package)

    skipped = {}
    for file, framework in absent_frameworks.items():
        if file.package in self_sufficient_packages:
            skipped[file] = SkipReason(f"it is for {framework}, which is not here")
    return skipped


def _unchosen_variants(
    inventory: Inventory, files: Sequence[File], fitness: Fitness
) -> dict[File, SkipReason]:
    """Skips each variant of a library, except the variant that its package would load."""
    skipped = {}
    for group in variants.variant_groups(files):
        chosen = variants.choose(inventory, group, fitness)
        for file in group:
            if file is not chosen:
                skipped[file] = SkipReason(f"{chosen.path_in_site} is loaded instead")
    return skipped


def _unlinked_nvidia_libraries(
    inventory: Inventory, gpu_files: Sequence[File], already_skipped: Collection[File]
) -> dict[File, SkipReason]:
    """Skips NVIDIA's libraries that no other counting file links to or is known to open."""
    counting = _without(inventory.files, already_skipped)
    linked = inventory.with_links([file for file in counting if not is_nvidia(file.library)])
    skipped = {}
    for file in _without(gpu_files, already_skipped):
        if is_nvidia(file.library) and file not in linked:
            skipped[file] = SkipReason("nothing here links to it", warns=bool(file.binary.code))
    return skipped


def _targets(file: File) -> list[str]:
    """Returns the targets of a file's machine code and PTX. LTO code is left out."""
    return [entry.target for entry in file.binary.entries if entry.kind != "lto"]


def _for_one_kind_of_gpu(file: File) -> SkipReason | None:
    """Returns a reason if a file's targets, format or name suggest that it serves one kind of GPU.

    The reason is a guess. None is given for a file that the library's facts describe.
    """
    targets = _targets(file)
    is_described = any(part.is_whole_files for part in file.facts.parts_of(file.path))
    if file.binary.problem or not targets or is_described:
        return None
    if all(target.endswith(("a", "f")) for target in targets):
        why = "it is built for the special instructions of one kind of GPU"
    elif file.binary.format == "cubin" or _NAMES_AN_ARCH.search(basename(file.path)):
        why = "it is meant for one kind of GPU"
    else:
        return None
    return SkipReason(why, warns=not file.facts.packages, is_guess=True)


def _packages_with_only_older_archs(files: Sequence[File], arch: int) -> list[list[File]]:
    """Returns the libraries of each package whose only GPU code is plain code for older archs."""
    libraries_by_package: dict[str, list[File]] = {}
    for file in files:
        is_linked_elf = file.binary.format == "elf" and not file.binary.is_object
        if is_linked_elf and not is_nvidia(file.library):
            libraries_by_package.setdefault(file.package, []).append(file)
    groups = []
    for libraries in libraries_by_package.values():
        if all(_has_only_older_archs(file, arch) for file in libraries):
            groups.append(libraries)
    return groups


def _has_only_older_archs(file: File, arch: int) -> bool:
    """Returns True if each of a file's targets is older than `arch`, and has no suffix like 90a."""
    return all(target.isdecimal() and int(target) < arch for target in _targets(file))
