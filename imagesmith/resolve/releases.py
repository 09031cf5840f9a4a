"""Lists a package's releases, from the pages of the indexes."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from imagesmith._util.network import Network
from imagesmith.config.packages import Index, Packages
from imagesmith.model.platform import Platform
from imagesmith.resolve.fetch import file_sha256, local_path
from imagesmith.resolve.listing import ListedFile, listed_files
from imagesmith.resolve.lockfile import LockedFile
from imagesmith.resolve.owners import owners_of
from imagesmith.resolve.uv import Target
from imagesmith.resolve.wheel_code.store import Wheel
from imagesmith.resolve.wheel_tags import best_file, can_install


@dataclass(frozen=True)
class Published:
    """What an index has of one package, for one image."""

    wheels: tuple[Wheel, ...] = ()  # one for each final release, oldest first
    has_source: bool = False  # the newest release comes as source too


def releases_of(name: str, files: Packages, platform: Platform, network: Network) -> list[str]:
    """Lists a package's final releases that have a file for this platform, oldest first.

    Yanked files do not count. As for a lock, the first index that has the package decides.
    """
    by_version = _final_releases(name, _indexes_for(name, files, network), platform, network)
    return [str(version) for version in by_version]


def published(name: str, target: Target, network: Network) -> Published:
    """Returns the wheel that the target would install of each final release of a package."""
    if target.wheelhouse:
        indexes = [Index(target.wheelhouse.absolute().as_uri(), flat=True)]
    else:
        indexes = _indexes_for(name, target.files, network)
    wheels = []
    has_source = False
    for version, files in _final_releases(name, indexes, target.platform, network).items():
        has_source = any(not file.name.endswith(".whl") for file in files)
        wheel = _best_wheel(name, str(version), files, target)
        if wheel:
            wheels.append(wheel)
    return Published(tuple(wheels), has_source)


def _best_wheel(name: str, version: str, files: list[ListedFile], target: Target) -> Wheel | None:
    """Returns the wheel that the target would take of a release, or None if it can take none."""
    system = (target.python, target.glibc, target.platform)
    addresses = {}
    usable = []
    for file in files:
        if not (file.name.endswith(".whl") and can_install(file.name, *system)):
            continue
        path = local_path(file.url)
        sha256 = file.sha256 or (path and file_sha256(path))
        if sha256:
            addresses[file.name] = file.url
            usable.append(LockedFile(name=file.name, sha256=sha256, size=file.size))
    if not usable:
        return None
    best = best_file(usable, *system)
    return Wheel(name, version, best, addresses[best.name])


def _final_releases(
    name: str, indexes: list[Index], platform: Platform, network: Network
) -> dict[Version, list[ListedFile]]:
    """Returns the files of each final release, oldest first, from the first index that has any."""
    for index in indexes:
        by_version: dict[Version, list[ListedFile]] = {}
        for file in listed_files(name, index.url, index.flat, network):
            version = _version_of(name, file.name, platform)
            if version and not (version.is_prerelease or file.is_yanked):
                by_version.setdefault(version, []).append(file)
        if by_version:
            return dict(sorted(by_version.items()))
    return {}


def _indexes_for(name: str, files: Packages, network: Network) -> list[Index]:
    """Lists the indexes that the files tie a package to, or else the index that owns its name."""
    tied = [index for index in files.indexes if name in index.packages]
    if tied:
        return tied
    owner = owners_of([name], files, network).get(name)
    if owner:
        return [Index(owner.url, flat=owner.flat)]
    return [Index(network.index)]


@cache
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
