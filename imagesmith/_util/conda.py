"""conda-forge: solve for exact packages, and install tools into the cache folder."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from imagesmith._util import paths
from imagesmith._util.addresses import masked
from imagesmith._util.network import Network
from imagesmith._util.text import last_lines
from imagesmith._util.threads import run_async
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.platform import AMD64, Platform, host_platform

if TYPE_CHECKING:
    from rattler import Client, Gateway, GenericVirtualPackage, RepoDataRecord

# In seconds. rattler cannot limit only the silence, and with no limit it waits for ever.
_LONGEST_REQUEST = 600
_REMEDY = "Check the network, or set IMAGESMITH_CONDA_CHANNEL to a mirror of conda-forge."


def solve(
    specs: Sequence[str],
    glibc: str,
    network: Network,
    tarballs: bool = False,
    platform: Platform = AMD64,
) -> list["RepoDataRecord"]:
    """Returns the exact conda-forge packages that satisfy `specs` on this glibc and platform.

    `tarballs` asks for the older package format, which plain tar can unpack.
    """
    import rattler  # it is slow to import, and most commands do without it
    from rattler.exceptions import SolverError

    formats = rattler.PackageFormatSelection.ONLY_TAR_BZ2 if tarballs else None
    try:
        job = rattler.solve(
            [network.conda_channel],
            specs,
            gateway(network),
            [platform.conda, "noarch"],
            virtual_packages=linux_system(glibc),
            package_format_selection=formats,
        )
        return run_async(job)
    except SolverError as error:
        raise UnsatisfiableError(
            f"conda-forge has no {' with '.join(specs)} for glibc {glibc}: "
            + last_lines(masked(str(error)), 3),
            "Choose another version, or a base image that has this one.",
        ) from error
    except Exception as error:  # rattler's errors share no base class
        reason = masked(str(error))
        raise HostError(f"Could not read conda-forge: {reason}", _REMEDY) from error


def gateway(network: Network) -> "Gateway":
    """Returns rattler's reader of channels, which keeps their indexes in the cache."""
    import rattler

    return rattler.Gateway(paths.cache_dir() / "fetched/conda", client=client(network))


def linux_system(glibc: str) -> list["GenericVirtualPackage"]:
    """Returns the virtual packages of a Linux with this glibc."""
    versions = {"__glibc": glibc, "__linux": "4.18", "__unix": "0"}
    return [virtual_package(name, version) for name, version in versions.items()]


def virtual_package(name: str, version: str, build: str = "0") -> "GenericVirtualPackage":
    """Returns a fact about the system, such as its `__cuda`, in the form that the solver takes."""
    import rattler

    return rattler.GenericVirtualPackage(
        rattler.PackageName(name), rattler.Version(version), rattler.BuildString(build)
    )


def unpack(spec: str, glibc: str, platform: Platform, folder: Path, network: Network) -> Path:
    """Downloads one conda package, without its dependencies, into the `folder` it returns."""
    from rattler.package_streaming import download_and_extract

    name = spec.split()[0]
    records = solve([spec], glibc, network, platform=platform)
    (record,) = [record for record in records if record.name.normalized == name]
    try:
        run_async(download_and_extract(client(network), record.url, folder, record.sha256))
    except Exception as error:
        reason = masked(str(error))
        raise HostError(f"Could not download {spec}: {reason}", _REMEDY) from error
    return folder


def tool_prefix(name: str) -> Path:
    """Returns the folder in the cache that a tool is installed into."""
    return paths.cache_dir() / "tools" / name


def tools() -> list[Path]:
    """Returns the folders of all tools that `install` has installed, or has begun to install."""
    return [lock.with_suffix("") for lock in sorted(tool_prefix("").glob("*.lock"))]


def is_installed(name: str) -> bool:
    """Returns True if a tool is installed, and its programs still have their original sizes."""
    try:
        return (tool_prefix(name) / ".complete").read_bytes() in (b"", _program_sizes(name))
    except OSError:
        return False


def _program_sizes(name: str) -> bytes:
    """Returns a listing of the size and the name of each program in a tool's folder."""
    prefix = tool_prefix(name)
    listing = ""
    for path in sorted([*(prefix / "bin").rglob("*"), *(prefix / "libexec").rglob("*")]):
        if path.is_file():
            listing += f"{path.lstat().st_size} {path.name}\n"
    return os.fsencode(listing)


def install(name: str, specs: Sequence[str], network: Network) -> Path:
    """Installs conda packages into the tool's own folder, if need be, and returns that folder."""
    from filelock import FileLock

    prefix = tool_prefix(name)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(prefix.with_suffix(".lock")):
        if not is_installed(name):
            _install_afresh(name, specs, network)
    return prefix


def _install_afresh(name: str, specs: Sequence[str], network: Network) -> None:
    """Fills a tool's folder, in place of any damaged one, and marks the folder as complete."""
    import rattler

    prefix = tool_prefix(name)
    cache = paths.cache_dir() / "fetched/conda/packages"
    if prefix.exists():  # its files are links into the cache, so the cache is damaged too
        shutil.rmtree(cache, ignore_errors=True)
        shutil.rmtree(prefix, ignore_errors=True)
    glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "glibc 2.17").split()[1]
    records = solve(specs, glibc, network, platform=host_platform())
    try:
        job = rattler.install(records, prefix, cache, show_progress=False, client=client(network))
        run_async(job)
    except Exception as error:
        reason = masked(str(error))
        raise HostError(f"Could not install {name}: {reason}", _REMEDY) from error
    shutil.rmtree(prefix / "conda-meta")  # it records the channel, with its credentials
    paths.write_atomically(prefix / ".complete", _program_sizes(name))


def client(network: Network) -> "Client":
    """Returns rattler's HTTP client, set to trust the host's certificates."""
    import rattler

    if trusted := network.trusted():  # rattler takes a CA bundle from the environment alone
        os.environ["SSL_CERT_FILE"] = str(trusted)
    return rattler.Client.default_client(timeout=_LONGEST_REQUEST)
