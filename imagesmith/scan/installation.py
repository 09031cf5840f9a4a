"""Finds faults in how packages are installed, whatever the arch. Pure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from posixpath import basename

from imagesmith.compat.tables import scan_rows
from imagesmith.model.finding import Finding
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.listing import Node
from imagesmith.scan.names import framework_of, is_example, is_shared_library, why_unused
from imagesmith.scan.packages import Package

_FOR_GPU = re.compile(r"-(gpu|cuda|cu\d+)(?![a-z])")


@dataclass(frozen=True)
class Fault:
    """A finding about a whole package. `package` is empty if it is about the whole image."""

    package: str
    finding: Finding
    blocks: bool = True  # or else it is only a warning


def installation_faults(inventory: Inventory) -> Iterator[Fault]:
    """Yields the faults that hold on any arch: a wrong platform, CPU builds, and spoiled files."""
    with_code = {file.package for file in inventory.files if file.binary.code}
    gpu_packages = []
    for package in inventory.packages:
        if package.name in with_code or _FOR_GPU.search(package.name):
            gpu_packages.append(package)
    yield from _wrong_platform(inventory)
    yield from _cpu_builds(inventory)
    yield from _hollow_libraries(inventory, gpu_packages)
    yield from _overwritten_packages(inventory, gpu_packages)
    yield from _shared_libraries(inventory, gpu_packages)


def _wrong_platform(inventory: Inventory) -> Iterator[Fault]:
    """Yields a fault if the image is for another platform than the user asked for."""
    actual, wanted = inventory.tree.platform, inventory.platform
    if actual and wanted and actual.split("/")[:2] != wanted.split("/")[:2]:
        message = f"The image is for {actual}, not for {wanted}."
        remedy = f"Use its build for {wanted}."
        yield Fault("", Finding("platform-unsupported", message, remedy, subject=actual))


def _cpu_builds(inventory: Inventory) -> Iterator[Fault]:
    """Yields a fault for each framework that is installed without the files of its GPU build."""
    paths = []
    for path in inventory.nodes:
        if path.endswith((".so", "/RECORD")) and not _is_set_aside(path):
            paths.append(path)
    for name, row in scan_rows().items():
        rule = row.get("cpu_only")
        if rule is None:
            continue
        present = _first_match(rule["present"], paths)
        if present and not _first_match(rule["gpu"], paths):
            message = f"{name} is built for the CPU alone ({present})."
            remedy = f"Install a CUDA build of {name}."
            finding = Finding("cpu-only-build", message, remedy, subject=name, package=name)
            yield Fault(name, finding, rule.get("blocks", False))


def _is_set_aside(path: str) -> bool:
    """Returns True for a path in a cache, among tests, or in another place that nothing loads."""
    return bool(why_unused(path)) or is_example(path)


def _first_match(pattern: str, paths: Sequence[str]) -> str | None:
    """Returns the first path in which a regex matches, or None."""
    for path in paths:
        if re.search(pattern, path):
            return path
    return None


def _hollow_libraries(inventory: Inventory, gpu_packages: Sequence[Package]) -> Iterator[Fault]:
    """Yields a fault for each library of a GPU package that is empty, or is a link to nothing.

    A copy that was cut short leaves an empty file. A copy from a cache leaves such a link.
    """
    for path, node in inventory.nodes.items():
        if node.kind not in ("empty", "symlink") or not is_shared_library(path):
            continue
        if _is_set_aside(path):
            continue
        owner = framework_of(path) or _package_listing(path, gpu_packages)
        if not owner:
            continue
        _, target = inventory.tree.resolve(path) or ("", None)
        if target is None:
            problem = f"links to {node.link}, which is not there"
        elif isinstance(target, Node) and target.kind == "empty":
            problem = "is empty"
        else:
            continue
        finding = Finding(
            "library-missing",
            f"{owner}: {path} {problem}.",
            f"Reinstall {owner}.",
            subject=owner,
            package=owner,
            file=path,
            missing=(basename(path),),
        )
        yield Fault(owner, finding)


def _package_listing(path: str, packages: Sequence[Package]) -> str | None:
    """Names the first package whose RECORD lists the path as a file that is not empty."""
    for package in packages:
        if package.sizes.get(path):
            return package.name
    return None


def _overwritten_packages(inventory: Inventory, gpu_packages: Sequence[Package]) -> Iterator[Fault]:
    """Yields a fault for each GPU package whose files a package for the CPU has overwritten.

    Two packages may own one path. The package that was installed last has its file there.
    """
    for package in gpu_packages:
        for other in inventory.packages:
            if other.site != package.site or other in gpu_packages:
                continue
            path = _first_overwritten_path(inventory, package, other)
            if path:
                finding = Finding(
                    "cpu-only-build",
                    f"{other.name} has overwritten {package.name}, which so runs on the CPU "
                    f"alone: {path} is the CPU package's.",
                    f"Uninstall both, and install {package.name} alone.",
                    subject=other.name,
                    package=package.name,
                    file=path,
                )
                yield Fault(package.name, finding)


def _first_overwritten_path(inventory: Inventory, package: Package, other: Package) -> str | None:
    """Returns the first path that both packages list, and whose size shows that it is `other`'s."""
    for path in sorted(package.sizes.keys() & other.sizes.keys()):
        node = inventory.nodes.get(path)
        if node is None:
            continue
        size = node.binary.size if node.binary else node.size
        if size and size == other.sizes[path] and size != package.sizes[path]:
            return path
    return None


def _shared_libraries(inventory: Inventory, gpu_packages: Sequence[Package]) -> Iterator[Fault]:
    """Warns of each two GPU packages that install different libraries under one path."""
    for first, second in combinations(gpu_packages, 2):
        for path in sorted(first.sizes.keys() & second.sizes.keys()):
            sizes = {first.sizes[path], second.sizes[path]} - {None}
            if len(sizes) == 2 and is_shared_library(path) and path in inventory.nodes:
                finding = Finding(
                    "file-conflict",
                    f"{first.name} and {second.name} both install {path}, and their files differ. "
                    "The package that is installed last wins.",
                    "Keep only the package for your CUDA.",
                    subject=first.name,
                    package=first.name,
                    file=path,
                )
                yield Fault(first.name, finding, blocks=False)
                break
