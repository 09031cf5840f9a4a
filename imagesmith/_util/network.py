"""Mirrors, proxies, the CA bundle and credentials, as the host has them set."""

import hashlib
import netrc
import os
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from imagesmith._util import paths
from imagesmith._util.addresses import keep_secret
from imagesmith._util.index_settings import (
    PYPI_ADDRESS,
    ExtraIndex,
    IndexSettings,
    pip_settings,
    read_index_settings,
)
from imagesmith.model.errors import InputError

PYPI = "https://pypi.org/simple"
TORCH_INDEX = "https://download.pytorch.org/whl"
CONDA_FORGE = "https://conda.anaconda.org/conda-forge"
DEBIAN = "http://deb.debian.org/debian"

_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem")
_PEM = re.compile("-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_TORCH_BUILDS = re.compile(
    r"torch.*/(cu\d{2,3}|cpu|rocm[\d.]+|torch_stable\.html)/?$|/download\.pytorch\.org/"
)


@dataclass(frozen=True, repr=False)  # the addresses may hold credentials
class Network:
    index: str = PYPI
    extra_indexes: tuple[str, ...] = ()  # those of `searched` that a build downloads from itself
    torch_index: str = TORCH_INDEX
    conda_channel: str = CONDA_FORGE
    apt_mirror: str = DEBIAN
    ubuntu_mirror: str = ""
    certificates: tuple[str, ...] = ()
    proxies: Mapping[str, str] = field(default_factory=dict)
    torch_git: str = ""
    others: tuple[str, ...] = ()  # the addresses in the user's files
    searched: tuple[ExtraIndex, ...] = ()  # all extra indexes in the settings, by priority
    project_index: str = ""  # the main index in the project's uv settings
    pages: dict[str, Any] = field(default_factory=dict, compare=False)  # of indexes, once read

    def __post_init__(self) -> None:
        mirrors = [self.index, self.torch_index, *self.extra_indexes, self.conda_channel]
        mirrors += [self.apt_mirror, self.ubuntu_mirror, self.torch_git, *self.proxies.values()]
        mirrors += [index.url for index in self.searched]
        for address in mirrors:
            keep_secret(address, is_mirror=True)
        for address in self.others:
            keep_secret(address, is_mirror=False)

    @classmethod
    def from_host(cls, indexes: bool = True, folder: Path | None = None) -> "Network":
        """Reads the host's settings, and uv's settings for the project in `folder`.

        Without `indexes`, the settings for Python packages are not looked at.
        """
        env = os.environ

        def first(*names: str) -> str:
            return next((env[name] for name in names if env.get(name)), "")

        settings = read_index_settings(folder) if indexes else IndexSettings()
        main = checked_address(settings.main or PYPI)
        searched = _extra_indexes(settings, main) if indexes else ()
        return cls(
            index=main,
            extra_indexes=tuple(index.url for index in searched if _serves_builds(index)),
            searched=searched,
            project_index=settings.of_project,
            torch_index=checked_address(first("IMAGESMITH_TORCH_INDEX_URL") or TORCH_INDEX),
            conda_channel=checked_address(first("IMAGESMITH_CONDA_CHANNEL") or CONDA_FORGE),
            apt_mirror=checked_address(first("IMAGESMITH_APT_MIRROR") or _host_debian_mirror()),
            ubuntu_mirror=checked_address(ubuntu)
            if (ubuntu := first("IMAGESMITH_UBUNTU_MIRROR"))
            else "",
            torch_git=checked_address(git) if (git := first("IMAGESMITH_TORCH_GIT_URL")) else "",
            certificates=_certificates(_pip_bundle()),
            proxies={
                name: value
                for name in ("http_proxy", "https_proxy", "no_proxy")
                if (value := first(name, name.upper()))
            },
        )

    @property
    def has_own_index(self) -> bool:
        """Returns True if the main index is neither PyPI nor the stated mirror of PyPI."""
        mirror = os.environ.get("IMAGESMITH_INDEX_URL")
        return self.index not in (PYPI, mirror and checked_address(mirror))

    def with_files(self, main: str, torch_index: str, addresses: list[str]) -> "Network":
        """Returns these settings with the indexes and the addresses in the user's files added."""
        if main and self.project_index and main == checked_address(self.project_index):
            main = ""  # it is counted already, and uv's variables may have overridden it
        # The host fetches what comes from the user's files, so a build needs no login for them.
        in_files = {address.rstrip("/") for address in addresses}
        return replace(
            self,
            index=main or self.index,
            extra_indexes=tuple(url for url in self.extra_indexes if url not in in_files),
            torch_index=torch_index or self.torch_index,
            others=tuple(addresses),
        )

    def login_for(self, url: str) -> tuple[str, str] | None:
        """An address's credentials go to that address's host alone."""
        target = urlsplit(url)
        origin = (target.scheme, target.hostname, target.port)
        known = (url, self.index, self.torch_index, *self.extra_indexes, *self.others)
        known += tuple(index.url for index in self.searched)
        for each in map(urlsplit, known):
            if each.username and (each.scheme, each.hostname, each.port) == origin:
                return unquote(each.username), unquote(each.password or "")
        return None

    def as_shell(self) -> str:
        """The `network` build secret, which the scripts of a rendered folder source."""
        settings = {
            "INDEX_URL": self.index,
            "EXTRA_INDEX_URL": " ".join(self.extra_indexes),
            "TORCH_INDEX_URL": self.torch_index,
            "CONDA_CHANNEL": self.conda_channel,
            "APT_MIRROR": "" if self.apt_mirror == DEBIAN else self.apt_mirror,
            "UBUNTU_MIRROR": self.ubuntu_mirror,
            **({"TORCH_GIT_URL": self.torch_git} if self.torch_git else {}),
            **self.proxies,
        }
        return "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())

    def tool_env(self) -> dict[str, str]:
        """The environment for a download tool on the host."""
        trusted = self.trusted()
        names = ("SSL_CERT_FILE", "GIT_SSL_CAINFO") if trusted else ()
        return {**os.environ, "GIT_TERMINAL_PROMPT": "0", **dict.fromkeys(names, str(trusted))}

    def trusted(self) -> Path | None:
        """Every certificate that the host trusts, in one file, as most tools take just one."""
        if not self.certificates:
            return None
        text = "\n".join([*self.certificates, ""])
        joined = paths.cache_dir() / "ca" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.pem"
        if not joined.is_file() or joined.read_bytes() != text.encode():
            paths.write_atomically(joined, text)
        return joined


