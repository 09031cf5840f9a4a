"""Tells which workloads may be the server that an image's health check asks. Pure.

A script that starts the server, tests it and stops it makes the health check pass too. It must run
to its end, so only a workload that runs the image's own program is exercised by the check.
"""

import re
from collections.abc import Sequence
from posixpath import basename

from imagesmith.config.conda_request import ACTIVATED
from imagesmith.model.workload import Workload
from imagesmith.oci.image import Image

_LAUNCHER = re.compile(r"python[\d.]*|(ba|da)?sh|exec|env|uv|run")


def health_check_for(workload: Workload, image: Image) -> tuple[str, ...]:
    """Returns the words of the image's health check if it may exercise the workload, else none."""
    if workload.exercise or not image.healthcheck:
        return ()
    own_words = _telling_words(image.command)
    workload_words = _telling_words(workload.command)
    has_no_program = not own_words  # so the check can only be about a workload
    is_for_entrypoint = bool(image.entrypoint) and workload.command[0].startswith("-")
    runs_own_program = bool(workload_words) and workload_words[0] in own_words
    if has_no_program or is_for_entrypoint or runs_own_program:
        return image.healthcheck.command(image.shell)
    return ()


def _telling_words(command: Sequence[str]) -> list[str]:
    """Returns a command's words without folders, and without flags, variables and launchers."""
    words = []
    for word in " ".join(command).removeprefix(" ".join(ACTIVATED)).split():
        name = basename(word)
        if not (word.startswith("-") or "=" in word or _LAUNCHER.fullmatch(name)):
            words.append(name)
    return words
