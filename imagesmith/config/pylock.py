"""Reads pylock.toml and uv.lock, whose versions are kept exactly."""

import re
import subprocess
import tomllib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from imagesmith._util.addresses import masked, without_login
from imagesmith._util.index_settings import with_uv_login
from imagesmith._util.text import last_lines, suggest
from imagesmith.config.indexes import index_at
from imagesmith.config.packages import ListedHashes, LocalPackage, Packages, applies
from imagesmith.config.toml_file import TomlFile, read_toml
from imagesmith.model.errors import InputError

_CHOICE = re.compile(r"""['"]([\w.-]+)['"] (not )?in (extras|dependency_groups)""")
_PYTHONS = [f"3.{minor}" for minor in range(8, 17)]


def is_our_export(path: Path) -> bool:
    """Returns True if `path` is a pylock.toml that `imagesmith lock --pylock` wrote."""
    try:
        return read_toml(path).data.get("created-by") == "imagesmith"
    except InputError:
        return False


def export_uv_lock(
    lock: Path, project: Path, extras: Iterable[str], groups: Iterable[str]
) -> TomlFile:
    """Has uv write its lock as a pylock.toml. It resolves nothing, and needs no network."""
    command = [find_uv_bin(), "export", "--frozen", "--offline", "--no-cache", "--quiet"]
    command += ["--format=pylock.toml", "--no-default-groups", "--no-emit-project"]
    command += ["--no-config", "--color=never", f"--project={project}"]
    command += [f"--extra={name}" for name in extras] + [f"--group={name}" for name in groups]
    done = subprocess.run(command, cwd=lock.parent, env={}, capture_output=True, text=True)
    if done.returncode:
        message = masked(f"uv cannot read {lock}: {last_lines(done.stderr, 3)}")
        raise InputError(message, "Run `uv lock` in that project.")
    return TomlFile(lock, "", tomllib.loads(done.stdout))


def read_pylock(
    file: TomlFile,
    extras: Collection[str],
    groups: Collection[str],
    machine: str,
    indexes: Iterable[Any] = (),
) -> Packages:
    """`indexes` are those of the project, whose names lead to their credentials."""
    if not str(file.data.get("lock-version", "")).startswith("1."):
        raise InputError(f"{file.path} has no lock-version 1.", "Name a pylock.toml.")
    chosen = {"extras": extras, "dependency_groups": [*groups, *file.table("default-groups")]}
    logins = {without_login(each["url"]).rstrip("/"): with_uv_login(each) for each in indexes}
    python = file.data.get("requires-python")
    found = Packages(python=(python,) if python else (), files=(file.path,))
    for package in file.data.get("packages", []):
        marker = _CHOICE.sub(lambda match: _decided(match, chosen), package.get("marker", ""))
        suffix = f" ; {marker}" if marker else ""
        if any(applies(Requirement(f"any{suffix}"), machine, each) for each in _PYTHONS):
            found += _package(package, suffix, file.path.parent, logins)
            found += _listed_hashes(package, suffix, file.path)
    return found


def require_choices(file: TomlFile, extras: Iterable[str], groups: Iterable[str]) -> None:
    for kind, key, names in (("extra", "extras", extras), ("group", "dependency-groups", groups)):
        known = list(map(canonicalize_name, file.table(key)))
        for name in (name for name in names if canonicalize_name(name) not in known):
            remedy = suggest(name, known) if known else "Leave it out, or export the lock with it."
            raise InputError(f"{file.path} has no {kind} '{name}'.", remedy)


def _decided(match: re.Match[str], chosen: dict[str, Collection[str]]) -> str:
    is_chosen = canonicalize_name(match[1]) in map(canonicalize_name, chosen[match[3]])
    return "os_name == 'posix'" if is_chosen != bool(match[2]) else "os_name == 'never'"


def _package(package: Any, marker: str, folder: Path, logins: dict[str, str]) -> Packages:
    name = canonicalize_name(package["name"], validate=True)
    if "directory" in package:
        path = (folder / package["directory"]["path"]).resolve()
        return Packages(folders=(LocalPackage(name, path, package.get("version", "")),))
    source = package.get("vcs") or package.get("archive")
    files = [*package.get("wheels", []), *filter(None, [package.get("sdist"), source])]
    hashes = tuple(
        (_file_name(file), file["hashes"]["sha256"])
        for file in files
        if "sha256" in file.get("hashes", {})
    )
    if source:
        address = source.get("url") or (folder / source["path"]).resolve().as_uri()
        if "vcs" in package:
            address = f"git+{address}@{source['commit-id']}"
        if "subdirectory" in source:
            address += f"#subdirectory={source['subdirectory']}"
        return Packages(locked=(str(Requirement(f"{name} @ {address}{marker}")),), hashes=hashes)
    pin = str(Requirement(f"{name}=={package['version']}{marker}"))
    found = Packages(locked=(pin,), hashes=hashes)
    if index := package.get("index"):
        address = logins.get(index.rstrip("/"), index)
        return found + index_at(address, folder, packages=(name,), explicit=True)
    if files and "path" in files[0]:
        links = str(Path(files[0]["path"]).parent)
        return found + index_at(links, folder, packages=(name,), explicit=True, flat=True)
    return found


def _listed_hashes(package: Any, marker: str, lock: Path) -> Packages:
    """Returns the hashes of a locked package, so that no file that the lock lacks is taken."""
    files = [*package.get("wheels", []), package.get("sdist"), package.get("archive")]
    hashes = []
    for file in filter(None, files):
        known = [name for name in ("sha256", "sha512", "sha384") if name in file.get("hashes", {})]
        if not known:
            return Packages()
        hashes.append(f"{known[0]}:{file['hashes'][known[0]].lower()}")
    if not hashes:
        return Packages()
    version = package.get("version", "")
    listed = ListedHashes(package["name"] + marker, tuple(hashes), str(lock), version)
    return Packages(listed_hashes=(listed,))


def _file_name(file: Any) -> str:
    return str(
        file.get("name") or Path(unquote(urlsplit(file.get("url") or file["path"]).path)).name
    )


def unmet(requirements: Iterable[str], locked: Packages, machine: str) -> list[str]:
    """Lists the requirements that a lock does not satisfy, as when it is out of date."""
    pins = [Requirement(text) for text in locked.locked]
    folders = {package.name for package in locked.folders}
    found = []
    for wanted in map(Requirement, requirements):
        name = canonicalize_name(wanted.name)
        if name in folders or not all(applies(wanted, machine, each) for each in _PYTHONS):
            continue
        same = [pin for pin in pins if pin.name == name]
        versions = [each.version for pin in same for each in pin.specifier]
        if not same or not all(wanted.specifier.contains(each, True) for each in versions):
            found.append(str(wanted))
    return found
