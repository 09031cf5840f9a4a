"""A package may ship one library several times, and load one. This finds which. Pure."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from imagesmith.model.finding import Finding
from imagesmith.model.versions import numbers
from imagesmith.scan.installation import Fault
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.listing import VERSION_FILE
from imagesmith.scan.names import is_nvidia

_CUDA = r"(?<![a-z])cu(?:da)?[-_]?(\d\d)[._]?(\d)?(?!\d)"
_MARKS = re.compile(
    rf"{_CUDA}|(?<![a-z])(sm|torch|pt|cpython|cp)[-_]?\d\.?\d+[aft]?|x86[-_]64|amd64|aarch64|arm64|sbsa"
)


def variant_groups(files: Iterable[File]) -> list[list[File]]:
    """Groups files whose paths differ only by a CUDA, arch, torch, Python or CPU."""
    groups: dict[tuple[str, str, str], list[File]] = {}
    for file in files:
        if file.binary.format == "elf" and not is_nvidia(file.library):
            unmarked = _MARKS.sub("", file.path.removeprefix(file.site))
            groups.setdefault((file.site, file.package, unmarked), []).append(file)
    return [group for group in groups.values() if len(group) > 1 or group[0].facts.cuda_variable]


def choose(inventory: Inventory, group: Sequence[File], merit: Callable[[File], Any]) -> File:
    """Takes the best of those that the image's CPU, Python and CUDA leave."""
    left = [file for file in group if inventory.can_load(file)] or list(group)
    if python := re.search(r"python3\.(\d+)", group[0].site):
        left = [f for f in left if re.search(rf"cp(ython-)?3{python[1]}(?!\d)", f.path)] or left
    return max(_for_cuda(inventory, left) or left, key=merit)


def unserved(inventory: Inventory, group: Sequence[File]) -> Iterator[Fault]:
    """A library that is known to choose by CUDA takes no variant of another major version."""
    first, cuda = group[0], _cuda_for(inventory, group[0])
    if first.facts.cuda_variable and cuda and _cuda_in(first) and not _for_cuda(inventory, group):
        wanted = ".".join(map(str, cuda))
        message = f"{first.package} would load its library for CUDA {wanted}, and has none."
        remedy = f"Install a release that has one, and check {first.facts.cuda_variable}."
        yield Fault(
            first.package,
            Finding(
                "library-mismatch", message, remedy, subject=first.package, package=first.package
            ),
        )


def _for_cuda(inventory: Inventory, files: Sequence[File]) -> list[File]:
    """Those for the image's CUDA, else for the nearest older one, else for the nearest newer."""
    cuda = _cuda_for(inventory, files[0])
    fitting = [file for file in files if cuda and _cuda_in(file)[:1] == cuda[:1]]
    if _override(inventory, files[0]):
        return [file for file in fitting if _cuda_in(file) == cuda]
    if not fitting or len(cuda) < 2:
        return fitting
    versions = set(map(_cuda_in, fitting))
    nearest = max((version for version in versions if version <= cuda), default=min(versions))
    return [file for file in fitting if _cuda_in(file) == nearest]


def _cuda_in(file: File) -> tuple[int, ...]:
    found = re.findall(_CUDA, file.path.removeprefix(file.site))
    return tuple(int(part) for part in found[-1] if part) if found else ()


def _override(inventory: Inventory, file: File) -> tuple[int, ...]:
    found = re.fullmatch(r"(\d\d)(\d)", inventory.tree.env.get(file.facts.cuda_variable or "", ""))
    return (int(found[1]), int(found[2])) if found else ()


def _cuda_for(inventory: Inventory, file: File) -> tuple[int, ...]:
    """Returns the CUDA that a package finds: torch's, or else the major version of the runtime."""
    if named := _override(inventory, file):
        return named
    paths = [path for path in inventory.nodes if path.endswith(VERSION_FILE)]
    for path in sorted(paths, key=lambda path: not path.startswith(file.site)):
        if found := re.search(r"\d\d?\.\d", " ".join(inventory.nodes[path].lines)):
            return numbers(found[0])
    runtimes = (f for f in inventory.files if f.library == "libcudart" and inventory.can_load(f))
    majors = {numbers((f.binary.soname or f.path).rpartition(".so.")[2])[:1] for f in runtimes}
    return majors.pop() if len(majors) == 1 and inventory.is_environment else ()
