"""`init`."""

import os

from imagesmith._util import paths
from imagesmith.api import answers, arguments
from imagesmith.api.arguments import File, Words, command
from imagesmith.config import values
from imagesmith.config.flags import read_archs, read_flag
from imagesmith.config.matrix_file import DEFAULT_FILES, name_from
from imagesmith.config.starter import starter_matrix
from imagesmith.gpu.discovery import Host, find_gpus
from imagesmith.model.errors import InputError
from imagesmith.model.versions import LATEST

_WITHOUT_A_GPU = 80


@command
def init(
    *, arch: Words = None, framework: Words = None, out: File | None = None
) -> answers.NewMatrix:
    """Writes a commented matrix for this host. It replaces no file."""
    path = arguments.file("out", out) if out else DEFAULT_FILES[0].absolute()
    for existing in filter(os.path.lexists, [path] if out else DEFAULT_FILES):
        raise InputError(f"{existing} exists, and is not replaced.", "Edit it, or give --out.")
    archs = read_archs(arguments.words("arch", arch))
    host = Host() if archs else find_gpus()
    frameworks: dict[str, list[str]] = {}
    named = arguments.words("framework", framework) or ["torch"]
    for name, version in read_flag("framework", values.framework_and_release, named):
        frameworks.setdefault(name, []).append(version or LATEST)
    chosen = archs or host.archs or (_WITHOUT_A_GPU,)
    name = name_from(path.stem if out else path.parent.name) or "images"
    paths.write_atomically(path, starter_matrix(name, chosen, frameworks, host))
    return answers.NewMatrix(
        matrix=path, archs=tuple(map(str, chosen)), is_guess=not (archs or host.gpus)
    )
