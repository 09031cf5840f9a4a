"""Faults of an image or folder that no arch mends. Pure."""

import re
from collections.abc import Iterator

from imagesmith._util.text import size, some
from imagesmith.compat.tables import scan_rows
from imagesmith.model.finding import Finding
from imagesmith.scan.inventory import File, Inventory, is_nvidia, library_name, matches
from imagesmith.scan.listing import Node

_ALWAYS_SEARCHED = [
    f"{top}/{folder}"
    for top in ("", "/usr")
    for folder in ("lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
]
_SMALLER_THAN_ANY_DRIVER = 2_000_000


def hygiene(inventory: Inventory) -> list[Finding]:
    findings = [*_escaping(inventory), *_cpu_only(inventory), *_duplicates(inventory)]
    if inventory.tree.kind in ("image", "folder"):  # a package leaves what it needs to others
        findings += [*_missing(inventory), *_own_libcuda(inventory)]
    return findings


def _escaping(inventory: Inventory) -> Iterator[Finding]:
    if paths := inventory.tree.escaping:
        message = f"Paths in it lead outside, and were not read: {some(paths)}."
        yield Finding("unsafe-path", message, "Do not unpack it; get it again from its source.")


def _cpu_only(inventory: Inventory) -> Iterator[Finding]:
    paths = [path for path in inventory.paths if path.endswith((".so", "/RECORD"))]
    rows = {name: row["cpu_only"] for name, row in scan_rows().items() if "cpu_only" in row}
    for name, row in rows.items():
        present = next((path for path in paths if re.search(row["present"], path)), None)
        if present and not any(re.search(row["gpu"], path) for path in paths):
            message = f"{name} is built for the CPU alone ({present})."
            yield Finding("cpu-only-build", message, f"Install a CUDA build of {name}.")


def _missing(inventory: Inventory) -> Iterator[Finding]:
    users: dict[str, list[str]] = {}
    for file in inventory.files:
        add_ons = scan_rows()[file.framework].get("add_ons", ()) if file.framework else ()
        for name in file.binary.needs or ():
            library = library_name(name)
            if (
                is_nvidia(library)
                and not _copies(inventory, name)
                and not matches(library, add_ons)
            ):
                users.setdefault(name, []).append(file.path)
    for name, paths in users.items():
        same = {
            f.binary.soname or f.path
            for f in inventory.files
            if f.library == library_name(name) and f.binary.format == "elf"
        }
        instead = f"; there is only {some(sorted(same))}" if same else ", which is not here"
        yield Finding(
            "library-missing",
            f"{some(paths, 2)} {'needs' if len(paths) == 1 else 'need'} {name}{instead}.",
            "Use a build for the CUDA version that is installed." if same else f"Install {name}.",
        )


def _is_stub(file: File) -> bool:
    return "/stubs/" in f"/{file.path}"


def _copies(inventory: Inventory, name: str) -> list[File]:
    return [file for file in inventory.by_name.get(name, ()) if not _is_stub(file)]


def _duplicates(inventory: Inventory) -> Iterator[Finding]:
    copies: dict[str, list[File]] = {}
    for file in inventory.files:
        soname = file.binary.soname
        # Triton brings copies of CUPTI that only its own profiler loads.
        if soname and is_nvidia(file.library) and not _is_stub(file) and file.package != "triton":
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
    )


def _own_libcuda(inventory: Inventory) -> Iterator[Finding]:
    """The driver comes from the host. A copy that the loader finds can take its place."""
    tree, seen = inventory.tree, set()
    folders = tree.env.get("LD_LIBRARY_PATH", "").split(":")
    for path in inventory.paths:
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
            )
