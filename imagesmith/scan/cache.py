"""Listings of layers, kept by the digest of the uncompressed layer."""

import json
import re
from dataclasses import astuple
from typing import Any

from imagesmith._util import disk_cache
from imagesmith.scan.binary import Binary, Modules
from imagesmith.scan.fatbin import Entry
from imagesmith.scan.listing import Listing, Node

VERSION = 2  # raise it when the readers would list a layer differently


def _name(digest: str) -> str | None:
    found = re.fullmatch(r"sha256:([0-9a-f]{64})", digest)
    return f"layers/{VERSION}/{found[1]}" if found else None


def load(digest: str) -> Listing | None:
    if not (data := (name := _name(digest)) and disk_cache.load(name)):
        return None
    stored = json.loads(data)
    entries = {path: _node(row) for path, row in stored.pop("entries").items()}
    return Listing(entries, **stored)


def store(digest: str, listing: Listing) -> None:
    if name := _name(digest):
        entries = {path: _row(node) for path, node in listing.entries.items()}
        disk_cache.store(name, json.dumps({**vars(listing), "entries": entries}).encode())


def _row(node: Node) -> Any:
    return [node.kind, node.link, node.binary and astuple(node.binary), node.lines]


def _node(row: Any) -> Node:
    kind, link, binary, lines = row
    if binary:
        form, size, modules, extra, soname, needs, problem = binary
        needs = None if needs is None else tuple(needs)
        binary = Binary(form, size, _modules(modules), _modules(extra), soname, needs, problem)
    return Node(kind, link, binary, tuple(lines))


def _modules(rows: Any) -> Modules:
    return tuple((tuple(Entry(*entry) for entry in module), count) for module, count in rows)
