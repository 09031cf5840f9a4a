"""Decides which binaries do not count in the verdict for an arch, and why. Pure."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from posixpath import basename, dirname

from imagesmith.compat.archs import generation_of
from imagesmith.model.arch import split_target
from imagesmith.model.packages import package_name
from imagesmith.scan import variant_choice, variants
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.marks import ARCH_MARK, GENERATION_MARK, unmarked
from imagesmith.scan.names import is_example, is_nvidia, why_optional, why_unused
from imagesmith.scan.symbols import framework_behind
from imagesmith.scan.variant_choice import Fitness


@dataclass(frozen=True)
class SkipReason:
    """Why a file does not count in the verdict."""

    why: str
    # Warn if the file does not fit the arch. The other reasons hold in every healthy image.
    warns: bool = False
    # The reason is not certain, so it is dropped if no other file of the package would count.
    is_guess: bool = False
    # The reason is that no program loads the file. So it is void if a program is seen to do that.
    is_void_if_loaded: bool = False
    instead: tuple[File, ...] = ()  # the variants that are loaded in its place
    # The file is built for another CUDA, torch or GPU, so its Python module need not import.
    is_for_other_setup: bool = False
    absent: tuple[str, ...] = ()  # its code fits, but it is loaded only with these system libraries


Skipped = dict[File, SkipReason]


class Roles:
    """Decides which of one target's GPU files count, for any number of archs."""

    def __init__(
        self,
        inventory: Inventory,
        gpu_files: Sequence[File],
        extensions: Sequence[Sequence[File]],
        waived: Collection[str],
    ) -> None:
        """`extensions` has the files of each extension that the user or the image declares."""
        self._inventory = inventory
        self._gpu_files = gpu_files
        self._extensions = extensions
        self._waived = waived
        self._has_framework = any(file.framework for file in inventory.files)
        self.variant_groups = variants.variant_groups(gpu_files)
        self._twins = list(variants.twin_packages(inventory, gpu_files))

    def skipped_on(self, arch: int, fitness: Fitness) -> Skipped:
        """Returns each file that does not count in the verdict for an arch, with the reason.

        Each rule looks only at the files that the rules before it have left.
        """
        skipped: Skipped = {}
        for file in self._inventory.files:
            names = {package_name(file.package), file.framework}
            if not file.is_in_package:  # such a file can be waived by its folder too
                names.add(package_name(dirname(file.path)))
            if not names.isdisjoint(self._waived):
                skipped[file] = SkipReason("it is waived")
            elif reason := _never_loaded(self._inventory, file, arch):
                skipped[file] = reason
        skipped |= self._examples(skipped)
        skipped |= self._unchosen_twins(skipped, fitness)
        skipped |= _for_absent_frameworks(self._inventory, _without(self._gpu_files, skipped))
        skipped |= self._unchosen_variants(skipped, fitness)
        skipped |= self._add_ons(skipped, arch, fitness)
        skipped |= self._unlinked_nvidia_libraries(skipped)
        for file in _without(self._gpu_files, skipped):
            if reason := _for_one_kind_of_gpu(file):
                skipped[file] = reason

        # If every file of such a group is skipped, one file has to be for this arch all the same.
        groups = list(self._extensions)
        if not self._has_framework:
            groups.append(self._gpu_files)
        groups += _packages_with_only_older_archs(self._gpu_files, arch)
        for group in groups:
            _keep_one_file(group, skipped, fitness)
        return skipped

    def _examples(self, skipped: Skipped) -> Skipped:
        """Skips the files among a package's tests and examples that no other file links to."""
        counting = _without(self._inventory.files, skipped)
        examples = [file for file in counting if is_example(file.path)]
        if not examples:
            return {}
        linked = self._inventory.with_links(_without(counting, set(examples)))
        why = "it belongs to tests or examples"
        reasons = {}
        for file in _without(examples, linked):
            reasons[file] = SkipReason(why, is_guess=file.is_loadable, is_void_if_loaded=True)
        return reasons

    def _unchosen_twins(self, skipped: Skipped, fitness: Fitness) -> Skipped:
        """Of two twin packages, skips the one for another CUDA, unless it alone is declared."""
        declared = set().union(*self._extensions)
        reasons = {}
        for first, second in self._twins:
            if not _without(first, skipped) or not _without(second, skipped):
                continue
            unchosen = variant_choice.unchosen_twin(self._inventory, first, second, fitness)
            chosen = second if unchosen is first else first
            if declared.intersection(unchosen) and not declared.intersection(chosen):
                continue
            reason = SkipReason(
                f"{chosen[0].package} is loaded instead",
                is_void_if_loaded=True,
                instead=tuple(chosen),
                is_for_other_setup=True,
            )
            for file in _without(self._inventory.files_of(unchosen[0]), skipped):
                reasons[file] = reason
        return reasons

    def _unchosen_variants(self, skipped: Skipped, fitness: Fitness) -> Skipped:
        """Skips each variant of a library, except the variant that a program would load."""
        counting = set(_without(self._inventory.files, skipped))
        choosers = counting.copy()  # a variant's own links fix nothing, since it may not be loaded
        groups = []
        for all_variants in self.variant_groups:
            group = _without(all_variants, skipped)
            if len(group) > 1:
                groups.append(group)
                choosers.difference_update(group)
        reasons: Skipped = {}
        for group in groups:
            reasons |= _skip_variants(self._inventory, group, choosers, fitness)
        return reasons

    def _add_ons(self, skipped: Skipped, arch: int, fitness: Fitness) -> Skipped:
        """Skips the parts that a package brings beside its main module, for special hardware.

        Such a part lies outside the module's folder, and nothing in that folder links to it. The
        package must have other GPU files.
        """
        reasons: Skipped = {}
        for files in _by_owner(_without(self._gpu_files, skipped)):
            main_module = _main_module(self._inventory, files[0])
            if not main_module:
                continue
            add_ons = {}
            for file in _without(files, main_module):
                if reason := _as_add_on(self._inventory, file, main_module, arch, fitness):
                    add_ons[file] = reason
            if len(add_ons) < len(files):
                reasons |= add_ons
        return reasons

    def _unlinked_nvidia_libraries(self, skipped: Skipped) -> Skipped:
        """Skips NVIDIA's libraries that no counting file links to or is known to open.

        If nothing here uses the GPU, as in a base image, any of them may be what it is for.
        """
        inventory = self._inventory
        others = [file for file in inventory.files if not is_nvidia(file.library)]
        users = _without(others, skipped)
        linked = inventory.with_links(users)
        if not self._has_framework:  # then no data says what is opened by name
            linked |= inventory.with_links(inventory.mentioned_by(users))
        has_gpu_user = inventory.is_environment and any(file.is_for_gpu for file in users)
        unchosen = [file for file, reason in skipped.items() if reason.instead]
        linked_by_unchosen = inventory.with_links(unchosen)

        reasons = {}
        for file in _without(self._gpu_files, skipped):
            if not is_nvidia(file.library) or file in linked:
                continue
            if file in linked_by_unchosen:
                reasons[file] = SkipReason("only a variant that is not loaded links to it")
            elif self._has_framework or has_gpu_user:
                warns = bool(file.binary.code)
                is_guess = not self._has_framework
                reasons[file] = SkipReason("nothing here links to it", warns, is_guess)
        return reasons


