"""Stores what the scan reads in a published wheel, and loads it again. No code is stored.

To add a wheel, or to read one again after a change to the readers:

    python -m tests.scan.wheel_facts WHEEL...
"""

import lzma
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from posixpath import dirname

from imagesmith.model.packages import package_name
from imagesmith.resolve.wheel_code.facts import from_json, to_json
from imagesmith.scan.archives import list_zip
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
            files[path] = node
    for path, node in listing.entries.items():
        lines = node.lines
        if path.endswith("/RECORD"):
            lines = [line for line in lines if line.rpartition(",")[0] in files]
        if lines:
            files[path] = Node("file", lines=tuple(lines))
    path_of(requirement).write_bytes(lzma.compress(to_json(files)))


@cache
def _nodes(requirement):
    return from_json(lzma.decompress(path_of(requirement).read_bytes()))


def load(requirement, folder=""):
    """Returns the listing of a wheel, as if it were unpacked in `folder`."""
    return Listing({folder + path: node for path, node in _nodes(requirement).items()})


if __name__ == "__main__":
    for wheel in map(Path, sys.argv[1:]):
        name, version = wheel.name.split("-")[:2]
        store(f"{package_name(name)}=={version}", list_zip(wheel, lambda path, size: None))
