"""The files that a conda environment would put into an image, for a scan before any build."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from imagesmith.resolve.conda.channels import Channels
from imagesmith.resolve.conda.listing import as_installed, read_archive
from imagesmith.resolve.lockfile import CondaPackage, ProjectEnvironment
from imagesmith.scan import cache
from imagesmith.scan.listing import Listing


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
            listings.append(as_installed(package.name, self._contents(package), from_pip))
        return listings

    def _contents(self, package: CondaPackage) -> Listing:
        """Returns the files in a package's archive, from the cache if it was read before."""
        listing = cache.load(f"sha256:{package.sha256}")
        return listing or read_archive(self.channels.fetch(package), package.sha256)