def _extra_indexes(settings: IndexSettings, main: str) -> tuple[ExtraIndex, ...]:
    """Returns IMAGESMITH_EXTRA_INDEX_URL's indexes, then uv's and pip's, with checked addresses.

    PyTorch's index is left out, because the matrix or the project chooses the build of torch.
    """
    named = os.environ.get("IMAGESMITH_EXTRA_INDEX_URL", "").split()
    indexes = [ExtraIndex(checked_address(url), comes_first=True) for url in named]
    for index in settings.extras:
        if index.is_local:
            indexes.append(index)
            continue
        url = checked_address(index.url)
        is_public = PYPI_ADDRESS.fullmatch(url) or _TORCH_BUILDS.search(url)
        if url != main and not is_public:
            slash = "/" if index.flat and index.url.endswith("/") else ""
            indexes.append(replace(index, url=url + slash))
    return tuple(dict.fromkeys(indexes))


def _serves_builds(index: ExtraIndex) -> bool:
    """Returns True if uv inside a build can use the index just as uv on the host does."""
    return index.comes_first and not (index.flat or index.is_local)


def checked_address(url: str) -> str:
    """A checked address, with the credentials that .netrc has for its host."""
    try:
        parts = urlsplit(url.strip().rstrip("/"))
        host = parts.hostname if parts.scheme in ("http", "https") and parts.port != 0 else None
    except ValueError:
        host = None
    if not host:
        raise InputError(
            f"The mirror address '{url.rpartition('@')[2]}' is not an http or https URL.",
            "Correct the setting, and percent-encode any password in it. "
            "To build from a local folder, use --wheelhouse.",
        )
    if not parts.username and (login := _netrc_login(host)):
        parts = parts._replace(netloc=f"{login}@{parts.netloc}")
    return parts.geturl()


def _certificates(of_pip: str | None) -> tuple[str, ...]:
    def read(path: str | None) -> list[str]:
        readable = path and Path(path).is_file() and os.access(path, os.R_OK)
        return _PEM.findall(Path(path).read_text(errors="replace")) if path and readable else []

    own = os.environ.get("IMAGESMITH_CA_BUNDLE")
    if own and not read(own):
        raise InputError(
            f"IMAGESMITH_CA_BUNDLE is {own}, which is not a readable file of PEM certificates.",
            "Correct it. `openssl x509 -inform der` converts a binary certificate.",
        )
    named = map(os.environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"))
    bundles = dict.fromkeys([own, *named, of_pip, *_SYSTEM_BUNDLES])
    return tuple(dict.fromkeys(certificate for path in bundles for certificate in read(path)))


def _netrc_login(host: str) -> str | None:
    try:
        entry = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts.get(host)
    except (OSError, netrc.NetrcParseError):
        return None
    return f"{quote(entry[0], safe='')}:{quote(entry[2], safe='')}" if entry else None


def _pip_bundle() -> str | None:
    """Returns the CA bundle in pip's settings. Broken settings matter only for packages."""
    try:
        return pip_settings().get("cert")
    except InputError:
        return None


def _host_debian_mirror() -> str:
    """The mirror that serves the host's own Debian, if it runs Debian."""
    apt = Path("/etc/apt")
    for path in (apt / "sources.list", apt / "sources.list.d/debian.sources"):
        sources = path.read_text(errors="replace") if os.access(path, os.R_OK) else ""
        pattern = r"^(?:deb|URIs:) +(?:\[.*?\] +)?(https?://\S+/debian)/?\s"
        if found := re.search(pattern, sources, re.MULTILINE):
            return found[1]
    return DEBIAN
