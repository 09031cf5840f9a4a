"""Turns pydantic's errors about a facts file into a place, a problem and a next step. Pure."""

from collections.abc import Sequence
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from imagesmith._util.text import suggest
from imagesmith.compat.user.values import BadFactError

# The keys of the bundled tables that a user's file may not set.
_BUNDLED_ONLY_KEYS = (
    "module",
    "optional_parts",
    "runtime_ptx",
    "scan",
    "arm",
    "toolkit_wheels",
    "first_result_seconds",
    "tegra",
    "check",
    "shows_as",
)
# For each type of pydantic error: what the value should be, and the next step.
_EXPECTED = {
    "bool_type": ("true or false", "Write one of them, without quotes."),
    "dict_type": ("a table", "Write it as { key = value, ... }."),
    "model_type": ("a table", "Write it as { key = value, ... }."),
    "list_type": ("a list", "Put it in brackets; a row starts with a heading like [[releases]]."),
    "string_type": ("text", "Put it in quotes."),
    "too_short": ("a list of one or more", "Fill it in."),
}


def describe_mistake(error: ValidationError, schema: Any) -> BadFactError:
    """Returns an error for the user about the first mistake that pydantic found in a file."""
    # A misspelt key is also reported as a missing key, and the spelling is more useful to hear of.
    mistake = min(error.errors(), key=lambda details: details["type"] == "missing")
    kind = mistake["type"]
    location = list(mistake["loc"])
    cause = mistake.get("ctx", {}).get("error")
    if kind == "extra_forbidden":
        key = str(location.pop())
        if key in _BUNDLED_ONLY_KEYS:
            problem = f"'{key}' cannot be set in a file of your own"
            remedy = "Remove it."
        else:
            problem = f"there is no key '{key}'"
            remedy = suggest(key, _allowed_keys(schema, location))
    elif kind == "missing":
        problem = f"the key '{location.pop()}' is missing"
        remedy = "Add it; see 'Compatibility data' in the manual."
    elif isinstance(cause, BadFactError):
        problem = str(cause)
        remedy = cause.remedy
    else:
        fallback = ("valid here", "See 'Compatibility data' in the manual.")
        expected, remedy = _EXPECTED.get(kind, fallback)
        problem = f"it is not {expected}"
    if location:
        problem = f"{_describe_location(location)}: {problem}"
    return BadFactError(problem, remedy)


def _describe_location(location: Sequence[str | int]) -> str:
    """Returns a location as text: ('releases', 0, 'python') gives 'releases #1, python'."""
    text = ""
    for part in location:
        if isinstance(part, int):
            text += f" #{part + 1}"
        else:
            text += f", {part}"
    return text.removeprefix(", ").removesuffix(", [key]")


def _allowed_keys(schema: Any, location: Sequence[str | int]) -> list[str]:
    """Returns the keys that the schema allows in the row at this location of a file."""
    fields = _row_model(schema).model_fields
    for part in location:
        if isinstance(part, str) and part in fields:
            fields = _row_model(fields[part].annotation).model_fields
    return list(fields)


def _row_model(annotation: Any) -> type[BaseModel]:
    """Returns the innermost model of a type: `dict[str, list[Row]]` gives `Row`."""
    while get_args(annotation):
        annotation = get_args(annotation)[-1]
    model: type[BaseModel] = annotation
    return model
