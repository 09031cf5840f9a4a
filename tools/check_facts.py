"""Holds the facts, with your own, against the wheels on the package index.

It reads metadata alone, unless --scan is given. Exit codes: 0 no mismatch, 1 a mismatch,
2 bad usage, 3 nothing could be checked.
"""

import argparse
import hashlib
import io
import sys
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from typing import Any, TypeVar, get_args
from urllib.parse import unquote

import httpx

from imagesmith._util import scratch
from imagesmith._util.http import http_client
from imagesmith._util.network import Network
from imagesmith._util.text import printable, suggest
from imagesmith.frameworks.registry import aliases, recipes
from imagesmith.model.arch import split_target
from imagesmith.model.errors import ImagesmithError, InputError
from imagesmith.scan.binary import count_targets
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.judge_file import assess
from imagesmith.scan.targets import read_target
from tools.fact_checks import survey
from tools.fact_checks.outcomes import Outcome, Status
from tools.fact_checks.published import File, GpuCode, UncheckedError, parse_name
from tools.remote_file import NoRangesError, RemoteFile

BLOCK = 1 << 16
ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1"}
T = TypeVar("T")


class Links(HTMLParser):
    """An index's HTML page, in the shape of its JSON one."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.files: list[dict[str, Any]] = []
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        if tag == "a" and (href := found.get("href")):
            url, _, digest = href.partition("#")
            self.files.append(
                {
                    "filename": unquote(url.partition("?")[0].rpartition("/")[2]),
                    "url": url,
                    "hashes": dict([digest.partition("=")[::2]]),
                    "yanked": "data-yanked" in found,
                    "core-metadata": found.get("data-core-metadata", "false") != "false",
                }
            )


class WebIndex:
    def __init__(self, client: httpx.Client, network: Network, scan: bool) -> None:
        self._client, self._network, self._scan = client, network, scan
        self.files, self.metadata = once(self._files), once(self._metadata)
        self.gpu_code = once(self._gpu_code)

    def member(self, wheel: File, ending: str) -> str:
        with asking("the wheel"), zipfile.ZipFile(self._open(wheel)) as archive:
            if not (names := [name for name in archive.namelist() if name.endswith(ending)]):
                raise UncheckedError(f"the wheel has no {ending}")
            return archive.read(min(names, key=len)).decode(errors="replace")

    def _open(self, wheel: File) -> io.BytesIO | io.BufferedReader:
        size = wheel.size or int(self._ask("HEAD", wheel.url).headers["Content-Length"])
        if size <= BLOCK:
            return io.BytesIO(self._ask("GET", wheel.url).content)
        return io.BufferedReader(RemoteFile(self._client, wheel.url, size), BLOCK)

    def _ask(self, method: str, url: str) -> httpx.Response:
        return self._client.request(method, url).raise_for_status()

    def _files(self, project: str, local: str = "") -> list[File]:
        root = f"{self._network.torch_index}/{local}" if local else self._network.index
        with asking("PyTorch's index" if local else f"the page of {project}"):
            page = self._client.get(f"{root}/{project}/", headers=ACCEPT).raise_for_status()
            is_json = "json" in page.headers.get("Content-Type", "")
            files = [
                File(
                    row["filename"],
                    str(page.url.join(row["url"]).copy_with(fragment=None)),
                    *parsed,
                    row.get("size"),
                    row["hashes"].get("sha256"),
                    bool(row.get("core-metadata")),
                )
                for row in (page.json()["files"] if is_json else Links(page.text).files)
                if not row.get("yanked") and (parsed := parse_name(row["filename"]))
            ]
        if not files:  # such as a proxy's login page
            raise UncheckedError(f"the page of {project} lists no files")
        return files

    def _metadata(self, wheel: File) -> str:
        if wheel.has_metadata:
            with asking("the wheel's metadata"):
                if (reply := self._client.get(f"{wheel.url}.metadata")).is_success:
                    return reply.text
        return self.member(wheel, ".dist-info/METADATA")

    def _gpu_code(self, wheel: File) -> dict[str, GpuCode]:
        if not self._scan:
            raise UncheckedError("it takes --scan")
        print(f"Scanning {wheel.name}", file=sys.stderr)
        with scratch.scratch_dir() as folder, asking("the wheel"):
            path, digest = Path(folder, "download.whl"), hashlib.sha256()
            with self._client.stream("GET", wheel.url) as reply, path.open("wb") as file:
                for block in reply.raise_for_status().iter_bytes():
                    digest.update(block)
                    file.write(block)
            if wheel.sha256 not in (None, digest.hexdigest()):
                raise UncheckedError("the download does not have the hash that the index states")
            return code_in(Inventory(read_target(str(path), "", lambda: None, lambda *_: None)))


def code_in(inventory: Inventory) -> dict[str, GpuCode]:
    found: dict[str, GpuCode] = {}
    for file in inventory.files:
        if file.binary.problem:
            raise UncheckedError(f"the scan cannot read {file.path}")
        sass, ptx = (
            sorted({split_target(target)[0] for target in count_targets(file.binary.code, kind)})
            for kind in ("sass", "ptx")
        )
        judged = {arch: assess(file, arch, None) for arch in sass}
        own = [a for a in sass if (judged[a].verdict, judged[a].via) == ("native", str(a))]
        found |= {file.library: GpuCode(own, ptx)} if file.binary.code else {}
    return found


@contextmanager
def asking(what: str) -> Iterator[None]:
    """The reasons name no address, which may hold a password."""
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


def once(read: Callable[..., T]) -> Callable[..., T]:
    """Remembers a failure too, so that a dead index is not waited for again."""

    @cache
    def attempt(*arguments: Any) -> T | UncheckedError:
        try:
            return read(*arguments)
        except UncheckedError as error:
            return error

    def remembered(*arguments: Any) -> T:
        if isinstance(found := attempt(*filter(None, arguments)), UncheckedError):
            raise found
        return found

    return remembered


def read_choice(text: str, valid: Sequence[str]) -> tuple[str, str]:
    word, _, version = text.lower().partition("=")
    if (name := aliases().get(word, word)) not in valid:
        raise InputError(f"'{word}' is not a choice here.", suggest(word, valid))
    return name, version.lstrip("=")


def outcomes(index: WebIndex, name: str, only: str) -> Iterator[tuple[str, Outcome]]:
    versions = [v for v in survey.versions_in(name) if not only or f"{v}.".startswith(f"{only}.")]
    if not versions:
        remedy = f"For a framework, --row {name}=={only} drafts one."
        raise InputError(f"The facts have no row for {name} {only}.", remedy)
    for version in versions:
        yield from ((version, outcome) for outcome in survey.check(index, name, version))
    if not only:
        yield from survey.without_rows(index, name)


def report(index: WebIndex, choices: Sequence[str], verbose: bool) -> int:
    counts: Counter[str] = Counter()
    reasons: Counter[str] = Counter()
    for name, only in [read_choice(text, survey.TABLES) for text in choices]:
        for version, outcome in outcomes(index, name, only):
            counts[outcome.status] += 1
            reasons[outcome.detail] += outcome.status == "could not check"
            if verbose or outcome.status in ("MISMATCH", "no row"):
                line = f"{outcome.status:15} {name} {version}, {outcome.fact}: {outcome.detail}"
                print(printable(line), flush=True)
    for reason, count in (+reasons).most_common():
        print(printable(f"could not check {count}: {reason}"))
    print(", ".join(f"{status.lower()}: {counts[status]}" for status in get_args(Status)))
    return 1 if counts["MISMATCH"] else 0 if counts["agrees"] else 3


def print_row(index: WebIndex, choice: str) -> int:
    name, version = read_choice(choice, list(recipes()))
    if not version:
        raise InputError("--row takes a release.", f"Write it like {name}==2.17.0.")
    try:
        print(survey.drafted_row(index, name, version))
    except UncheckedError as error:
        print(f"Could not draft a row for {name} {version}: {error}.", file=sys.stderr)
        return 3
    return 0


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    names = f"of {', '.join(survey.TABLES)}; all by default"
    parser.add_argument("tables", nargs="*", metavar="NAME[==VERSION]", help=names)
    parser.add_argument("--scan", action="store_true", help="download wheels to check their archs")
    parser.add_argument("--row", metavar="NAME==VERSION", help="print a row for this release")
    parser.add_argument("--verbose", action="store_true", help="list every fact")
    options = parser.parse_args(arguments)
    if options.row and options.tables:
        parser.error("--row checks nothing, so it takes no other names")
    try:
        network = Network.from_host()
        with http_client(network) as client:
            index = WebIndex(client, network, options.scan)
            if options.row:
                return print_row(index, options.row)
            return report(index, options.tables or survey.TABLES, options.verbose)
    except ImagesmithError as error:
        print(printable(f"error: {error.finding.message}\n{error.finding.remedy}"), file=sys.stderr)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main())
