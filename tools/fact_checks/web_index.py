"""Reads a package index over HTTP: its pages, the metadata of wheels, and their GPU code."""

import hashlib
import io
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote

import httpx

from imagesmith._util import scratch
from imagesmith._util.network import Network
from imagesmith.model.arch import split_target
from imagesmith.model.errors import InputError
from imagesmith.scan.binary import count_targets
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge_file import assess
from imagesmith.scan.targets import read_target
from tools.fact_checks.published import File, GpuCode, UncheckedError, parse_name
from tools.remote_file import NoRangesError, RemoteFile

_BLOCK_BYTES = 1 << 16
_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1"}
T = TypeVar("T")


class _HtmlPage(HTMLParser):
    """Parses an index's HTML page into `files`, with the rows that its JSON page would have."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.files: list[dict[str, Any]] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        """Adds a row to `files` if the tag is a link."""
        attributes = dict(attrs)
        href = attributes.get("href")
        if tag != "a" or not href:
            return
        url, _, fragment = href.partition("#")
        algorithm, _, digest = fragment.partition("=")
        self.files.append(
            {
                "filename": unquote(url.partition("?")[0].rpartition("/")[2]),
                "url": url,
                "hashes": {algorithm: digest},
                "yanked": "data-yanked" in attributes,
                "core-metadata": attributes.get("data-core-metadata", "false") != "false",
            }
        )


class WebIndex:
    """Implements `published.Index` for the host's package index, and remembers each answer."""

    def __init__(self, client: httpx.Client, network: Network, scan: bool) -> None:
        """Sets up the caches. With `scan`, whole wheels may be downloaded and scanned."""
        self._client, self._network, self._may_scan = client, network, scan
        self.files = _remember_outcomes(self._list_files)
        self.metadata = _remember_outcomes(self._fetch_metadata)
        self.gpu_code = _remember_outcomes(self._scan_wheel)

    def member(self, wheel: File, ending: str) -> str:
        """Returns the text of the wheel's file whose path has this ending, and is the shortest."""
        with _unchecked_on_error("the wheel"), zipfile.ZipFile(self._open(wheel)) as archive:
            names = [name for name in archive.namelist() if name.endswith(ending)]
            if not names:
                raise UncheckedError(f"the wheel has no {ending}")
            return archive.read(min(names, key=len)).decode(errors="replace")

    def _open(self, wheel: File) -> io.BytesIO | io.BufferedReader:
        """Opens a remote wheel. A small wheel is downloaded, and a large wheel is read in parts."""
        size = wheel.size or int(self._request("HEAD", wheel.url).headers["Content-Length"])
        if size <= _BLOCK_BYTES:
            return io.BytesIO(self._request("GET", wheel.url).content)
        return io.BufferedReader(RemoteFile(self._client, wheel.url, size), _BLOCK_BYTES)

    def _request(self, method: str, url: str) -> httpx.Response:
        """Sends an HTTP request, and raises unless the answer is a success."""
        return self._client.request(method, url).raise_for_status()

    def _list_files(self, project: str, local: str = "") -> list[File]:
        """Lists a project's files that are not yanked. `local` names a part of PyTorch's index."""
        root, what = self._network.index, f"the page of {project}"
        if local:
            root, what = f"{self._network.torch_index}/{local}", "PyTorch's index"
        with _unchecked_on_error(what):
            page = self._client.get(f"{root}/{project}/", headers=_ACCEPT).raise_for_status()
            files = _files_on(page)
        if not files:  # such as a proxy's login page
            raise UncheckedError(f"the page of {project} lists no files")
        return files

    def _fetch_metadata(self, wheel: File) -> str:
        """Returns a wheel's METADATA, from the file beside the wheel or else from inside it."""
        if wheel.has_metadata:
            with _unchecked_on_error("the wheel's metadata"):
                reply = self._client.get(f"{wheel.url}.metadata")
                if reply.is_success:
                    return reply.text
        return self.member(wheel, ".dist-info/METADATA")

    def _scan_wheel(self, wheel: File) -> dict[str, GpuCode]:
        """Downloads a wheel, and returns the GPU code of each of its libraries, by name."""
        if not self._may_scan:
            raise UncheckedError("it takes --scan")
        print(f"Scanning {wheel.name}", file=sys.stderr)
        with scratch.scratch_dir() as folder, _unchecked_on_error("the wheel"):
            path, digest = Path(folder, "download.whl"), hashlib.sha256()
            with self._client.stream("GET", wheel.url) as reply, path.open("wb") as file:
                for block in reply.raise_for_status().iter_bytes():
                    digest.update(block)
                    file.write(block)
            if wheel.sha256 not in (None, digest.hexdigest()):
                raise UncheckedError("the download does not have the hash that the index states")
            target = read_target(str(path), "", lambda: None, lambda *_: None)
            return _gpu_code_by_library(Inventory(target))


