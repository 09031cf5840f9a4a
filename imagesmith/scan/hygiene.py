"""Warnings about an image or folder as a whole. Pure."""

from collections.abc import Iterator

from imagesmith._util.text import size, some
from imagesmith.model.finding import Finding
from imagesmith.scan.inventory import File, Inventory
from imagesmith.scan.listing import Node
from imagesmith.scan.names import is_nvidia
from imagesmith.scan.slow_paths import slow_paths

_ALWAYS_SEARCHED = [
    f"{top}/{folder}"
    for top in ("", "/usr")
    for folder in ("lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
]
_SMALLER_THAN_ANY_DRIVER = 2_000_000


def hygiene(inventory: Inventory) -> list[Finding]:
    findings = [*_escaping(inventory), *_duplicates(inventory), *slow_paths(inventory)]
    if inventory.tree.kind in ("image", "folder"):
        findings += _own_libcuda(inventory)
    return findings


def _escaping(inventory: Inventory) -> Iterator[Finding]:
    if paths := inventory.tree.escaping:
        message = f"Paths in it lead outside, and were not read: {some(paths)}."
        remedy = "Do not unpack it; get it again from its source."
        yield Finding("unsafe-path", message, remedy, subject=paths[0])


def _duplicates(inventory: Inventory) -> Iterator[Finding]:
    copies: dict[str, list[File]] = {}
    for file in inventory.files:
        soname = file.binary.soname
        if soname and is_nvidia(file.library) and inventory.can_load(file) and not file.is_private:
            copies.setdefault(file.library + soname.partition(".so")[2], []).append(file)
    repeated = [files for files in copies.values() if len({f.package for f in files}) > 1]
    if not repeated:
        return

    def wasted(files: list[File]) -> int:
        return sum(sorted(file.binary.size for file in files)[:-1])

    repeated.sort(key=wasted, reverse=True)
    yield Finding(
        "library-duplicate",
        f"{some(files[0].library for files in repeated)} "
        f"{'is' if len(repeated) == 1 else 'are'} installed more than once, which wastes "
        f"{size(sum(map(wasted, repeated)))}. "
        f"The largest is at {some(file.path for file in repeated[0])}.",
        "Take CUDA from the base image or from wheels, not from both.",
        subject=repeated[0][0].library,
    )


def _own_libcuda(inventory: Inventory) -> Iterator[Finding]:
    """The driver comes from the host. A copy that the loader finds can take its place."""
    tree, seen = inventory.tree, set()
    folders = tree.env.get("LD_LIBRARY_PATH", "").split(":")
    for path in inventory.nodes:
        if path.startswith("etc/ld.so.conf") and (found := tree.resolve(path)):
            lines = found[1].lines if isinstance(found[1], Node) else ()
            folders += [line.partition("#")[0].strip() for line in lines]
    for folder in (folder for folder in (*folders, *_ALWAYS_SEARCHED) if folder.startswith("/")):
        for name in ("libcuda.so.1", "libcuda.so"):
            real, node = tree.resolve(f"{folder}/{name}") or ("", None)
            if not isinstance(node, Node) or node.binary is None or real in seen:
                continue
            seen.add(real)
            if "/stubs/" in real or node.binary.size < _SMALLER_THAN_ANY_DRIVER:
                code, what = "libcuda-stub", "the link-time stub, with which CUDA fails to start"
            else:
                code = "libcuda-compat"
                what = "a driver of its own, which fails on GeForce cards and under a newer driver"
            yield Finding(
                code,
                f"{folder}/{name} is on the loader's path, and is {what}.",
                f"Remove it, or take {folder} off LD_LIBRARY_PATH and ld.so.conf.",
                subject=f"{folder}/{name}",
                file=real,
            )
