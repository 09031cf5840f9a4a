"""The symbols that tie a binary to its framework and to CUDA, and that identify it. Pure."""

import base64
import re
import zlib
from array import array
from collections.abc import Iterable
from functools import lru_cache

from imagesmith.compat.tables import scan_rows
from imagesmith.scan.marks import unmarked

# The form of the C functions in NVIDIA's libraries, such as ncclCommInit or __nvJitLinkCreate_12_4.
_CUDA_FUNCTION = re.compile(rb"_{0,2}((?:cu|nccl|npp|nv)[a-z]*[A-Z]\w*)")
_SAME_START = 4  # a library's functions share this many letters with its name: cudart, cudaMalloc
_ADDED_BY_THE_LINKER = {b"_init", b"_fini", b"_edata", b"_end", b"__bss_start"}
_SAMPLE_SIZE = 48


def framework_behind(libraries: Iterable[str]) -> str | None:
    """Returns the framework that one of these library names belongs to, or None."""
    owners = set(map(_framework_with_library, libraries))
    for framework in scan_rows():
        if framework in owners:
            return framework
    return None


@lru_cache(1 << 12)
def _framework_with_library(name: str) -> str | None:
    """Returns the framework whose extensions link to a library of this name, or None."""
    for framework, row in scan_rows().items():
        if "linked_as" in row and re.match(row["linked_as"], name):
            return framework
    return None


def of_framework(framework: str, symbols: Iterable[bytes]) -> tuple[str, ...]:
    """Returns the symbols that are part of a framework's interface, by their names."""
    pattern = re.compile(scan_rows()[framework]["symbols"].encode())
    return tuple(name.decode(errors="replace") for name in symbols if pattern.match(name))


def cuda_functions(symbols: Iterable[bytes]) -> list[bytes]:
    """Returns the symbols that have the form of the functions in NVIDIA's libraries."""
    return list(filter(_CUDA_FUNCTION.fullmatch, symbols))


def is_function_of(symbol: str, library: str) -> bool:
    """Returns True if a symbol is named after a library, as ncclCommInit is after 'libnccl'."""
    start = library.removeprefix("lib")[:_SAME_START].lower()
    return symbol.lstrip("_").lower().startswith(start)


def interface_sample(strong: Iterable[bytes], defined: Iterable[bytes]) -> str:
    """Returns a small packed sample of a file's exports, for `interface_overlap` to compare.

    The sample is the lowest hashes, so files with similar exports have similar samples. Two C names
    that differ only in an arch or a CUDA version get the same hash. Weak symbols are used
    only if there are no `strong` ones, since unrelated files get many from the same headers.
    """
    own_symbols = set(strong) - _ADDED_BY_THE_LINKER or set(defined) - _ADDED_BY_THE_LINKER
    c_names = [symbol for symbol in own_symbols if not symbol.startswith(b"_Z")]
    cpp_names = [symbol for symbol in own_symbols if symbol.startswith(b"_Z")]
    hashes = set(map(zlib.crc32, cpp_names))
    hashes.update(map(zlib.crc32, unmarked(b" ".join(c_names).decode("latin-1")).encode().split()))
    return base64.b64encode(array("I", sorted(hashes)[:_SAMPLE_SIZE])).decode()


def interface_overlap(first: set[int], second: set[int]) -> float:
    """Estimates the share of their exports that two files have in common, from their samples."""
    lowest = sorted(first | second)[:_SAMPLE_SIZE]
    in_both = (first & second).intersection(lowest)
    return len(in_both) / len(lowest)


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
