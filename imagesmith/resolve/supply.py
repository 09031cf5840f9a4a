"""Gets the files of locked packages. The lock has no addresses, so they are looked up again."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from imagesmith._util.network import Network
from imagesmith.config.packages import name_in
from imagesmith.model.errors import HostError
from imagesmith.resolve import fetch
from imagesmith.resolve.locker import files_in
from imagesmith.resolve.lockfile import Package
from imagesmith.resolve.stacks import pins_of, resolve_files
from imagesmith.resolve.uv import Resolved, Target, resolve


def files_of(
    packages: Sequence[Package], target: Target, network: Network
) -> dict[str, list[Path]]:
    """Returns them by package, from the wheelhouse or the cache, or else fetched into the cache."""
    found = {package.name: _at_hand(package, target, network) for package in packages}
    lacking = [package for package in packages if not found[package.name]]
    for package, located in zip(lacking, locate(lacking, target, network), strict=True):
        found[package.name] = located.fetch(network)
    return found


def locate(packages: Sequence[Package], target: Target, network: Network) -> list[Resolved]:
    """Finds out where each package's locked files, or its repository, are now."""
    stated = _addresses(target)
    on_index = [package for package in packages if package.origin in (None, "index")]
    sources = tuple(each.name for each in on_index if not each.files[0].name.endswith(".whl"))
    files = replace(target.files, overrides=(), uv_flags=())
    alone = replace(target, dependencies=False, from_source=sources, supplied=(), files=files)
    now = (
        {each.name: each for each in resolve(pins_of(on_index), alone, network)} if on_index else {}
    )
    if any(package.name not in {*now, *stated} for package in packages):  # another one names it
        now = {
            each.name: each for each in resolve_files([], target.files, target, network, ())
        } | now
    return [
        _located(package, stated.get(package.name), now.get(package.name)) for package in packages
    ]


def _located(package: Package, address: str | None, now: Resolved | None) -> Resolved:
    found = Resolved(package.name, package.version, None, {}, package.origin, commit=package.commit)
    if package.commit and (
        repository := fetch.repository_of(address) if address else now and now.repository
    ):
        return replace(found, repository=repository)
    if address and package.origin in ("address", "file"):
        return replace(found, files={address.partition("#")[0]: package.files[0]})
    addresses = {file.name: url for url, file in now.files.items()} if now else {}
    for name in (name for name in package.file_names if name not in addresses):
        raise HostError(f"The index no longer offers {name}.", "Run `imagesmith lock --upgrade`.")
    return replace(found, files={addresses[file.name]: file for file in package.files})


def _addresses(target: Target) -> dict[str, str]:
    texts = (text for text in (*target.files.requirements, *target.files.locked) if "@" in text)
    return {name_in(text): url for text in texts if (url := Requirement(text).url)}


def _at_hand(package: Package, target: Target, network: Network) -> list[Path]:
    hashes = {file.name: file.sha256 for file in package.files}
    if target.wheelhouse and (paths := files_in(target.wheelhouse, package)):
        return [
            fetch.fetch_file(path.as_uri(), path.name, hashes.get(path.name), network)
            for path in paths
        ]
    if package.commit:
        return list(filter(Path.is_file, [fetch.cached(package.commit, package.file_names[0])]))
    paths = [fetch.cached(sha256, name) for name, sha256 in hashes.items()]
    return paths if all(fetch.is_intact(path, hashes[path.name]) for path in paths) else []
