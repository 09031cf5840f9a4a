"""Stores what the scan reads in a published wheel, and loads it again. No code is stored.

To add a wheel, or to read one again after a change to the readers:

    python -m tests.scan.wheel_facts WHEEL...
"""

import json
import lzma
import sys
from collections import Counter
from dataclasses import fields
from functools import cache
from pathlib import Path
from posixpath import dirname

from imagesmith.model.packages import package_name
from imagesmith.scan.archives import list_zip
from imagesmith.scan.binary import Binary, Module
from imagesmith.scan.fatbin import Entry
from imagesmith.scan.listing import Listing, Node

CORPUS = Path(__file__).with_name("corpus")
MOST_ALIKE = 20  # of the thousands of cubins with one target in one folder, only these are kept


def path_of(requirement):
    return CORPUS / f"{requirement.replace('==', '-')}.json.xz"


def store(requirement, listing):
    """Writes each binary's facts by their names, and the metadata that concerns binaries."""
    files = {}
    alike = Counter()
    for path, node in listing.entries.items():
        if node.binary and node.binary.format == "cubin":
            alike[dirname(path), node.binary.modules] += 1
            if alike[dirname(path), node.binary.modules] > MOST_ALIKE:
                continue
        if node.binary:
            files[path] = {"binary": _facts_of(node.binary)}
    for path, node in listing.entries.items():
        lines = node.lines
        if path.endswith("/RECORD"):
            lines = [line for line in lines if line.rpartition(",")[0] in files]
        if lines:
            files[path] = {"lines": lines}
    path_of(requirement).write_bytes(lzma.compress(json.dumps(files, indent=0).encode()))


def _facts_of(binary):
    facts = {}
    for field in fields(Binary):
        value = getattr(binary, field.name)
        if value == field.default:
            continue
        if field.name in ("modules", "extra"):
            value = [module._asdict() | {"count": count} for module, count in value]
        facts[field.name] = value
    return facts


@cache
def _nodes(requirement):
    nodes = {}
    for path, facts in json.loads(lzma.decompress(path_of(requirement).read_bytes())).items():
        binary = _binary_from(facts["binary"]) if "binary" in facts else None
        nodes[path] = Node("file", binary=binary, lines=tuple(facts.get("lines", ())))
    return nodes


def load(requirement, folder=""):
    """Returns the listing of a wheel, as if it were unpacked in `folder`."""
    return Listing({folder + path: node for path, node in _nodes(requirement).items()})


def _binary_from(facts):
    values = {}
    for name, value in facts.items():
        if name in ("modules", "extra"):
            value = [(_module_from(row), row["count"]) for row in value]
        values[name] = tuple(value) if isinstance(value, list) else value
    return Binary(**values)


def _module_from(row):
    entries = tuple(Entry(*entry) for entry in row["entries"])
    kernels = None if row["kernels"] is None else tuple(row["kernels"])
    return Module(entries, kernels, row["names_an_arch"])


if __name__ == "__main__":
    for wheel in map(Path, sys.argv[1:]):
        name, version = wheel.name.split("-")[:2]
        store(f"{package_name(name)}=={version}", list_zip(wheel, lambda path, size: None))
