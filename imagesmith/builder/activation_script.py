"""Finds the variables that conda's activation scripts surely set, without running them. Pure.

A variable counts only if its value is the same in every container, and setting it twice does no
harm. One that builds on an earlier value, on a command's output or on the host is left to the
scripts, which the image's entrypoint runs.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

_QUOTED = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\."""
_PIECE = re.compile(rf"(?<![^\s;])#[^\n]*|{_QUOTED}|.", re.DOTALL)
_WORD = rf"(?:{_QUOTED}|[^\s'\"\\])*"
_ASSIGNMENT = re.compile(rf"(export\s+)?([A-Za-z_]\w*)=({_WORD})", re.ASCII)
_FILE_TEST = re.compile(rf"(?:\[\[?|test)\s+-[def]\s+({_WORD})(?:\s+\]\]?)?")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$([A-Za-z_]\w*)", re.ASCII)
_FUNCTION = re.compile(r"function\s|[\w-]+\s*\(\s*\)")
_LOOPS = ("for", "while", "until", "case")


@dataclass
class _Block:
    """A part of a script, such as the branch of an `if`."""

    runs: bool | None  # None if only running the script would tell
    is_function: bool = False
    was_taken: bool | None = False  # whether an earlier branch of the same `if` has run


@dataclass
class Activation:
    """Follows one script after another, as a shell would that sources them."""

    has_path: Callable[[str], bool]  # True if the image surely has this file or folder
    values: dict[str, str]  # of the variables that are known
    _exported: set[str] = field(default_factory=set)
    _blocks: list[_Block] = field(default_factory=list)

    @property
    def variables(self) -> dict[str, str]:
        """Returns the variables that the scripts so far surely export."""
        return {name: value for name, value in self.values.items() if name in self._exported}

    def export(self, name: str, value: str) -> None:
        """Sets a variable for the programs that start later."""
        self.values.pop(name, None)
        if value.isprintable() and name.isidentifier() and name.isascii():
            self.values[name] = value
            self._exported.add(name)

    def follow(self, script: str) -> None:
        """Takes in the effect of one script."""
        self._blocks = [_Block(runs=True)]
        for statement in _statements(script):
            if "<<" in statement:  # the lines of a here-document look like statements
                self._blocks[0].runs = None
            self._follow_statement(statement)

    def _follow_statement(self, statement: str) -> None:
        """Opens or closes a block, or does what a simple statement does."""
        keyword, rest = (*statement.split(None, 1), "", "")[:2]
        block = self._blocks[-1]
        if keyword == "if":
            holds = self._holds(rest)
            self._blocks.append(_Block(holds, was_taken=holds))
        elif keyword in ("elif", "else"):
            block.runs = False if block.was_taken else None
            self._follow_statement(rest if keyword == "else" else "")
        elif keyword in ("then", "do"):
            self._follow_statement(rest)
        elif keyword in ("fi", "done", "esac", "}", ")"):
            if len(self._blocks) > 1:
                self._blocks.pop()
        elif keyword == "{" and block.is_function:
            self._follow_statement(rest)
        elif keyword in _LOOPS or _FUNCTION.match(statement) or statement.endswith(("{", "(")):
            self._blocks.append(_Block(None, is_function=bool(_FUNCTION.match(statement))))
            self._forget_what_may_change(statement)
        elif statement and not any(outer.runs is False for outer in self._blocks):
            self._run(statement)

    def _run(self, statement: str) -> None:
        """Does what a statement does that may run."""
        statement = re.sub(r'^export\s+"(\w+)=', r'export \1="', statement)
        assignment = _ASSIGNMENT.fullmatch(statement)
        is_sure = all(block.runs for block in self._blocks)
        value = self._expanded(assignment[3]) if assignment and is_sure else None
        if assignment and value is not None:
            self.values[assignment[2]] = value
            if assignment[1]:
                self.export(assignment[2], value)
        elif is_sure and re.fullmatch(r"export(\s+\w+)+", statement):
            self._exported.update(statement.split()[1:])
        else:
            self._forget_what_may_change(statement)
        is_in_function = any(block.is_function for block in self._blocks)
        if re.search(r"\b(return|exit)\b", statement) and not (assignment or is_in_function):
            self._blocks[0].runs = None

    def _forget_what_may_change(self, statement: str) -> None:
        """Makes each variable unknown that a statement may set or unset."""
        names = re.findall(r"(\w+)(?:\+|:)?=", statement)
        if re.search(r"\b(unset|read|for)\b", statement):
            names += re.findall(r"\w+", statement)
        for name in names:
            self.values.pop(name, None)

    def _holds(self, condition: str) -> bool | None:
        """Returns True for the test of a file that the image has, and None for any other test."""
        file_test = _FILE_TEST.fullmatch(condition)
        path = self._expanded(file_test[1]) if file_test else None
        return True if path and self.has_path(path) else None

    def _expanded(self, word: str) -> str | None:
        """Returns a word without its quotes and with its variables filled in. None if unknown."""
        text = ""
        for piece in re.findall(rf"{_QUOTED}|[^'\"\\]+", word):
            if piece.startswith("'"):
                text += piece[1:-1]
                continue
            special = r"[$`\\]" if piece.startswith('"') else r"[$`\\~&|<>()]"
            names = [braced or bare for braced, bare in _VARIABLE.findall(piece)]
            if re.search(special, _VARIABLE.sub("", piece)) or not self.values.keys() >= set(names):
                return None
            text += _VARIABLE.sub(lambda name: self.values[name[1] or name[2]], piece.strip('"'))
        return text


def _statements(script: str) -> Iterator[str]:
    """Splits a script at the semicolons and line ends that are not quoted, and drops comments."""
    statement = ""
    for piece in _PIECE.findall(f"{script}\n"):
        if piece in (";", "\n"):
            yield statement.strip()
            statement = ""
        elif piece != "\\\n" and not (piece.startswith("#") and not statement[-1:].strip()):
            statement += piece
