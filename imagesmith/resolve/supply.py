"""Gets the files of locked packages. The lock has no addresses, so they are looked up again."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from imagesmith._util.network import Network
from imagesmith.config.packages import name_in
from imagesmith.model.errors import HostError
from imagesmith.resolve import fetch
from imagesmith.resolve.lockfile import Package
from imagesmith.resolve.session import Uv, pins_of
from imagesmith.resolve.stacks import files_in
from imagesmith.resolve.uv import Resolution, Resolved, Target


def files_of(
    packages: Sequence[Package], target: Target, network: Network
) -> dict[str, list[Path]]:
    """Returns the files of each package, by name: from the wheelhouse, the cache or a download."""
    files = {package.name: _local_files(package, target, network) for package in packages}
    lacking = [package for package in packages if not files[package.name]]
    for located in locate(lacking, target, network):
        files[located.name] = located.fetch(network)
    return files


def locate(packages: Sequence[Package], target: Target, network: Network) -> list[Resolved]:
    """Finds out where each package's locked files, or its repository, are now."""
    uv = Uv(network)
    addresses = _addresses_in_files(target)
    offered = _look_up_on_indexes(packages, target, uv)
    if any(p.name not in offered and p.name not in addresses for p in packages):
        # The address of such a package is in the metadata of another package.
        offered = uv.resolve_files([], target.files, target) | offered
    return [_with_addresses(p, addresses.get(p.name), offered.get(p.name)) for p in packages]


def _look_up_on_indexes(packages: Sequence[Package], target: Target, uv: Uv) -> Resolution:
    """Asks the indexes for exactly the locked releases of the packages that come from an index."""
    on_index = [package for package in packages if package.origin in (None, "index")]
    if not on_index:
        return {}
    sources = tuple(p.name for p in on_index if not p.files[0].name.endswith(".whl"))
    files = replace(target.files, overrides=(), uv_flags=(), uv_settings=(), uv_tables=())
    alone = replace(target, dependencies=False, from_source=sources, supplied=(), files=files)
    return uv.resolve(pins_of(on_index), alone)


def _with_addresses(package: Package, address: str | None, offered: Resolved | None) -> Resolved:
    """Returns a locked package with addresses: the `address` in the files, or else the index's."""
    located = Resolved(
        package.name, package.version, None, {}, package.origin, commit=package.commit
    )
    if package.commit and address:
        return replace(located, repository=fetch.repository_of(address))
    if package.commit and offered and offered.repository:
        return replace(located, repository=offered.repository)
    if address and package.origin in ("address", "file"):
        return replace(located, files={address.partition("#")[0]: package.files[0]})
    urls = {}
    if offered:
        urls = {file.name: url for url, file in offered.files.items()}
    for name in package.file_names:
        if name not in urls:
            message = f"The index no longer offers {name}."
            raise HostError(message, "Run `imagesmith lock --upgrade`.")
    return replace(located, files={urls[file.name]: file for file in package.files})


def _addresses_in_files(target: Target) -> dict[str, str]:
    """Returns the address of each package that the user's files give by address, by name."""
    addresses = {}
    for text in (*target.files.requirements, *target.files.locked):
        url = Requirement(text).url if "@" in text else None
        if url:
            addresses[name_in(text)] = url
    return addresses


def _local_files(package: Package, target: Target, network: Network) -> list[Path]:
    """Returns the package's files from the wheelhouse or the cache, or [] if they are not there."""
    hashes = {file.name: file.sha256 for file in package.files}
    checked = []
    if target.wheelhouse:
        for path in files_in(target.wheelhouse, package):
            checked.append(
                fetch.fetch_file(path.as_uri(), path.name, hashes.get(path.name), network)
            )
    if checked:
        return checked
    if package.commit:
        archive = fetch.cached(package.commit, package.file_names[0])
        return [archive] if archive.is_file() else []
    paths = [fetch.cached(sha256, name) for name, sha256 in hashes.items()]
    if all(fetch.is_intact(path, hashes[path.name]) for path in paths):
        return paths
    return []
