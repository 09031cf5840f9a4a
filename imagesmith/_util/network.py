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
# The build arguments that engines pass to each step, and keep out of the image.
PROXY_ARGUMENTS = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")

_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem")
_PEM = re.compile("-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_DEBIAN_SOURCE = re.compile(
    r"^(?:deb|URIs:) +(?:\[.*?\] +)?(https?://\S+/debian)/?\s", re.MULTILINE
)
_TORCH_BUILDS = re.compile(
    r"torch.*/(cu\d{2,3}|cpu|rocm[\d.]+|torch_stable\.html)/?$|/download\.pytorch\.org/"
)


@dataclass(frozen=True, repr=False)  # the addresses may hold credentials
class Network:
    """Where to download from, and with which proxies, certificates and credentials."""

    index: str = PYPI
    extra_indexes: tuple[str, ...] = ()  # the part of `searched` that a build can use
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
        """Registers the credentials in every address, so that all output hides them."""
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
        settings = read_index_settings(folder) if indexes else IndexSettings()
        main = checked_address(settings.main or PYPI)
        searched = _extra_indexes(settings, main) if indexes else ()
        return cls(
            index=main,
            extra_indexes=tuple(index.url for index in searched if _serves_builds(index)),
            searched=searched,
            project_index=settings.of_project,
            torch_index=_mirror("IMAGESMITH_TORCH_INDEX_URL", TORCH_INDEX),
            conda_channel=_mirror("IMAGESMITH_CONDA_CHANNEL", CONDA_FORGE),
            apt_mirror=_mirror("IMAGESMITH_APT_MIRROR", _host_debian_mirror()),
            ubuntu_mirror=_mirror("IMAGESMITH_UBUNTU_MIRROR"),
            torch_git=_mirror("IMAGESMITH_TORCH_GIT_URL"),
            certificates=_trusted_certificates(),
            proxies=_proxies(),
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
        """Returns the user and password for `url`, or None.

        They come from a known address with the same scheme, host and port, so they go to no other.
        """
        target = urlsplit(url)
        origin = (target.scheme, target.hostname, target.port)
        known = (url, self.index, self.torch_index, *self.extra_indexes, *self.others)
        known += tuple(index.url for index in self.searched)
        for parts in map(urlsplit, known):
            if parts.username and (parts.scheme, parts.hostname, parts.port) == origin:
                return unquote(parts.username), unquote(parts.password or "")
        return None

    def as_shell(self) -> str:
        """Returns the settings as shell assignments. That is the `network` secret of a build."""
        settings = {
            "INDEX_URL": self.index,
            "EXTRA_INDEX_URL": " ".join(self.extra_indexes),
            "TORCH_INDEX_URL": self.torch_index,
            "CONDA_CHANNEL": self.conda_channel,
            "APT_MIRROR": "" if self.apt_mirror == DEBIAN else self.apt_mirror,
            "UBUNTU_MIRROR": self.ubuntu_mirror,
        }
        if self.torch_git:
            settings["TORCH_GIT_URL"] = self.torch_git
        settings |= self.proxies
        return "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())

    def tool_env(self) -> dict[str, str]:
        """Returns the environment in which a tool such as uv or git downloads on the host."""
        env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
        if bundle := self.trusted():
            env["SSL_CERT_FILE"] = env["GIT_SSL_CAINFO"] = str(bundle)
        return env

    def trusted(self) -> Path | None:
        """Returns a file with every certificate that the host trusts, or None if there are none.

        The bundles are joined in the cache, because most tools take only one file.
        """
        if not self.certificates:
            return None
        text = "\n".join([*self.certificates, ""])
        joined = paths.cache_dir() / "ca" / f"{hashlib.sha256(text.encode()).hexdigest()[:16]}.pem"
        if not joined.is_file() or joined.read_bytes() != text.encode():
            paths.write_atomically(joined, text)
        return joined


def _mirror(variable: str, default: str = "") -> str:
    """Returns the checked address in an environment variable, or else `default`."""
    address = os.environ.get(variable) or default
    if address:
        return checked_address(address)
    return ""


def _proxies() -> dict[str, str]:
    """Returns the proxy variables that are set in either letter case, by lower-case name."""
    proxies = {}
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        if value := os.environ.get(name) or os.environ.get(name.upper()):
            proxies[name] = value
    return proxies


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
    """Returns an http or https address with the login that .netrc has for its host.

    A slash at the end is removed. Any other kind of address raises InputError.
    """
    host = _http_host(url.strip().rstrip("/"))
    if not host:
        raise InputError(
            f"The mirror address '{url.rpartition('@')[2]}' is not an http or https URL.",
            "Correct the setting, and percent-encode any password in it. "
            "To build from a local folder, use --wheelhouse.",
        )
    parts = urlsplit(url.strip().rstrip("/"))
    if not parts.username and (login := _netrc_login(host)):
        parts = parts._replace(netloc=f"{login}@{parts.netloc}")
    return parts.geturl()


def _http_host(url: str) -> str | None:
    """Returns the host of a valid http or https address, or None for any other text."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.port != 0:
            return parts.hostname
    except ValueError:
        pass
    return None


def _trusted_certificates() -> tuple[str, ...]:
    """Returns every CA certificate that the variables, pip or the system name, in PEM form."""
    private_bundle = os.environ.get("IMAGESMITH_CA_BUNDLE")
    if private_bundle and not _certificates_in(private_bundle):
        raise InputError(
            f"IMAGESMITH_CA_BUNDLE is {private_bundle}, "
            "which is not a readable file of PEM certificates.",
            "Correct it. `openssl x509 -inform der` converts a binary certificate.",
        )
    named = map(os.environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "PIP_CERT"))
    certificates = []
    for bundle in dict.fromkeys([private_bundle, *named, _pip_bundle(), *_SYSTEM_BUNDLES]):
        certificates += _certificates_in(bundle)
    return tuple(dict.fromkeys(certificates))


def _certificates_in(bundle: str | None) -> list[str]:
    """Returns the PEM certificates in a file, or none if the file cannot be read."""
    if not (bundle and Path(bundle).is_file() and os.access(bundle, os.R_OK)):
        return []
    return _PEM.findall(Path(bundle).read_text(errors="replace"))


def _netrc_login(host: str) -> str | None:
    """Returns USER:PASSWORD for a host from .netrc, percent-encoded, or None if it has none."""
    try:
        entry = netrc.netrc(os.environ.get("NETRC") or Path.home() / ".netrc").hosts.get(host)
    except (OSError, netrc.NetrcParseError):
        return None
    if entry is None:
        return None
    user, _, password = entry
    return f"{quote(user, safe='')}:{quote(password, safe='')}"


def _pip_bundle() -> str | None:
    """Returns the CA bundle in pip's settings. Broken settings matter only for packages."""
    try:
        return pip_settings().get("cert")
    except InputError:
        return None


def _host_debian_mirror() -> str:
    """Returns the Debian mirror in the host's apt sources, or else Debian's own."""
    apt = Path("/etc/apt")
    for path in (apt / "sources.list", apt / "sources.list.d/debian.sources"):
        if not os.access(path, os.R_OK):
            continue
        if match := _DEBIAN_SOURCE.search(path.read_text(errors="replace")):
            return match[1]
    return DEBIAN
