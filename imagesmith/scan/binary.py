"""What one file holds: its GPU code, and the libraries that it needs."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from posixpath import basename
from typing import NamedTuple

from imagesmith.compat.capabilities import OPTIONAL_PART
from imagesmith.compat.tables import scan_rows
from imagesmith.model.arch import split_target
from imagesmith.model.versions import numbers
from imagesmith.scan import elf, fatbin, symbols
from imagesmith.scan.fatbin import UNREAD, Entry, Fatbin, find_fatbins
from imagesmith.scan.kernels import Kernels
from imagesmith.scan.names import framework_of, is_nvidia, is_shared_library, library_name
from imagesmith.scan.window import DamagedError, Slice, Source, Window, find_in

HEAD = 64  # the bytes that tell a file's format
MAX_KINDS_OF_MODULE = 10_000

_ARCHIVE, _THIN_ARCHIVE = b"!<arch>\n", b"!<thin>\n"
_LINKED_SECTION, _RELOCATABLE_SECTION = b".nv_fatbin", b"__nv_relfatbin"
# CUDA 9 and later is 64-bit and little-endian. These bytes mark an ELF file that is not.
_OTHER_ELF_LAYOUTS = (b"\1\1", b"\1\2", b"\2\2")


class Module(NamedTuple):
    """One fatbin: the same kernels, built for one target or for several."""

    entries: tuple[Entry, ...]
    kernels: tuple[str, ...] | None = None  # the first few; None if they were not read
    names_an_arch: bool = False  # each kernel has an arch in its name, as `gemm_sm80` has


Modules = tuple[tuple[Module, int], ...]  # each kind of module, and how many there are of it


@dataclass(frozen=True)
class Binary:
    """What a scan keeps of a file that may hold GPU code."""

    format: str  # elf, static, cubin, fatbin, ptx or unknown
    size: int
    modules: Modules = ()
    extra: Modules = ()  # the modules that lie outside the section for fatbins
    soname: str | None = None
    needs: tuple[str, ...] | None = ()  # the libraries that it links to; None if unreadable
    problem: str | None = None  # why a part of it cannot be read
    is_object: bool = False  # it has yet to be linked
    machine: str | None = None  # such as amd64
    cuda: str | None = None  # the newest toolkit that its code names
    mentions: tuple[str, ...] = ()  # CUDA libraries among its strings, which it may open
    imports: tuple[str, ...] = ()  # the symbols that it takes from a framework
    # The packed symbols of a file that is a framework's or links to one; None if unreadable.
    exports: str | None = ""
    cuda_imports: tuple[str, ...] = ()  # the functions that it takes from NVIDIA's libraries
    cuda_exports: str = ""  # the packed functions of that form that it defines
    interface: str = ""  # a packed sample of what a file for the GPU exports
    driver_branches: tuple[int, ...] = ()  # of the host, over which a compatibility libcuda runs
    driver_parts: tuple[str, ...] = ()  # the driver's optional libraries among its strings

    @cached_property
    def code(self) -> Modules:
        """Returns the modules, except those with no kernel, such as the stub that linking adds."""
        every_module = self.modules + self.extra
        return tuple((module, count) for module, count in every_module if module.kernels != ())

    @cached_property
    def entries(self) -> frozenset[Entry]:
        """Returns the different entries in all the modules of `code`."""
        entries: set[Entry] = set()
        for module, _ in self.code:
            entries.update(module.entries)
        return frozenset(entries)


def count_targets(modules: Modules, kind: str) -> dict[str, int]:
    """Counts the entries of one kind, such as 'sass', for each target. The oldest arch is first."""
    counts: Counter[str] = Counter()
    for module, count in modules:
        for entry in module.entries:
            if entry.kind == kind:
                counts[entry.target] += count
    return {target: counts[target] for target in sorted(counts, key=split_target)}


def read_binary(source: Source, size: int, name: str = "") -> Binary | None:
    """Reads a file's GPU code and links. Returns None for a kind of file that holds no GPU code.

    A part of the source may be left unread.
    """
    head = source.read(min(size, HEAD))
    if head.startswith(elf.MAGIC) and head[4:6] in _OTHER_ELF_LAYOUTS:
        file_format, read = "elf", _search_for_fatbins
    elif head.startswith(elf.MAGIC):
        file_format, read = "elf", _read_elf
    elif head.startswith((_ARCHIVE, _THIN_ARCHIVE)):
        file_format, read = "static", _read_archive
    elif head.startswith(fatbin.MAGIC[:4]):
        file_format, read = "fatbin", _read_fatbin
    elif name.endswith(".ptx"):
        file_format, read = "ptx", _read_ptx
    elif name.endswith((".cubin", ".fatbin")) or _is_spoiled_library(name, head, size):
        return Binary("unknown", size, problem="it is not in the format that its name says")
    else:
        return None
    draft = _Draft(file_format, name)
    try:
        read(Slice(source, size, head), size, draft)
    except DamagedError as error:
        draft.problem = str(error)
    return draft.to_binary(size)


def _is_spoiled_library(name: str, head: bytes, size: int) -> bool:
    """Returns True if a .so file that is not ELF holds other binary data, or a Git LFS pointer.

    A healthy .so file may also be a linker script, which is text, or an empty mount point.
    """
    is_spoiled = b"\0" in head or head.startswith(b"version https://")
    return bool(size and is_spoiled and is_shared_library(name))


@dataclass
class _Draft:
    """The fields of a Binary, which the readers fill in as they pass over the file."""

    format: str
    path: str
    modules: Counter[Module] = field(default_factory=Counter)
    extra: Counter[Module] = field(default_factory=Counter)
    soname: str | None = None
    needs: tuple[str, ...] | None = ()
    problem: str | None = None
    is_object: bool = False
    machine: str | None = None
    cuda: str | None = None
    mentions: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    exports: str | None = ""
    cuda_imports: tuple[str, ...] = ()
    cuda_exports: str = ""
    interface: str = ""
    driver_branches: tuple[int, ...] = ()
    driver_parts: tuple[str, ...] = ()

    def add_module(
        self, entries: Sequence[Entry], is_extra: bool = False, kernels: Kernels = UNREAD
    ) -> None:
        """Counts one module with these entries, and notes the toolkit that built the module."""
        if any(entry.kind == "unknown" for entry in entries):
            self.problem = "it has an entry of a kind that imagesmith does not know"
        if entries:
            module = Module(tuple(sorted(entries)), kernels.names, kernels.name_an_arch)
            counter = self.extra if is_extra else self.modules
            counter[module] += 1
        if kernels.cuda and (not self.cuda or numbers(kernels.cuda) > numbers(self.cuda)):
            self.cuda = kernels.cuda
        if len(self.modules) + len(self.extra) > MAX_KINDS_OF_MODULE:
            raise DamagedError(f"it has more than {MAX_KINDS_OF_MODULE:,} kinds of fatbin")

    def add_fatbin(self, new: Fatbin, is_extra: bool = False) -> None:
        """Counts a fatbin as one module, and notes a problem if the fatbin is damaged."""
        self.add_module(new.entries, is_extra, new.kernels)
        # The magic number alone, with no entry after it, is a constant in somebody's code.
        if new.damaged and new.entries:
            self.problem = f"the fatbin at byte {new.start} is damaged"

    def to_binary(self, size: int) -> Binary:
        """Returns the finished Binary for a file of `size` bytes."""
        modules, extra = self.modules, self.extra
        if extra.total() > modules.total():  # the section holds only a stub, as in cuFFT
            modules, extra = modules + extra, Counter()
        return Binary(
            format=self.format,
            size=size,
            modules=tuple(modules.items()),
            extra=tuple(extra.items()),
            soname=self.soname,
            needs=self.needs,
            problem=self.problem,
            is_object=self.is_object,
            machine=self.machine,
            cuda=self.cuda,
            mentions=self.mentions,
            imports=self.imports,
            exports=self.exports,
            cuda_imports=self.cuda_imports,
            cuda_exports=self.cuda_exports,
            interface=self.interface,
            driver_branches=self.driver_branches,
            driver_parts=self.driver_parts,
        )


def _search_for_fatbins(source: Slice, size: int, draft: _Draft) -> None:
    """Adds every fatbin in a file to the draft, for a file whose structure is not read."""
    for new in find_fatbins(Window(source, size)):
        draft.add_fatbin(new)


def _read_fatbin(source: Slice, size: int, draft: _Draft) -> None:
    """Adds a file that consists of fatbins to the draft. Raises DamagedError if it has gaps."""
    fatbins = list(find_fatbins(Window(source, size), with_kernels=True))
    for new in fatbins:
        draft.add_fatbin(new)
    if not fatbins or not _fatbins_fill(fatbins, 0, size):
        raise DamagedError("it is cut short or damaged")


def _read_elf(source: Slice, size: int, draft: _Draft) -> None:
    """Adds an ELF file's GPU code, links and symbols to the draft. The file may be a cubin.

    For a member of a static archive, the kernels' names and the symbols are not read.
    """
    window = Window(source, size)
    is_member = draft.format == "static"
    # NVIDIA's libraries have thousands of fatbins, and are not judged by their kernels.
    reads_kernels = not is_member and not is_nvidia(library_name(basename(draft.path)))
    mentions = _Mentions()
    if reads_kernels and not _is_frameworks_library(draft.path):
        window.on_read = mentions.search_chunk
    file = elf.Elf(window)
    fatbins = []
    if not file.is_cubin:
        fatbins = list(find_fatbins(window, reads_kernels))
    window.on_read = None
    window.finish()

    if not file.is_cubin:
        draft.soname, draft.needs = file.links()
    try:
        sections = file.sections()
    except DamagedError as error:
        sections = []
        draft.problem = str(error)
    if file.is_cubin:
        if not is_member:
            draft.format = "cubin"
        draft.add_module((file.cubin_entry(),), kernels=_kernels_of_cubin(sections))
    elif not is_member:
        draft.machine = file.machine
        draft.is_object = file.is_object
        draft.mentions = tuple(sorted(mentions.names))
        draft.driver_parts = tuple(sorted(mentions.driver_parts))
        draft.driver_branches = file.driver_branches(sections)
        _add_symbols(file, sections, bool(fatbins), draft)
    _add_fatbins_by_section(fatbins, sections, draft)


def _kernels_of_cubin(sections: Sequence[elf.Section]) -> Kernels:
    """Tells a cubin with no kernel from any other. Each kernel has a section of its own."""
    names = [section.name for section in sections]
    if any(names) and not any(name.startswith(b".text.") for name in names):
        return Kernels(())
    return UNREAD


def _is_frameworks_library(path: str) -> bool:
    """Returns True if a file belongs to a framework, by its folder or by its name."""
    return bool(framework_of(path) or symbols.framework_behind([basename(path)]))


def _add_fatbins_by_section(
    fatbins: Sequence[Fatbin], all_sections: Sequence[elf.Section], draft: _Draft
) -> None:
    """Adds an ELF file's fatbins to the draft, as `extra` if they lie in no section for fatbins."""
    names = (_LINKED_SECTION, _RELOCATABLE_SECTION)
    sections = [section for section in all_sections if section.name in names][:16]
    is_linked = any(section.name == _LINKED_SECTION for section in sections)
    for new in fatbins:
        section_name = _name_of_section_at(new.start, sections)
        if section_name == _RELOCATABLE_SECTION and is_linked:
            continue  # a linked file keeps its relocatable code too, but never runs that code
        draft.add_fatbin(new, is_extra=section_name is None)
    for section in sections:
        if not _fatbins_fill(fatbins, section.start, section.end):
            draft.problem = f"a part of its section {section.name.decode()} cannot be read"


