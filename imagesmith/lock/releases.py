"""Lists a package's releases, from the pages of the indexes."""

import json
from collections.abc import Iterator
from contextlib import suppress
from html.parser import HTMLParser
from urllib.parse import unquote, urlsplit

import httpx
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from imagesmith._util.addresses import masked, without_login
from imagesmith._util.http import http_client
from imagesmith._util.network import Network
from imagesmith.config.packages import Index, Packages
from imagesmith.lock.fetch import local_path
from imagesmith.model.errors import HostError
from imagesmith.model.platform import Platform

_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.5"}


def releases_of(name: str, files: Packages, platform: Platform, network: Network) -> list[str]:
    """Returns the final ones that have a file for this platform and are not yanked, oldest first.

    As for a lock, the first index that has the package counts.
    """
    indexes = [each for each in files.indexes if name in each.packages]
    if not indexes:
        indexes = [each for each in files.indexes if not each.explicit]
        indexes += map(Index, (*network.extra_indexes, network.index))
    for index in indexes:
        versions = {_version_of(name, file, platform) for file in _files(name, index, network)}
        if found := sorted(each for each in versions if each and not each.is_prerelease):
            return list(map(str, found))
    return []


def _version_of(name: str, file: str, platform: Platform) -> Version | None:
    with suppress(ValueError):
        if not file.endswith(".whl"):
            own, version = parse_sdist_filename(file)
            return Version(version.public) if own == name else None
        own, version, _, tags = parse_wheel_filename(file)
        systems = {tag.platform for tag in tags}
        for_linux = any("linux" in each and each.endswith(platform.machine) for each in systems)
        if own == name and (for_linux or "any" in systems):
            return Version(version.public)
    return None


def _files(name: str, index: Index, network: Network) -> Iterator[str]:
    url = index.url if index.flat else f"{index.url.rstrip('/')}/{name}/"
    if folder := local_path(url):
        yield from (path.name for path in folder.glob("*"))
        return
    try:
        with http_client(network) as client:
            reply = client.get(without_login(url), headers=_ACCEPT, auth=network.login_for(url))
        if reply.status_code == 404:
            return
        if "json" in reply.raise_for_status().headers.get("Content-Type", ""):
            listed = json.loads(reply.content)["files"]
            yield from (each["filename"] for each in listed if not each.get("yanked"))
        else:
            links = _Links()
            links.feed(reply.text)
            yield from links.files
    except (httpx.HTTPError, ValueError, KeyError, TypeError) as error:
        problem = masked(str(error).partition("\n")[0] or repr(error))
        message = f"Could not list the releases of {name}: {problem}."
        raise HostError(message, "Check the index and the network.", "index-unreachable") from None


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.files: list[str] = []

    def handle_starttag(self, tag: str, attributes: list[tuple[str, str | None]]) -> None:
        named = dict(attributes)
        if tag == "a" and "data-yanked" not in named:
            self.files.append(unquote(urlsplit(named.get("href") or "").path).rpartition("/")[2])
