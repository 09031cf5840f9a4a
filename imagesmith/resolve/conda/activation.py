"""Makes an application's commands run in the activated conda environment. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from imagesmith.config.application import Application
from imagesmith.config.conda_request import ACTIVATED


def activated(application: Application) -> Application:
    """Returns the application with each of its commands started through the activation script."""
    cmd = application.cmd
    if cmd is None and not application.entrypoint:
        cmd = ("python",)
    healthcheck = application.healthcheck
    if healthcheck and healthcheck.test[0] != "NONE":
        kind, *words = healthcheck.test
        command = _words_of(" ".join(words) if kind == "CMD-SHELL" else words)
        healthcheck = replace(healthcheck, test=("CMD", *command))
    return replace(
        application,
        setup=tuple(map(_words_of, application.setup)),
        run=tuple(map(_words_of, application.run)),
        entrypoint=_words_of(application.entrypoint or ()),
        cmd=cmd,
        healthcheck=healthcheck,
    )


def _words_of(command: str | Sequence[str]) -> tuple[str, ...]:
    """Returns the words that run a line of shell, or a program, in the activated environment."""
    if isinstance(command, str):
        return (*ACTIVATED, "/bin/sh", "-c", command)
    return (*ACTIVATED, *command)
