"""Applies the .gitignore files of a folder, its subfolders and its repository, as git does."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import ClassVar, Literal

import re2

from imagesmith._util.text_files import read_text
from imagesmith.config.dockerignore import new_matcher
from imagesmith.config.git_checkout import run_git

_TOKEN = re.compile(r"(?<![^/])\*{2,}(?:/|$)|\\.|\[[!^]?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|.")
_TRAILING_SPACES = re.compile(r"(?<!\\) +$")


class _File:
    """One .gitignore."""

    def __init__(self, folder: str, text: str) -> None:
        self._folder, self._matcher = folder, new_matcher()
        self._are_exceptions: list[bool] = []
        for line in text.split("\n"):
            pattern = _TRAILING_SPACES.sub("", line).removeprefix("!")
            if pattern and not line.startswith("#"):
                with suppress(re2.error):  # for git too, a malformed pattern matches nothing
                    self._matcher.Add(_as_regex(pattern))
                    self._are_exceptions.append(line.startswith("!"))
        self._matcher.Compile()

    def ignores(self, path: str) -> bool | None:
        """Returns what the last matching pattern says, or None. A folder's path ends in NUL."""
        matches = self._matcher.Match(path.removeprefix(self._folder).encode(errors="replace"))
        return not self._are_exceptions[max(matches)] if matches else None


def _as_regex(pattern: str) -> str:
    """Translates a pattern. One with no slash, except at its end, holds at any depth."""
    body = pattern.removesuffix("/")
    parts = [] if "/" in body else ["(.*/)?"]
    for token in _TOKEN.findall(body.removeprefix("/")):
        if token.startswith("**"):
            parts.append("(.*/)?" if token.endswith("/") else ".*")
        elif token == "*":
            parts.append("[^/]*")
        elif token == "?":
            parts.append("[^/\\x00]")
        elif token.startswith(("[!", "[^")):
            parts.append(f"[^{token[2:-1]}/\\x00]")
        elif token.startswith("["):
            parts.append(token)
        else:
            parts.append(re2.escape(token[-1]))
    parts.append("\\x00" if pattern.endswith("/") else "\\x00?")
    return "".join(parts)


@dataclass(frozen=True)
class GitIgnore:
    """The rules for the entries of one folder."""

    reason: ClassVar[Literal["git-ignored"]] = "git-ignored"

    folder: str  # absolute, with a slash at its end
    files: tuple[_File, ...] = ()  # the nearest first
    tracked: frozenset[str] = frozenset()  # git keeps these paths, whatever a pattern says
    is_in_ignored_folder: bool = False

    def ignores(self, name: str, is_folder: bool) -> bool:
        """Returns whether the entry with this name is left out."""
        return self.folder + name not in self.tracked and self._matches(name, is_folder)

    def inside(self, name: str) -> "GitIgnore | None":
        """Returns the rules for a subfolder, or None if nothing in it can be kept."""
        if self.ignores(name, is_folder=True):
            return None
        is_ignored = self._matches(name, is_folder=True)
        rules = replace(self, folder=f"{self.folder}{name}/", is_in_ignored_folder=is_ignored)
        return rules._with_file(".gitignore")

    def _matches(self, name: str, is_folder: bool) -> bool:
        """Returns whether the patterns ignore an entry, even if git tracks it."""
        if self.is_in_ignored_folder:
            return True
        path = f"{self.folder}{name}\0" if is_folder else self.folder + name
        for file in self.files:
            is_ignored = file.ignores(path)
            if is_ignored is not None:
                return is_ignored
        return False

    def _with_file(self, name: str) -> "GitIgnore":
        """Adds the patterns of a file in this folder, if it exists. They outrank all others."""
        path = Path(self.folder, name)
        if not path.is_file():
            return self
        file = _File(self.folder, read_text(path, "Remove it."))
        return replace(self, files=(file, *self.files))


def read_gitignore(folder: Path) -> GitIgnore:
    """Reads the rules for a project's folder, whose links must be resolved.

    If the repository around the folder ignores all of it, only the folder's own rules count.
    """
    top = next((path for path in (folder, *folder.parents) if (path / ".git").exists()), folder)
    rules: GitIgnore | None = _rules_starting_at(top, _tracked_paths(folder))
    for name in folder.relative_to(top).parts:
        rules = rules.inside(name) if rules else None
    return rules or _rules_starting_at(folder, frozenset())


def _rules_starting_at(folder: Path, tracked: frozenset[str]) -> GitIgnore:
    """Returns the rules for the top of a repository, or of a project that is in none."""
    rules = GitIgnore(f"{folder}/".replace("//", "/"), tracked=tracked)
    return rules._with_file(".git/info/exclude")._with_file(".gitignore")


def _tracked_paths(folder: Path) -> frozenset[str]:
    """Lists the files below `folder` that git tracks, and the folders above them."""
    listed = run_git(folder, "ls-files", "-z", "--cached", "--recurse-submodules")
    files = {f"{folder}/{name}" for name in listed.split("\0") if name}
    folders: set[str] = set()
    for parent in {file.rpartition("/")[0] for file in files}:
        folders.update([parent, *map(str, PurePosixPath(parent).parents)])
    return frozenset(files | folders)
