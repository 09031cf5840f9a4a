"""What one file holds: its GPU code, and the libraries that it needs."""

import re
from collections import Counter
from dataclasses import dataclass

from imagesmith.model.arch import split_target
from imagesmith.scan import elf, fatbin
from imagesmith.scan.fatbin import Entry, Fatbin, find_fatbins
from imagesmith.scan.window import DamagedError, Slice, Source, Window

HEAD = 64
MAX_KINDS_OF_MODULE = 10_000

# A module is one fatbin: the same kernels, built for one target or for several.
Module = tuple[Entry, ...]
Modules = tuple[tuple[Module, int], ...]

_ARCHIVE, _THIN_ARCHIVE = b"!<arch>\n", b"!<thin>\n"
_LINKED, _RELOCATABLE = b".nv_fatbin", b"__nv_relfatbin"


@dataclass(frozen=True)
class Binary:
    format: str  # elf, static, cubin, fatbin, ptx or unknown
    size: int
    modules: Modules = ()  # each kind, and how many there are of it
    extra: Modules = ()  # the same, outside the section for fatbins
    soname: str | None = None
    needs: tuple[str, ...] | None = ()  # None if they cannot be read
    problem: str | None = None  # why a part of it cannot be read

    @property
    def code(self) -> Modules:
        return self.modules + self.extra


def count_targets(modules: Modules, kind: str) -> dict[str, int]:
    found: Counter[str] = Counter()
    for module, number in modules:
        for entry in module:
            if entry.kind == kind:
                found[entry.target] += number
    return dict(sorted(found.items(), key=lambda pair: split_target(pair[0])))


def read_binary(source: Source, size: int, name: str = "") -> Binary | None:
    """None for a kind of file that holds no GPU code. It may leave part of the source unread."""
    head = source.read(min(size, HEAD))
    rest = Slice(source, size, head)
    if head.startswith(elf.MAGIC):
        # CUDA 9 and later is 64-bit and little-endian.
        other = head[4:6] in (b"\1\1", b"\1\2", b"\2\2")
        form, read = "elf", _read_bare if other else _read_elf
    elif head.startswith((_ARCHIVE, _THIN_ARCHIVE)):
        form, read = "static", _read_archive
    elif head.startswith(fatbin.MAGIC[:4]):
        form, read = "fatbin", _read_fatbin
    elif name.endswith(".ptx"):
        form, read = "ptx", _read_ptx
    elif name.endswith((".cubin", ".fatbin")) or _is_spoiled_library(name, head, size):
        return Binary("unknown", size, problem="it is not in the format that its name says")
    else:
        return None
    found = _Found(form)
    try:
        read(rest, size, found)
    except DamagedError as error:
        found.problem = str(error)
    if found.extra.total() > found.modules.total():  # the section holds a stub, as in cuFFT
        found.modules, found.extra = found.modules + found.extra, Counter()
    modules, extra = tuple(found.modules.items()), tuple(found.extra.items())
    return Binary(found.format, size, modules, extra, found.soname, found.needs, found.problem)


def _is_spoiled_library(name: str, head: bytes, size: int) -> bool:
    """A .so may be a linker script, which is text, or an empty mount point."""
    is_library = re.search(r"\.so(\.\d+)*$", name)
    return bool(is_library and size and (b"\0" in head or head.startswith(b"version https://")))


class _Found:
    def __init__(self, form: str) -> None:
        self.format = form
        self.modules: Counter[Module] = Counter()
        self.extra: Counter[Module] = Counter()
        self.soname: str | None = None
        self.needs: tuple[str, ...] | None = ()
        self.problem: str | None = None

    def add(self, entries: Module, extra: bool = False) -> None:
        if any(entry.kind == "unknown" for entry in entries):
            self.problem = "it has an entry of a kind that imagesmith does not know"
        if entries:
            (self.extra if extra else self.modules)[tuple(sorted(entries))] += 1
        if len(self.modules) + len(self.extra) > MAX_KINDS_OF_MODULE:
            raise DamagedError(f"it has more than {MAX_KINDS_OF_MODULE:,} kinds of fatbin")

    def add_fatbin(self, found: Fatbin, extra: bool = False) -> None:
        self.add(found.entries, extra)
        # The magic number alone, with no entry after it, is a constant in somebody's code.
        if found.damaged and found.entries:
            self.problem = f"the fatbin at byte {found.start} is damaged"


def _read_bare(source: Slice, size: int, found: _Found) -> None:
    for each in find_fatbins(Window(source, size)):
        found.add_fatbin(each)


def _read_fatbin(source: Slice, size: int, found: _Found) -> None:
    fatbins = list(find_fatbins(Window(source, size)))
    for each in fatbins:
        found.add_fatbin(each)
    if not fatbins or not _covers(fatbins, 0, size):
        raise DamagedError("it is cut short or damaged")


def _read_elf(source: Slice, size: int, found: _Found) -> None:
    window = Window(source, size)
    file = elf.Elf(window)
    fatbins = [] if file.is_cubin else list(find_fatbins(window))
    window.finish()
    if file.is_cubin:
        found.format = "cubin" if found.format == "elf" else found.format
        found.add((file.cubin_entry(),))
    else:
        found.soname, found.needs = file.links()
    try:
        sections = [s for s in file.sections() if s.name in (_LINKED, _RELOCATABLE)][:16]
    except DamagedError as error:
        sections, found.problem = [], str(error)
    # A linked file keeps its relocatable code too, but never runs it.
    is_linked = any(section.name == _LINKED for section in sections)
    for each in fatbins:
        home = next((s.name for s in sections if s.start <= each.start < s.end), None)
        if not (home == _RELOCATABLE and is_linked):
            found.add_fatbin(each, extra=home is None)
    for section in sections:
        if not _covers(fatbins, section.start, section.end):
            found.problem = f"a part of its section {section.name.decode()} cannot be read"


def _covers(fatbins: list[Fatbin], start: int, end: int) -> bool:
    """Whether whole fatbins fill the range, but for padding too short to hold another."""
    first = start
    for each in fatbins:
        if start <= each.start < end:
            is_aligned = (each.start - first) % 256 == 0  # as in JAX's wheels for arm64
            if each.damaged or each.start - start > (255 if is_aligned else 64):
                return False
            start = each.end
    return end - start <= 64


def _read_archive(source: Slice, size: int, found: _Found) -> None:
    if source.read(8) == _THIN_ARCHIVE:
        raise DamagedError("it is a thin archive, whose members lie elsewhere")
    while source.left > 1:
        header = source.read(60)
        if header[58:] != b"`\n" or not header[48:58].strip().isdigit():
            raise DamagedError("the header of a member is damaged")
        length = int(header[48:58])
        if length > source.left:
            raise DamagedError("it is cut short")
        head = source.read(min(length, 6))
        member = Slice(source, length, head)
        (_read_elf if head == elf.MAGIC + b"\2\1" else _read_bare)(member, length, found)
        member.skip(member.left)
        source.skip(length % 2)


def _read_ptx(source: Slice, size: int, found: _Found) -> None:
    pattern = rb"^\s*\.version\s+(\d{1,2}\.\d).{0,400}?\.target\s+sm_(\d{2,3}[af]?)"
    if not (match := re.search(pattern, source.read(1 << 14), re.MULTILINE | re.DOTALL)):
        raise DamagedError("it has no .version and .target")
    found.add((Entry("ptx", match[2].decode(), match[1].decode()),))