def _name_of_section_at(offset: int, sections: Sequence[elf.Section]) -> bytes | None:
    """Returns the name of the section that holds a file offset, or None if no section does."""
    for section in sections:
        if section.start <= offset < section.end:
            return section.name
    return None


class _Mentions:
    """Gathers the names of CUDA's and the driver's libraries from the chunks of a file."""

    _NAME = re.compile(rb"libcu[a-zA-Z]{2,12}\.so\.\d{1,2}(?=[\0.])")
    _DRIVER_PART = re.compile(OPTIONAL_PART.encode())

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.driver_parts: set[str] = set()
        self._tail = b""

    def search_chunk(self, chunk: bytes) -> None:
        """Adds the library names in the file's next chunk, and any name that spans two chunks."""
        for data in (self._tail + chunk[:32], chunk):
            start = find_in(data, b"libnv")
            if start is not None:
                self.driver_parts.update(map(bytes.decode, self._DRIVER_PART.findall(data, start)))
            if len(self.names) >= 100:
                break
            start = find_in(data, b"libcu")
            if start is not None:
                self.names.update(name.decode() for name in self._NAME.findall(data, start)[:100])
        self._tail = chunk[-32:]


def _add_symbols(
    file: elf.Elf, sections: Sequence[elf.Section], has_fatbins: bool, draft: _Draft
) -> None:
    """Adds what a file exports and imports to the draft, if the file has to do with the GPU."""
    name = basename(draft.path)
    framework = symbols.framework_behind([name, *(draft.needs or ())])
    if framework and "symbols" not in scan_rows()[framework]:
        framework = None
    cuda_libraries = list(filter(is_nvidia, map(library_name, draft.needs or ())))
    is_nvidias = is_nvidia(library_name(name))
    may_have_variants = not is_nvidias and not framework_of(draft.path)
    if not (framework or cuda_libraries or is_nvidias or (has_fatbins and may_have_variants)):
        return

    tables = file.symbols(sections)
    if tables is None:
        if framework:
            draft.exports = None
        return
    if framework:
        draft.exports = symbols.packed(tables.defined)
        if framework_of(draft.path) != framework:
            draft.imports = symbols.of_framework(framework, tables.undefined)
    if may_have_variants:
        draft.interface = symbols.interface_sample(tables.strong, tables.defined)
    draft.cuda_exports = symbols.packed(symbols.cuda_functions(tables.defined))
    cuda_imports = []
    for function in map(bytes.decode, symbols.cuda_functions(tables.undefined)):
        if any(symbols.is_function_of(function, library) for library in cuda_libraries):
            cuda_imports.append(function)
    draft.cuda_imports = tuple(cuda_imports)