def _without(files: Iterable[File], excluded: Collection[File]) -> list[File]:
    """Returns the files that are not among `excluded`."""
    return [file for file in files if file not in excluded]


def owner_of(file: File) -> tuple[str, str]:
    """Returns a key for the file's package. Folders such as sm80 and sm90 count as one package."""
    if file.is_in_package:
        return file.site, file.package
    return "", unmarked(file.package)


def _by_owner(files: Iterable[File]) -> list[list[File]]:
    """Groups files by their package, and leaves out NVIDIA's libraries."""
    groups: dict[tuple[str, str], list[File]] = {}
    for file in files:
        if not is_nvidia(file.library):
            groups.setdefault(owner_of(file), []).append(file)
    return list(groups.values())


def _keep_one_file(files: Sequence[File], skipped: Skipped, fitness: Fitness) -> None:
    """Makes one of the files with GPU code count, if all are skipped and some only by a guess.

    The fittest of those that were skipped by a guess is removed from `skipped`.
    """
    with_code = [file for file in files if file.binary.code]
    if _without(with_code, skipped) or any(skipped[file].absent for file in with_code):
        return
    guesses = [file for file in with_code if skipped[file].is_guess]
    with_targets = [file for file in guesses if _targets(file)]  # LTO code shows no arch
    if guesses:
        del skipped[max(with_targets or guesses, key=fitness)]


