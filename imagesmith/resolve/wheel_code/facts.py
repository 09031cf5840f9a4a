"""What is kept of a wheel to judge its GPU code later, and the JSON form of that. Pure.

These are facts that the scan has read, and no verdicts. So a change to the scan's rules makes none
of them stale.
"""

import json
from dataclasses import fields, replace
from typing import Any

from imagesmith.scan.binary import Binary, Module
from imagesmith.scan.fatbin import Entry
from imagesmith.scan.inventory import Inventory
from imagesmith.scan.listing import Listing, Node
from imagesmith.scan.names import is_nvidia
from imagesmith.scan.tree import Tree

Facts = dict[str, Node]  # by path in the wheel; empty for a wheel that makes no use of a GPU


def facts_of(listing: Listing) -> Facts:
    """Returns a wheel's binaries, and the lines of its RECORD that say whose those are.

    The symbols that tie a file to a framework are left out. They are large, and name no GPU.
    """
    files = Inventory(Tree("package").apply(listing)).files
    if not any(file.is_for_gpu or is_nvidia(file.library) for file in files):
        return {}
    facts = {}
    for file in files:
        facts[file.path] = Node("file", binary=replace(file.binary, imports=(), exports=""))
    for path, node in listing.entries.items():
        if path.endswith(".dist-info/RECORD"):
            lines = [line for line in node.lines if line.rpartition(",")[0] in facts]
            facts[path] = Node("file", lines=tuple(lines))
    return facts


def facts_of_conda_package(installed: Listing) -> Facts:
    """Returns a conda package's binaries, and all its metadata, by their paths in the image."""
    facts = facts_of(installed)
    if not facts:
        return {}
    return facts | {path: node for path, node in installed.entries.items() if node.lines}


def to_json(facts: Facts) -> bytes:
    """Returns the facts as one line of JSON, in which each field of a binary has its name."""
    files: dict[str, Any] = {}
    for path, node in facts.items():
        if node.binary:
            files[path] = {"binary": _binary_to_json(node.binary)}
        else:
            files[path] = {"lines": node.lines}
    return json.dumps(files, separators=(",", ":")).encode()


def from_json(data: bytes) -> Facts:
    """Converts what `to_json` wrote back to facts."""
    facts = {}
    for path, stored in json.loads(data).items():
        if "binary" in stored:
            facts[path] = Node("file", binary=_binary_from_json(stored["binary"]))
        else:
            facts[path] = Node("file", lines=tuple(stored["lines"]))
    return facts


def _binary_to_json(binary: Binary) -> dict[str, Any]:
    """Returns the fields of a binary that differ from their defaults."""
    stored = {}
    for field in fields(Binary):
        value = getattr(binary, field.name)
        if value == field.default:
            continue
        if field.name in ("modules", "extra"):
            value = [module._asdict() | {"count": count} for module, count in value]
        stored[field.name] = value
    return stored


def _binary_from_json(stored: dict[str, Any]) -> Binary:
    """Converts what `_binary_to_json` returned back to a binary."""
    values: dict[str, Any] = {}
    for name, value in stored.items():
        if name in ("modules", "extra"):
            value = [(_module_from_json(module), module["count"]) for module in value]
        values[name] = tuple(value) if isinstance(value, list) else value
    return Binary(**values)


def _module_from_json(stored: dict[str, Any]) -> Module:
    """Converts the JSON object of one fatbin back to a module."""
    entries = tuple(Entry(*entry) for entry in stored["entries"])
    kernels = None if stored["kernels"] is None else tuple(stored["kernels"])
    return Module(entries, kernels, stored["names_an_arch"])
