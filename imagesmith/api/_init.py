"""`init`."""

import os
import re
from itertools import chain, islice
from pathlib import Path

from imagesmith._util import paths
from imagesmith.config import values
from imagesmith.config.flags import read_flag
from imagesmith.config.matrix_file import DEFAULT_FILES, name_from
from imagesmith.config.packages import name_in
from imagesmith.config.project import ProjectReader, main_file
from imagesmith.config.starter import Found, starter_matrix
from imagesmith.config.toml_file import read_toml
from imagesmith.frameworks.registry import recipes
from imagesmith.gpu.discovery import Host, find_gpus
from imagesmith.model import answers
from imagesmith.model.errors import InputError, Problems
from imagesmith.model.fleet import FleetGpu, archs_of
from imagesmith.model.platform import host_platform
from imagesmith.model.progress import Progress
from imagesmith.model.versions import LATEST
from imagesmith.options import arguments
from imagesmith.options.arguments import File, Words, command
from imagesmith.resolve.candidates.stated import frameworks_among
from imagesmith.workflows.fleet import named_gpus

_WITHOUT_A_GPU = 80
_MOST_FILES = 200  # whose imports are read


@command
def init(
    *,
    arch: Words = None,
    fleet: File | None = None,
    framework: Words = None,
    out: File | None = None,
    progress: Progress | None = None,
) -> answers.NewMatrix:
    """Writes a commented matrix for this host and this folder. It replaces no file."""
    path = arguments.file("out", out) if out else DEFAULT_FILES[0].absolute()
    for existing in filter(os.path.lexists, [path] if out else DEFAULT_FILES):
        raise InputError(f"{existing} exists, and is not replaced.", "Edit it, or give --out.")
    gpus = named_gpus(arch, fleet, progress or Progress())
    archs = archs_of(gpus)
    host = Host() if archs else find_gpus()
    frameworks: dict[str, list[str]] = {}
    found, named = _look_in(Path.cwd(), path.parent), arguments.words("framework", framework)
    if not (named or found.project or found.dockerfile):
        named = found.frameworks or ("torch",)
    for name, version in read_flag("framework", values.framework_and_release, named):
        frameworks.setdefault(name, []).append(version or LATEST)
    chosen = archs or host.archs or (_WITHOUT_A_GPU,)
    name = name_from(path.stem if out else path.parent.name) or "images"
    paths.write_atomically(
        path, starter_matrix(name, gpus or tuple(map(FleetGpu, chosen)), frameworks, host, found)
    )
    return answers.NewMatrix(
        matrix=path, archs=tuple(map(str, chosen)), is_guess=not (archs or host.gpus)
    )


def _look_in(folder: Path, start: Path) -> Found:
    """`start` is the folder of the matrix."""
    dockerfiles = sorted(folder.glob("Dockerfile*")) + sorted(folder.glob("[dD]ocker/Dockerfile*"))
    dockerfiles = [
        path for path in dockerfiles if path.is_file() and path.suffix != ".dockerignore"
    ]
    dockerfiles.sort(key=lambda path: not re.search("gpu|cuda|nvidia", path.name.lower()))
    dockerfile = os.path.relpath(dockerfiles[0], start) if dockerfiles else None
    file = main_file(folder)
    if file is None:
        return Found(dockerfile=dockerfile, frameworks=_imported(folder))
    problems, machine = Problems(), host_platform().machine
    packages = ProjectReader(folder, machine, problems).project(folder, (), ())
    problems.raise_any()
    names = [name_in(text) for text in (*packages.requirements, *packages.locked)]
    frameworks = tuple(recipe.name for recipe in frameworks_among(names, packages.requirements))
    optional = (
        read_toml(file).table("project", "optional-dependencies")
        if file.name == "pyproject.toml"
        else ()
    )
    return Found(os.path.relpath(folder, start), file.name, dockerfile, frameworks, tuple(optional))


def _imported(folder: Path) -> tuple[str, ...]:
    """Names the frameworks that the code near the top of the folder imports."""
    files = islice(chain(folder.glob("*.py"), folder.glob("[!.]*/*.py")), _MOST_FILES)
    modules = set()
    for path in filter(Path.is_file, files):
        modules.update(re.findall(rb"^\s*(?:import|from) +(\w+)", path.read_bytes(), re.MULTILINE))
    return tuple(name for name, each in recipes().items() if each.plugin.module.encode() in modules)
