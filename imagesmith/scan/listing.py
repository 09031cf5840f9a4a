"""What a scan keeps of each file in a folder, an archive or a layer."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import takewhile

from imagesmith.scan.binary import Binary, read_binary
from imagesmith.scan.names import is_shared_library
from imagesmith.scan.window import DamagedError, Source

WHITEOUT, OPAQUE = ".wh.", ".wh..wh..opq"
MAX_FILES = 2_000_000
MAX_PATH, MAX_DEPTH = 4096, 200
VERSION_FILE = "torch/version.py"  # other packages choose their binaries by the CUDA in it
INTERPRETER = re.compile(r"(^|/)(bin/python3|bin/python3\.\d+m?|platform-python)$")
_HEADERS = ("Name:", "Version:", "Requires-Dist:")
_MAX_TEXT = 32 << 20
_NEVER_CODE = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".json", ".txt", ".md", ".html", ".gz")

Report = Callable[[str, int], None]  # the file just reached, and its size


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    kind: str  # file, empty, folder, symlink or hardlink
    link: str = ""
    binary: Binary | None = None
    lines: tuple[str, ...] = ()  # those that matter of a package's metadata, or of ld.so.conf
    size: int = 0  # of a top `__init__.py`, which tells whose it is where two packages have one


PLAIN, FOLDER = Node("file"), Node("folder")


@dataclass
class Listing:
    """Most files matter only in that they replace what a lower layer had, so just names stay."""

    entries: dict[str, Node] = field(default_factory=dict)  # links, whiteouts and what was read
    plain: dict[str, list[str]] = field(default_factory=dict)  # the other files, by folder
    folders: list[str] = field(default_factory=list)
    escaping: list[str] = field(default_factory=list)  # paths that lead outside; they are not read
    count: int = 0
    size: int = 0  # of all its files, in bytes

    def add(self, path: str, node: Node) -> None:
        self.count += 1
        if self.count > MAX_FILES:
            raise DamagedError(f"it has more than {MAX_FILES:,} files")
        parent, _, name = path.rpartition("/")
        if not name:
            return
        if node is FOLDER and not name.startswith(WHITEOUT):
            self.folders.append(path)
        elif node is PLAIN and not name.startswith(WHITEOUT):
            self.plain.setdefault(parent, []).append(name)
        else:
            self.entries[path] = node
            return
        self.entries.pop(path, None)

    def admit(self, name: str) -> str | None:
        """The path that `name` stands for, unless it climbs out."""
        if len(name) > MAX_PATH or name.count("/") > MAX_DEPTH:
            raise DamagedError("it has a path too long for any file system")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." not in parts:
            return "/".join(parts)
        if len(self.escaping) < 100:
            self.escaping.append(name)
        return None


def is_worth_opening(path: str) -> bool:
    return not path.endswith(_NEVER_CODE) or path.endswith(VERSION_FILE) or _is_top_module(path)


def _is_top_module(path: str) -> bool:
    return path.endswith("/__init__.py") and bool(re.search(r"(^|-packages/)[^/]+/[^/]+$", path))


def read_node(source: Source, size: int, path: str) -> Node:
    if path.endswith(".dist-info/RECORD"):
        rows = (line.rsplit(",", 2) for line in _lines(source, size))
        owned = ((row[0].strip('"'), row[-1]) for row in rows)
        kept = (f"{name},{size}" for name, size in owned if is_worth_opening(name))
        return Node("file", lines=tuple(kept))
    if path.endswith((".dist-info/METADATA", ".egg-info/PKG-INFO", ".egg-info")):
        head = takewhile(bool, _lines(source, min(size, 1 << 18)))
        return Node("file", lines=tuple(line for line in head if line.startswith(_HEADERS)))
    if path.endswith(VERSION_FILE):
        lines = _lines(source, min(size, 1 << 12))
        return Node("file", lines=tuple(line for line in lines if line.startswith("cuda")))
    if INTERPRETER.search(path):
        return Node("file")
    if path.endswith(".py"):
        return Node("file", size=size)
    if not size and is_shared_library(path):
        return Node("empty")
    if re.fullmatch(r"etc/ld\.so\.conf(\.d/[^/]+\.conf)?", path):
        return Node("file", lines=tuple(_lines(source, min(size, 1 << 16))))
    binary = read_binary(source, size, path)
    return Node("file", binary=binary) if binary else PLAIN


def unreadable(problem: str, size: int = 0) -> Node:
    return Node("file", binary=Binary("unknown", size, problem=problem))


def _lines(source: Source, size: int) -> list[str]:
    return source.read(min(size, _MAX_TEXT)).decode(errors="replace").splitlines()
