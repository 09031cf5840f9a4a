"""The steps of `init`."""

import os
import re
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

from imagesmith._util import paths
from imagesmith.config import values
from imagesmith.config.flags import read_flag
from imagesmith.config.matrix_file import DEFAULT_FILES, name_from
from imagesmith.config.packages import name_in
from imagesmith.config.project import ProjectReader
from imagesmith.config.project_files import main_file
from imagesmith.config.starter import Found, starter_matrix
from imagesmith.config.toml_file import read_toml
from imagesmith.frameworks.registry import recipes
from imagesmith.gpu.discovery import Host, find_gpus
from imagesmith.model.answers import housekeeping as answers
from imagesmith.model.errors import InputError, Problems
from imagesmith.model.fleet import FleetGpu, archs_of
from imagesmith.model.platform import host_platform
from imagesmith.model.progress import Progress
from imagesmith.model.versions import LATEST
from imagesmith.options.gpus import GpuChoice
from imagesmith.resolve.candidates.stated import frameworks_among
from imagesmith.workflows.fleet import gpus_on_one_platform

_ARCH_WITHOUT_A_GPU = 80
_MOST_FILES = 200  # whose imports are read


def init(
    gpu_choice: GpuChoice, frameworks: Sequence[str], out: Path | None, progress: Progress
) -> answers.NewMatrix:
    """Writes a starter matrix for the current folder, to `out` or else to imagesmith.yaml."""
    if out:
        _refuse_existing([out])
        path, name = out, name_from(out.stem)
    else:
        _refuse_existing(DEFAULT_FILES)
        path = DEFAULT_FILES[0].absolute()
        name = name_from(path.parent.name)

    gpus, platform = gpus_on_one_platform(gpu_choice.arch, gpu_choice.fleet, None, progress)
    host = Host() if gpus else find_gpus()
    is_guess = not (gpus or host.gpus)
    if not gpus:
        gpus = tuple(map(FleetGpu, host.archs or [_ARCH_WITHOUT_A_GPU]))

    contents = _survey_folder(Path.cwd(), path.parent)
    if not (frameworks or contents.project or contents.dockerfile):
        frameworks = contents.frameworks or ("torch",)
    versions: dict[str, list[str]] = {}
    for framework, version in read_flag("framework", values.framework_and_release, frameworks):
        versions.setdefault(framework, []).append(version or LATEST)

    text = starter_matrix(name or "images", gpus, versions, host, contents, platform)
    paths.write_atomically(path, text)
    return answers.NewMatrix(matrix=path, archs=tuple(map(str, archs_of(gpus))), is_guess=is_guess)


def _refuse_existing(files: Sequence[Path]) -> None:
    """Raises an InputError if any of the files exists, even as a broken link."""
    for file in files:
        if os.path.lexists(file):
            raise InputError(f"{file} exists, and is not replaced.", "Edit it, or give --out.")


def _survey_folder(folder: Path, matrix_folder: Path) -> Found:
    """Finds the project, the Dockerfile and the frameworks in a folder.

    The paths in the result are relative to `matrix_folder`.
    """
    dockerfile = None
    dockerfiles = _find_dockerfiles(folder)
    if dockerfiles:
        dockerfile = os.path.relpath(dockerfiles[0], matrix_folder)
    project_file = main_file(folder)
    if project_file is None:
        return Found(dockerfile=dockerfile, frameworks=_imported_frameworks(folder))
    frameworks = _required_frameworks(folder)
    extras: tuple[str, ...] = ()
    if project_file.name == "pyproject.toml":
        extras = tuple(read_toml(project_file).table("project", "optional-dependencies"))
    project = os.path.relpath(folder, matrix_folder)
    return Found(project, project_file.name, dockerfile, frameworks, extras)


def _find_dockerfiles(folder: Path) -> list[Path]:
    """Lists the Dockerfiles in the folder and in its `docker` folder, those for a GPU first."""
    for_gpu, others = [], []
    for pattern in ("Dockerfile*", "[dD]ocker/Dockerfile*"):
        for path in sorted(folder.glob(pattern)):
            if not path.is_file() or path.suffix == ".dockerignore":
                continue
            if re.search("gpu|cuda|nvidia", path.name.lower()):
                for_gpu.append(path)
            else:
                others.append(path)
    return for_gpu + others


def _required_frameworks(folder: Path) -> tuple[str, ...]:
    """Returns the names of the frameworks that the project in the folder requires or has locked."""
    problems = Problems()
    packages = ProjectReader(folder, host_platform().machine, problems).project(folder, (), ())
    problems.raise_any()
    names = [name_in(text) for text in (*packages.requirements, *packages.locked)]
    return tuple(recipe.name for recipe in frameworks_among(names, packages.requirements))


def _imported_frameworks(folder: Path) -> tuple[str, ...]:
    """Returns the names of the frameworks that Python files near the top of the folder import."""
    files = chain(folder.glob("*.py"), folder.glob("[!.]*/*.py"))
    modules = set()
    for path in islice(files, _MOST_FILES):
        if path.is_file():
            source = path.read_bytes()
            modules.update(re.findall(rb"^\s*(?:import|from) +(\w+)", source, re.MULTILINE))
    frameworks = []
    for name, recipe in recipes().items():
        if recipe.plugin.module.encode() in modules:
            frameworks.append(name)
    return tuple(frameworks)
