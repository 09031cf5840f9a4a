"""Lists the files that an index has for a package."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from html.parser import HTMLParser
from urllib.parse import parse_qs, unquote, urljoin, urlsplit

import httpx
from packaging.utils import parse_sdist_filename, parse_wheel_filename

from imagesmith._util.addresses import masked, without_login
from imagesmith._util.http import http_client
from imagesmith._util.network import Network
from imagesmith.model.errors import HostError
from imagesmith.resolve.fetch import local_path

_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.5"}


@dataclass(frozen=True)
class ListedFile:
    """A file on the page of an index."""

    name: str
    url: str = field(repr=False)
    sha256: str | None = None
    is_yanked: bool = False
    size: int | None = None


def listed_files(package: str, index_url: str, flat: bool, network: Network) -> list[ListedFile]:
    """Returns the files of `package` on an index. Each page is read once for each `network`."""
    url = index_url if flat else f"{index_url.rstrip('/')}/{package}/"
    if url not in network.pages:
        try:
            network.pages[url] = _read_page(url, network)
        except (httpx.HTTPError, OSError, ValueError, KeyError, TypeError) as error:
            problem = str(error).partition("\n")[0] or repr(error)
            message = masked(f"Could not list the releases of {package} at {url}: {problem}.")
            remedy = "Check the index, its credentials and the network."
            raise HostError(message, remedy, "index-unreachable") from None
    files: list[ListedFile] = network.pages[url]
    return [file for file in files if _package_of(file.name) == package] if flat else files


def _read_page(url: str, network: Network) -> list[ListedFile]:
    """Returns the files that a page links to, or that a local folder holds."""
    if path := local_path(url):
        page = path / "index.html" if path.is_dir() else path
        if page.is_file():
            return _links_in(page.read_text("utf-8"), page.as_uri())
        return [ListedFile(file.name, file.as_uri()) for file in sorted(path.glob("*"))]
    with http_client(network) as client:
        reply = client.get(without_login(url), headers=_ACCEPT, auth=network.login_for(url))
    # PyTorch's index is a bucket of files, which answers 403 for a package that it lacks.
    is_on_torch_index = url.startswith(f"{network.torch_index}/")
    if reply.status_code == 404 or (reply.status_code == 403 and is_on_torch_index):
        return []
    if "json" not in reply.raise_for_status().headers.get("Content-Type", ""):
        return _links_in(reply.text, str(reply.url))
    files = []
    for entry in json.loads(reply.content)["files"]:
        address = urljoin(str(reply.url), entry["url"])
        sha256 = entry.get("hashes", {}).get("sha256")
        is_yanked = bool(entry.get("yanked"))
        files.append(ListedFile(entry["filename"], address, sha256, is_yanked, entry.get("size")))
    return files


def _package_of(file_name: str) -> str | None:
    """Returns the package that a wheel or a source archive holds, or None for any other file."""
    with suppress(ValueError):
        if file_name.endswith(".whl"):
            return parse_wheel_filename(file_name)[0]
        return parse_sdist_filename(file_name)[0]
    return None


def _links_in(html: str, page_url: str) -> list[ListedFile]:
    """Returns the files that an HTML page links to."""
    parser = _LinkParser(page_url)
    parser.feed(html)
    return parser.files


class _LinkParser(HTMLParser):
    """Collects the links of a page as files."""

    def __init__(self, page_url: str) -> None:
        super().__init__()
        self._page_url = page_url
        self.files: list[ListedFile] = []

    def handle_starttag(self, tag: str, attributes: list[tuple[str, str | None]]) -> None:
        values = dict(attributes)
        address, _, fragment = (values.get("href") or "").partition("#")
        name = unquote(urlsplit(address).path).rpartition("/")[2]
        if tag == "a" and name:
            sha256 = parse_qs(fragment).get("sha256", [""])[0] or None
            url = urljoin(self._page_url, address)
            self.files.append(ListedFile(name, url, sha256, "data-yanked" in values))