def _never_loaded(inventory: Inventory, file: File, arch: int) -> SkipReason | None:
    """Returns a reason if the file's place, name or format shows that no program loads it."""
    binary = file.binary
    if inventory.tree.kind == "file":  # the user has asked about this very file
        return None
    if why := why_unused(file.path):
        return SkipReason(why, is_void_if_loaded=True)
    if why := why_optional(file.library):
        return SkipReason(why, is_guess=not inventory.is_environment)
    for part in file.facts.parts_of(file.path):
        if part.is_whole_files and (part.used_on is None or part.is_unused_on(arch)):
            return SkipReason(part.why, warns=part.used_on is None)
    if binary.format == "ptx":
        return SkipReason("it is a file of PTX, which a program may compile or only hold as data")
    if binary.format == "static" or binary.is_object:
        is_guess = not is_nvidia(file.library) and not is_example(file.path)
        return SkipReason("it is used only when compiling", is_guess=is_guess)
    is_toolkit = is_nvidia(file.library) and not file.is_in_package
    if is_toolkit and binary.machine not in (None, inventory.machine):
        return SkipReason("it serves to compile for another CPU")
    return None


def _for_absent_frameworks(inventory: Inventory, files: Sequence[File]) -> Skipped:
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


def _skip_variants(
    inventory: Inventory, group: Sequence[File], choosers: Collection[File], fitness: Fitness
) -> Skipped:
    """Returns the variants of one library that are not loaded. That may be all of them.

    `choosers` are the files whose links may fix which variant is loaded.
    """
    loaded = variant_choice.fixed_variants(inventory, group, choosers)
    if not loaded:
        if variant_choice.is_for_other_torches(inventory, group):
            why = "it is for another release of torch"
            return dict.fromkeys(group, SkipReason(why, is_guess=True, is_for_other_setup=True))
        chosen = variant_choice.choose(inventory, group, fitness)
        absent = tuple(sorted(variant_choice.absent_by_variant(inventory, group)[chosen]))
        fit = fitness(chosen)
        if absent and fit.loads and fit.has_no_gap:  # or else those libraries would not help
            why = "it is loaded only if the system has the libraries that it is built for"
            return dict.fromkeys(group, SkipReason(why, absent=absent))
        loaded = [chosen]
    why = f"{loaded[0].path_in_site} is loaded instead"
    reason = SkipReason(why, is_void_if_loaded=True, instead=tuple(loaded))
    return dict.fromkeys(_without(group, loaded), reason)


def _main_module(inventory: Inventory, file: File) -> set[File]:
    """Returns the binaries in the folder that is named like a file's package, with their links."""
    if not file.is_in_package or file.framework:
        return set()
    in_folder = []
    for other in inventory.files_of(file):
        if package_name(other.top_folder) == file.package:
            in_folder.append(other)
    return inventory.with_links(in_folder)


def _as_add_on(
    inventory: Inventory, file: File, main_module: Collection[File], arch: int, fitness: Fitness
) -> SkipReason | None:
    """Returns a reason if a file beside the main module needs newer GPUs, or other libraries."""
    targets = _targets(file)
    if not targets or file.binary.problem or not file.top_folder:
        return None
    if all(split_target(target)[0] > arch for target in targets):
        why = "it is an add-on for newer GPUs"
        return SkipReason(why, warns=True, is_guess=True, is_for_other_setup=True)

    is_plugin = basename(file.path).startswith("lib") and fitness(file).has_no_gap
    if not is_plugin or not inventory.is_environment:
        return None
    absent = inventory.absent_system_libraries(file)
    for main_file in main_module:
        absent -= inventory.absent_system_libraries(main_file)
    if absent:
        why = f"it is a plugin for systems that have {min(absent)}"
        return SkipReason(why, absent=tuple(sorted(absent)))
    return None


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
    elif file.binary.format == "cubin" or _names_its_archs(basename(file.path), targets):
        why = "it is meant for one kind of GPU"
    else:
        return None
    return SkipReason(why, warns=not file.facts.packages, is_guess=True)


def _names_its_archs(name: str, targets: Sequence[str]) -> bool:
    """Returns True if a name states the oldest of the targets, or the generation of them all."""
    archs = {split_target(target)[0] for target in targets}
    stated_archs = [digits.replace(".", "") for digits in re.findall(ARCH_MARK, name.lower())]
    if str(min(archs)) in stated_archs:
        return True
    stated_generations = re.findall(GENERATION_MARK, name.lower())
    return all(generation_of(arch) in stated_generations for arch in archs)


def _packages_with_only_older_archs(files: Sequence[File], arch: int) -> list[list[File]]:
    """Returns the libraries of each package whose only GPU code is plain code for older archs."""
    libraries = [file for file in files if file.is_loadable and not is_example(file.path)]
    groups = []
    for group in _by_owner(libraries):
        if all(_has_only_older_archs(file, arch) for file in group):
            groups.append(group)
    return groups


def _has_only_older_archs(file: File, arch: int) -> bool:
    """Returns True if each of a file's targets is older than `arch`, and has no suffix like 90a."""
    return all(target.isdecimal() and int(target) < arch for target in _targets(file))