def _files_on(page: httpx.Response) -> list[File]:
    """Returns the wheels and source archives on a project's page, without the yanked files."""
    if "json" in page.headers.get("Content-Type", ""):
        rows = page.json()["files"]
    else:
        rows = _HtmlPage(page.text).files
    files = []
    for row in rows:
        if row.get("yanked"):
            continue
        parsed = parse_name(row["filename"])
        if parsed is None:
            continue
        version, tags = parsed
        file = File(
            name=row["filename"],
            url=str(page.url.join(row["url"]).copy_with(fragment=None)),
            version=version,
            tags=tags,
            size=row.get("size"),
            sha256=row["hashes"].get("sha256"),
            has_metadata=bool(row.get("core-metadata")),
        )
        files.append(file)
    return files


def _gpu_code_by_library(inventory: Inventory) -> dict[str, GpuCode]:
    """Returns the archs that each scanned library has machine code and PTX for."""
    libraries = {}
    for file in inventory.files:
        if file.binary.problem:
            raise UncheckedError(f"the scan cannot read {file.path}")
        if not file.binary.code:
            continue
        native_archs = []
        for arch in _archs_in(count_targets(file.binary.code, "sass")):
            assessment = assess(file, arch, None)
            if assessment.verdict == "native" and assessment.via == str(arch):
                native_archs.append(arch)
        ptx_archs = _archs_in(count_targets(file.binary.code, "ptx"))
        libraries[file.library] = GpuCode(native_archs, ptx_archs)
    return libraries


def _archs_in(targets: Iterable[str]) -> list[int]:
    """Returns the sorted archs of targets such as "80" and "90a", each arch once."""
    return sorted({split_target(target)[0] for target in targets})


@contextmanager
def _unchecked_on_error(what: str) -> Iterator[None]:
    """Turns a failure to fetch or parse `what` into an UncheckedError.

    The message names no address, since an address may hold a password.
    """
    try:
        yield
    except NoRangesError as error:
        raise UncheckedError(str(error)) from None
    except httpx.HTTPStatusError as error:
        raise UncheckedError(f"status {error.response.status_code} for {what}") from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        raise UncheckedError(f"cannot get {what} ({type(error).__name__})") from None
    except (zipfile.BadZipFile, zlib.error, InputError, KeyError, TypeError, ValueError):
        raise UncheckedError(f"{what} is damaged") from None


def _remember_outcomes(read: Callable[..., T]) -> Callable[..., T]:
    """Wraps a function in a cache of its results and of its UncheckedErrors.

    Errors are cached too, so that a dead index is not waited for again.
    """

    @cache
    def result_or_error(*arguments: Any) -> T | UncheckedError:
        try:
            return read(*arguments)
        except UncheckedError as error:
            return error

    def cached_read(*arguments: Any) -> T:
        # An empty argument means the default, and must not make a second entry in the cache.
        outcome = result_or_error(*[argument for argument in arguments if argument])
        if isinstance(outcome, UncheckedError):
            raise outcome
        return outcome

    return cached_read
