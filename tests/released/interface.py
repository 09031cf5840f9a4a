"""Describes the public interface as data, so that a release's can be stored and compared."""

import dataclasses
import inspect
import typing

from imagesmith import api
from tests import internals


def commands():
    return {
        name: {
            (flag or f"positional {number}"): _argument(action)
            for number, action in _numbered(parser._actions)
            for flag in action.option_strings or [None]
        }
        for name, parser in internals.command_parsers().items()
    }


def _numbered(actions):
    positional = [action for action in actions if not action.option_strings]
    return [(positional.index(a) + 1 if a in positional else 0, a) for a in actions]


def _argument(action):
    return {
        "kind": type(action).__name__,
        "nargs": action.nargs,
        "required": action.required,
        "choices": dict.fromkeys(action.choices or (), True),
    }


def names():
    return {name: _described(getattr(api, name)) for name in api.__all__}


def _described(thing):
    if inspect.isfunction(thing):
        answer = typing.get_type_hints(thing)["return"]
        return {"parameters": _parameters(thing), "returns": _type_names(answer)}
    described = {
        "bases": {base.__name__: True for base in thing.__mro__ if base.__name__ in api.__all__},
        "attributes": {name: True for name in dir(thing) if not name.startswith("_")},
    }
    if dataclasses.is_dataclass(thing):
        described["attributes"] |= {field.name: True for field in dataclasses.fields(thing)}
        described["parameters"] = _parameters(thing)
    return described


def _type_names(hint):
    """Returns the names of the API's types in a hint such as `Locked[LockedCell]`."""
    names = {}
    if getattr(hint, "__name__", None) in api.__all__:
        names[hint.__name__] = True
    for argument in typing.get_args(hint):
        names |= _type_names(argument)
    return names


def _parameters(function):
    found = {}
    for position, each in enumerate(internals.parameters(function)):
        found[each.name] = {
            "position": None if each.kind == each.KEYWORD_ONLY else position,
            "default": "required" if each.default is each.empty else repr(each.default),
        }
    return found


def json_fields(value, path=""):
    """Returns each path in a JSON object, both alone and with a type, as in `.cells[].id: str`."""
    kind = "number" if type(value) in (int, float) else type(value).__name__
    fields = {path, f"{path}: {kind}"}
    if isinstance(value, dict):
        for key, inner in value.items():
            fields |= json_fields(inner, f"{path}.{key}")
    if isinstance(value, list):
        for inner in value:
            fields |= json_fields(inner, f"{path}[]")
    return fields
