"""Works out which variant of a library a program would load. Pure."""

import re
from collections.abc import Collection, Iterator, Sequence
from posixpath import basename, dirname, normpath
from typing import NamedTuple, Protocol

from imagesmith.model.finding import Finding
from imagesmith.model.versions import numbers
from imagesmith.scan.driver_floor import linked_cuda_majors
from imagesmith.scan.installation import Fault
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.listing import VERSION_FILE
from imagesmith.scan.marks import CUDA_MARK, TORCH_MARK, unmarked

_Cuda = tuple[int, ...]  # (12, 8), or (12,) if only the major version is known, or () if none is


class Fit(NamedTuple):
    """How well a file suits the image and the GPU. A higher value is better."""

    loads: bool
    rank: int  # of the verdict on its code, from the worst up
    has_no_gap: bool  # none of its code is unusable, or needs JIT


class Fitness(Protocol):
    """Rates a file for one image and one GPU."""

    def __call__(self, file: File, /) -> Fit:
        """Returns how well the file suits them."""


def fixed_variants(
    inventory: Inventory, group: Sequence[File], counting: Collection[File]
) -> list[File]:
    """Returns the variants that are loaded whatever the GPU is, so that no choice is made.

    A variant is fixed if another file links to it alone, or if it is the usual file and the other
    variants are copies in folders below it.
    """
    linked_by: dict[str, set[File]] = {}
    for variant in group:
        for user in inventory.sole_users(variant):
            if user in counting:
                # Users with the same unmarked path are variants too, and each takes its own.
                linked_by.setdefault(unmarked(user.path), set()).add(variant)
    fixed = []
    for variant in group:
        is_linked = {variant} in linked_by.values()
        if is_linked or any(_is_copy_below(variant, other) for other in group):
            fixed.append(variant)
    return fixed


def _is_copy_below(file: File, other: File) -> bool:
    """Returns True if `other` has the file's name, and lies in a subfolder that names no build."""
    is_below = dirname(other.path).startswith(f"{dirname(file.path)}/")
    if not is_below or basename(other.path) != basename(file.path):
        return False
    return normpath(unmarked(other.path)) != normpath(unmarked(file.path))


def choose(inventory: Inventory, group: Sequence[File], fitness: Fitness) -> File:
    """Returns the variant that a program would load.

    The image's CPU, Python, torch, CUDA and other libraries each narrow the choice, unless no
    variant would be left. Of the rest, the variant with the highest `fitness` is taken.
    """
    candidates = [file for file in group if inventory.can_load(file)] or list(group)
    candidates = _variants_for_python(candidates) or candidates
    candidates = _variants_for_torch(inventory, candidates) or candidates
    if group[0].is_in_package:  # any other program may bring a CUDA of its own
        candidates = _variants_for_cuda(inventory, candidates) or candidates
    absent = absent_by_variant(inventory, group)
    candidates = [file for file in candidates if not absent[file]] or candidates
    return max(candidates, key=fitness)


def absent_by_variant(inventory: Inventory, group: Sequence[File]) -> dict[File, set[str]]:
    """Returns the absent system libraries of each variant, such as one release of FFmpeg.

    A library that every variant needs tells none from another, and is left out.
    """
    absent = {file: inventory.absent_system_libraries(file) for file in group}
    needed_by_all = set.intersection(*absent.values())
    return {file: names - needed_by_all for file, names in absent.items()}


def is_for_other_torches(inventory: Inventory, group: Sequence[File]) -> bool:
    """Returns True if each variant is named for a release of torch, and none for this torch."""
    if not all(map(_torch_in_path, group)) or not _installed_torch(inventory, group[0].site):
        return False
    return not _variants_for_torch(inventory, group)


def unchosen_twin(
    inventory: Inventory, first: list[File], second: list[File], fitness: Fitness
) -> list[File]:
    """Returns the files of that twin package which is not for the image's CUDA, or fits worse."""
    cuda = _cuda_seen_by(inventory, first[0])

    def suitability(files: list[File]) -> tuple[bool, Fit]:
        """Returns a sort key that is highest for the package that would be loaded."""
        has_same_cuda = bool(cuda) and cuda[0] in linked_cuda_majors(files)
        return has_same_cuda, min(map(fitness, files))

    return min(first, second, key=suitability)


def _torch_in_path(file: File) -> tuple[int, ...]:
    """Returns the release of torch in a file's path: 'ops_torch211.so' gives (2, 11)."""
    match = re.search(TORCH_MARK, file.path_in_site)
    if match is None:
        return ()
    return int(match[1]), int(match[2])


def _installed_torch(inventory: Inventory, site: str) -> tuple[int, ...]:
    """Returns the major and minor version of the torch in a site-packages folder, or ()."""
    for package in inventory.packages:
        if package.name == "torch" and package.site == site.rstrip("/"):
            return numbers(package.version)[:2]
    return ()


def _variants_for_torch(inventory: Inventory, files: Sequence[File]) -> list[File]:
    """Returns the variants whose path names the release of torch that is installed."""
    torch = _installed_torch(inventory, files[0].site)
    return [file for file in files if torch and _torch_in_path(file) == torch]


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
    versions = re.findall(CUDA_MARK, file.path_in_site)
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
