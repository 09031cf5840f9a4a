"""Fetches files and commits on the host, so that a build needs neither their address nor git."""

import base64
import hashlib
import shutil
import subprocess
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote, urljoin, urlsplit

import httpx
from tenacity import retry, retry_if_exception, stop_after_attempt

from imagesmith._util import paths, scratch
from imagesmith._util.addresses import masked, without_login
from imagesmith._util.http import http_client
from imagesmith._util.network import Network
from imagesmith._util.text import last_lines
from imagesmith.model.errors import HostError, StoppedError, UnsatisfiableError

_EPOCH = 315532800  # the earliest time that a wheel can hold
_AGAIN = "Check the mirror, then run the command again; finished files are kept."


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_intact(path: Path, sha256: str) -> bool:
    return path.is_file() and file_sha256(path) == sha256


def local_path(address: str) -> Path | None:
    return Path(unquote(urlsplit(address).path)) if address.startswith("file:") else None


def cached(key: str, name: str) -> Path:
    """`key` is a file's hash, or a commit."""
    return paths.cache_dir() / "fetched/files" / key / name


def fetch_file(address: str, name: str, sha256: str | None, network: Network) -> Path:
    """With no `sha256`, whatever the address serves now is taken."""
    if path := local_path(address):
        if sha256 and not is_intact(path, sha256):
            message = f"{path} is not the file that was locked."
            raise UnsatisfiableError(message, "Run `imagesmith lock --upgrade`.", "hash-mismatch")
        return path
    if sha256 is None:
        with scratch.scratch_dir() as folder:
            download(address, new := Path(folder, name), None, network)
            path = cached(file_sha256(new), name)
            path.parent.mkdir(parents=True, exist_ok=True)
            return Path(shutil.move(new, path))
    if not is_intact(path := cached(sha256, name), sha256):
        download(address, path, sha256, network)
    return path


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, HostError) and not isinstance(error, StoppedError)


def download(url: str, path: Path, sha256: str | None, network: Network) -> None:
    with paths.replacing(path) as out:
        if local_path(url):
            with fetch_file(url, path.name, sha256, network).open("rb") as file:
                shutil.copyfileobj(file, out)
        else:
            download_into(out, url, path.name, sha256, network)


@retry(retry=retry_if_exception(_may_pass), stop=stop_after_attempt(3), reraise=True)
def download_into(
    out: BinaryIO,
    url: str,
    name: str,
    sha256: str | None,
    network: Network,
    received: Callable[[int], None] = lambda count: None,
) -> None:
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
    if url.startswith("http") and (
        login := network.login_for(url)
    ):  # others can read a command line
        url, basic = without_login(url), base64.b64encode(":".join(login).encode()).decode()
        env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_VALUE_0": f"Authorization: Basic {basic}"}
        env["GIT_CONFIG_KEY_0"] = f"http.{urljoin(url, '/')}.extraHeader"
    with scratch.scratch_dir() as folder:
        for arguments in (
            ["clone", "--quiet", "--no-checkout", "--filter=tree:0", "--", url, "."],
            ["fetch", "--quiet", "origin", commit],
            ["checkout", "--quiet", commit],
            ["submodule", "update", "--quiet", "--init", "--recursive"],
        ):
            done = subprocess.run(
                ["git", *arguments], cwd=folder, env=env, capture_output=True, text=True
            )
            if done.returncode and arguments[0] != "fetch":  # a branch may have brought it
                message = f"Could not fetch {url} at {commit}: {last_lines(done.stderr, 3)}"
                remedy = "Check the address and your access to it."
                raise HostError(masked(message), remedy, "index-unreachable")
        with (
            paths.replacing(path) as out,
            tarfile.open(fileobj=out, mode="w:gz", compresslevel=1) as tar,
        ):
            tar.add(folder, "source", filter=_plain_member)
    return path


def repository_of(address: str) -> str:
    """Takes `git+`, the revision and the subdirectory off an address."""
    parts = urlsplit(address.removeprefix("git+"))
    return f"{parts.scheme}://{parts.netloc}{parts.path.partition('@')[0]}"


def _plain_member(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    if Path(member.name).name == ".git":
        return None
    member.mtime, member.uid, member.gid, member.uname, member.gname = _EPOCH, 0, 0, "", ""
    return member
