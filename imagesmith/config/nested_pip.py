"""Finds what a setup.py has pip install while it is being installed itself. Nothing is run.

Such a package needs more than its metadata says. Once those packages are in the image, that pip
finds them there, and needs no network.
"""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement

_Value = str | list[str]
_INDEX_OPTIONS = ("--extra-index-url", "--index-url", "-i")
_OTHER_OPTIONS_WITH_A_VALUE = ("--find-links", "-f", "--trusted-host", "--timeout", "--retries")
_HARMLESS_OPTIONS = ("--no-cache-dir", "--quiet", "-q", "--verbose", "-v", "--pre", "--no-input")
_UNKNOWN = "\0"  # stands for a word that only running the script would tell
_LONGEST_VALUE = 10_000


@dataclass(frozen=True)
class NestedPip:
    """What a setup script's own `pip install` asks for."""

    requirements: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()


def nested_pip(script: bytes) -> NestedPip:
    """Returns what the script's own `install` command always has pip install."""
    try:
        tree = ast.parse(script)
        variables = _variables_of(tree)
        for call in _calls_while_installing(tree):
            words = _as_words(_value_of(call.args[0], variables))
            program = " ".join([ast.unparse(call.func), *words[:3]])
            if "pip" in program and "install" in words:
                return _read_arguments(words[words.index("install") + 1 :])
    except (SyntaxError, ValueError, RecursionError):
        pass  # its build says what is wrong
    return NestedPip()


def _variables_of(tree: ast.Module) -> dict[str, _Value]:
    """Returns the value of each variable that the top level of a script sets."""
    variables: dict[str, _Value] = {}
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                variables[name] = _value_of(value, variables)
            case ast.Assign(targets=[ast.Tuple(elts=names)], value=ast.Tuple(elts=expressions)):
                values = [_value_of(expression, variables) for expression in expressions]
                variables.update(zip(map(ast.unparse, names), values, strict=False))
            case _:
                for node in ast.walk(statement):  # such as under an `if`
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        variables[node.id] = _UNKNOWN
    return variables


def _calls_while_installing(tree: ast.Module) -> Iterator[ast.Call]:
    """Yields the calls with arguments that a subclass of `install` makes under no condition."""
    for command in tree.body:
        if not isinstance(command, ast.ClassDef):
            continue
        if not any(ast.unparse(base).lower().endswith("install") for base in command.bases):
            continue
        for method in command.body:
            if isinstance(method, ast.FunctionDef) and method.name == "run":
                yield from _direct_calls(method)


def _direct_calls(function: ast.FunctionDef) -> Iterator[ast.Call]:
    """Yields each statement of a function's body that is a call with arguments."""
    for statement in function.body:
        match statement:
            case ast.Expr(value=ast.Call(args=[_, *_]) as call):
                yield call


def _value_of(node: ast.expr, variables: Mapping[str, _Value]) -> _Value:
    """Evaluates an expression that puts strings and lists together."""
    value = _evaluate(node, variables)
    return value if len(value) <= _LONGEST_VALUE else _UNKNOWN


def _evaluate(node: ast.expr, variables: Mapping[str, _Value]) -> _Value:
    """Does the work of `_value_of`, with no limit on the length."""

    def text_of(part: ast.expr) -> str:
        value = _value_of(part, variables)
        return value if isinstance(value, str) else _UNKNOWN

    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            return variables.get(name, _UNKNOWN)
        case ast.Starred(value=inner) | ast.FormattedValue(value=inner):
            return _value_of(inner, variables)
        case ast.JoinedStr(values=parts):
            return "".join(map(text_of, parts))
        case ast.List(elts=elements) | ast.Tuple(elts=elements):
            words: list[str] = []
            for element in elements:
                value = _value_of(element, variables)
                words += [value] if isinstance(value, str) else value
            return words
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            first, second = _value_of(left, variables), _value_of(right, variables)
            if isinstance(first, str) and isinstance(second, str):
                return first + second
            return _as_words(first) + _as_words(second)
        case ast.Call(func=ast.Attribute(value=template, attr="format"), args=arguments):
            text = text_of(template)
            for argument in arguments:
                text = text.replace("{}", text_of(argument), 1)
            return text
        case ast.Call(func=ast.Attribute(attr="get" | "getenv"), args=[_, default]):
            return _value_of(default, variables)  # of a variable of the environment
    return _UNKNOWN


def _as_words(value: _Value) -> list[str]:
    """Returns a command as a list of words. It may be one string, for a shell."""
    return value.split() if isinstance(value, str) else value


def _read_arguments(words: list[str]) -> NestedPip:
    """Reads the arguments of `pip install`. Returns nothing if any of them is not understood."""
    requirements, indexes = [], []
    remaining = iter(words)
    for word in remaining:
        option, _, value = word.partition("=")
        if option in _INDEX_OPTIONS:
            indexes.append(value or next(remaining, ""))
        elif word in _OTHER_OPTIONS_WITH_A_VALUE:
            next(remaining, "")
        elif _is_release_on_an_index(word):
            requirements.append(word)
        elif word not in _HARMLESS_OPTIONS:
            return NestedPip()
    return NestedPip(tuple(requirements), tuple(filter(str.isprintable, indexes)))


def _is_release_on_an_index(word: str) -> bool:
    """Returns True for a requirement that names no address."""
    with suppress(InvalidRequirement):
        return not Requirement(word).url
    return False
