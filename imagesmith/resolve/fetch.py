"""Fetches files and commits on the host, so that a build needs neither their address nor git."""

import base64
import hashlib
import shutil
import tarfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote, urljoin, urlsplit

import httpx
from tenacity import retry, retry_if_exception, stop_after_attempt

from imagesmith._util import paths, scratch
from imagesmith._util.addresses import masked, without_login
from imagesmith._util.http import http_client
from imagesmith._util.network import Network
from imagesmith._util.processes import run_program
from imagesmith._util.text import last_lines
from imagesmith.model.errors import HostError, StoppedError, UnsatisfiableError

_EPOCH = 315532800  # the earliest time that a wheel can hold
_LARGE_FILE = 20_000_000  # a smaller file could be rewritten within one tick of the clock
_LARGE_FILE_HASHES: dict[tuple[int, ...], str] = {}  # by the identity and the times of each file
_AGAIN = "Check the mirror, then run the command again; finished files are kept."


def file_sha256(path: Path) -> str:
    """Returns the SHA-256 of a file's content, in hex. A process reads a large file only once."""
    status = path.stat()
    if status.st_size < _LARGE_FILE:
        return _hash_of(path)
    state = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if state not in _LARGE_FILE_HASHES:
        _LARGE_FILE_HASHES[state] = _hash_of(path)
    return _LARGE_FILE_HASHES[state]


def _hash_of(path: Path) -> str:
    """Reads a file, and returns its SHA-256 in hex."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_intact(path: Path, sha256: str) -> bool:
    """Returns True if the file exists and has this hash."""
    return path.is_file() and file_sha256(path) == sha256


def local_path(address: str) -> Path | None:
    """Returns the path of a file: address, or None for any other address."""
    if not address.startswith("file:"):
        return None
    return Path(unquote(urlsplit(address).path))


def cached(key: str, name: str) -> Path:
    """Returns where the cache keeps a fetched file. `key` is the file's hash, or a git commit."""
    return paths.cache_dir() / "fetched/files" / key / name


def fetch_file(address: str, name: str, sha256: str | None, network: Network) -> Path:
    """Returns the path of a local file, or downloads a remote file into the cache.

    The file must have the hash `sha256`. With no hash, whatever the address serves now is taken.
    """
    path = local_path(address)
    if path:
        if sha256 and not is_intact(path, sha256):
            message = f"{path} is not the file that was locked."
            raise UnsatisfiableError(message, "Run `imagesmith lock --upgrade`.", "hash-mismatch")
        return path
    if sha256 is None:
        with scratch.scratch_dir() as folder:
            downloaded = Path(folder, name)
            download(address, downloaded, None, network)
            path = cached(file_sha256(downloaded), name)
            path.parent.mkdir(parents=True, exist_ok=True)
            return Path(shutil.move(downloaded, path))
    path = cached(sha256, name)
    if not is_intact(path, sha256):
        download(address, path, sha256, network)
    return path


def _is_worth_a_retry(error: BaseException) -> bool:
    """Returns True for trouble with the host or the network, but not for an interruption."""
    return isinstance(error, HostError) and not isinstance(error, StoppedError)


def download(url: str, path: Path, sha256: str | None, network: Network) -> None:
    """Downloads or copies a file to `path`, which appears only once it is whole and checked."""
    with paths.replacing(path) as out:
        if local_path(url):
            with fetch_file(url, path.name, sha256, network).open("rb") as file:
                shutil.copyfileobj(file, out)
        else:
            download_into(out, url, path.name, sha256, network)


@retry(retry=retry_if_exception(_is_worth_a_retry), stop=stop_after_attempt(3), reraise=True)
def download_into(
    out: BinaryIO,
    url: str,
    name: str,
    sha256: str | None,
    network: Network,
    received: Callable[[int], None] = lambda count: None,
) -> None:
    """Streams a URL into an open file, and checks its hash. It tries three times.

    `received` is called with the size of each chunk.
    """
    digest = hashlib.sha256()
    out.seek(0)
    out.truncate()
    try:
        with (
            http_client(network) as client,
            client.stream("GET", without_login(url), auth=network.login_for(url)) as reply,
        ):
            for chunk in reply.raise_for_status().iter_bytes(1 << 18):
                digest.update(chunk)
                out.write(chunk)
                received(len(chunk))
    except httpx.HTTPError as error:
        problem = masked(str(error).partition("\n")[0] or repr(error))
        raise HostError(f"Could not download {name}: {problem}.", _AGAIN) from None
    if sha256 and digest.hexdigest() != sha256:
        message = f"Could not download {name}: its hash is not the one in the lock."
        raise HostError(message, _AGAIN, "hash-mismatch")


def fetch_commit(url: str, commit: str, name: str, network: Network) -> Path:
    """Returns an archive of the commit with its submodules, and without git's own files."""
    path = cached(commit, name)
    if path.is_file():
        return path
    env = network.tool_env()
    login = network.login_for(url) if url.startswith("http") else None
    if login:  # it goes in a variable, as other users can read a command line
        url = without_login(url)
        basic = base64.b64encode(":".join(login).encode()).decode()
        env["GIT_CONFIG_COUNT"] = "1"
        env["GIT_CONFIG_KEY_0"] = f"http.{urljoin(url, '/')}.extraHeader"
        env["GIT_CONFIG_VALUE_0"] = f"Authorization: Basic {basic}"
    with scratch.scratch_dir() as folder:
        _check_out(url, commit, Path(folder), env)
        with (
            paths.replacing(path) as out,
            tarfile.open(fileobj=out, mode="w:gz", compresslevel=1) as tar,
        ):
            tar.add(folder, "source", filter=_reproducible_member)
    return path


def _check_out(url: str, commit: str, folder: Path, env: Mapping[str, str]) -> None:
    """Clones a repository into an empty folder, and checks out the commit with its submodules."""
    for arguments in (
        ["clone", "--quiet", "--no-checkout", "--filter=tree:0", "--", url, "."],
        ["fetch", "--quiet", "origin", commit],
        ["checkout", "--quiet", commit],
        ["submodule", "update", "--quiet", "--init", "--recursive"],
    ):
        git = run_program(["git", *arguments], folder, env)
        if git.returncode and arguments[0] != "fetch":  # the clone may have brought the commit
            message = f"Could not fetch {url} at {commit}: {last_lines(git.stderr, 3)}"
            remedy = "Check the address and your access to it."
            raise HostError(masked(message), remedy, "index-unreachable")


def repository_of(address: str) -> str:
    """Returns a git address without `git+`, the revision and the subdirectory."""
    parts = urlsplit(address.removeprefix("git+"))
    return f"{parts.scheme}://{parts.netloc}{parts.path.partition('@')[0]}"


def _reproducible_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    """Gives a tar member a fixed time and owner. Returns None for .git, to leave that out."""
    if Path(member.name).name == ".git":
        return None
    member.mtime = _EPOCH
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member
