"""Listings of layers, kept by the digest of the uncompressed layer."""

import hashlib
import json
import re
import zlib
from dataclasses import fields
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from imagesmith._util import disk_cache
from imagesmith.compat.libraries import every_library
from imagesmith.compat.tables import scan_rows, table
from imagesmith.scan.binary import Binary, Module, Modules
from imagesmith.scan.fatbin import Entry
from imagesmith.scan.listing import Listing, Node

VERSION = 5  # raise it when the readers would list a layer differently
_KEPT_IN_MEMORY = 64  # the images of an audit share layers


def _name(digest: str) -> str | None:
    found = re.fullmatch(r"sha256:([0-9a-f]{64})", digest)
    return f"layers/{VERSION}-{_facts()}/{found[1]}" if found else None


@cache
def _facts() -> str:
    """Hashes the data that decide what is read of a file."""
    keys = ("files", "linked_as", "symbols")
    rows = {name: [row.get(key) for key in keys] for name, row in scan_rows().items()}
    return f"{zlib.crc32(ascii([rows, table('scan')['nvidia']]).encode()):08x}"


def scanner_hash(*more: str) -> bytes:
    """Hashes the code and the data that decide what a scan says. `more` are further globs."""
    root = Path(__file__).parents[1]
    globs = ("scan/*.py", "compat/*.py", "compat/data/*.toml", *more)
    files = sorted(path for pattern in globs for path in root.glob(pattern))
    code = b"".join(path.read_bytes() for path in files)
    return hashlib.sha256(code + ascii([scan_rows(), every_library()]).encode()).digest()


def has(digest: str) -> bool:
    return bool((name := _name(digest)) and disk_cache.load(name))


def load(digest: str) -> Listing | None:
    if not (data := (name := _name(digest)) and disk_cache.load(name)):
        return None
    return _parsed(data)


@lru_cache(_KEPT_IN_MEMORY)
def _parsed(data: bytes) -> Listing:
    stored = json.loads(data)
    entries = {path: _node(row) for path, row in stored.pop("entries").items()}
    return Listing(entries, **stored)


def store(digest: str, listing: Listing) -> None:
    if name := _name(digest):
        entries = {path: _row(node) for path, node in listing.entries.items()}
        disk_cache.store(name, json.dumps({**vars(listing), "entries": entries}).encode())


def _row(node: Node) -> Any:
    return [node.kind, node.link, node.binary and _fields(node.binary), node.lines, node.size]


def _fields(binary: Binary) -> list[Any]:
    return [getattr(binary, field.name) for field in fields(Binary)]


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _node(row: Any) -> Node:
    kind, link, binary, lines, size = row
    if binary:
        form, size, modules, extra, *rest = binary
        binary = Binary(form, size, _modules(modules), _modules(extra), *map(_frozen, rest))
    return Node(kind, link, binary, tuple(lines), size)


def _modules(rows: Any) -> Modules:
    return tuple(
        (Module(tuple(Entry(*entry) for entry in entries), *map(_frozen, rest)), count)
        for (entries, *rest), count in rows
    )
