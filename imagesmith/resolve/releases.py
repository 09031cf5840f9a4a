"""Lists a package's releases, from the pages of the indexes."""

from contextlib import suppress

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from imagesmith._util.network import Network
from imagesmith.config.packages import Index, Packages
from imagesmith.model.platform import Platform
from imagesmith.resolve.listing import listed_files
from imagesmith.resolve.owners import owners_of


def releases_of(name: str, files: Packages, platform: Platform, network: Network) -> list[str]:
    """Returns the final ones that have a file for this platform and are not yanked, oldest first.

    As for a lock, the first index that has the package counts.
    """
    indexes = [each for each in files.indexes if name in each.packages]
    if not indexes:
        owner = owners_of([name], files, network).get(name)
        indexes = [Index(owner.url, flat=owner.flat) if owner else Index(network.index)]
    for index in indexes:
        listed = listed_files(name, index.url, index.flat, network)
        versions = {_version_of(name, file.name, platform) for file in listed if not file.is_yanked}
        if found := sorted(each for each in versions if each and not each.is_prerelease):
            return list(map(str, found))
    return []


def _version_of(name: str, file: str, platform: Platform) -> Version | None:
    with suppress(ValueError):
        if not file.endswith(".whl"):
            own, version = parse_sdist_filename(file)
            return Version(version.public) if own == name else None
        own, version, _, tags = parse_wheel_filename(file)
        systems = {tag.platform for tag in tags}
        for_linux = any("linux" in each and each.endswith(platform.machine) for each in systems)
        if own == name and (for_linux or "any" in systems):
            return Version(version.public)
    return None
