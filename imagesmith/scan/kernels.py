"""Reads the names of the first few kernels in a fatbin's entry, and the toolkit that built it."""

import re
from typing import NamedTuple

import lz4.block
import zstandard

from imagesmith.compat.archs import generation_pattern

_MOST_NAMES = 8
_CUBIN_HEAD = 1 << 16  # a cubin starts with the names of its sections
_MOST_PTX = 4 << 20
_MOST_LZ4 = 64 << 20  # this format cannot be decompressed in part
_LZ4, _ZSTD = 0x2000, 0x8000
_CUBIN_KERNEL = re.compile(rb"\0\.text\.([\w$]+)")
_PTX_KERNEL = re.compile(rb"\.entry\s+([\w$]+)")
_TOOLKIT = re.compile(rb"Cuda compilation tools, release (\d\d?\.\d)")
_ARCH_IN_NAME = re.compile(r"[Ss]m_?\d\d|" + generation_pattern("kernels"))
_PART_OF_NAME = re.compile(r"L?(\d{1,4})")


class Kernels(NamedTuple):
    names: tuple[str, ...] | None = None  # None if they were not read; () if there are none
    name_an_arch: bool = False  # every one does, as in `gemm_sm80`
    cuda: str | None = None


def bytes_needed(is_ptx: bool, flags: int, size: int) -> int:
    """How much of a payload of this size `read_kernels` takes."""
    if flags & _LZ4:
        return size if size <= _MOST_LZ4 else 0
    if is_ptx:
        return min(size, _MOST_PTX)
    return min(size, 3 * _CUBIN_HEAD if flags & _ZSTD else _CUBIN_HEAD)  # a whole block of zstd


def read_kernels(payload: bytes, is_ptx: bool, flags: int, full_size: int) -> Kernels:
    """`full_size` is that of the whole entry, uncompressed."""
    try:
        code = _decompressed(payload, flags, full_size, _MOST_PTX if is_ptx else _CUBIN_HEAD)
    except (zstandard.ZstdError, lz4.block.LZ4BlockError):
        return Kernels()
    if not (b".target" in code[:4096] if is_ptx else code.startswith(b"\x7fELF")):
        return Kernels()
    symbols: list[str] = []
    for found in (_PTX_KERNEL if is_ptx else _CUBIN_KERNEL).finditer(code):
        if b"11EmptyKernel" not in found[1]:  # CUB adds it to every file that includes CUB
            symbols.append(found[1].decode())
        if len(symbols) == _MOST_NAMES:
            break
    if not symbols:
        return Kernels(() if len(code) >= full_size else None, cuda=_toolkit(code))
    names = tuple(sorted(set(map(demangled, symbols))))
    return Kernels(names, all(map(_ARCH_IN_NAME.search, symbols)), _toolkit(code))


def _decompressed(payload: bytes, flags: int, full_size: int, most: int) -> bytes:
    if flags & _ZSTD:
        return zstandard.ZstdDecompressor().stream_reader(payload).read(most)
    if flags & _LZ4:
        whole: bytes = lz4.block.decompress(payload, min(full_size, _MOST_LZ4))
        return whole[:most]
    return payload


def _toolkit(code: bytes) -> str | None:
    if code[:4] == b"\x7fELF" and code[8:9] == b"\7":  # this format has it as its ELF version
        number = int.from_bytes(code[20:24], "little")
        return f"{number // 10}.{number % 10}" if 90 <= number < 130 else None
    found = _TOOLKIT.search(code, 0, _CUBIN_HEAD)
    return found[1].decode() if found else None


def demangled(symbol: str) -> str:
    """Returns a C++ symbol's qualified name, without the arguments that can fill a page."""
    start = re.match(r"_Z(N[KRO]*)?", symbol)
    parts, offset = [], start.end() if start else 0
    while start and (length := _PART_OF_NAME.match(symbol, offset)):
        offset = length.end() + int(length[1])
        parts.append(symbol[length.end() : offset])
        if not start[1]:
            break
    named = [part for part in parts if not part.startswith(("_GLOBAL__N", "_INTERNAL_"))]
    return ("::".join(named) or symbol)[:120]