def _fatbins_fill(fatbins: Sequence[Fatbin], start: int, end: int) -> bool:
    """Returns True if intact fatbins fill a range, but for padding too short to hold another."""
    filled_to = start
    for candidate in fatbins:
        if filled_to <= candidate.start < end:
            is_aligned = (candidate.start - start) % 256 == 0  # as in JAX's wheels for arm64
            most_padding = 255 if is_aligned else 64
            if candidate.damaged or candidate.start - filled_to > most_padding:
                return False
            filled_to = candidate.end
    return end - filled_to <= 64


def _read_archive(source: Slice, size: int, draft: _Draft) -> None:
    """Adds the GPU code of each member of a static library (a .a file) to the draft."""
    if source.read(8) == _THIN_ARCHIVE:
        raise DamagedError("it is a thin archive, whose members lie elsewhere")
    while source.left > 1:
        header = source.read(60)
        length_field, end_mark = header[48:58], header[58:]
        if end_mark != b"`\n" or not length_field.strip().isdigit():
            raise DamagedError("the header of a member is damaged")
        length = int(length_field)
        if length > source.left:
            raise DamagedError("it is cut short")
        head = source.read(min(length, 6))
        member = Slice(source, length, head)
        if head == elf.MAGIC + b"\2\1":  # 64-bit and little-endian
            _read_elf(member, length, draft)
        else:
            _search_for_fatbins(member, length, draft)
        member.skip(member.left)
        source.skip(length % 2)  # each member starts at an even offset


def _read_ptx(source: Slice, size: int, draft: _Draft) -> None:
    """Adds the target and the ISA version from the first lines of a PTX file to the draft."""
    pattern = rb"^\s*\.version\s+(\d{1,2}\.\d).{0,400}?\.target\s+sm_(\d{2,3}[af]?)"
    match = re.search(pattern, source.read(1 << 14), re.MULTILINE | re.DOTALL)
    if not match:
        raise DamagedError("it has no .version and .target")
    draft.add_module((Entry("ptx", match[2].decode(), match[1].decode()),))
