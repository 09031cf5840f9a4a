"""Reads YAML with every scalar left as typed, so that 3.10 is not 3.1, and remembers the lines."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from imagesmith.errors import InputError
from imagesmith.text_files import read_text

Place = tuple[str | int, ...]

MAX_VALUES = 100_000  # after aliases are expanded
MAX_TEXT = 10_000_000  # likewise
MAX_DEPTH = 20

_SPACES = str.maketrans(dict.fromkeys("\u00a0\u2007\u202f", " ") | {"\u200b": ""})
_BEFORE_A_VALUE = re.compile(r"(?m)^(?:[^\S\n]|[\u200b-])*+(?:[\w.-]++:[^\S\n]*)?")
_QUOTED_OR_IDLE = re.compile(
    r"""((?<![^\s\[{,:])(?:"(?:[^"\\]|\\.)*+"?|'(?:[^']|'')*+'?))"""
    r"|(?<=[:,\[{-]) *+\t[ \t]*+|(?<![ \t]) *+\t[ \t]*+(?=[#:,\[\]{}\"']|$)"
)


class Null(str):
    """`null`, `~` or nothing, as typed."""


class _YamlError(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@dataclass
class Document:
    value: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    count: int = 0
    size: int = 0

    def line_of(self, place: Place) -> int:
        """The line of `place`, or of the nearest thing around it."""
        while place and place not in self.lines:
            place = place[:-1]
        return self.lines.get(place, 1)


def read_document(path: Path, remedy: str) -> Document:
    document = Document()
    try:
        if (root := _compose(_as_meant(read_text(path, "Name a YAML file.")))) is not None:
            document.value = _plain(root, (), document, 0)
    except _YamlError as error:
        raise InputError(f"{path}:{error.line}: {error}.", remedy) from None
    return document


def _as_meant(text: str) -> str:
    """Undoes what a paste from a web page or a chat brings along. Every line keeps its number."""
    text = re.sub(r"(?m)^```\w* *$", "", text)
    if text.lstrip().startswith("{"):  # JSON, where no indent has a meaning
        text = re.sub(r'(?m)(^|":)\t+', r"\1 ", text)
    text = "\n".join(_without_idle_tabs(line) for line in text.split("\n"))
    return _BEFORE_A_VALUE.sub(lambda found: found[0].translate(_SPACES), text)


def _without_idle_tabs(line: str) -> str:
    """YAML allows a tab wherever it does not indent, and PyYAML does not."""
    if "\t" not in line:
        return line
    rest = line.lstrip("\t ")
    indent = line[: len(line) - len(rest)] if rest and not rest.startswith("#") else ""
    return indent + _QUOTED_OR_IDLE.sub(lambda found: found[1] or " ", rest)


class _Loader(yaml.SafeLoader):
    """Counts as it reads, so that a huge file is refused before it is held."""

    depth = count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth, self.count = self.depth + 1, self.count + 1
        _require_limits(self.line + 1, self.depth - 1, self.count // 2)  # keys are nodes too
        try:
            return super().compose_node(parent, index)
        finally:
            self.depth -= 1

    def scan_flow_scalar(self, style: Any) -> Any:
        try:
            return super().scan_flow_scalar(style)
        except (ValueError, OverflowError):
            raise _YamlError(self.line + 1, "an escape names no character") from None

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        _require_limits(self.line + 1, self.flow_level, 0)
        super().fetch_flow_collection_start(TokenClass)


def _compose(text: str) -> yaml.Node | None:
    try:
        roots = (root for root in yaml.compose_all(text, _Loader) if root.value != "")
        first, second = next(roots, None), next(roots, None)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "'\\t'" in (error.problem or ""):
            indents = re.match(" *\t", text.split("\n")[line - 1])
            problem = "indent with spaces, not tabs" if indents else "quote a value that has a tab"
            raise _YamlError(line, problem) from None
        opened = error.context_mark.line + 1 if error.context_mark else line
        context = f", {error.context} from line {opened}" if opened != line else ""
        raise _YamlError(line, f"{error.problem}{context}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _YamlError(line, f"it has the control character U+{error.character:04X}") from None
    if second:
        raise _YamlError(second.start_mark.line + 1, "a second document starts; give each a file")
    return first


def _require_limits(line: int, depth: int, count: int) -> None:
    if depth > MAX_DEPTH:
        raise _YamlError(line, f"it is nested more than {MAX_DEPTH} deep")
    if count > MAX_VALUES:
        raise _YamlError(line, f"it expands to more than {MAX_VALUES:,} values")


def _plain(node: yaml.Node, place: Place, document: Document, depth: int) -> Any:
    line = node.start_mark.line + 1
    document.lines.setdefault(place, line)
    document.count += 1
    _require_limits(line, depth, document.count)
    if isinstance(node, yaml.ScalarNode):
        document.size += len(node.value)
        if document.size > MAX_TEXT:
            raise _YamlError(line, f"it expands to more than {MAX_TEXT:,} characters")
        return Null(node.value) if node.tag == "tag:yaml.org,2002:null" else _unquoted(node)
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*place, i), document, depth + 1) for i, item in enumerate(node.value)]
    own: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise _YamlError(line, "a key must be a plain word")
        if key.tag == "tag:yaml.org,2002:merge":
            for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(source, yaml.MappingNode):
                    raise _YamlError(line, "'<<' can merge only mappings")
                merged = _plain(source, place, document, depth + 1) | merged
        elif key.value in own:
            raise _YamlError(line, f"the key '{key.value}' is given twice")
        else:
            document.lines[(*place, key.value)] = line
            own[key.value] = _plain(value, (*place, key.value), document, depth + 1)
    return merged | own


def _unquoted(node: yaml.ScalarNode) -> str:
    """A word processor turns quotes into ones that YAML takes for letters."""
    is_quoted = not node.style and re.fullmatch("[\u2018\u201c].*[\u2019\u201d]", node.value)
    value: str = node.value[1:-1] if is_quoted else node.value
    try:  # JSON escapes some characters as two halves
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise _YamlError(node.start_mark.line + 1, "an escape is half a character") from None
