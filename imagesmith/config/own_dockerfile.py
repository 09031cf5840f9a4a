"""Reads a user's Dockerfile, as far as its arguments and bases go, and fills those in."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from imagesmith._util.text_files import read_text
from imagesmith.model.errors import InputError

_ESCAPE = re.compile(r"\A(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*(\S)", re.IGNORECASE)
_HEREDOC = re.compile(r"""(?<![<\w])\d*<<-?(['"]?)([A-Za-z_]\w*)\1""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?([-+])([^{}]*))?\})")
_DECLARATION = re.compile(r"""(\w+)(=(?:"(?:[^"\\]|\\.)*"|'[^']*'|\S)*)?""")


@dataclass(frozen=True)
class Instruction:
    name: str  # in upper case
    arguments: str  # in one line
    lines: range  # counted from 0


@dataclass(frozen=True)
class OwnDockerfile:
    path: Path
    context: Path
    text: str
    instructions: tuple[Instruction, ...]

    @property
    def escape(self) -> str:
        """Returns the character with which the file escapes others, and continues a line."""
        return _escape_of(self.text)

    @property
    def arguments(self) -> set[str]:
        """Returns the names that the file declares with ARG."""
        names: set[str] = set()
        for instruction in self.instructions:
            if instruction.name == "ARG":
                names.update(dict(_DECLARATION.findall(instruction.arguments)))
        return names

    def bases(self, build_arguments: Mapping[str, str]) -> dict[Instruction, str]:
        """Returns the image that each FROM names, unless that is a stage or cannot be told."""
        variables: dict[str, str] = {}
        stages: set[str] = set()
        images = {}
        for instruction in self.instructions:
            if instruction.name == "ARG" and not stages:
                for name, assignment in _DECLARATION.findall(instruction.arguments):
                    default = _expand(assignment[1:].strip("\"'"), variables)
                    variables[name] = build_arguments.get(name, default)
            elif instruction.name == "FROM":
                stages.add("scratch")
                words = _without_flags(instruction.arguments) or [""]
                image = _expand(words[0].strip("\"'"), variables)
                if image.lower() not in stages and "$" not in image:
                    images[instruction] = image
                stages.update(map(str.lower, words[2:]))  # after AS
        return images

    def filled(self, build_arguments: Mapping[str, str], base_names: Mapping[str, str]) -> str:
        """Returns the text with new defaults for its arguments, and new names for its bases."""
        lines = [f"{line}\n" for line in self.text.rstrip("\n").split("\n")]
        images = self.bases(build_arguments)

        def with_new_default(declaration: re.Match[str]) -> str:
            name = declaration[1]
            if name not in build_arguments:
                return declaration[0]
            return f"{name}={quoted(build_arguments[name], self.escape)}"

        for instruction in self.instructions:
            text = instruction.arguments
            if instruction.name == "ARG":
                text = _DECLARATION.sub(with_new_default, text)
            elif images.get(instruction) in base_names:
                text = text.replace(_without_flags(text)[0], base_names[images[instruction]], 1)
            if text != instruction.arguments:
                for number in instruction.lines:
                    lines[number] = ""
                lines[instruction.lines[0]] = f"{instruction.name} {text}\n"
        return "".join(lines)


def quoted(value: str, escape: str = "\\") -> str:
    """Quotes a value of ARG, ENV or LABEL, so that nothing is expanded."""
    if re.fullmatch(r"[\w.,:/=+@-]+", value, re.ASCII):
        return value
    for special in (escape, '"', "$"):
        value = value.replace(special, escape + special)
    return f'"{value}"'


def read_dockerfile(path: Path, context: Path | None, root: Path) -> OwnDockerfile:
    """Reads a Dockerfile.

    The default `context` is the file's folder, unless more of what the file copies lies in `root`.
    """
    text = read_text(path, "Name a Dockerfile.")
    instructions = tuple(_instructions(text))
    if not any(instruction.name == "FROM" for instruction in instructions):
        raise InputError(f"{path} has no FROM.", "Name a Dockerfile.")
    if context is None:
        context = max(path.parent, root, key=partial(_count_copied_paths, instructions))
    if not context.is_dir():
        raise InputError(
            f"The project {context} is not a folder.", "Name the folder to build from."
        )
    return OwnDockerfile(path, context, text, instructions)


def _instructions(text: str) -> Iterator[Instruction]:
    """Splits a Dockerfile into instructions. It skips comments and the bodies of here-documents."""
    continuation = re.compile(re.escape(_escape_of(text)) + r"[ \t]*$")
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
            for _, last_line in _HEREDOC.findall(arguments):
                _skip_past(lines, last_line)
        start, joined = None, ""


def _skip_past(lines: Iterator[tuple[int, str]], last_line: str) -> None:
    """Consumes the numbered lines up to and including `last_line`."""
    for _, line in lines:
        if line.strip() == last_line:
            return


def _escape_of(text: str) -> str:
    """Returns the escape character that a Dockerfile's directive sets, or else a backslash."""
    directive = _ESCAPE.match(text)
    return directive[1] if directive else "\\"


def _expand(text: str, variables: Mapping[str, str]) -> str:
    """Fills in `$NAME`, `${NAME:-default}` and `${NAME:+other}`. Unknown names stay as typed."""

    def value_of(reference: re.Match[str]) -> str:
        name, operator, operand = reference[1] or reference[2], reference[3], reference[4]
        is_set_by_the_builder = name.startswith(("TARGET", "BUILD")) and not variables.get(name)
        if name not in variables or is_set_by_the_builder:
            return operand if operator == "-" else reference[0]
        if operator == "+":
            return operand if variables[name] else ""
        return variables[name] or operand or ""

    return _VARIABLE.sub(value_of, text)


def _without_flags(arguments: str) -> list[str]:
    """Returns the words of an instruction, less those that start with `--`."""
    return [word for word in arguments.split() if not word.startswith("--")]


def _count_copied_paths(instructions: Sequence[Instruction], folder: Path) -> int:
    """Counts the sources of COPY and ADD that exist in `folder`."""
    count = 0
    for instruction in instructions:
        if instruction.name in ("COPY", "ADD") and "--from=" not in instruction.arguments:
            for word in _without_flags(instruction.arguments)[:-1]:
                count += (folder / word.strip('[]",').lstrip("/")).exists()
    return count
