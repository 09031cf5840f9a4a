"""Warnings about an image or folder as a whole. Pure."""

from collections.abc import Iterator

from imagesmith._util.text import size, some
from imagesmith.model.finding import Finding
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.listing import Node
from imagesmith.scan.names import is_nvidia
from imagesmith.scan.slow_paths import slow_paths

_ALWAYS_SEARCHED = [
    "/lib",
    "/lib64",
    "/lib/x86_64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/usr/lib",
    "/usr/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
]
_SMALLER_THAN_ANY_DRIVER = 2_000_000


def hygiene(inventory: Inventory) -> list[Finding]:
    """Returns warnings about unsafe paths, duplicate libraries, slowness and a stray libcuda."""
    findings = list(_escaping_paths(inventory))
    findings += _duplicate_libraries(inventory)
    findings += slow_paths(inventory)
    if inventory.tree.kind in ("image", "folder"):
        findings += _libcuda_on_loader_path(inventory)
    return findings


def _escaping_paths(inventory: Inventory) -> Iterator[Finding]:
    """Warns if the target's archive has paths that lead outside it."""
    paths = inventory.tree.escaping
    if paths:
        message = f"Paths in it lead outside, and were not read: {some(paths)}."
        remedy = "Do not unpack it; get it again from its source."
        yield Finding("unsafe-path", message, remedy, subject=paths[0])


def _duplicate_libraries(inventory: Inventory) -> Iterator[Finding]:
    """Warns if several packages or folders hold the same version of one of NVIDIA's libraries."""
    copies_by_name: dict[str, list[File]] = {}
    for file in inventory.files:
        soname = file.binary.soname
        if soname and is_nvidia(file.library) and inventory.can_load(file) and not file.is_private:
            version = soname.partition(".so")[2]
            copies_by_name.setdefault(file.library + version, []).append(file)
    duplicates = []
    for copies in copies_by_name.values():
        if len({file.package for file in copies}) > 1:
            duplicates.append(copies)
    if not duplicates:
        return

    duplicates.sort(key=_wasted_bytes, reverse=True)
    libraries = [copies[0].library for copies in duplicates]
    verb = "is" if len(libraries) == 1 else "are"
    wasted = size(sum(map(_wasted_bytes, duplicates)))
    yield Finding(
        "library-duplicate",
        f"{some(libraries)} {verb} installed more than once, which wastes {wasted}. "
        f"The largest is at {some(file.path for file in duplicates[0])}.",
        "Take CUDA from the base image or from wheels, not from both.",
        subject=libraries[0],
    )


def _wasted_bytes(copies: list[File]) -> int:
    """Returns the size of all the copies of a library, except the largest copy."""
    sizes = [file.binary.size for file in copies]
    return sum(sizes) - max(sizes)


def _libcuda_on_loader_path(inventory: Inventory) -> Iterator[Finding]:
    """Warns of each libcuda that the loader can find, and so may take for the host's driver."""
    reported = set()
    for folder in _loader_folders(inventory):
        for name in ("libcuda.so.1", "libcuda.so"):
            real_path, node = inventory.tree.resolve(f"{folder}/{name}") or ("", None)
            if not isinstance(node, Node) or node.binary is None or real_path in reported:
                continue
            reported.add(real_path)
            if "/stubs/" in real_path or node.binary.size < _SMALLER_THAN_ANY_DRIVER:
                code = "libcuda-stub"
                what = "the link-time stub, with which CUDA fails to start"
            else:
                code = "libcuda-compat"
                what = "a driver of its own, which fails on GeForce cards and under a newer driver"
            yield Finding(
                code,
                f"{folder}/{name} is on the loader's path, and is {what}.",
                f"Remove it, or take {folder} off LD_LIBRARY_PATH and ld.so.conf.",
                subject=f"{folder}/{name}",
                file=real_path,
            )


def _loader_folders(inventory: Inventory) -> list[str]:
    """Returns the folders that the loader searches: LD_LIBRARY_PATH, ld.so.conf and its own."""
    folders = inventory.tree.env.get("LD_LIBRARY_PATH", "").split(":")
    for path in inventory.nodes:
        if path.startswith("etc/ld.so.conf"):
            _, node = inventory.tree.resolve(path) or ("", None)
            if isinstance(node, Node):
                folders += [line.partition("#")[0].strip() for line in node.lines]
    folders += _ALWAYS_SEARCHED
    return [folder for folder in folders if folder.startswith("/")]
