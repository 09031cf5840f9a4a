"""The files that a conda environment would put into an image, for a scan before any build."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from imagesmith.builder.steps import VENV
from imagesmith.config.conda_request import archive_parts
from imagesmith.model.packages import package_name
from imagesmith.resolve.conda.channels import Channels
from imagesmith.resolve.lockfile import CondaPackage, ProjectEnvironment
from imagesmith.scan import cache
from imagesmith.scan.archives import list_tar, list_zip
from imagesmith.scan.listing import Listing, Node
from imagesmith.scan.sources import Stream, decompressed

_PREFIX = VENV.lstrip("/")
_LIBRARY = re.compile(r"^lib/python3\.\d\d+t?/|^lib/python3\.[6-9]/|^(?=site-packages/)")
_DISTRIBUTION = re.compile(r"site-packages/([^/-]+)-[^/]*\.(?:dist|egg)-info/")


@dataclass(frozen=True)
class CondaPreview:
    """A locked conda environment, and where its packages come from."""

    locked: ProjectEnvironment
    channels: Channels

    def listings(self, from_pip: Collection[str], report: Callable[[str], None]) -> list[Listing]:
        """Returns the files of each package, where the image would have them.

        The packages stay in the cache, so a build fetches none of them again.
        """
        unread = [p for p in self.locked.packages if not cache.has(f"sha256:{p.sha256}")]
        if unread:
            report(f"downloading {len(unread)} conda packages")
            self.channels.fetch_all(unread)
        listings = []
        for package in self.locked.packages:
            report(package.name)
            listings.append(_as_installed(package, self._contents(package), from_pip))
        return listings

    def _contents(self, package: CondaPackage) -> Listing:
        """Returns the files in a package's archive, from the cache if it was read before."""
        listing = cache.load(f"sha256:{package.sha256}")
        if listing is None:
            path = self.channels.fetch(package)
            if package.name.endswith(".conda"):
                listing = list_zip(path, lambda name, size: None)
            else:
                with path.open("rb") as file:
                    data = Stream(iter(lambda: file.read(1 << 20), b""))
                    listing = list_tar(decompressed(data), lambda name, size: None)
            cache.store(f"sha256:{package.sha256}", listing)
        return listing


def _as_installed(package: CondaPackage, contents: Listing, from_pip: Collection[str]) -> Listing:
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
    record = f"{_PREFIX}/conda-meta/{'-'.join(archive_parts(package.name))}.json"
    installed.add(record, Node("file", lines=tuple(paths)))
    return installed


def _path_in_image(path: str) -> str:
    """Returns where the image has a file of a conda package."""
    return f"{_PREFIX}/{_LIBRARY.sub('lib/python3/', path)}"
