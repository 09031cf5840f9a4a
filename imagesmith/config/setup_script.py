"""Reads a setup.py without running it."""

import ast
from typing import Any


def setup_arguments(script: bytes) -> dict[str, Any] | None:
    """Returns the keyword arguments of a script's setup() call, or None if it is not Python.

    A value that the script computes is `...`. The key "**" means that there may be more arguments.
    """
    try:
        tree = ast.parse(script)
    except (SyntaxError, ValueError, RecursionError):
        return None
    calls = _setup_calls(tree)
    arguments: dict[str, Any] = {}
    for call in calls:
        for keyword in call.keywords:
            name = keyword.arg or "**"
            value = _literal(keyword.value)
            if arguments.get(name, value) != value:  # two calls disagree
                value = ...
            arguments[name] = value
    if len(calls) > 1:
        arguments["**"] = ...
    return arguments


def _setup_calls(tree: ast.Module) -> list[ast.Call]:
    """Returns every call of a function named setup, such as `setuptools.setup(...)`."""
    calls = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "setup":
            calls.append(node)
    return calls


def _literal(node: ast.expr) -> Any:
    """Returns the value of a literal expression, or `...` for any other expression."""
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ...
