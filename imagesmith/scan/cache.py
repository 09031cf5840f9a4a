"""Keeps the listing of each layer on disk, under the digest of the uncompressed layer."""

import hashlib
import json
import re
from dataclasses import fields
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from imagesmith._util import disk_cache
from imagesmith._util.code_hash import code_hash
from imagesmith.compat.libraries import every_library
from imagesmith.compat.tables import bundled, runtime_ptx, scan_rows, table
from imagesmith.scan.binary import Binary, Module, Modules
from imagesmith.scan.fatbin import Entry
from imagesmith.scan.listing import Listing, Node

# The modules that make and store a layer's listing. What they import is found by itself.
_LISTING_MODULES = ("imagesmith.scan.archives", "imagesmith.scan.overlay", __name__)
_DATA_FOLDER = Path(__file__).parents[1] / "compat" / "data"
_KEPT_IN_MEMORY = 64  # the images of an audit share layers


@cache
def listing_hash() -> str:
    """Returns a hash of the code and the data that decide what a layer's listing holds."""
    return code_hash(_LISTING_MODULES, _data_of_readers())


def rules_hash(module: str) -> bytes:
    """Returns a hash of the code and the data that decide what a scan says.

    `module` names the module that runs the scan and shapes the result that is to be cached.
    """
    return code_hash([module], [_data_of_readers(), _data_of_judge()]).encode()


def _data_of_readers() -> list[object]:
    """Returns the tables that are consulted while a file is read."""
    return [scan_rows(), table("scan"), bundled("generations")]


def _data_of_judge() -> list[object]:
    """Returns our data files, the tables that the user's facts extend, and the plugins' facts."""
    data_files = sorted(_DATA_FOLDER.glob("*.toml"))
    contents = [hashlib.sha256(path.read_bytes()).hexdigest() for path in data_files]
    return [contents, table("archs"), table("toolkits"), runtime_ptx(), every_library()]


def has(digest: str) -> bool:
    """Returns True if the cache has an intact listing of the layer with this digest."""
    return bool(_stored_bytes(digest))


def load(digest: str) -> Listing | None:
    """Returns the cached listing of the layer with this digest, or None if there is none."""
    data = _stored_bytes(digest)
    if not data:
        return None
    return _parse_listing(data)


def store(digest: str, listing: Listing) -> None:
    """Caches the listing of the layer with this digest. Ignores a digest that is not SHA-256."""
    name = _name_in_cache(digest)
    if name:
        entries = {path: _node_to_row(node) for path, node in listing.entries.items()}
        disk_cache.store(name, json.dumps({**vars(listing), "entries": entries}).encode())


def _name_in_cache(digest: str) -> str | None:
    """Returns the name of a layer's file in the cache, or None if the digest is not SHA-256."""
    match = re.fullmatch(r"sha256:([0-9a-f]{64})", digest)
    if match is None:
        return None
    return f"layers/{listing_hash()[:16]}/{match[1]}"


def _stored_bytes(digest: str) -> bytes | None:
    """Returns a layer's cached listing as JSON, or None if it is missing or damaged."""
    name = _name_in_cache(digest)
    if name is None:
        return None
    return disk_cache.load(name)


@lru_cache(_KEPT_IN_MEMORY)
def _parse_listing(data: bytes) -> Listing:
    """Converts the JSON that `store` wrote back to a listing."""
    stored = json.loads(data)
    entries = {path: _node_from_row(row) for path, row in stored.pop("entries").items()}
    return Listing(entries, **stored)


def _node_to_row(node: Node) -> list[Any]:
    """Converts a node to a list of its fields, which is shorter in JSON than an object."""
    binary_row = None
    if node.binary:
        binary_row = [getattr(node.binary, field.name) for field in fields(Binary)]
    return [node.kind, node.link, binary_row, node.lines, node.size]


def _node_from_row(row: list[Any]) -> Node:
    """Converts a list that `_node_to_row` made back to a node."""
    kind, link, binary_row, lines, size = row
    binary = _binary_from_row(binary_row) if binary_row else None
    return Node(kind, link, binary, tuple(lines), size)


def _binary_from_row(row: list[Any]) -> Binary:
    """Converts the JSON list of a binary's fields back to the binary."""
    file_format, size, modules, extra, *other_fields = row
    return Binary(
        file_format,
        size,
        _modules_from_rows(modules),
        _modules_from_rows(extra),
        *map(_list_to_tuple, other_fields),
    )


def _modules_from_rows(rows: list[Any]) -> Modules:
    """Converts the JSON list of a binary's modules and their counts back to tuples."""
    modules = []
    for (entry_rows, *other_fields), count in rows:
        entries = tuple(Entry(*entry_row) for entry_row in entry_rows)
        modules.append((Module(entries, *map(_list_to_tuple, other_fields)), count))
    return tuple(modules)


def _list_to_tuple(value: Any) -> Any:
    """Returns a list as a tuple, and any other value as it is. JSON has no tuples."""
    return tuple(value) if isinstance(value, list) else value
