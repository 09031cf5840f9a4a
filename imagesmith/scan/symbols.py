"""The symbols by which an extension and its framework are tied. Pure."""

import base64
import re
import zlib
from array import array
from collections.abc import Iterable

from imagesmith.compat.tables import scan_rows


def framework_behind(libraries: Iterable[str]) -> str | None:
    """Returns the framework that one of these library names belongs to, or None."""
    names = list(libraries)
    for framework, row in scan_rows().items():
        if "linked_as" in row and any(re.match(row["linked_as"], name) for name in names):
            return framework
    return None


def of_framework(framework: str, symbols: Iterable[bytes]) -> tuple[str, ...]:
    """Returns the symbols that are part of a framework's interface, by their names."""
    pattern = re.compile(scan_rows()[framework]["symbols"].encode())
    return tuple(name.decode(errors="replace") for name in symbols if pattern.match(name))


def packed(symbols: Iterable[bytes]) -> str:
    """Packs a hash of each symbol into one string, since libtorch has megabytes of names."""
    return base64.b64encode(array("I", map(zlib.crc32, symbols))).decode()


def unpacked(exports: Iterable[str]) -> set[int]:
    """Returns all the hashes of symbols in strings that `packed` made."""
    hashes: set[int] = set()
    for text in exports:
        hashes.update(array("I", base64.b64decode(text)))
    return hashes


def is_among(symbol: str, hashes: set[int]) -> bool:
    """Returns True if the symbol's hash is among the hashes that `unpacked` returned."""
    return zlib.crc32(symbol.encode()) in hashes
