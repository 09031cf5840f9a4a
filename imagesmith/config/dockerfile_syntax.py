"""Splits a Dockerfile into instructions, and reads their flags and variables. Pure."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile

DECLARATION = re.compile(r"""(\w+)(=(?:"(?:[^"\\]|\\.)*"|'[^']*'|\S)*)?""")  # after ARG
# The stage, image or context in a flag: `--from=NAME`, or `--mount=type=bind,from=NAME`.
FROM_OPTION = re.compile(r"""(?i)(^--from=["']?|^--mount=(?:.*[,"'])?from=["']?)([^,"']+)""")
_ESCAPE = re.compile(r"\A(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*(\S)", re.IGNORECASE)
_HEREDOC = re.compile(r"""(?<![<\w])\d*<<-?(['"]?)([A-Za-z_]\w*)\1""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+?])([^{}$]*))?\})")


@dataclass(frozen=True)
class Instruction:
    """One instruction of a Dockerfile."""

    name: str  # in upper case
    arguments: str  # in one line
    lines: range  # counted from 0, without the body of a here-document

    @property
    def flags(self) -> list[str]:
        """Returns the words at the start that begin with `--`."""
        return list(takewhile(lambda word: word.startswith("--"), self.arguments.split()))

    @property
    def words(self) -> list[str]:
        """Returns the words that follow the flags."""
        return self.arguments.split()[len(self.flags) :]


def instructions_in(text: str) -> Iterator[Instruction]:
    """Splits a Dockerfile into instructions. It skips comments and the bodies of here-documents."""
    continuation = re.compile(re.escape(escape_of(text)) + r"[ \t]*$")
    lines = enumerate(text.split("\n"))
    start, joined = None, ""
    for number, line in lines:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        if start is None:
            start = number
        joined += continuation.sub("", line)
        if continuation.search(line):
            continue
        name, arguments = (*joined.split(None, 1), "")[:2]
        yield Instruction(name.upper(), arguments.strip(), range(start, number + 1))
        if name.upper() in ("RUN", "COPY", "ADD"):
            for _, last_line in _HEREDOC.findall(_without_quoted_text(arguments)):
                _skip_past(lines, last_line)
        start, joined = None, ""


def _without_quoted_text(arguments: str) -> str:
    """Removes the text in quotes, in which `<<` starts no here-document. Keeps `<<"EOF"`."""
    return re.sub(r"""(<<-?["']\w+["'])|"(?:[^"\\]|\\.)*"|'[^']*'""", r"\1", arguments)


def _skip_past(lines: Iterator[tuple[int, str]], last_line: str) -> None:
    """Consumes the numbered lines up to and including `last_line`."""
    for _, line in lines:
        if line.strip() == last_line:
            return


def escape_of(text: str) -> str:
    """Returns the escape character that a Dockerfile's directive sets, or else a backslash."""
    directive = _ESCAPE.match(text)
    return directive[1] if directive else "\\"


def variables_in(text: str) -> set[str]:
    """Returns the names of the variables that a text refers to."""
    return set(re.findall(r"\$\{?(\w+)", text))


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Fills in `$NAME`, `${NAME:-default}` and `${NAME:+other}`, and removes quotes.

    A reference of any other form, such as `${NAME%.*}`, stays as typed.
    """

    def value_of(reference: re.Match[str]) -> str:
        """Returns the text for one reference. A variable that is not declared is empty."""
        value = variables.get(reference[1] or reference[2], "")
        operator, operand = reference[3], reference[4]
        if operator == "+":
            return operand if value else ""
        if operator == "-":
            return value or operand
        return value

    text = re.sub("[\"']", "", text)
    for _ in range(text.count("$")):  # each round fills in the innermost references
        text = _VARIABLE.sub(value_of, text)
    return text
