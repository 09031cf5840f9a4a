"""Lists the files of a conda package for the scan, where an image would have them."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from imagesmith.config.conda_request import archive_parts
from imagesmith.model.packages import package_name
from imagesmith.scan import cache
from imagesmith.scan.archives import list_tar, list_zip
from imagesmith.scan.listing import Listing, Node
from imagesmith.scan.sources import Stream, decompressed

_PREFIX = "opt/venv"
_LIBRARY = re.compile(r"^lib/python3\.\d\d+t?/|^lib/python3\.[6-9]/|^(?=site-packages/)")
_DISTRIBUTION = re.compile(r"site-packages/([^/-]+)-[^/]*\.(?:dist|egg)-info/")


def read_archive(path: Path, sha256: str) -> Listing:
    """Returns the files in a package's archive, and caches them under the archive's hash."""
    if path.suffix == ".conda":
        listing = list_zip(path, lambda name, size: None)
    else:
        with path.open("rb") as file:
            data = Stream(iter(lambda: file.read(1 << 20), b""))
            listing = list_tar(decompressed(data), lambda name, size: None)
    cache.store(f"sha256:{sha256}", listing)
    return listing


def as_installed(file_name: str, contents: Listing, from_pip: Collection[str]) -> Listing:
    """Moves a package's files into the prefix, and adds conda's record of the package.

    What the package has in site-packages is left out if pip replaces its distribution.
    """
    distributions = _DISTRIBUTION.findall("\n".join(contents.entries))
    is_replaced = any(package_name(name) in from_pip for name in distributions)
    installed = Listing(size=contents.size)
    paths = []
    for path, node in contents.entries.items():
        if path.startswith("info/") or (is_replaced and "site-packages/" in path):
            continue
        if node.kind == "hardlink":
            node = replace(node, link=_path_in_image(node.link))
        installed.add(_path_in_image(path), node)
        paths.append(path)
    record = f"{_PREFIX}/conda-meta/{'-'.join(archive_parts(file_name))}.json"
    installed.add(record, Node("file", lines=tuple(paths)))
    return installed


def _path_in_image(path: str) -> str:
    """Returns where the image has a file of a conda package."""
    return f"{_PREFIX}/{_LIBRARY.sub('lib/python3/', path)}"
