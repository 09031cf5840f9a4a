"""Reads pylock.toml, whose versions are kept exactly."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.pylock import (
    Package,
    PackageArchive,
    PackageSdist,
    PackageWheel,
    Pylock,
    PylockValidationError,
)
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from imagesmith._util.addresses import masked, without_login
from imagesmith._util.index_settings import with_uv_login
from imagesmith._util.text import suggest
from imagesmith.config.indexes import index_at
from imagesmith.config.packages import (
    PYTHONS,
    ListedHashes,
    LocalPackage,
    LockedAddress,
    Packages,
    applies,
    decided_marker,
)
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.model.errors import InputError

_CHOICE = re.compile(r'"([\w.-]+)" (not )?in (extras|dependency_groups)')
# Stand-ins for what a lock does not list.
_NO_HASH = {"none": ""}
_NO_SDIST = "unlisted:"


def is_our_export(path: Path) -> bool:
    """Returns True if `path` is a pylock.toml that `imagesmith lock --pylock` wrote."""
    try:
        return read_toml(path).data.get("created-by") == "imagesmith"
    except InputError:
        return False


def read_pylock(
    file: TomlFile,
    extras: Collection[str],
    groups: Collection[str],
    machine: str,
    indexes: Iterable[Any] = (),
) -> Packages:
    """Returns the packages of a pylock.toml that an image needs, with these extras and groups.

    The image's Python is not known yet, so each package keeps its marker. `indexes` are the
    project's [[tool.uv.index]] entries, whose names lead to their credentials.
    """
    lock = _parse(file)
    choices = {"extras": extras, "dependency_groups": [*groups, *(lock.default_groups or ())]}
    logins = {without_login(index["url"]).rstrip("/"): with_uv_login(index) for index in indexes}
    packages = Packages(files=(file.path,))
    if lock.requires_python:
        packages += Packages(python=(file.data["requires-python"],))  # a lock hashes it as typed
    for package in lock.packages:
        marker = _marker_suffix(package, choices)
        if any(applies(Requirement(f"any{marker}"), machine, python) for python in PYTHONS):
            packages += _pin_of(package, marker, file.path.parent, logins)
            packages += _hashes_of(package, marker, file.path)
    return packages


def require_choices(file: TomlFile, extras: Iterable[str], groups: Iterable[str]) -> None:
    """Raises InputError if a pylock.toml does not offer one of the extras or groups."""
    for kind, key, names in (("extra", "extras", extras), ("group", "dependency-groups", groups)):
        offered = list(map(canonicalize_name, file.table(key)))
        for name in names:
            if canonicalize_name(name) in offered:
                continue
            remedy = "Leave it out, or export the lock with it."
            if offered:
                remedy = suggest(name, offered)
            raise InputError(f"{file.path} has no {kind} '{name}'.", remedy)


def unmet(requirements: Iterable[str], locked: Packages, machine: str) -> list[str]:
    """Returns the requirements that another tool's lock does not satisfy.

    A requirement that holds only for some Pythons is not checked.
    """
    versions: dict[str, list[str]] = {}
    for pin in map(Requirement, locked.locked):
        versions.setdefault(pin.name, []).extend(clause.version for clause in pin.specifier)
    folders = {package.name for package in locked.folders}
    unmet_requirements = []
    for requirement in map(Requirement, requirements):
        name = canonicalize_name(requirement.name)
        always_applies = all(applies(requirement, machine, python) for python in PYTHONS)
        if name in folders or not always_applies:
            continue
        allowed = requirement.specifier
        fits = all(allowed.contains(version, True) for version in versions.get(name, ()))
        if name not in versions or not fits:
            unmet_requirements.append(str(requirement))
    return unmet_requirements


def _parse(file: TomlFile) -> Pylock:
    """Validates the parts of a pylock.toml that imagesmith uses, and returns them."""
    if not str(file.data.get("lock-version", "")).startswith("1."):
        raise InputError(f"{file.path} has no lock-version 1.", "Name a pylock.toml.")
    entries = file.data.get("packages", [])
    data = {
        "lock-version": "1.0",
        "created-by": "",
        "requires-python": file.data.get("requires-python"),
        "default-groups": file.data.get("default-groups"),
        "packages": [_completed(entry) for entry in entries],
    }
    try:
        lock = Pylock.from_dict(data)
    except PylockValidationError as error:
        message = masked(f"{file.path} is not a valid pylock.toml: {error}.")
        raise InputError(message, "Correct that file.") from None
    packages = []
    for package, entry in zip(lock.packages, entries, strict=True):
        version = Version(entry["version"]) if "version" in entry else None
        packages.append(replace(package, version=version))
    return replace(lock, packages=packages)


def _completed(entry: Any) -> dict[str, Any]:
    """Fills in what the standard demands of a [[packages]] entry, and real locks often lack.

    Locks have entries with no files, files with no hash, and old archives with irregular names.
    The version is left out, since a wheel's may differ from it by a local part such as +cu126.
    """
    name = canonicalize_name(entry["name"], validate=True)
    completed = {"name": name, "marker": entry.get("marker") or None, "index": entry.get("index")}
    if "directory" in entry:
        return completed | {"directory": entry["directory"]}
    if "vcs" in entry:
        return completed | {"vcs": {"type": "git", **entry["vcs"]}}
    if "archive" in entry:
        return completed | {"archive": _completed_file(entry["archive"])}
    sdist = _completed_file(entry.get("sdist") or {"url": _NO_SDIST})
    completed["sdist"] = sdist | {"name": f"{name.replace('-', '_')}-0.tar.gz"}
    completed["wheels"] = [_completed_file(wheel) for wheel in entry.get("wheels", [])]
    return completed


def _completed_file(entry: Any) -> dict[str, Any]:
    """Returns a file's entry with a stand-in for missing hashes, and without its upload time."""
    return {**entry, "hashes": entry.get("hashes") or _NO_HASH, "upload-time": None}


