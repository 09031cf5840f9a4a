"""Reads a setup.py without running it."""

import ast
from typing import Any


def setup_arguments(script: bytes) -> dict[str, Any] | None:
    """Returns the arguments of its setup(). Those that it computes are `...`, and so is "**"."""
    try:
        tree = ast.parse(script)
    except (SyntaxError, ValueError, RecursionError):
        return None
    calls = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "setup"
    ]
    found: dict[str, Any] = {}
    for keyword in (keyword for call in calls for keyword in call.keywords):
        name, value = keyword.arg or "**", _literal(keyword.value)
        found[name] = value if found.get(name, value) == value else ...
    return found | ({"**": ...} if len(calls) > 1 else {})


def _literal(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return ...
