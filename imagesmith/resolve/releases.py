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
    """Lists a package's final releases that have a file for this platform, oldest first.

    Yanked files do not count. As for a lock, the first index that has the package decides.
    """
    for index in _indexes_for(name, files, network):
        versions = set()
        for file in listed_files(name, index.url, index.flat, network):
            version = _version_of(name, file.name, platform)
            if version and not (version.is_prerelease or file.is_yanked):
                versions.add(version)
        if versions:
            return [str(version) for version in sorted(versions)]
    return []


def _indexes_for(name: str, files: Packages, network: Network) -> list[Index]:
    """Lists the indexes that the files tie a package to, or else the index that owns its name."""
    tied = [index for index in files.indexes if name in index.packages]
    if tied:
        return tied
    owner = owners_of([name], files, network).get(name)
    if owner:
        return [Index(owner.url, flat=owner.flat)]
    return [Index(network.index)]


def _version_of(name: str, file_name: str, platform: Platform) -> Version | None:
    """Returns the public version in a file's name. None if it is not this package's for Linux."""
    with suppress(ValueError):
        if file_name.endswith(".whl"):
            package, version, _, tags = parse_wheel_filename(file_name)
            fits = any(_is_for(platform, tag.platform) for tag in tags)
        else:
            package, version = parse_sdist_filename(file_name)
            fits = True
        if package == name and fits:
            return Version(version.public)
    return None


def _is_for(platform: Platform, tag: str) -> bool:
    """Returns True if a wheel with this platform tag installs on Linux on the platform."""
    return tag == "any" or ("linux" in tag and tag.endswith(platform.machine))