def _marker_suffix(package: Package, choices: dict[str, Collection[str]]) -> str:
    """Returns ` ; MARKER` or nothing. A test for an extra or a group is replaced by its result."""

    def decide(match: re.Match[str]) -> str:
        """Returns a marker that always holds in an image, or one that never does."""
        name, negation, kind = match.groups()
        is_chosen = canonicalize_name(name) in map(canonicalize_name, choices[kind])
        return decided_marker(is_chosen != bool(negation))

    if package.marker:
        return f" ; {_CHOICE.sub(decide, str(package.marker))}"
    return ""


def _pin_of(package: Package, marker: str, folder: Path, logins: dict[str, str]) -> Packages:
    """Returns a locked package as an exact requirement, with the index that it comes from.

    Paths start from `folder`. `logins` maps the address of an index to the same with credentials.
    """
    name = package.name
    if package.directory:
        path = (folder / package.directory.path).resolve()
        return Packages(folders=(LocalPackage(name, path, str(package.version or "")),))
    if source := package.vcs or package.archive:
        address = source.url or (folder / str(source.path)).resolve().as_uri()
        if package.vcs:
            address = f"git+{address}@{package.vcs.commit_id}"
        if source.subdirectory:
            address += f"#subdirectory={source.subdirectory}"
        return Packages(locked=(str(Requirement(f"{name} @ {address}{marker}")),))
    if package.version is None:
        raise KeyError("version")
    pin = Packages(locked=(str(Requirement(f"{name}=={package.version}{marker}")),))
    pin += _public_addresses(package)
    if package.index:
        address = logins.get(package.index.rstrip("/"), package.index)
        return pin + index_at(address, folder, packages=(name,), explicit=True)
    files = _files_of(package)
    if files and files[0].path:
        links = str(Path(files[0].path).parent)
        return pin + index_at(links, folder, packages=(name,), explicit=True, flat=True)
    return pin


def _public_addresses(package: Package) -> Packages:
    """Returns the addresses of a locked package's files, less any that may hold a secret."""
    addresses = []
    for file in _files_of(package):
        if file.url and re.fullmatch(r"https?://[^@?#]+", file.url):
            version = str(package.version)
            addresses.append(LockedAddress(package.name, version, _file_name(file), file.url))
    return Packages(locked_addresses=tuple(addresses))


def _hashes_of(package: Package, marker: str, lock: Path) -> Packages:
    """Returns the hashes of a locked package, so that no file that the lock lacks is taken."""
    files = [file for file in _files_of(package) if not _is_hashless_and_foreign(file)]
    by_file_name, allowed = [], []
    for file in files:
        if "sha256" in file.hashes:
            by_file_name.append((_file_name(file), file.hashes["sha256"]))
        for algorithm in ("sha256", "sha512", "sha384"):
            if algorithm in file.hashes:
                allowed.append(f"{algorithm}:{file.hashes[algorithm].lower()}")
                break
    packages = Packages(hashes=tuple(by_file_name))
    if not files or len(allowed) < len(files):
        return packages
    version = str(package.version or "")
    listed = ListedHashes(package.name + marker, tuple(allowed), str(lock), version)
    return packages + Packages(listed_hashes=(listed,))


def _is_hashless_and_foreign(file: PackageWheel | PackageSdist | PackageArchive) -> bool:
    """Returns True for a wheel for Windows or macOS that has no hash. No image can get it."""
    return file.hashes == _NO_HASH and bool(
        re.search(r"-(win|macosx)[\w.]*\.whl$", _file_name(file))
    )


def _files_of(package: Package) -> list[PackageWheel | PackageSdist | PackageArchive]:
    """Returns the wheels, the source archive and the direct archive that a lock lists."""
    files: list[PackageWheel | PackageSdist | PackageArchive] = list(package.wheels or ())
    if package.sdist and package.sdist.url != _NO_SDIST:
        files.append(package.sdist)
    if package.archive:
        files.append(package.archive)
    return files


def _file_name(file: PackageWheel | PackageSdist | PackageArchive) -> str:
    """Returns the name of a locked file."""
    if isinstance(file, PackageWheel) and file.name:
        return file.name
    return Path(unquote(urlsplit(file.url or file.path or "").path)).name
