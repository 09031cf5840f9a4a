"""Applies --secret, --ssh, --target, --build-arg and --build-context to a matrix."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

from imagesmith._util.text import sentence
from imagesmith.config import build_inputs
from imagesmith.config.flags import read_one
from imagesmith.config.matrix import Matrix
from imagesmith.model.errors import InputError
from imagesmith.options.cells import Cells

T = TypeVar("T")


def with_build_flags(matrix: Matrix, cells: Cells) -> Matrix:
    """Returns a copy of the matrix with these flags. Each replaces only the entry of its name."""
    secrets = [*matrix.secrets, *_read_each("secret", build_inputs.secret, cells.secret)]
    agents = list(matrix.ssh)
    for agent in _read_each("ssh", build_inputs.ssh_agent, cells.ssh):
        agents.append(agent.below(Path()))
    contexts = dict(matrix.contexts)
    for name, source in _read_each(
        "build-context", build_inputs.named_context, cells.build_context
    ):
        contexts[name] = build_inputs.context_below(Path(), source)
    arguments = {}
    for name, value in _read_each("build-arg", build_inputs.build_argument, cells.build_arg):
        if value is not None:
            arguments[name] = value

    update: dict[str, Any] = {
        "secrets": tuple({secret.name: secret for secret in secrets}.values()),
        "ssh": tuple({agent.name: agent for agent in agents}.values()),
        "contexts": contexts,
    }
    if cells.target:  # CI passes an empty one for the last stage
        update["target"] = read_one("target", build_inputs.stage_name, cells.target)
    return matrix.model_copy(update=update).with_flag_args(arguments)


def _read_each(flag: str, parse: Callable[[str], T], texts: Sequence[str]) -> list[T]:
    """Parses the values of a flag that can be repeated, and whose values may hold commas."""
    try:
        return [parse(text) for text in texts]
    except ValueError as error:
        raise InputError(sentence(f"--{flag}: {error}"), "See --help for its forms.") from None
