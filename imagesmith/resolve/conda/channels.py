"""Finds where conda channels are, and fetches their packages."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from imagesmith._util.network import Network, checked_address
from imagesmith._util.threads import map_in_threads
from imagesmith.config.conda_request import CONDA_FORGE, DEFAULTS, Channel
from imagesmith.model.errors import UnsatisfiableError
from imagesmith.resolve import fetch
from imagesmith.resolve.lockfile import CondaPackage

_ANACONDA_ORG = "https://conda.anaconda.org"
_ANACONDA_REPO = "https://repo.anaconda.com"
_DOWNLOADS_AT_ONCE = 6


@dataclass(frozen=True)
class Channels:
    """The channels that the user's files name. With a wheelhouse, that stands in for them all."""

    named: Sequence[Channel]
    network: Network
    wheelhouse: Path | None = None

    def address(self, label: str) -> str:
        """Returns the address of a channel, with any login that the host has for it."""
        for channel in self.named:
            if channel.label == label and channel.address.startswith("file:"):
                return channel.address
            if channel.label == label and channel.address:
                return checked_address(channel.address)
        if label == CONDA_FORGE:
            return self.network.conda_channel
        defaults = os.environ.get("CONDA_DEFAULT_CHANNELS", "").split(",")
        if label in DEFAULTS and defaults[0]:
            return checked_address(defaults[min(DEFAULTS.index(label), len(defaults) - 1)])
        root = self._root()
        if label.startswith("pkgs/") and root == _ANACONDA_ORG:
            root = _ANACONDA_REPO
        return checked_address(f"{root}/{label}")

    def address_of(self, label: str | None, subdir: str, file_name: str) -> str:
        """Returns the address of a package's file. With no label, the file is conda-forge's."""
        if self.wheelhouse:
            path = self.wheelhouse.resolve() / file_name
            if not path.is_file():
                message = f"The wheelhouse {self.wheelhouse} lacks {file_name}."
                raise UnsatisfiableError(message, "Fill it with `imagesmith wheelhouse`.")
            return path.as_uri()
        return f"{self.address(label or CONDA_FORGE)}/{subdir}/{quote(file_name)}"

    def fetch(self, package: CondaPackage) -> Path:
        """Returns the path of a locked package on this host, once its hash has been checked."""
        address = self.address_of(package.channel, package.subdir, package.name)
        return fetch.fetch_file(address, package.name, package.sha256, self.network)

    def fetch_all(self, packages: Sequence[CondaPackage]) -> list[Path]:
        """Returns the paths of locked packages on this host, in the order of the packages."""
        return map_in_threads(self.fetch, packages, _DOWNLOADS_AT_ONCE)

    def _root(self) -> str:
        """Returns the address below which channels lie by name: conda's alias, or the mirror's."""
        alias = os.environ.get("CONDA_CHANNEL_ALIAS", "").rstrip("/")
        if alias:
            return alias
        parent, _, name = self.network.conda_channel.rpartition("/")
        return parent if name == CONDA_FORGE else _ANACONDA_ORG
