"""Reads YAML with every scalar left as typed, so that 3.10 is not 3.1, and remembers the lines."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from imagesmith._util.text_files import NOT_TEXT, read_text
from imagesmith.model.errors import InputError

Place = tuple[str | int, ...]  # the keys and list positions that lead to a value

MAX_VALUES = 100_000  # after aliases are expanded
MAX_TEXT = 10_000_000  # likewise
MAX_DEPTH = 20
# Format 1 allows what a paste brings along around the values: a code fence, and no-break spaces.
_FENCE = re.compile(r"^```\w* *$", re.MULTILINE)
_BEFORE_A_VALUE = re.compile(r"^(?:[^\S\n]|[\u200b-])*+(?:[\w.-]++:[^\S\n]*)?", re.MULTILINE)
_SPACES = str.maketrans("\u00a0\u2007\u202f", "   ", "\u200b")
_IN_CURLY_QUOTES = re.compile("[\u2018\u201c](.*)[\u2019\u201d]")


class Null(str):
    """A value that YAML reads as null. Its text is what was typed: `null`, `~` or nothing."""


def is_written_null(value: object) -> bool:
    """Returns True if `value` was typed as `null` or `~`, as programs write a missing value."""
    return isinstance(value, Null) and value != ""


class _YamlError(Exception):
    """A problem at one line of a YAML file."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


@dataclass
class Document:
    """A YAML file as dicts, lists and strings, with the line of each value."""

    value: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    free_text: str = ""  # the key under which curly quotes are part of a value
    count: int = 0  # of values, after aliases are expanded
    size: int = 0  # of all text, likewise

    def line_of(self, place: Place) -> int:
        """Returns the line of the value at `place`, or else of the nearest value that holds it."""
        while place and place not in self.lines:
            place = place[:-1]
        return self.lines.get(place, 1)


def read_document(path: Path, remedy: str, free_text: str) -> Document:
    """Reads a YAML file, or raises InputError with the line and `remedy`.

    Curly quotes around a value are removed, except under the key `free_text`.
    """
    document = Document(free_text=free_text)
    text = _FENCE.sub("", read_text(path, "Name a YAML file."))
    text = _BEFORE_A_VALUE.sub(lambda match: match[0].translate(_SPACES), text)
    try:
        root = _parse_nodes(text)
        if root is not None:
            document.value = _convert(root, (), document, 0)
    except _YamlError as error:
        raise InputError(f"{path}:{error.line}: {error}.", remedy) from None
    return document


class _Loader(yaml.SafeLoader):
    """PyYAML's parser with limits, so that a huge file is refused before it is in memory."""

    depth = count = 0

    def peek(self, index: int = 0) -> str:
        """Returns a character ahead, with a tab seen as a space. A value still keeps its tabs.

        YAML allows a tab wherever it does not indent, and PyYAML does not.
        """
        character: str = self.buffer[self.pointer + index]
        if character == "\t" and self.buffer[self.pointer - 1] != "\\":
            return " "
        return character

    def add_indent(self, column: int) -> Any:
        """Opens a block at `column`, and refuses a tab in its indentation."""
        line_start = self.pointer - self.column
        if "\t" in self.buffer[line_start : line_start + column]:
            raise _YamlError(self.line + 1, "indent with spaces, not tabs")
        return super().add_indent(column)

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Parses the next node, within the limits on depth and on the number of values."""
        self._refuse_custom_tag()
        self.depth += 1
        self.count += 1
        _require_limits(self.line + 1, self.depth - 1, self.count // 2)  # keys are nodes too
        try:
            return super().compose_node(parent, index)
        finally:
            self.depth -= 1

    def _refuse_custom_tag(self) -> None:
        """Raises an error if the next node has a tag such as !include, which other tools act on.

        YAML's own tags, such as !!str, are safe.
        """
        event = self.peek_event()  # type: ignore[no-untyped-call]
        tag = getattr(event, "tag", None)
        if tag and (not tag.startswith("tag:yaml.org,2002:") or tag.endswith(":binary")):
            problem = f"imagesmith does not know the YAML tag '{tag}'"
            remedy = "write the value out, and quote text that starts with '!'"
            raise _YamlError(event.start_mark.line + 1, f"{problem}; {remedy}")

    def scan_flow_scalar(self, style: Any) -> Any:
        """Scans a quoted value, and reports a bad escape with its line."""
        try:
            return super().scan_flow_scalar(style)
        except (ValueError, OverflowError):
            raise _YamlError(self.line + 1, "an escape names no character") from None

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        """Scans an opening bracket or brace, within the limit on depth."""
        _require_limits(self.line + 1, self.flow_level, 0)
        super().fetch_flow_collection_start(TokenClass)


def _parse_nodes(text: str) -> yaml.Node | None:
    """Returns the root node of the only document in `text`, or None if the text is empty."""
    try:
        roots = (root for root in yaml.compose_all(text, _Loader) if root.value != "")
        first, second = next(roots, None), next(roots, None)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise _YamlError(line, f"it has the control character U+{error.character:04X}") from None
    if second:
        raise _YamlError(second.start_mark.line + 1, "a second document starts; give each a file")
    return first


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> _YamlError:
    """Rewords PyYAML's error. It also names the line of an unclosed bracket or quote."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    problem = str(error.problem)
    if error.context_mark and error.context_mark.line + 1 != line:
        problem += f", {error.context} from line {error.context_mark.line + 1}"
    line_text = "".join(text.split("\n")[line - 1 : line])
    if re.search(r"\{\w+\}", line_text):
        problem += "; put a value with a {placeholder} in quotes"
    return _YamlError(line, problem)


