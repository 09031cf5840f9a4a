"""A package may ship one library several times, and load one variant. This finds which. Pure."""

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
# The parts of a path that tell variants apart.
_MARKS = re.compile(
    rf"{_CUDA}|(?<![a-z])(sm|torch|pt|cpython|cp)[-_]?\d\.?\d+[aft]?|x86[-_]64|amd64|aarch64|arm64|sbsa"
)

_Cuda = tuple[int, ...]  # (12, 8), or (12,) if only the major version is known, or () if none is


def variant_groups(files: Iterable[File]) -> list[list[File]]:
    """Groups files whose paths differ only by a CUDA, arch, torch, Python or CPU.

    A single file is a group only if its package is known to choose a library by the CUDA version.
    """
    groups: dict[tuple[str, str, str], list[File]] = {}
    for file in files:
        if file.binary.format == "elf" and not is_nvidia(file.library):
            unmarked = _MARKS.sub("", file.path_in_site)
            groups.setdefault((file.site, file.package, unmarked), []).append(file)
    return [group for group in groups.values() if len(group) > 1 or group[0].facts.cuda_variable]


def choose(inventory: Inventory, group: Sequence[File], fitness: Callable[[File], Any]) -> File:
    """Returns the variant that the package would load.

    The image's CPU, Python and CUDA each narrow the choice, unless no variant would be left. Of the
    rest, the variant with the highest `fitness` is taken.
    """
    candidates = [file for file in group if inventory.can_load(file)] or list(group)
    candidates = _variants_for_python(candidates) or candidates
    candidates = _variants_for_cuda(inventory, candidates) or candidates
    return max(candidates, key=fitness)


def missing_variant(inventory: Inventory, group: Sequence[File]) -> Iterator[Fault]:
    """Yields a fault if a package chooses its library by CUDA, and has none for the image's CUDA.

    Such a package takes no variant of another major version.
    """
    file = group[0]
    if not file.facts.cuda_variable or not _cuda_in_path(file):
        return
    cuda = _cuda_seen_by(inventory, file)
    if cuda and not _variants_for_cuda(inventory, group):
        package = file.package
        wanted = ".".join(map(str, cuda))
        message = f"{package} would load its library for CUDA {wanted}, and has none."
        remedy = f"Install a release that has one, and check {file.facts.cuda_variable}."
        finding = Finding("library-mismatch", message, remedy, subject=package, package=package)
        yield Fault(package, finding)


def _variants_for_python(files: Sequence[File]) -> list[File]:
    """Returns the variants whose path names the Python that they are installed for."""
    python = re.search(r"python3\.(\d+)", files[0].site)
    if python is None:
        return []
    return [file for file in files if re.search(rf"cp(ython-)?3{python[1]}(?!\d)", file.path)]


def _variants_for_cuda(inventory: Inventory, files: Sequence[File]) -> list[File]:
    """Returns the variants for the image's CUDA, within its major version.

    If there is no exact match, takes the nearest older version, or else the nearest newer version.
    A version that the image sets through the package's variable has to match exactly.
    """
    cuda = _cuda_seen_by(inventory, files[0])
    if not cuda:
        return []
    same_major = [file for file in files if _cuda_in_path(file)[:1] == cuda[:1]]
    if _cuda_in_variable(inventory, files[0]):
        wanted = cuda
    elif same_major and len(cuda) > 1:
        versions = set(map(_cuda_in_path, same_major))
        not_newer = [version for version in versions if version <= cuda]
        wanted = max(not_newer, default=min(versions))
    else:
        return same_major
    return [file for file in same_major if _cuda_in_path(file) == wanted]


def _cuda_in_path(file: File) -> _Cuda:
    """Returns the last CUDA version in a file's path: 'libx_cuda128.so' gives (12, 8)."""
    versions = re.findall(_CUDA, file.path_in_site)
    if not versions:
        return ()
    return tuple(int(number) for number in versions[-1] if number)


def _cuda_in_variable(inventory: Inventory, file: File) -> _Cuda:
    """Returns the CUDA that the image sets in the package's variable, such as BNB_CUDA_VERSION."""
    value = inventory.tree.env.get(file.facts.cuda_variable or "", "")
    match = re.fullmatch(r"(\d\d)(\d)", value)
    if match is None:
        return ()
    return int(match[1]), int(match[2])


def _cuda_seen_by(inventory: Inventory, file: File) -> _Cuda:
    """Returns the CUDA that a file's package finds: from its variable, torch, or the runtime."""
    return (
        _cuda_in_variable(inventory, file)
        or _cuda_of_torch(inventory, file.site)
        or _cuda_of_runtime(inventory)
    )


def _cuda_of_torch(inventory: Inventory, site: str) -> _Cuda:
    """Returns the CUDA that torch is built with. A torch in `site` is preferred to any other."""
    paths = [path for path in inventory.nodes if path.endswith(VERSION_FILE)]
    for path in sorted(paths, key=lambda path: not path.startswith(site)):
        version = re.search(r"\d\d?\.\d", " ".join(inventory.nodes[path].lines))
        if version:
            return numbers(version[0])
    return ()


def _cuda_of_runtime(inventory: Inventory) -> _Cuda:
    """Returns the major version of an environment's libcudart, if all its copies agree on that."""
    majors = set()
    for file in inventory.files:
        if file.library == "libcudart" and inventory.can_load(file):
            version = (file.binary.soname or file.path).rpartition(".so.")[2]
            majors.add(numbers(version)[:1])
    if len(majors) != 1 or not inventory.is_environment:
        return ()
    return majors.pop()
