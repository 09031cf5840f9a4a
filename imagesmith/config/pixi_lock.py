"""Reads one environment of a pixi.lock, which is kept exactly."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qs, urlsplit

from imagesmith._util.addresses import masked
from imagesmith._util.text import last_lines, some
from imagesmith.config.conda_file import subdir_of
from imagesmith.config.conda_request import CondaRequest, ListedFile, listed_file
from imagesmith.config.packages import Packages
from imagesmith.config.pylock import read_pylock
from imagesmith.config.toml_file import TomlFile
from imagesmith.model.errors import InputError

if TYPE_CHECKING:  # slow to import
    from rattler import LockedPackage, PypiLockedPackage, RepoDataRecord

_LOCK_AGAIN = "Run `pixi lock`."
_ARCHIVES = (".whl", ".tar.gz", ".zip")


def read_pixi_lock(path: Path, environment: str, declared: CondaRequest, machine: str) -> Packages:
    """Returns the conda and PyPI packages that pixi would install from its lock.

    Raises InputError if the lock does not satisfy what the manifest has `declared`.
    """
    import rattler

    records, from_pypi = [], []
    for package in _locked_packages(path, environment, subdir_of(machine)):
        if isinstance(package, rattler.PypiLockedPackage):
            from_pypi.append(_pylock_entry(package))
        elif isinstance(package, rattler.CondaLockedBinaryPackage):
            records.append(package.repo_data_record())
        else:
            message = f"{path}: {package.name} is built from source by pixi's own backends."
            raise InputError(message, "Take it from a channel, or list it in pypi-dependencies.")

    by_name = {record.name.normalized: record for record in records}
    unmet = []
    for spec in declared.specs:
        if spec.name not in by_name or not rattler.MatchSpec(spec.text).matches(by_name[spec.name]):
            unmet.append(spec.text)
    if unmet:
        raise InputError(f"{path} is out of date: it does not satisfy {some(unmet)}.", _LOCK_AGAIN)

    listed = tuple(_listed(record, path) for record in records)
    request = replace(declared, listed=listed, source=path.name)
    as_pylock = TomlFile(path, "", {"lock-version": "1.0", "packages": from_pypi})
    with as_pylock.well_formed():
        return Packages(conda=(request,)) + read_pylock(as_pylock, (), (), machine)


def _locked_packages(path: Path, name: str, subdir: str) -> list["LockedPackage"]:
    """Returns an environment's packages for Linux. A platform with a GPU is preferred."""
    import rattler

    try:
        environment = rattler.LockFile.from_path(path).environment(name)
    except Exception as error:  # rattler's errors share no base class
        message = masked(f"{path} is not a readable pixi.lock: {last_lines(str(error), 3)}")
        raise InputError(message, _LOCK_AGAIN) from None
    platforms = environment.platforms() if environment else []
    platforms = [platform for platform in platforms if str(platform.subdir) == subdir]
    if not (environment and platforms):
        raise InputError(f"{path} has no environment '{name}' for {subdir}.", _LOCK_AGAIN)
    platform = max(platforms, key=lambda platform: "__cuda" in str(platform.virtual_packages))
    return environment.packages(platform) or []


def _listed(record: "RepoDataRecord", lock: Path) -> ListedFile:
    """Returns a locked conda package with its hash, its size and its dependencies."""
    try:
        file = listed_file(record.url, lock.parent)
    except ValueError as error:
        raise InputError(masked(f"{lock}: {error}."), "Take that package from a channel.") from None
    digest = (record.sha256 or record.md5 or b"").hex()
    return replace(file, digest=digest, depends=tuple(record.depends), size=record.size)


def _pylock_entry(package: "PypiLockedPackage") -> dict[str, Any]:
    """Returns a locked PyPI package as an entry of a pylock.toml."""
    location = package.location.removeprefix("direct+")
    parts = urlsplit(location)
    entry: dict[str, Any] = {"name": package.name}
    if location.startswith("git+"):
        url = f"{parts.scheme.removeprefix('git+')}://{parts.netloc}{parts.path.partition('@')[0]}"
        subdirectory = parse_qs(parts.query).get("subdirectory", [None])[0]
        vcs = {"url": url, "commit-id": parts.fragment, "subdirectory": subdirectory}
        return entry | {"vcs": vcs}
    if not parts.path.endswith(_ARCHIVES):
        return entry | {"directory": {"path": parts.path}}

    sha256 = package.hashes.sha256 if package.hashes else None
    file: dict[str, Any] = {"url" if parts.scheme else "path": location.partition("#")[0]}
    file["hashes"] = {"sha256": sha256.hex()} if sha256 else None
    entry["version"] = package.version
    is_torch_build = (parts.hostname or "").endswith(".pytorch.org") and "+" in package.version
    if is_torch_build:  # by its index, so that the host's mirror of that index can stand in
        entry["index"] = f"https://download.pytorch.org{parts.path.rpartition('/')[0]}"
    elif parts.hostname != "files.pythonhosted.org":
        return entry | {"archive": file}
    if parts.path.endswith(".whl"):
        return entry | {"wheels": [file]}
    return entry | {"sdist": file}