def _require_limits(line: int, depth: int, count: int) -> None:
    """Raises an error if the nesting is too deep, or if there are too many values."""
    if depth > MAX_DEPTH:
        raise _YamlError(line, f"it is nested more than {MAX_DEPTH} deep")
    if count > MAX_VALUES:
        raise _YamlError(line, f"it expands to more than {MAX_VALUES:,} values")


def _convert(node: yaml.Node, place: Place, document: Document, depth: int) -> Any:
    """Turns a node into dicts, lists and strings, and notes each value's line in `document`."""
    line = node.start_mark.line + 1
    document.lines.setdefault(place, line)
    document.count += 1
    _require_limits(line, depth, document.count)
    if isinstance(node, yaml.ScalarNode):
        return _convert_scalar(node, place, document)
    if isinstance(node, yaml.SequenceNode):
        items = []
        for index, item in enumerate(node.value):
            items.append(_convert(item, (*place, index), document, depth + 1))
        return items
    return _convert_mapping(node, place, document, depth)


def _convert_scalar(node: yaml.ScalarNode, place: Place, document: Document) -> str:
    """Returns a single value as the text that was typed, less any curly quotes around it."""
    line = node.start_mark.line + 1
    document.size += len(node.value)
    if document.size > MAX_TEXT:
        raise _YamlError(line, f"it expands to more than {MAX_TEXT:,} characters")
    if node.tag == "tag:yaml.org,2002:null":
        return Null(node.value)
    quoted = _IN_CURLY_QUOTES.fullmatch(node.value)
    if quoted and not node.style and document.free_text not in place:
        return _checked_text(quoted[1], line)
    return _checked_text(node.value, line)


def _convert_mapping(
    node: yaml.Node, place: Place, document: Document, depth: int
) -> dict[str, Any]:
    """Returns a mapping as a dict. Its own keys override the keys that `<<` merges in."""
    own_values: dict[str, Any] = {}
    merged_values: dict[str, Any] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise _YamlError(line, "a key must be a plain word")
        if key.tag == "tag:yaml.org,2002:merge":
            sources = value.value if isinstance(value, yaml.SequenceNode) else [value]
            for source in sources:
                if not isinstance(source, yaml.MappingNode):
                    raise _YamlError(line, "'<<' can merge only mappings")
                merged_values = _convert(source, place, document, depth + 1) | merged_values
        elif key.value in own_values:
            raise _YamlError(line, f"the key '{key.value}' is given twice")
        else:
            value_place = (*place, key.value)
            document.lines[value_place] = line
            converted = _convert(value, value_place, document, depth + 1)
            own_values[_checked_text(key.value, line)] = converted
    return merged_values | own_values


def _checked_text(value: str, line: int) -> str:
    """Returns `value` with each pair of surrogates joined. Refuses bytes that were not text."""
    if NOT_TEXT in value:
        raise _YamlError(line, "this is not UTF-8 or UTF-16 text; save the file as UTF-8")
    try:  # JSON escapes some characters as two halves
        return value.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise _YamlError(line, "an escape is half a character") from None
