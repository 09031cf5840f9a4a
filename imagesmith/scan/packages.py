"""The Python and conda packages of a tree, from their metadata. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from posixpath import basename, dirname, join, normpath

from imagesmith.model.packages import package_name
from imagesmith.scan.listing import CONDA_RECORD, Node
from imagesmith.scan.names import is_example, why_unused


@dataclass(eq=False)
class Package:
    """An installed Python package, as its metadata describes it."""

    name: str
    site: str  # the folder that it is installed in
    version: str = ""
    requires: list[str] = field(default_factory=list)
    sizes: dict[str, int | None] = field(default_factory=dict)  # of the files in its RECORD


def read_packages(entries: Iterable[tuple[str, Node]]) -> list[Package]:
    """Returns the packages whose .dist-info or .egg-info is among a tree's files."""
    by_folder: dict[str, Package] = {}
    for path, node in entries:
        folder = path if path.endswith(".egg-info") else dirname(path)
        is_metadata = node.lines and folder.endswith((".dist-info", ".egg-info"))
        if not is_metadata or why_unused(path) or is_example(path):
            continue
        name_and_version = basename(folder).rpartition(".")[0]
        name = package_name(name_and_version.partition("-")[0])
        package = by_folder.setdefault(folder, Package(name, dirname(folder)))
        if path.endswith("/RECORD"):
            _add_file_sizes(package, node.lines)
        else:
            _add_version_and_requirements(package, node.lines)
    return list(by_folder.values())


def read_conda_packages(entries: Iterable[tuple[str, Node]]) -> list[Package]:
    """Returns the packages that a tree's conda-meta folders record. `site` is their prefix."""
    packages = []
    for path, node in entries:
        if path.endswith(".json") and CONDA_RECORD.search(path) and not why_unused(path):
            name, version, _ = basename(path).rsplit("-", 2)
            prefix = dirname(dirname(path))
            sizes: dict[str, int | None] = {join(prefix, line): None for line in node.lines}
            packages.append(Package(package_name(name), prefix, version, sizes=sizes))
    return packages


def _add_file_sizes(package: Package, record_lines: Iterable[str]) -> None:
    """Fills in the package's files and their sizes, from lines of the form 'PATH,SIZE'."""
    for line in record_lines:
        relative_path, _, size = line.rpartition(",")
        path = normpath(join(package.site, relative_path))
        is_number = size.isdecimal() and len(size) < 20
        package.sizes[path] = int(size) if is_number else None


def _add_version_and_requirements(package: Package, header_lines: Iterable[str]) -> None:
    """Fills in the package's version and requirements, from the headers of its metadata."""
    for line in header_lines:
        key, _, value = line.partition(":")
        if key == "Version":
            package.version = value.strip()
        elif key == "Requires-Dist":
            package.requires.append(value.strip())
