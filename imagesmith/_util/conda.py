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
from imagesmith.model.errors import HostError, UnsatisfiableError
from imagesmith.model.platform import AMD64, Platform, host_platform

if TYPE_CHECKING:
    from rattler import Client, RepoDataRecord

_REMEDY = "Check the network, or set IMAGESMITH_CONDA_CHANNEL to a mirror of conda-forge."


def solve(
    specs: Sequence[str],
    glibc: str,
    network: Network,
    tarballs: bool = False,
    platform: Platform = AMD64,
) -> list["RepoDataRecord"]:
    """`tarballs` asks for the older package format, which plain tar can unpack."""
    import asyncio  # these are slow to import, and most commands do without them

    import rattler
    from rattler.exceptions import SolverError

    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in (("__glibc", glibc), ("__linux", "4.18"), ("__unix", "0"))
    ]
    try:
        gateway = rattler.Gateway(paths.cache_dir() / "fetched/conda", client=_client(network))
        job = rattler.solve(
            [network.conda_channel],
            specs,
            gateway,
            [platform.conda, "noarch"],
            virtual_packages=system,
            package_format_selection=rattler.PackageFormatSelection.ONLY_TAR_BZ2
            if tarballs
            else None,
        )
        return asyncio.run(job)
    except SolverError as error:
        raise UnsatisfiableError(
            f"conda-forge has no {' with '.join(specs)} for glibc {glibc}: "
            + last_lines(masked(str(error)), 3),
            "Choose another version, or a base image that has this one.",
        ) from error
    except Exception as error:  # rattler's errors share no base class
        reason = masked(str(error))
        raise HostError(f"Could not read conda-forge: {reason}", _REMEDY) from error


def unpack(spec: str, glibc: str, platform: Platform, folder: Path, network: Network) -> Path:
    """Puts one package's files in a folder, without what it depends on."""
    import asyncio

    from rattler.package_streaming import download_and_extract

    records = solve([spec], glibc, network, platform=platform)
    (record,) = [each for each in records if each.name.normalized == spec.split()[0]]
    try:
        asyncio.run(download_and_extract(_client(network), record.url, folder, record.sha256))
    except Exception as error:
        reason = masked(str(error))
        raise HostError(f"Could not download {spec}: {reason}", _REMEDY) from error
    return folder


def tool_prefix(name: str) -> Path:
    return paths.cache_dir() / "tools" / name


def tools() -> list[Path]:
    """The prefixes that `install` has filled, or begun to."""
    return [lock.with_suffix("") for lock in sorted(tool_prefix("").glob("*.lock"))]


def is_installed(name: str) -> bool:
    """And whole: its programs have the sizes that they were installed with."""
    try:
        return (tool_prefix(name) / ".complete").read_bytes() in (b"", _programs(name))
    except OSError:
        return False


def _programs(name: str) -> bytes:
    found = (path for top in ("bin", "libexec") for path in (tool_prefix(name) / top).rglob("*"))
    return os.fsencode(
        "".join(f"{p.lstat().st_size} {p.name}\n" for p in sorted(found) if p.is_file())
    )


def install(name: str, specs: Sequence[str], network: Network) -> Path:
    """The private prefix that holds `specs`. It is filled on first use."""
    import asyncio

    from filelock import FileLock

    prefix = tool_prefix(name)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(prefix.with_suffix(".lock")):
        if not is_installed(name):
            import rattler

            cache = paths.cache_dir() / "fetched/conda/packages"
            if prefix.exists():  # it is damaged, and its files are links to those in the cache
                shutil.rmtree(cache, ignore_errors=True)
                shutil.rmtree(prefix, ignore_errors=True)
            glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "glibc 2.17").split()[1]
            records = solve(specs, glibc, network, platform=host_platform())
            try:
                job = rattler.install(
                    records, prefix, cache, show_progress=False, client=_client(network)
                )
                asyncio.run(job)
            except Exception as error:
                reason = masked(str(error))
                raise HostError(f"Could not install {name}: {reason}", _REMEDY) from error
            shutil.rmtree(prefix / "conda-meta")  # it records the channel, credentials and all
            paths.write_atomically(prefix / ".complete", _programs(name))
    return prefix


def _client(network: Network) -> "Client":
    import rattler

    if trusted := network.trusted():  # rattler takes a CA bundle from the environment alone
        os.environ["SSL_CERT_FILE"] = str(trusted)
    return rattler.Client.default_client()
