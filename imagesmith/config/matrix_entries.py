"""The parts of a matrix that have keys of their own, and their short forms."""

import re
import shlex
from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    WithJsonSchema,
)

from imagesmith.config import values
from imagesmith.config.matrix_types import (
    COMMAND_SCHEMA,
    SCALAR_SCHEMA,
    Arch,
    Axis,
    Cuda,
    Cudnn,
    Entry,
    File,
    Framework,
    Items,
    Python,
    Release,
    Requirement,
    Text,
    Variables,
    listed_or_empty,
    read_with,
)
from imagesmith.config.yaml_file import Null, is_written_null


class Exclusion(Entry):
    """Leaves out the images that match every key given."""

    arch: Axis[Arch] = ()
    cuda: Axis[Cuda] = ()
    cudnn: Axis[Cudnn] = ()
    python: Axis[Python] = ()
    framework: Axis[Framework] = ()
    framework_version: Axis[Release] = ()


class ExtensionEntry(Entry):
    """A package to compile from source, for exactly the image's archs."""

    source: File
    """A folder, or a requirement whose source is on the index."""
    name: str | None = None
    """The package's name, if its folder does not state it."""
    framework: Axis[Framework] = ()
    """The frameworks whose images get the extension. The default is all."""
    build_requires: Items[Requirement] = ()
    """Packages that its build needs, beyond setuptools, ninja and those in its pyproject.toml."""
    env: Variables = Field(default_factory=dict)
    """Variables that only the extension's build gets."""


def extension_entry(value: object) -> object:
    """Expands an extension that is given as one string to {source: STRING}."""
    if isinstance(value, str):
        return {"source": value}
    return value


class ProjectEntry(Entry):
    """A project's folder, and what to install of its optional parts."""

    path: File = "."
    """The project's folder, with a file such as pyproject.toml or environment.yml."""
    extras: Axis[Text] = ()
    """The project's extras to install, or the name of a pixi environment."""
    groups: Axis[Text] = ()
    """The project's dependency groups to install."""


def project_entry(value: object) -> object:
    """Expands a project that is given as one string. As in pip, `.[gpu]` names an extra."""
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(.+)\[([\w.,\s-]+)\]", value):
        return {"path": match[1], "extras": match[2]}
    return {"path": value}


class ModelEntry(Entry):
    """A model's files, which get a layer of their own below the code."""

    source: File = Field(alias="from")
    """hf://OWNER/NAME, hf://OWNER/NAME@REVISION, or a folder."""
    files: Items[File] = ()
    """Globs for all the files to take. The default leaves out a repository's other formats."""


def model_entry(value: object) -> object:
    """Expands a model that is given as one string to {from: STRING}."""
    if isinstance(value, str):
        return {"from": value}
    return value


def _command(value: object) -> object:
    """Splits a command that is given as one line into words, as a shell would. No shell runs it."""
    if isinstance(value, str):
        return shlex.split(value)
    return value


Command = Annotated[tuple[Annotated[str, SCALAR_SCHEMA], ...], BeforeValidator(_command)]


def _variable_lines(value: object) -> object:
    """Returns a workload's variables as NAME=VALUE lines, from a list or a mapping.

    A name with no value stays alone, and takes the host's value.
    """
    if not isinstance(value, dict):
        return listed_or_empty(value)
    lines = []
    for name, text in value.items():
        if isinstance(text, list | dict):
            raise ValueError("a variable has a single value")
        lines.append(name if isinstance(text, Null) else f"{name}={text}")
    return lines


def _mount_lines(value: object) -> object:
    """Returns a workload's mounts as PATH:PLACE lines, from a list or a mapping."""
    if isinstance(value, dict):
        return [f"{path}:{place}" for path, place in value.items()]
    return listed_or_empty(value)


def _workload_words(value: object) -> object:
    """Splits a workload that is given as one line into words. Refuses shell operators."""
    if isinstance(value, str):
        return values.command_line(value)
    return value


def _no_zero_byte(words: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the words of a command, unless one holds a zero byte."""
    if any("\0" in word for word in words):
        raise ValueError("a command cannot hold a zero byte")
    return words


_LINES = WithJsonSchema({"type": ["string", "array", "object"]})
_Words = Annotated[
    tuple[str, ...], BeforeValidator(_workload_words), AfterValidator(_no_zero_byte), COMMAND_SCHEMA
]


class WorkloadEntry(Entry):
    """A command that must run natively in the image."""

    command: Annotated[_Words, Field(min_length=1)]
    """A program and its arguments, or arguments for the entrypoint."""
    name: Annotated[str | None, read_with(values.name)] = None
    """The workload's name. The default is the name of its script or program."""
    exercise: _Words = ()
    """If the command is a server: a second command that must pass against that server."""
    env: Annotated[tuple[str, ...], BeforeValidator(_variable_lines), _LINES] = ()
    """Variables, as NAME=VALUE, or as NAME for the host's value. The image keeps only the names."""
    mounts: Annotated[tuple[str, ...], BeforeValidator(_mount_lines), _LINES] = ()
    """Files or folders that the workload may read, as PATH:PLACE."""
    timeout: Annotated[int | None, Field(ge=1, le=86400), SCALAR_SCHEMA] = None
    """The time limit in seconds, in place of --timeout."""


def workload_entry(value: object) -> object:
    """Expands a workload that is given as a line or a list to {command: VALUE}."""
    if isinstance(value, dict):
        return value
    return {"command": value}


def run_step(value: object) -> object:
    """Returns an entry under `setup` or `run`: a line for the shell, or a tuple of words."""
    if isinstance(value, str) and value.strip() and not is_written_null(value):
        return value
    if value and isinstance(value, list) and all(isinstance(word, str) for word in value):
        return tuple(value)
    raise ValueError("expected a command, or a list of its words; quote one that holds ': '")
