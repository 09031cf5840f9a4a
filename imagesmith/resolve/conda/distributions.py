"""Finds the Python distributions that conda's packages hold, as pip would see them installed."""

import asyncio
import email
import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from imagesmith._util import conda, disk_cache
from imagesmith._util.addresses import masked
from imagesmith._util.threads import run_async
from imagesmith.config.conda_request import archive_parts
from imagesmith.config.packages import Distribution
from imagesmith.frameworks.registry import aliases
from imagesmith.model.errors import HostError
from imagesmith.resolve import fetch
from imagesmith.resolve.conda.channels import Channels
from imagesmith.resolve.lockfile import CondaPackage, ProjectEnvironment

if TYPE_CHECKING:
    from rattler import Client

_METADATA = re.compile(
    r"(lib/python[\d.t]+/)?site-packages/[^/]+\.(dist-info/METADATA|egg-info(/PKG-INFO)?)"
)
_READS_AT_ONCE = 12


@dataclass(eq=False)
class CondaDistributions:
    """The distributions in a locked environment. They are read only if uv has to run."""

    environment: ProjectEnvironment
    channels: Channels
    key: str
    digest: str
    may_be_replaced: bool
    has_cuda: bool
    has_nvcc: bool
    is_settled: bool  # a pixi.lock has decided what comes from PyPI

    @cached_property
    def distributions(self) -> list[Distribution]:
        """Reads the metadata in each package for Python. A .conda file is fetched in part."""
        for_python = set(self.environment.for_python)
        if self.is_settled:
            return self._by_their_conda_names()
        packages = [p for p in self.environment.packages if archive_parts(p.name)[0] in for_python]

        async def read_all() -> list[list[Distribution]]:
            turns = asyncio.Semaphore(_READS_AT_ONCE)
            return await asyncio.gather(*(self._read(package, turns) for package in packages))

        distributions = []
        for of_package in run_async(read_all()):
            distributions += of_package
        return distributions

    def _by_their_conda_names(self) -> list[Distribution]:
        """Takes each package for the distribution of its name, which is enough for build tools."""
        versions = self.environment.versions
        distributions = []
        for name in self.environment.for_python:
            usual_name = aliases().get(name) or canonicalize_name(name)
            if re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", usual_name):
                distributions.append(Distribution(usual_name, versions[name], ()))
        return distributions

    async def _read(self, package: CondaPackage, turns: asyncio.Semaphore) -> list[Distribution]:
        """Returns the distributions in one package, from the cache if they were read before."""
        key = f"fetched/distributions/{package.sha256}"
        stored = disk_cache.load(key)
        if stored is None:
            async with turns:
                stored = json.dumps(await self._metadata_in(package)).encode()
            disk_cache.store(key, stored)
        return [Distribution(name, version, tuple(r)) for name, version, r in json.loads(stored)]

    async def _metadata_in(self, package: CondaPackage) -> list[tuple[str, str, list[str]]]:
        """Returns the name, version and requirements of each distribution in a package."""
        from rattler.package_streaming import PackageArchive  # slow to import

        address = self.channels.address_of(package.channel, package.subdir, package.name)
        is_remote = not (fetch.local_path(address) or fetch.cached(package.sha256, "").exists())
        local_file = None
        if not (is_remote and package.name.endswith(".conda")):
            local_file = await asyncio.to_thread(self.channels.fetch, package)
        try:
            if local_file:
                archive = await PackageArchive.from_path(local_file)
            else:
                archive = await PackageArchive.from_url(self._client, address)
            paths = [str(entry.relative_path) for entry in (await archive.paths_json()).paths]
            files = await archive.read_files(filter(_METADATA.fullmatch, paths))
        except Exception as error:  # rattler's errors share no base class
            message = masked(f"Could not read {package.name}: {error}")
            raise HostError(message, "Check the network.", "index-unreachable") from None
        rows = []
        for content in files.values():
            fields = email.message_from_bytes(content or b"")
            if fields["Name"] and fields["Version"]:
                requires = [str(text) for text in fields.get_all("Requires-Dist", [])]
                rows.append((str(canonicalize_name(fields["Name"])), fields["Version"], requires))
        return rows

    @cached_property
    def _client(self) -> "Client":
        return conda.client(self.channels.network)
