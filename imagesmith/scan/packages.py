"""The Python packages of a tree, from their metadata. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from posixpath import basename, dirname, join, normpath

from imagesmith.model.packages import package_name
from imagesmith.scan.listing import Node
from imagesmith.scan.names import why_unused


@dataclass(eq=False)
class Package:
    name: str
    site: str  # the folder that it is installed in
    version: str = ""
    requires: list[str] = field(default_factory=list)
    sizes: dict[str, int | None] = field(default_factory=dict)  # of the files in its RECORD


def read_packages(entries: Iterable[tuple[str, Node]]) -> list[Package]:
    found: dict[str, Package] = {}
    for path, node in entries:
        folder = path if path.endswith(".egg-info") else dirname(path)
        if not (node.lines and folder.endswith((".dist-info", ".egg-info"))) or why_unused(path):
            continue
        name = package_name(basename(folder).rpartition(".")[0].partition("-")[0])
        package = found.setdefault(folder, Package(name, dirname(folder)))
        if path.endswith("/RECORD"):
            for name, _, size in (line.rpartition(",") for line in node.lines):
                is_number = size.isdecimal() and len(size) < 20
                package.sizes[normpath(join(package.site, name))] = int(size) if is_number else None
            continue
        for key, _, value in (line.partition(":") for line in node.lines):
            if key == "Version":
                package.version = value.strip()
            elif key == "Requires-Dist":
                package.requires.append(value.strip())
    return list(found.values())
