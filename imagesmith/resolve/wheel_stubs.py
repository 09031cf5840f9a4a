"""Replaces a stub, whose build would only download a wheel from another index, with that wheel."""

from __future__ import annotations

import email
import os
import tomllib
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from imagesmith._util.addresses import without_login
from imagesmith._util.network import Network, checked_address
from imagesmith._util.text import some
from imagesmith.config.packages import Index, Packages, name_in
from imagesmith.model.errors import HostError, ImagesmithError, InputError, UnsatisfiableError
from imagesmith.resolve.source_package import top_files

if TYPE_CHECKING:
    from imagesmith.resolve.uv import Resolved, Target

_LARGEST_STUB = 1_000_000  # bytes; a stub has only metadata and a licence
_NVIDIA_INDEX = "https://pypi.nvidia.com"


def with_real_wheels(
    packages: list[Resolved],
    resolve: Callable[[Target, Sequence[str]], list[Resolved]],
    target: Target,
    network: Network,
) -> list[Resolved]:
    """Resolves again with the real wheel of each stub, from the index that the stub names."""
    stubs: dict[str, str] = {}  # the hash of each stub, by name
    pins = []
    while new_stubs := _stubs_among(packages, stubs, target, network):
        for package, address in new_stubs:
            (file,) = package.files.values()
            stubs[package.name] = file.sha256
            pins.append(f"{package.name}=={package.version}")
            target = _with_wheel_from(address, package.name, target)
        try:
            packages = resolve(target, pins)
        except (HostError, UnsatisfiableError) as error:
            raise _explained(error, [package.name for package, _ in new_stubs]) from None
    return [replace(package, stub=stubs.get(package.name)) for package in packages]


def _stubs_among(
    packages: list[Resolved], known: Collection[str], target: Target, network: Network
) -> list[tuple[Resolved, str]]:
    """Returns each package that is a stub and is not `known`, with the index of its wheel."""
    stubs = []
    for package in packages:
        archive = None if package.name in known else small_archive(package, target, network)
        if archive is None:
            continue
        if address := _index_of_the_wheel(package.name, package.version, archive):
            stubs.append((package, address))
    return stubs


def small_archive(package: Resolved, target: Target, network: Network) -> Path | None:
    """Downloads a package's source from its index, if that is small enough to be a stub."""
    if not target.left_as_source(package):
        return None
    (file,) = package.files.values()
    if (file.size or 0) > _LARGEST_STUB:
        return None
    (archive,) = package.fetch(network)
    return archive if archive.stat().st_size <= _LARGEST_STUB else None


def _with_wheel_from(address: str, name: str, target: Target) -> Target:
    """Returns the target with a package taken as a wheel from this index, whatever its stub was.

    The user's hashes and dates were for the stub, which has passed them.
    """
    files = target.files
    hashes = [listed for listed in files.all_listed_hashes if name_in(listed.requirement) != name]
    limit = (without_login(address), "false")
    tie = Packages(indexes=(Index(address, (name,), explicit=True),), upload_limits=(limit,))
    files = tie + replace(files, listed_hashes=tuple(hashes))
    return replace(target, files=files, flags=(*target.flags, f"--only-binary={name}"))


def _index_of_the_wheel(name: str, version: str, archive: Path) -> str | None:
    """Returns the index that has the real wheel, or None if the archive is not a stub.

    Raises UnsatisfiableError for a stub that would refuse to fetch the wheel itself.
    """
    files = top_files(name, archive, ("pyproject.toml", "PKG-INFO", "PACKAGE_NAME", "ERROR.txt"))
    try:
        pyproject = tomllib.loads(files.get("pyproject.toml", b"").decode())
        address, is_stub_only = _read_settings(pyproject)
    except (ValueError, TypeError, AttributeError):
        return None  # its build says what is wrong
    if {"PACKAGE_NAME", "ERROR.txt"} <= files.keys():  # NVIDIA's placeholders of 2023 and before
        address, is_stub_only = _NVIDIA_INDEX, True
    if address is None:
        return None
    if is_stub_only or email.message_from_bytes(files.get("PKG-INFO", b""))["Stub-Only"] == "True":
        raise UnsatisfiableError(
            f"{archive.name} is a placeholder for {name}, and cannot be installed.",
            f"Add the index that has its wheel, as with `--extra-index-url {address}`.",
            "no-wheel",
        )
    try:
        return checked_address(address)
    except InputError:
        message = f"{name} {version} is a stub that names no http or https index for its wheel."
        raise UnsatisfiableError(message, "Add the index that has it.", "no-wheel") from None


def _explained(error: HostError | UnsatisfiableError, names: list[str]) -> ImagesmithError:
    """Returns the error of a search for the wheels behind stubs, with why that index was asked."""
    message = f"The index has only a stub of {some(names)}, which names another index. {error}"
    remedy = error.finding.remedy
    if error.finding.code == "index-unreachable":
        remedy = (
            "Check the network, or set WHEEL_STUB_PIP_INDEX_URL and NVIDIA_PIP_INDEX_URL to a "
            "mirror of that index."
        )
    return type(error)(message, remedy, error.finding.code)


def _read_settings(pyproject: dict[str, Any]) -> tuple[str | None, bool]:
    """Returns the index that a stub's backend would ask, and whether the stub forbids that.

    The backends' own variables name a mirror of that index.
    """
    backend = pyproject.get("build-system", {}).get("build-backend", "")
    if backend.startswith("nvidia_stub."):
        return os.environ.get("NVIDIA_PIP_INDEX_URL") or _NVIDIA_INDEX, False
    if not backend.startswith("wheel_stub."):
        return None, False
    settings = pyproject.get("tool", {}).get("wheel_stub", {})
    settings = settings | settings.get("extra", {})
    address = os.environ.get("WHEEL_STUB_PIP_INDEX_URL") or settings.get("index_url", "")
    return str(address), bool(settings.get("stub_only"))
