"""Reads the names of the first few kernels in a fatbin's entry, and the toolkit that built it."""

import re
from typing import NamedTuple

import lz4.block
import zstandard

from imagesmith.compat.archs import generation_pattern

_MOST_NAMES = 8
_LONGEST_NAME = 120
_CUBIN_HEAD = 1 << 16  # a cubin starts with the names of its sections
_MOST_PTX = 4 << 20
_MOST_LZ4 = 64 << 20  # this format cannot be decompressed in part
_LZ4, _ZSTD = 0x2000, 0x8000
# A pattern that starts with the zero byte would be slow, since a cubin is full of those.
_CUBIN_KERNEL = re.compile(rb"\.text\.(?<=\0\.text\.)([\w$]+)")
_PTX_KERNEL = re.compile(rb"\.entry\s+([\w$]+)")
_TOOLKIT = re.compile(rb"Cuda compilation tools, release (\d\d?\.\d)")
_ARCH_IN_NAME = re.compile(r"[Ss]m_?\d\d|" + generation_pattern("kernels"))
_PART_OF_NAME = re.compile(r"L?(\d{1,4})")


class Kernels(NamedTuple):
    """The names of the first few kernels of an entry, and the toolkit that built the entry."""

    names: tuple[str, ...] | None = None  # None if they were not read; () if there are none
    name_an_arch: bool = False  # every name has an arch in it, as in `gemm_sm80`
    cuda: str | None = None


def bytes_needed(is_ptx: bool, flags: int, size: int) -> int:
    """Returns how many bytes of an entry's payload `read_kernels` needs, out of `size` in all."""
    if flags & _LZ4:
        return size if size <= _MOST_LZ4 else 0
    if is_ptx:
        return min(size, _MOST_PTX)
    if flags & _ZSTD:
        return min(size, 3 * _CUBIN_HEAD)  # enough for a whole block of zstd
    return min(size, _CUBIN_HEAD)


def read_kernels(payload: bytes, is_ptx: bool, flags: int, full_size: int) -> Kernels:
    """Returns the first kernel names in the payload of a PTX or cubin entry, and its toolkit.

    `full_size` is the size of the whole entry, uncompressed.
    """
    limit = _MOST_PTX if is_ptx else _CUBIN_HEAD
    try:
        code = _decompressed(payload, flags, full_size, limit)
    except (zstandard.ZstdError, lz4.block.LZ4BlockError):
        return Kernels()
    if is_ptx and b".target" in code[:4096]:
        symbols = _first_symbols(_PTX_KERNEL, code)
    elif not is_ptx and code.startswith(b"\x7fELF"):
        symbols = _first_symbols(_CUBIN_KERNEL, code)
    else:
        return Kernels()

    toolkit = _toolkit_version(code)
    if symbols:
        names = tuple(sorted(set(map(demangled, symbols))))
        return Kernels(names, all(map(_ARCH_IN_NAME.search, symbols)), toolkit)
    if len(code) < full_size:  # there may be kernels in the part that was not read
        return Kernels(None, cuda=toolkit)
    return Kernels((), cuda=toolkit)


def _first_symbols(pattern: re.Pattern[bytes], code: bytes) -> list[str]:
    """Returns the first few kernel symbols that `pattern` finds in a cubin or in PTX."""
    symbols = []
    for match in pattern.finditer(code):
        if b"11EmptyKernel" not in match[1]:  # CUB adds this kernel to every file that includes CUB
            symbols.append(match[1].decode())
        if len(symbols) == _MOST_NAMES:
            break
    return symbols


def _decompressed(payload: bytes, flags: int, full_size: int, limit: int) -> bytes:
    """Returns the first `limit` bytes of a compressed payload, or all of a plain payload."""
    if flags & _ZSTD:
        return zstandard.ZstdDecompressor().stream_reader(payload).read(limit)
    if flags & _LZ4:
        code: bytes = lz4.block.decompress(payload, min(full_size, _MOST_LZ4))
        return code[:limit]
    return payload


def _toolkit_version(code: bytes) -> str | None:
    """Returns the CUDA version that built a cubin or PTX, or None if the code does not say."""
    if code[:4] == b"\x7fELF" and code[8:9] == b"\7":  # this format has it as its ELF version
        number = int.from_bytes(code[20:24], "little")
        if not 90 <= number < 130:
            return None
        return f"{number // 10}.{number % 10}"
    match = _TOOLKIT.search(code, 0, _CUBIN_HEAD)
    return match[1].decode() if match else None


def demangled(symbol: str) -> str:
    """Returns a C++ symbol's qualified name, without the arguments that can fill a page."""
    start = re.match(r"_Z(N[KRO]*)?", symbol)
    if start is None:
        return symbol[:_LONGEST_NAME]
    is_nested = bool(start[1])
    parts = []
    offset = start.end()
    while length := _PART_OF_NAME.match(symbol, offset):  # each part follows its length
        offset = length.end() + int(length[1])
        parts.append(symbol[length.end() : offset])
        if not is_nested:
            break
    named = [part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL_"))]
    return ("::".join(named) or symbol)[:_LONGEST_NAME]
