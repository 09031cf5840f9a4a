"""Reads workloads, the user's commands that must run natively, from a matrix or from flags."""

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
_INTERPRETER = re.compile(r"(.*/)?(python[\d.]*|(ba)?sh|torchrun|uv|pytest)")


def read_inputs(variables: Sequence[str], mounts: Sequence[str], folder: Path) -> Inputs:
    """Parses a workload's variables (NAME or NAME=VALUE) and its mounts (PATH:PLACE).

    A relative path starts from `folder`.
    """
    values_by_name = dict(map(_parse_variable, variables))
    paths_by_place = dict(_parse_mount(text, folder) for text in mounts)
    return Inputs(values_by_name, paths_by_place)


def _parse_variable(text: str) -> tuple[str, str | None]:
    """Returns a variable's name and value. The value is None if it is to be the host's."""
    name, has_value, value = text.partition("=")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):  # not shown: it may be a secret
        raise InputError("A workload's variable is not given as NAME or NAME=VALUE.", "Correct it.")
    if "\0" in value:
        raise InputError(f"The value of {name} has a zero byte.", "Correct it.")
    if _SET_BY_THE_WATCHER.fullmatch(name):
        raise InputError(
            f"A workload cannot be given {name}, which imagesmith sets.", "Leave it out."
        )
    return name, value if has_value else None


def _parse_mount(text: str, folder: Path) -> tuple[str, str]:
    """Returns a mount's place in the container, and its absolute path on the host."""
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
    """Returns a workload with its inputs, ready to run. By default it is named after its script."""
    from imagesmith.config.secret_text import has_secret  # slow to import

    if has_secret([*command, *exercise]):
        raise InputError(
            "A workload's command has a token or a password, which its certificate would show.",
            "Give it in a variable, with --env NAME or the workload's `env`.",
        )
    workload = Workload(
        name or _default_name(command),
        tuple(command),
        tuple(exercise),
        tuple(sorted(inputs.variables)),
        tuple(sorted(inputs.mounts)),
        timeout,
    )
    return ReadyWorkload(workload, inputs)


def _default_name(command: Sequence[str]) -> str:
    """Returns a name for a command: that of its first script, or else of its program."""
    scripts = [word for word in command if re.fullmatch(r"[\w/.-]+\.(py|sh)", word)]
    stem = PurePosixPath((scripts or command)[0]).stem
    if re.fullmatch(r"\w[\w-]{0,40}", stem, re.ASCII):
        return stem
    return "command"


def matrix_workloads(matrix: Matrix, folder: Path, problems: Problems) -> tuple[ReadyWorkload, ...]:
    """Returns a matrix's workloads, each with a unique name. Bad ones go to `problems`."""
    _check_for_split_command(matrix, problems)
    workloads: dict[str, ReadyWorkload] = {}
    for index, entry in enumerate(matrix.workloads):
        try:
            inputs = read_inputs(entry.env, entry.mounts, folder)
        except InputError as error:
            problems.add(f"{matrix.place_of('workloads', index)}: {error}", error.finding.remedy)
            continue
        name = entry.name or _default_name(entry.command)
        while name in workloads:
            name += f"-{index + 1}"
        workloads[name] = ready(entry.command, entry.exercise, inputs, name, entry.timeout)
    return tuple(workloads.values())


def _check_for_split_command(matrix: Matrix, problems: Problems) -> None:
    """Adds a problem for `workloads: [python, train.py]`, which would be two workloads."""
    if len(matrix.workloads) < 2:
        return
    first = matrix.workloads[0].command
    if len(first) == 1 and _INTERPRETER.fullmatch(first[0]):
        message = (
            f"{matrix.place_of('workloads')}: `{first[0]}` alone would be a workload, and each "
            "next word another."
        )
        problems.add(message, "Put each command in a list of its own, as in [[python, train.py]].")
