"""Which binaries do not count on an arch, and why. Pure."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from posixpath import basename
from typing import Any

from imagesmith.compat.archs import generation_pattern
from imagesmith.model.arch import split_target
from imagesmith.model.packages import package_name
from imagesmith.scan import variants
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.names import is_nvidia, why_optional, why_unused
from imagesmith.scan.symbols import framework_behind

WAIVED = "it is waived"
_NAMES_AN_ARCH = re.compile(
    rf"(?<![a-z])(sm_?\d\d|{generation_pattern('files')}|fa[34](?![a-z0-9]))", re.I
)


@dataclass(frozen=True)
class Excuse:
    why: str
    warns: bool = False  # if the file does not fit; the others are true of every healthy image
    is_guess: bool = False  # it gives way where nothing else of the package counts


def excuses(
    inventory: Inventory,
    files: Sequence[File],
    arch: int,
    declared: Sequence[Sequence[File]],
    waived: Collection[str],
    merit: Callable[[File], Any],
) -> dict[File, Excuse]:
    """`merit` is higher for a file that fits the arch and the image better."""
    found: dict[File, Excuse] = {}
    for file in inventory.files:
        if package_name(file.package) in waived or file.framework in waived:
            found[file] = Excuse(WAIVED)
        elif excuse := _never_loaded(inventory, file, arch):
            found[file] = excuse
    found |= _for_absent_frameworks(inventory, [file for file in files if file not in found])
    for group in variants.variant_groups(file for file in files if file not in found):
        chosen = variants.choose(inventory, group, merit)
        name = chosen.path.removeprefix(chosen.site)
        found |= {file: Excuse(f"{name} is loaded instead") for file in group if file is not chosen}

    users = [file for file in inventory.files if file not in found and not is_nvidia(file.library)]
    linked = inventory.with_links(users)
    has_framework = any(file.framework for file in inventory.files)
    for file in files:
        if file in found:
            continue
        if is_nvidia(file.library) and has_framework and file not in linked:
            found[file] = Excuse("nothing here links to it", warns=bool(file.binary.code))
        elif excuse := _for_another_gpu(file):
            found[file] = excuse

    # Where every file of a package is for one arch or another, one of them has to be for this.
    asked_for = [*declared, *([] if has_framework else [files])]
    for each in (*asked_for, *_left_behind(files, arch)):
        members = [file for file in each if file.binary.code]
        guessed = [file for file in members if file in found and found[file].is_guess]
        if guessed and all(file in found for file in members):
            del found[max(guessed, key=merit)]
    return found


def _never_loaded(inventory: Inventory, file: File, arch: int) -> Excuse | None:
    binary = file.binary
    if inventory.tree.kind == "file":
        return None
    if why := why_unused(file.path):
        return Excuse(why)
    if why := why_optional(file.library):
        return Excuse(why, is_guess=not inventory.is_environment)
    for part in file.facts.parts_of(file.path):
        if part.is_whole_files and (part.used_on is None or part.is_unused_on(arch)):
            return Excuse(part.why, warns=part.used_on is None)
    if binary.format == "ptx":
        return Excuse("it is a file of PTX, which a program may compile or only hold as data")
    if binary.format == "static" or binary.is_object:
        return Excuse("it is used only when compiling", is_guess=not is_nvidia(file.library))
    is_toolkit = is_nvidia(file.library) and not file.is_in_package
    if is_toolkit and binary.machine not in (None, inventory.machine):
        return Excuse("it serves to compile for another CPU")
    return None


def _for_absent_frameworks(inventory: Inventory, files: Sequence[File]) -> dict[File, Excuse]:
    """A package that works by itself may also bring operators for each of several frameworks."""
    here = {file.framework for file in inventory.files}
    wanted = {file: framework_behind(file.binary.needs or ()) for file in files}
    absent = {file: name for file, name in wanted.items() if name and name not in here}
    standing = {file.package for file in files if file.binary.code and file not in absent}
    return {
        file: Excuse(f"it is for {name}, which is not here")
        for file, name in absent.items()
        if file.package in standing and inventory.is_environment
    }


def _targets(file: File) -> list[str]:
    entries = {entry for module, _ in file.binary.code for entry in module.entries}
    return [entry.target for entry in entries if entry.kind != "lto"]


def _for_another_gpu(file: File) -> Excuse | None:
    targets, parts = _targets(file), file.facts.parts_of(file.path)
    if file.binary.problem or not targets or any(part.is_whole_files for part in parts):
        return None
    if all(target.endswith(("a", "f")) for target in targets):
        why = "it is built for the special instructions of one kind of GPU"
    elif file.binary.format == "cubin" or _NAMES_AN_ARCH.search(basename(file.path)):
        why = "it is meant for one kind of GPU"
    else:
        return None
    return Excuse(why, warns=not file.facts.packages, is_guess=True)


def _left_behind(files: Sequence[File], arch: int) -> list[list[File]]:
    """Returns the libraries of each package that has plain code for older archs, and no other."""
    packages: dict[str, list[File]] = {}
    for file in files:
        if file.binary.format == "elf" and not (file.binary.is_object or is_nvidia(file.library)):
            packages.setdefault(file.package, []).append(file)
    return [
        group
        for group in packages.values()
        if all(t.isdecimal() and split_target(t)[0] < arch for f in group for t in _targets(f))
    ]
