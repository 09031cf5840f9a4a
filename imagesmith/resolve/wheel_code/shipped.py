"""The facts about much-used wheels that ship with imagesmith. tools/read_wheels.py writes them."""

import lzma
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from imagesmith.resolve.wheel_code.facts import Facts, from_json, to_json

DATA = Path(__file__).with_name("data")
CPU_ONLY = DATA / "cpu-only.txt"
_HASH_DIGITS = 16


def shipped_facts(package: str, sha256: str) -> Facts | None:
    """Returns the shipped facts of the package's wheel with this hash, or None if it has none."""
    stored = _stored_by_hash(package).get(sha256[:_HASH_DIGITS])
    return None if stored is None else from_json(stored)


def shipped_releases(package: str) -> dict[str, str]:
    """Returns the start of a wheel's hash for each shipped release with GPU files, by version."""
    releases = {}
    for short_hash, stored in _stored_by_hash(package).items():
        match = re.search(rb'"[^"/]+-([^"/-]+)\.dist-info/RECORD"', stored)
        if match:
            releases[match[1].decode()] = short_hash
    return releases


@cache
def cpu_only_packages() -> frozenset[str]:
    """Names the much-used packages whose published wheels have no GPU code."""
    return frozenset(CPU_ONLY.read_text().split())


def write_package(package: str, releases: Iterable[tuple[Sequence[str], Facts]]) -> None:
    """Writes a package's file. Each release has the hashes of its wheels, and their facts."""
    lines = []
    for hashes, facts in releases:
        short_hashes = ",".join(sha256[:_HASH_DIGITS] for sha256 in sorted(hashes))
        lines.append(short_hashes.encode() + b" " + to_json(facts))
    path_of(package).write_bytes(lzma.compress(b"\n".join(lines)))


@cache
def _stored_by_hash(package: str) -> dict[str, bytes]:
    """Returns the JSON of each of a package's shipped wheels, by the start of the wheel's hash."""
    path = path_of(package)
    if not path.is_file():
        return {}
    by_hash = {}
    for line in lzma.decompress(path.read_bytes()).splitlines():
        hashes, _, stored = line.partition(b" ")
        for short_hash in hashes.decode().split(","):
            by_hash[short_hash] = stored
    return by_hash


def path_of(package: str) -> Path:
    """Returns the file that holds a package's shipped facts."""
    return DATA / f"{package}.xz"
