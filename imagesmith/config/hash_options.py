"""Reads the --hash options of a requirements file, and checks that no line lacks one."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from imagesmith._util.addresses import masked
from imagesmith.config.packages import ListedHashes, Packages, hash_in_address, name_in
from imagesmith.model.errors import Problems

_HASH = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_GIT_COMMIT = re.compile(r"git\+\S+@[0-9a-f]{40}\b")
_PINNED = re.compile(r"[^;]*(==[^;*]*($|[;,])|@)")  # an exact version, or an address


@dataclass
class HashCheck:
    """Checks pip's rule for a file and its includes: if one line has a hash, all need one.

    The user's own folders and git commits need none, since they have no file to hash.
    """

    is_on: bool = False
    lines: list[tuple[str, str]] = field(default_factory=list)  # each place, with its requirement

    def report(self, packages: Packages, problems: Problems) -> None:
        """Adds a problem for each line that has no hash, or that pins no version."""
        hashed = {_subject(listed.requirement) for listed in packages.listed_hashes}
        pinned = set()
        for text in (*packages.requirements, *packages.constraints):
            if _PINNED.match(text):
                pinned.add(name_in(text))
        remedy = "Pin and hash every line, as `uv pip compile --generate-hashes` does."
        for place, text in self.lines:
            if hash_in_address(text) or _GIT_COMMIT.search(text):
                continue
            if ";" in text and text not in packages.unnamed:
                continue  # whether its marker holds shows only when an image is locked
            subject = _subject(text)
            if subject not in hashed:
                message = f"{place}: {subject} has no --hash, and this file requires hashes."
                problems.add(masked(message), remedy)
            elif subject not in pinned and text not in packages.unnamed:
                problems.add(f"{place}: {subject} has a hash, but is not pinned with ==.", remedy)


def _subject(text: str) -> str:
    """Returns the name in a requirement. An address that names no package is returned as it is."""
    if re.match(r"[\w+]+://", text):
        return text
    return name_in(text)


def checked_hashes(texts: Iterable[str]) -> tuple[str, ...]:
    """Returns the values of a line's --hash options in lower case, or raises ValueError."""
    hashes = tuple(text.lower() for text in texts)
    if not all(map(_HASH.fullmatch, hashes)):
        raise ValueError("--hash takes sha256, sha384 or sha512, a colon, and the whole digest")
    return hashes


def hashes_of(requirement: str, hashes: tuple[str, ...], place: str) -> Packages:
    """Returns the hashes that a line lists for its requirement."""
    if not hashes:
        return Packages()
    if re.search(r"(^|@ )git\+", requirement):
        raise ValueError("a git repository has no hash; pin its commit instead")
    return Packages(listed_hashes=(ListedHashes(requirement, hashes, place),))
