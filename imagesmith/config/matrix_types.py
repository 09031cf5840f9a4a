"""The types of a matrix's values. Every scalar arrives as the text that was typed."""

from collections.abc import Callable
from typing import Annotated, TypeVar, cast

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    WithJsonSchema,
    model_validator,
)

from imagesmith.compat.gpu_names import parse_arch
from imagesmith.config import values
from imagesmith.config.yaml_file import Null, is_written_null
from imagesmith.frameworks.registry import aliases
from imagesmith.model.fleet import (
    FleetGpu,
)
from imagesmith.model.versions import LATEST

T = TypeVar("T")

SCALAR_SCHEMA = WithJsonSchema({"type": ["string", "number"]})
TEXT_SCHEMA = WithJsonSchema({"type": ["string", "number", "boolean"]})
STRING_SCHEMA = WithJsonSchema({"type": "string"})
COMMAND_SCHEMA = WithJsonSchema({"type": ["string", "array"]})


def read_with(parse: Callable[[str], object], as_typed: bool = False) -> BeforeValidator:
    """Returns a validator that applies `parse` to a single value.

    `null` is refused, unless `as_typed` makes it a word like any other.
    """

    def read(value: object) -> object:
        """Parses one value, and refuses a list or a mapping."""
        if isinstance(value, dict) and list(value.values()) == [""]:  # such as {version}
            raise ValueError("expected a single value; put one with a {placeholder} in quotes")
        if not isinstance(value, str):
            raise ValueError("expected a single value")
        if is_written_null(value) and not as_typed:
            raise ValueError(f"`{value}` stands for no value; give one, or put it in quotes")
        return parse(value)

    return BeforeValidator(read)


def _listed(value: object) -> object:
    """Returns a list as it is, and a single value as a list of one. Refuses an empty value."""
    if value in ([], ""):
        raise ValueError("it is empty; give a value, or leave the key out")
    if isinstance(value, list):
        return value
    return [value]


def _axis(value: object) -> object:
    """Returns the values of an axis as a list. As in a flag, `80, 90` is a list too."""
    if isinstance(value, str) and "," in value:
        return values.split_at_commas(value)
    return _listed(value)


def listed_or_empty(value: object) -> object:
    """Returns a list as it is, a single value as a list of one, and nothing as an empty list."""
    if value in ([], ""):
        return []
    return _listed(value)


def framework_map(value: object) -> object:
    """Returns the versions by framework, from a mapping or a list such as `[torch==2.9.1, cupy]`.

    A framework with no version gets the latest.
    """
    pairs = _framework_pairs(value)
    distinct_names = {aliases().get(name.lower(), name.lower()) for name, _ in pairs}
    if len(distinct_names) < len(pairs):
        raise ValueError("a framework is named twice; list its versions, as 'torch: [2.9, 2.11]'")
    if not pairs:
        raise ValueError("it is empty; name one, such as 'torch: latest'")
    versions_by_name = {}
    for name, versions in pairs:
        is_missing = versions == "" or isinstance(versions, Null)
        versions_by_name[name] = LATEST if is_missing else versions
    return versions_by_name


def _framework_pairs(value: object) -> list[tuple[str, object]]:
    """Returns each framework under `frameworks` with its versions, both as they were typed."""
    if not value:
        return []
    pairs: list[tuple[str, object]] = []
    for item in cast(list[object], _axis(value)):
        if isinstance(item, dict):
            pairs += item.items()
        elif isinstance(item, str):
            name, _, version = item.partition("=")
            pairs.append((name.strip(), version.lstrip("=")))
        else:
            raise ValueError("expected lines such as 'torch: latest'")
    return pairs


Axis = Annotated[tuple[T, ...], BeforeValidator(_axis)]
Items = Annotated[tuple[T, ...], BeforeValidator(listed_or_empty)]
Arch = Annotated[int, read_with(parse_arch), SCALAR_SCHEMA]
Gpu = Annotated[FleetGpu, read_with(values.gpu), SCALAR_SCHEMA]
Cuda = Annotated[str, read_with(values.cuda), SCALAR_SCHEMA]
Cudnn = Annotated[str, read_with(values.cudnn), SCALAR_SCHEMA]
Python = Annotated[str, read_with(values.python), SCALAR_SCHEMA]
Release = Annotated[str, read_with(values.release), SCALAR_SCHEMA]
Framework = Annotated[str, read_with(values.framework)]


Requirement = Annotated[str, read_with(values.requirement)]
File = Annotated[str, read_with(values.path)]
Variables = dict[
    Annotated[str, read_with(values.variable_name)],
    Annotated[str, read_with(values.variable_value, as_typed=True), TEXT_SCHEMA],
]
Text = Annotated[str, read_with(str)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Entry(Strict):
    """A part of a YAML file in which a key with `null` counts as left out."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, entry: object) -> object:
        """Drops the keys whose value was typed as `null`."""
        if not isinstance(entry, dict):
            return entry
        return {key: value for key, value in entry.items() if not is_written_null(value)}
