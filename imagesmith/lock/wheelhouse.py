"""A wheelhouse is a flat folder of wheels: what one holds, and how it is filled."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx
from packaging.utils import (
    InvalidSdistFilename,
    InvalidWheelFilename,
    parse_sdist_filename,
    parse_wheel_filename,
)
from tenacity import retry, retry_if_exception_type, stop_after_attempt

from imagesmith._util import paths
from imagesmith._util.http import http_client
from imagesmith._util.network import Network
from imagesmith.frameworks.recipe import Wheel
from imagesmith.lock.lockfile import LockedFile, Stack
from imagesmith.lock.resolve import Target, file_sha256, resolve
from imagesmith.lock.stacks import pins_of
from imagesmith.model.errors import HostError, InputError, UnsatisfiableError
from imagesmith.model.platform import AMD64, Platform, parse_platform


def list_wheels(folder: Path, platform: Platform = AMD64) -> list[Wheel]:
    """The wheels for a platform, and any source, with the Pythons of each release gathered."""
    pythons: dict[tuple[str, str], set[int]] = {}
    for path in sorted(folder.glob("*.tar.gz")):
        with suppress(InvalidSdistFilename):
            name, version = parse_sdist_filename(path.name)
            pythons[name, str(version)] = set()
    for path in sorted(folder.glob("*.whl")):
        try:
            name, version, _, tags = parse_wheel_filename(path.name)
        except InvalidWheelFilename:
            continue
        for tag in tags:
            if re.fullmatch(rf"any|(many)?linux.*_{platform.machine}", tag.platform):
                minor = re.fullmatch(r"cp3(\d+)m?", tag.abi)
                if minor or tag.abi in ("none", "abi3"):
                    minors = pythons.setdefault((name, str(version)), set())
                    minors.update([int(minor[1])] if minor else [])
    if not pythons:
        raise InputError(
            f"The wheelhouse {folder} "
            + ("has no wheels." if folder.is_dir() else "is no folder."),
            "Fill it with `imagesmith wheelhouse --out DIR` on a machine with a network.",
        )
    return [
        Wheel(name, version, tuple(f"3.{minor}" for minor in sorted(minors)))
        for (name, version), minors in pythons.items()
    ]


def fill(folder: Path, stack: Stack, python: str, network: Network) -> Iterator[str]:
    """Downloads the locked wheels that `folder` lacks, and yields each name as it starts."""
    packages = stack.packages
    compiled = tuple(p.name for p in packages if p.layer in ("source", "extensions"))
    wanted = [file for package in packages for file in package.files]
    binary = (f.name for p in packages if p.name not in compiled for f in p.files)
    if sources := [name for name in binary if not name.endswith(".whl")]:
        raise UnsatisfiableError(
            f"There is no wheel for {', '.join(sources)}, and an offline build needs wheels.",
            "Build one with `pip wheel`, and serve it from IMAGESMITH_EXTRA_INDEX_URL.",
        )
    missing = [file for file in wanted if not _is_intact(folder / file.name, file)]
    if not missing:
        return
    # The lock has no addresses, so ask the index where its exact versions are now.
    torch_index = next((p.torch_index for p in packages if p.torch_index), None)
    target = Target(
        python, stack.glibc, torch_index, None, parse_platform(stack.platform), compiled
    )
    found = resolve(pins_of(packages), replace(target, dependencies=False), network)
    addresses = {file.name: url for package in found for url, file in package.files.items()}
    paths.remove_partial_files(folder)
    with http_client(network) as client:
        for file in missing:
            if file.name not in addresses:
                raise HostError(
                    f"The index no longer offers {file.name}.", "Run `imagesmith lock --upgrade`."
                )
            yield file.name
            _download(client, addresses[file.name], file, folder, network)


def _is_intact(path: Path, file: LockedFile) -> bool:
    return path.is_file() and file_sha256(path) == file.sha256


@retry(retry=retry_if_exception_type(HostError), stop=stop_after_attempt(3), reraise=True)
def _download(
    client: httpx.Client, url: str, file: LockedFile, folder: Path, network: Network
) -> None:
    digest = hashlib.sha256()
    try:
        with (
            client.stream("GET", url, auth=_login(url, network)) as reply,
            paths.replacing(folder / file.name) as out,
        ):
            for chunk in reply.raise_for_status().iter_bytes(1 << 20):
                digest.update(chunk)
                out.write(chunk)
            if digest.hexdigest() != file.sha256:
                raise httpx.HTTPError("its hash is not the one in the lock")
    except httpx.HTTPError as error:
        problem = network.redact(str(error).partition("\n")[0] or repr(error))
        raise HostError(
            f"Could not download {file.name}: {problem}.",
            "Check the mirror, then run the command again; finished files are kept.",
        ) from None


def _login(url: str, network: Network) -> tuple[str, str] | None:
    """An index's credentials go to that index's host alone."""
    target = urlsplit(url)
    origin = (target.scheme, target.hostname, target.port)
    for index in map(urlsplit, (network.index, network.torch_index, *network.extra_indexes)):
        if index.username and (index.scheme, index.hostname, index.port) == origin:
            return unquote(index.username), unquote(index.password or "")
    return None
