"""Turns pydantic's errors about a YAML file into messages that name the line."""

from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from imagesmith._util.text import sentence, suggest
from imagesmith.config.yaml_file import Document, Place
from imagesmith.model.errors import Problems


def problems(
    path: Path,
    document: Document,
    error: ValidationError,
    model_at: Callable[[Place], type[BaseModel]],
    within: Place = (),
    hints: Mapping[str, str] | None = None,
) -> str:
    """Returns a line of text for each problem in `error`, with its file and line number.

    `within` is the place of the part that was validated. `model_at` returns the model that has
    the keys at a place. `hints` has the advice for some unknown keys.
    """
    # A misspelt key comes before the missing key that it stands for.
    details = sorted(error.errors(), key=lambda detail: detail["type"] == "missing")
    lines = []
    for detail in details[: Problems.MOST]:
        problem = _describe(detail, model_at, hints or {})
        if len(problem) >= 400:
            problem = f"{problem[:200]}...{problem[-150:]}"
        line = document.line_of((*within, *detail["loc"]))
        lines.append(f"{path}:{line}: {sentence(problem)}")
    return "\n".join(lines)


def _describe(
    detail: ErrorDetails, model_at: Callable[[Place], type[BaseModel]], hints: Mapping[str, str]
) -> str:
    """Returns one of pydantic's errors in the words of someone who writes the YAML file."""
    place = detail["loc"]
    keys = ".".join(part for part in place if isinstance(part, str) and part != "[key]")
    if detail["type"] == "extra_forbidden":
        valid = [field.alias or key for key, field in model_at(place[:-1]).model_fields.items()]
        return f"unknown key '{place[-1]}'. {hints.get(keys) or suggest(str(place[-1]), valid)}"
    if detail["type"] == "missing":
        return f"the key '{keys}' is missing"
    if place == ("schema",):
        return f"format {detail['input']} is unknown to this imagesmith, which reads format 1"
    if detail["type"] in ("dict_type", "model_type"):
        return f"{keys}: expected keys with values"
    if detail["type"] == "string_pattern_mismatch":
        return f"{keys}: that is not one line, or not the name or address of a host"
    return f"{keys}: {detail['msg'].removeprefix('Value error, ')}"
