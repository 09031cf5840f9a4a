"""Workloads as a matrix or the flags give them."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from posixpath import normpath

from imagesmith._util import paths
from imagesmith.config.matrix import Matrix
from imagesmith.model.errors import InputError, Problems
from imagesmith.model.workload import Inputs, ReadyWorkload, Workload

_SET_BY_THE_WATCHER = re.compile(
    r"CUDA_(DISABLE|FORCE|CACHE|INJECTION|VISIBLE)\w*|IMAGESMITH_WATCH"
)
_OF_THE_SYSTEM = re.compile(
    r"^/((imagesmith-\w+|proc|dev|sys|bin|usr/local/cuda[^/]*|etc/ld\.so[^/]*)(/|$)|(usr(/local)?|etc|opt)?$)"
    r"|^/(usr/(local/)?)?lib(64)?(/|$)|/lib(64)?$|-packages(/|$)|\.so[.\d]*$"
)


def read_inputs(variables: Sequence[str], mounts: Sequence[str], folder: Path) -> Inputs:
    """Reads `NAME[=VALUE]` and `PATH:PLACE`. A path starts from `folder`."""
    return Inputs(dict(map(_variable, variables)), dict(_mount(text, folder) for text in mounts))


def _variable(text: str) -> tuple[str, str | None]:
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):  # it is not shown: it may be a secret
        raise InputError("A workload's variable is not given as NAME or NAME=VALUE.", "Correct it.")
    if "\0" in value:
        raise InputError(f"The value of {name} has a zero byte.", "Correct it.")
    if _SET_BY_THE_WATCHER.fullmatch(name):
        raise InputError(
            f"A workload cannot be given {name}, which imagesmith sets.", "Leave it out."
        )
    return name, value if has_value else None


def _mount(text: str, folder: Path) -> tuple[str, str]:
    source, _, place = text.removesuffix(":ro").partition(":")
    path = str((folder / paths.expanded(source)).absolute())
    if not (source and place.startswith("/")) or re.search(r'[:,"\x00-\x1f]', path + place):
        message = f"'{text}' is not a mount such as ./data:/data."
        raise InputError(
            message, "Give PATH:PLACE, with no other ':' and no ','. It is always read-only."
        )
    place = "/" + normpath(place).lstrip("/")
    if _OF_THE_SYSTEM.search(place):
        raise InputError(
            f"A mount at {place} would hide or add to what is to be tested.",
            "Choose another place.",
        )
    return place, path


def ready(
    command: Sequence[str],
    exercise: Sequence[str],
    inputs: Inputs,
    name: str | None = None,
    timeout: int | None = None,
) -> ReadyWorkload:
    needs = (tuple(sorted(inputs.variables)), tuple(sorted(inputs.mounts)))
    workload = Workload(name or _name_of(command), tuple(command), tuple(exercise), *needs, timeout)
    return ReadyWorkload(workload, inputs)


def _name_of(command: Sequence[str]) -> str:
    """Names it after its script, or else its program."""
    scripts = [word for word in command if re.fullmatch(r"[\w/.-]+\.(py|sh)", word)]
    stem = PurePosixPath([*scripts, *command][0]).stem
    return stem if re.fullmatch(r"\w[\w-]{0,40}", stem, re.ASCII) else "command"


def matrix_workloads(matrix: Matrix, folder: Path, problems: Problems) -> tuple[ReadyWorkload, ...]:
    found: dict[str, ReadyWorkload] = {}
    first = matrix.workloads[0].command if len(matrix.workloads) > 1 else ()
    if len(first) == 1 and re.fullmatch(
        r"(.*/)?(python[\d.]*|(ba)?sh|torchrun|uv|pytest)", first[0]
    ):
        message = (
            f"{matrix.place_of('workloads')}: `{first[0]}` alone would be a workload, and each "
            "next word another."
        )
        problems.add(message, "Put each command in a list of its own, as in [[python, train.py]].")
    for index, entry in enumerate(matrix.workloads):
        try:
            inputs = read_inputs(entry.env, entry.mounts, folder)
        except InputError as error:
            problems.add(f"{matrix.place_of('workloads', index)}: {error}", error.finding.remedy)
            continue
        name = entry.name or _name_of(entry.command)
        while name in found:
            name += f"-{index + 1}"
        found[name] = ready(entry.command, entry.exercise, inputs, name, entry.timeout)
    return tuple(found.values())
