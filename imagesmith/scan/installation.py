"""Faults in how packages are installed, whatever the arch. Pure."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename

from imagesmith.compat.tables import scan_rows
from imagesmith.model.finding import Finding
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.names import framework_of, is_shared_library, why_unused
from imagesmith.scan.packages import Package

_FOR_GPU = re.compile(r"-(gpu|cuda|cu\d+)(?![a-z])")


@dataclass(frozen=True)
class Fault:
    package: str
    finding: Finding
    blocks: bool = True


def installation_faults(inventory: Inventory) -> Iterator[Fault]:
    with_code = {file.package for file in inventory.files if file.binary.code}
    for_gpu = [p for p in inventory.packages if p.name in with_code or _FOR_GPU.search(p.name)]
    yield from _wrong_platform(inventory)
    yield from _cpu_builds(inventory)
    yield from _hollow_libraries(inventory, for_gpu)
    yield from _overwritten(inventory, for_gpu)


def _wrong_platform(inventory: Inventory) -> Iterator[Fault]:
    own, wanted = inventory.tree.platform, inventory.platform
    if own and wanted and own.split("/")[:2] != wanted.split("/")[:2]:
        message = f"The image is for {own}, not for {wanted}."
        yield Fault(
            "",
            Finding("platform-unsupported", message, f"Use its build for {wanted}.", subject=own),
        )


def _cpu_builds(inventory: Inventory) -> Iterator[Fault]:
    paths = [p for p in inventory.nodes if p.endswith((".so", "/RECORD")) and not why_unused(p)]
    rows = {name: row["cpu_only"] for name, row in scan_rows().items() if "cpu_only" in row}
    for name, row in rows.items():
        present = next((path for path in paths if re.search(row["present"], path)), None)
        if present and not any(re.search(row["gpu"], path) for path in paths):
            message = f"{name} is built for the CPU alone ({present})."
            finding = Finding(
                "cpu-only-build",
                message,
                f"Install a CUDA build of {name}.",
                subject=name,
                package=name,
            )
            yield Fault(name, finding, row.get("blocks", False))


def _hollow_libraries(inventory: Inventory, for_gpu: list[Package]) -> Iterator[Fault]:
    """A copy that was cut short leaves an empty file, and one from a cache a link to nothing."""
    for path, node in inventory.nodes.items():
        if node.kind not in ("empty", "symlink") or not is_shared_library(path) or why_unused(path):
            continue
        owner = framework_of(path) or next((p.name for p in for_gpu if p.sizes.get(path)), None)
        _, target = inventory.tree.resolve(path) or ("", None)
        if owner and (target is None or getattr(target, "kind", "") == "empty"):
            what = "is empty" if target else f"links to {node.link}, which is not there"
            finding = Finding(
                "library-missing",
                f"{owner}: {path} {what}.",
                f"Reinstall {owner}.",
                subject=owner,
                package=owner,
                file=path,
                missing=(basename(path),),
            )
            yield Fault(owner, finding)


def _overwritten(inventory: Inventory, for_gpu: list[Package]) -> Iterator[Fault]:
    """Two packages may own one path. The one that was installed last has its files there."""
    for package in for_gpu:
        for twin in inventory.packages:
            if twin.site != package.site or twin in for_gpu:
                continue
            shared = package.sizes.keys() & twin.sizes.keys()
            lost = [path for path in sorted(shared) if _is_from(inventory, path, twin, package)]
            if lost:
                yield Fault(
                    package.name,
                    Finding(
                        "cpu-only-build",
                        f"{twin.name} has overwritten {package.name}, which so runs on the CPU "
                        f"alone: {lost[0]} is the CPU package's.",
                        f"Uninstall both, and install {package.name} alone.",
                        subject=twin.name,
                        package=package.name,
                        file=lost[0],
                    ),
                )


def _is_from(inventory: Inventory, path: str, twin: Package, package: Package) -> bool:
    node = inventory.nodes.get(path)
    size = node and (node.binary.size if node.binary else node.size)
    return bool(size) and size == twin.sizes[path] != package.sizes[path]
