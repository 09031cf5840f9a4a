"""What a scan keeps of each file in a folder, an archive or a layer."""

import json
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
CONDA_RECORD = re.compile(r"(^|/)conda-meta/[^/]+-[^/-]+-[^/-]+\.json$")
_HEADERS = ("Name:", "Version:", "Requires-Dist:")
_MAX_TEXT = 32 << 20
_NEVER_CODE = (".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".json", ".txt", ".md", ".html", ".gz")

Report = Callable[[str, int], None]  # is called with the path and size of each file to be read


@dataclass(frozen=True, eq=False, slots=True)
class Node:
    """One file, folder or link, with the little that a scan needs of its contents."""

    kind: str  # file, empty, folder, symlink or hardlink
    link: str = ""
    binary: Binary | None = None
    lines: tuple[str, ...] = ()  # the lines that matter of a package's metadata, or of ld.so.conf
    size: int = 0  # of a top `__init__.py`; it tells the owner, if two packages list that file


PLAIN = Node("file")  # a file whose contents do not matter
FOLDER = Node("folder")


@dataclass
class Listing:
    """The files of one layer, archive or folder.

    Most files matter only because they replace what a lower layer had, so just the name is kept.
    """

    entries: dict[str, Node] = field(default_factory=dict)  # links, whiteouts and what was read
    plain: dict[str, list[str]] = field(default_factory=dict)  # the other files, by folder
    folders: list[str] = field(default_factory=list)
    escaping: list[str] = field(default_factory=list)  # paths that lead outside; they are not read
    count: int = 0
    size: int = 0  # of all its files, in bytes

    def add(self, path: str, node: Node) -> None:
        """Records a file, folder or link. Raises DamagedError if the listing grows too long."""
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
        """Returns the clean relative path for a name in an archive.

        A name with `..` in it could lead outside. It is recorded in `escaping`, and gives None.
        """
        if len(name) > MAX_PATH or name.count("/") > MAX_DEPTH:
            raise DamagedError("it has a path too long for any file system")
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if ".." not in parts:
            return "/".join(parts)
        if len(self.escaping) < 100:
            self.escaping.append(name)
        return None


def is_worth_opening(path: str) -> bool:
    """Returns True if a file may hold GPU code or needed metadata, as far as its name shows."""
    if path.endswith(".json"):
        return bool(CONDA_RECORD.search(path))
    return not path.endswith(_NEVER_CODE) or path.endswith(VERSION_FILE) or _is_top_module(path)


def _is_top_module(path: str) -> bool:
    """Returns True if a path is the `__init__.py` of a top-level Python package."""
    return path.endswith("/__init__.py") and bool(re.search(r"(^|-packages/)[^/]+/[^/]+$", path))


def read_node(source: Source, size: int, path: str) -> Node:
    """Reads one file, and returns what a scan needs of it: its GPU code, or a few of its lines."""
    if path.endswith(".dist-info/RECORD"):
        return Node("file", lines=_record_lines(source, size))
    if path.endswith((".dist-info/METADATA", ".egg-info/PKG-INFO", ".egg-info")):
        headers = takewhile(bool, _lines(source, min(size, 1 << 18)))  # up to the first empty line
        return Node("file", lines=tuple(line for line in headers if line.startswith(_HEADERS)))
    if CONDA_RECORD.search(path):
        return Node("file", lines=_conda_paths(source, size))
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


def _record_lines(source: Source, size: int) -> tuple[str, ...]:
    """Returns 'PATH,SIZE' for each file in a package's RECORD that is worth opening."""
    lines = []
    for line in _lines(source, size):
        columns = line.rsplit(",", 2)
        path = columns[0].strip('"')
        if is_worth_opening(path):
            lines.append(f"{path},{columns[-1]}")
    return tuple(lines)


def _conda_paths(source: Source, size: int) -> tuple[str, ...]:
    """Returns the paths in conda's record of a package that are worth opening."""
    try:
        paths = json.loads(source.read(min(size, _MAX_TEXT)))["files"]
        return tuple(filter(is_worth_opening, paths))
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return ()  # its files are then known by their folders


def unreadable(problem: str, size: int = 0) -> Node:
    """Returns the node for a file or folder that could not be read, with the reason."""
    return Node("file", binary=Binary("unknown", size, problem=problem))


def _lines(source: Source, size: int) -> list[str]:
    """Reads up to `size` bytes of a source, and returns them as lines of text."""
    return source.read(min(size, _MAX_TEXT)).decode(errors="replace").splitlines()
