"""The symbols by which an extension and its framework are tied. Pure."""

import base64
import re
import zlib
from array import array
from collections.abc import Iterable

from imagesmith.compat.tables import scan_rows


def framework_behind(libraries: Iterable[str]) -> str | None:
    """Returns the framework whose interface one of these libraries has."""
    names = list(libraries)
    for framework, row in scan_rows().items():
        if "linked_as" in row and any(re.match(row["linked_as"], name) for name in names):
            return framework
    return None


def of_framework(framework: str, symbols: Iterable[bytes]) -> tuple[str, ...]:
    pattern = re.compile(scan_rows()[framework]["symbols"].encode())
    return tuple(name.decode(errors="replace") for name in symbols if pattern.match(name))


def packed(symbols: Iterable[bytes]) -> str:
    """Keeps a hash of each, since libtorch has megabytes of names."""
    return base64.b64encode(array("I", map(zlib.crc32, symbols))).decode()


def unpacked(exports: Iterable[str]) -> set[int]:
    found: set[int] = set()
    for text in exports:
        found.update(array("I", base64.b64decode(text)))
    return found


def is_among(symbol: str, hashes: set[int]) -> bool:
    return zlib.crc32(symbol.encode()) in hashes
