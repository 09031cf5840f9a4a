"""What one file holds: its GPU code, and the libraries that it needs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from posixpath import basename
from typing import Any, NamedTuple

from imagesmith.compat.tables import scan_rows
from imagesmith.model.arch import split_target
from imagesmith.model.versions import numbers
from imagesmith.scan import elf, fatbin, symbols
from imagesmith.scan.fatbin import UNREAD, Entry, Fatbin, find_fatbins
from imagesmith.scan.kernels import Kernels
from imagesmith.scan.names import framework_of, is_nvidia, is_shared_library, library_name
from imagesmith.scan.window import DamagedError, Slice, Source, Window, find_in

HEAD = 64
MAX_KINDS_OF_MODULE = 10_000


class Module(NamedTuple):
    """One fatbin: the same kernels, built for one target or for several."""

    entries: tuple[Entry, ...]
    kernels: tuple[str, ...] | None = None  # the first few; None if they were not read
    names_an_arch: bool = False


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
    is_object: bool = False  # it has yet to be linked
    machine: str | None = None  # such as amd64
    cuda: str | None = None  # the newest toolkit that its code names
    mentions: tuple[str, ...] = ()  # CUDA libraries among its strings, which it may open
    imports: tuple[str, ...] = ()  # the symbols that it takes from a framework
    exports: str | None = ""  # of a file that is or links to a framework; None if unreadable

    @cached_property
    def code(self) -> Modules:
        """Leaves out fatbins with no kernel, such as the stub that linking adds."""
        return tuple(pair for pair in self.modules + self.extra if pair[0].kernels != ())


def count_targets(modules: Modules, kind: str) -> dict[str, int]:
    found: Counter[str] = Counter()
    for module, number in modules:
        for entry in module.entries:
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
    found = _Found(form, name)
    try:
        read(rest, size, found)
    except DamagedError as error:
        found.problem = str(error)
    if found.extra.total() > found.modules.total():  # the section holds a stub, as in cuFFT
        found.modules, found.extra = found.modules + found.extra, Counter()
    modules, extra = tuple(found.modules.items()), tuple(found.extra.items())
    binary = Binary(found.format, size, modules, extra, found.soname, found.needs, found.problem)
    return replace(binary, cuda=found.cuda, **found.of_elf)


def _is_spoiled_library(name: str, head: bytes, size: int) -> bool:
    """A .so may be a linker script, which is text, or an empty mount point."""
    is_spoiled = b"\0" in head or head.startswith(b"version https://")
    return bool(size and is_spoiled and is_shared_library(name))


class _Found:
    def __init__(self, form: str, path: str) -> None:
        self.format, self.path = form, path
        # NVIDIA's libraries have thousands of fatbins, and are not judged by their kernels.
        self.is_nvidia = is_nvidia(library_name(basename(path)))
        self.cuda: str | None = None
        self.of_elf: dict[str, Any] = {}  # more fields of the Binary
        self.modules: Counter[Module] = Counter()
        self.extra: Counter[Module] = Counter()
        self.soname: str | None = None
        self.needs: tuple[str, ...] | None = ()
        self.problem: str | None = None

    def add(self, entries: Sequence[Entry], extra: bool = False, kernels: Kernels = UNREAD) -> None:
        if any(entry.kind == "unknown" for entry in entries):
            self.problem = "it has an entry of a kind that imagesmith does not know"
        if entries:
            module = Module(tuple(sorted(entries)), kernels.names, kernels.name_an_arch)
            (self.extra if extra else self.modules)[module] += 1
        self.cuda = max(filter(None, (self.cuda, kernels.cuda)), key=numbers, default=None)
        if len(self.modules) + len(self.extra) > MAX_KINDS_OF_MODULE:
            raise DamagedError(f"it has more than {MAX_KINDS_OF_MODULE:,} kinds of fatbin")

    def add_fatbin(self, found: Fatbin, extra: bool = False) -> None:
        self.add(found.entries, extra, found.kernels)
        # The magic number alone, with no entry after it, is a constant in somebody's code.
        if found.damaged and found.entries:
            self.problem = f"the fatbin at byte {found.start} is damaged"


def _read_bare(source: Slice, size: int, found: _Found) -> None:
    for each in find_fatbins(Window(source, size)):
        found.add_fatbin(each)


def _read_fatbin(source: Slice, size: int, found: _Found) -> None:
    fatbins = list(find_fatbins(Window(source, size), with_kernels=True))
    for each in fatbins:
        found.add_fatbin(each)
    if not fatbins or not _covers(fatbins, 0, size):
        raise DamagedError("it is cut short or damaged")


def _read_elf(source: Slice, size: int, found: _Found) -> None:
    window = Window(source, size)
    is_own_file = found.format == "elf"  # and no member of an archive
    mentions = _Mentions()
    is_known = framework_of(found.path) or symbols.framework_behind([basename(found.path)])
    if is_own_file and not (found.is_nvidia or is_known):
        window.on_read = mentions.look
    file = elf.Elf(window)
    fatbins = (
        [] if file.is_cubin else list(find_fatbins(window, is_own_file and not found.is_nvidia))
    )
    window.on_read = None
    window.finish()
    if file.is_cubin:
        found.format = "cubin" if found.format == "elf" else found.format
        found.add((file.cubin_entry(),))
    else:
        found.soname, found.needs = file.links()
    try:
        sections = file.sections()
    except DamagedError as error:
        sections, found.problem = [], str(error)
    if is_own_file and not file.is_cubin:
        found.of_elf = {"machine": file.machine, "is_object": file.is_object}
        found.of_elf["mentions"] = tuple(sorted(mentions.names))
        found.of_elf |= _symbols(file, sections, found)
    sections = [section for section in sections if section.name in (_LINKED, _RELOCATABLE)][:16]
    # A linked file keeps its relocatable code too, but never runs it.
    is_linked = any(section.name == _LINKED for section in sections)
    for each in fatbins:
        home = next((s.name for s in sections if s.start <= each.start < s.end), None)
        if not (home == _RELOCATABLE and is_linked):
            found.add_fatbin(each, extra=home is None)
    for section in sections:
        if not _covers(fatbins, section.start, section.end):
            found.problem = f"a part of its section {section.name.decode()} cannot be read"


class _Mentions:
    """Gathers the names of CUDA libraries from the chunks of a file."""

    _NAME = re.compile(rb"libcu[a-zA-Z]{2,12}\.so\.\d{1,2}(?=[\0.])")

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._tail = b""

    def look(self, chunk: bytes) -> None:
        for data in (self._tail + chunk[:32], chunk):
            if len(self.names) < 100 and (at := find_in(data, b"libcu")) is not None:
                self.names.update(name.decode() for name in self._NAME.findall(data, at)[:100])
        self._tail = chunk[-32:]


def _symbols(file: elf.Elf, sections: Sequence[elf.Section], found: _Found) -> dict[str, Any]:
    framework = symbols.framework_behind([basename(found.path), *(found.needs or ())])
    if framework is None or "symbols" not in scan_rows()[framework]:
        return {}
    if (read := file.symbols(sections)) is None:
        return {"exports": None}
    is_frameworks = framework_of(found.path) == framework
    imports = () if is_frameworks else symbols.of_framework(framework, read[1])
    return {"exports": symbols.packed(read[0]), "imports": imports}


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
