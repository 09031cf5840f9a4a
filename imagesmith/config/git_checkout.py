"""Asks git about the checkout that a folder lies in. No command of the repository's own is run."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_LOGIN_AND_HOST = r"(?:[^/]*@)?(?P<host>[\w.-]+)"
_PATH = r"(?P<path>[\w.~%-][\w.~%/-]*?)(?:\.git)?/?(?:[?#][^@]*)?"
_ADDRESS = re.compile(rf"(?P<scheme>[a-z+]+)://{_LOGIN_AND_HOST}(?P<port>:\d+)?/{_PATH}")
_SHORT_SSH_ADDRESS = re.compile(rf"{_LOGIN_AND_HOST}:/?{_PATH}")


class Description(NamedTuple):
    """Says how far a commit is from the nearest tag before it."""

    tag: str | None  # None if there is no such tag
    distance: int  # in commits; with no tag, from the start of the history


@dataclass(frozen=True)
class Checkout:
    """A folder whose files git tracks."""

    folder: Path
    top: Path  # of the working tree
    commit: str
    is_shallow: bool

    def describe(self, pattern: str) -> Description:
        """Finds the nearest tag that matches a glob, in the history of the commit."""
        described = run_git(self.folder, "describe", "--tags", "--long", f"--match={pattern}")
        if not described:
            return Description(None, int(run_git(self.folder, "rev-list", "--count", "HEAD") or 0))
        tag, distance, _commit = described.strip().rsplit("-", 2)
        return Description(tag, int(distance))

    @cached_property
    def changed_files(self) -> set[Path]:
        """Lists the tracked files of the whole working tree that differ from the commit."""
        flags = ["-z", "--untracked-files=no", "--no-renames", "--ignore-submodules=dirty"]
        status = run_git(self.top, *self._without_filters(), "status", "--porcelain", *flags)
        return {self.top / line[3:] for line in status.split("\0") if line}

    def untracked_files(self) -> set[Path]:
        """Lists the files in the folder that git neither tracks nor ignores."""
        listed = run_git(self.folder, "ls-files", "-z", "--others", "--exclude-standard")
        return {self.folder / name for name in listed.split("\0") if name}

    def web_address(self) -> str:
        """Returns the address of the remote `origin`, or else of the first remote, or ''."""
        lines = run_git(self.folder, "config", "--get-regexp", r"^remote\..*\.url$").splitlines()
        lines.sort(key=lambda line: not line.startswith("remote.origin.url "))
        if not lines:
            return ""
        return web_address(lines[0].partition(" ")[2])

    def _without_filters(self) -> list[str]:
        """Returns flags that turn off the filters which `git status` would run, except Git LFS."""
        settings = run_git(self.folder, "config", "--get-regexp", r"^filter\..*\.(clean|process)$")
        flags = []
        for line in settings.splitlines():
            key, _, command = line.partition(" ")
            if command not in ("git-lfs clean -- %f", "git-lfs filter-process"):
                flags += [f"--config-env={key}=IMAGESMITH_EMPTY"]
                flags += [f"--config-env={key.rpartition('.')[0]}.required=IMAGESMITH_EMPTY"]
        return flags


def find_checkout(folder: Path) -> Checkout | None:
    """Returns the checkout of a folder, or None if the last commit has no file in that folder."""
    folder = folder.resolve()
    questions = ["--show-toplevel", "--is-shallow-repository", "HEAD", "HEAD:./"]
    answers = run_git(folder, "rev-parse", *questions).splitlines()
    if len(answers) != len(questions):
        return None
    top, is_shallow, commit, _tree = answers
    return Checkout(folder, Path(top), commit, is_shallow == "true")


def hide_from_git(file: Path) -> None:
    """Keeps `git add` from taking a new file, if the file lies in a clone.

    It adds a line to the clone's `info/exclude`, which is never committed.
    """
    folder = file.parent
    questions = ["--is-inside-work-tree", "--show-prefix", "--git-path", "info/exclude"]
    answers = run_git(folder, "rev-parse", *questions).splitlines()
    if len(answers) != 3 or answers[0] != "true":
        return
    if run_git(folder, "check-ignore", "--", f"./{file.name}"):
        return
    _, prefix, exclude_file = answers
    pattern = re.sub(r"[\\*?\[ ]", r"\\\g<0>", f"/{prefix}{file.name}")
    (folder / exclude_file).parent.mkdir(exist_ok=True)
    with (folder / exclude_file).open("ab") as patterns:
        patterns.write(os.fsencode(f"\n{pattern}\n"))


def web_address(remote: str) -> str:
    """Returns a git remote as an address for a browser, with no login, query or `.git`.

    Returns '' for a folder on this host, and for anything else that is not understood.
    """
    match = _ADDRESS.fullmatch(remote) or _SHORT_SSH_ADDRESS.fullmatch(remote)
    if not match or remote.startswith("file:"):
        return ""
    if match.groupdict().get("scheme") in ("http", "https"):
        return f"{match['scheme']}://{match['host']}{match['port'] or ''}/{match['path']}"
    return f"https://{match['host']}/{match['path']}"


def run_git(folder: Path, *arguments: str) -> str:
    """Runs git in a folder, and returns what it printed. Returns '' if it fails or is missing."""
    if not shutil.which("git"):
        return ""
    # A checkout in CI often belongs to another user. With no monitor, git runs no command of its.
    settings = ["-c", "safe.directory=*", "-c", "core.fsmonitor=false", "--no-optional-locks"]
    env = os.environ | {"IMAGESMITH_EMPTY": ""}
    ran = subprocess.run(["git", *settings, *arguments], cwd=folder, env=env, capture_output=True)
    if ran.returncode:
        return ""
    return os.fsdecode(ran.stdout)
