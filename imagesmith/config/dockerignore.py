"""Applies a .dockerignore as BuildKit does while it walks a context."""

import posixpath
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import re2

from imagesmith._util.text_files import read_text
from imagesmith.model.errors import InputError

_WILDCARD = re.compile(r"[*?\[\]\\]")
_TOKEN = re.compile(r"\*\*/?|\\.|\[(?:\\.|[^\]\\])*\]|.")


@dataclass(frozen=True)
class _Pattern:
    text: str
    is_exception: bool  # it started with `!`, and takes files back in


@dataclass(frozen=True)
class DockerIgnore:
    """The rules for the entries of one folder."""

    reason: ClassVar[Literal["docker-ignored"]] = "docker-ignored"

    patterns: tuple[_Pattern, ...]
    matcher: Any  # gives the numbers of all the patterns that match a path, in one pass
    prefix: str = ""  # the folder's path in the context, with a slash at its end
    inherited: frozenset[int] = frozenset()  # the patterns that applied to the folders above

    def ignores(self, name: str, is_folder: bool) -> bool:
        """Returns whether the entry with this name is left out."""
        return self._apply(name)[0]

    def inside(self, name: str) -> "DockerIgnore | None":
        """Returns the rules for a subfolder, or None if nothing in it can be kept."""
        is_ignored, applied = self._apply(name)
        prefix = f"{self.prefix}{name}/"
        if is_ignored and not any(_may_keep_inside(pattern, prefix) for pattern in self.patterns):
            return None
        return replace(self, prefix=prefix, inherited=applied)

    def _apply(self, name: str) -> tuple[bool, frozenset[int]]:
        """Returns whether the entry is ignored, and the patterns that pass on to what it holds.

        The last pattern decides. BuildKit passes a pattern on only if it changed the answer.
        """
        matches = self.matcher.Match((self.prefix + name).encode(errors="replace")) or ()
        is_ignored, applied = False, set(self.inherited)
        for number in sorted(applied.union(matches)):
            is_exception = self.patterns[number].is_exception
            if number in self.inherited or is_exception == is_ignored:
                is_ignored = not is_exception
                applied.add(number)
        return is_ignored, frozenset(applied)


def read_dockerignore(path: Path) -> DockerIgnore:
    """Reads the rules for the top of a context. A file that is missing ignores nothing."""
    matcher = new_matcher()
    patterns = []
    for number, line in enumerate(dockerignore_text(path).split("\n"), 1):
        if line.startswith("#") or not line.strip():
            continue
        pattern = _parse(line.strip())
        try:
            matcher.Add(_as_regex(pattern.text))
        except re2.error:
            message = f"{path}:{number}: `{line.strip()}` is not a pattern that Docker takes."
            raise InputError(message, "Close each [, or write it as \\[.") from None
        patterns.append(pattern)
    matcher.Compile()
    return DockerIgnore(tuple(patterns), matcher)


def new_matcher() -> Any:
    """Returns an empty set of regular expressions, each of which must match a whole path."""
    options = re2.Options()
    options.log_errors, options.dot_nl = False, True
    return re2.Set.FullMatchSet(options)


def dockerignore_text(path: Path) -> str:
    """Returns the file's text, which is empty if there is no such file."""
    return read_text(path, "Remove it.") if path.is_file() else ""


def _parse(line: str) -> _Pattern:
    text = posixpath.normpath(line.removeprefix("!").strip())
    return _Pattern(text.lstrip("/") or "/", line.startswith("!"))


def _as_regex(pattern: str) -> str:
    """Translates a pattern. As in Docker, `[^a]` negates, and `[!a]` does not."""
    rest = pattern.removeprefix("**")
    if rest != pattern and not rest.startswith("/") and not _WILDCARD.search(rest):
        return ".*" + str(re2.escape(rest))  # `**.pem` matches every path that ends like that
    tokens = _TOKEN.findall(pattern)
    parts = []
    for position, token in enumerate(tokens, 1):
        if token.startswith("**"):
            parts.append(".*" if position == len(tokens) else "(.*/)?")
        elif token == "*":
            parts.append("[^/]*")
        elif token == "?":
            parts.append("[^/]")
        elif token.startswith(("[", "\\")):
            parts.append(token)
        else:
            parts.append(re2.escape(token))
    return "".join(parts)


def _may_keep_inside(pattern: _Pattern, prefix: str) -> bool:
    """Returns whether the pattern could take back a file of the ignored folder at `prefix`."""
    if not pattern.is_exception:
        return False
    fixed_start = _WILDCARD.split(pattern.text)[0]
    if fixed_start != pattern.text and prefix.startswith(fixed_start):
        return True
    return fixed_start.startswith(prefix)
