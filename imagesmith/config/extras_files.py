"""Reads the files that a matrix points to. None of them is run on the host."""

import configparser
import email
import glob
import re
import tomllib
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from imagesmith._util import paths
from imagesmith._util.addresses import masked
from imagesmith.config import values
from imagesmith.config.application import Application, Copied, Exclusions
from imagesmith.config.checks_file import read_check_files
from imagesmith.config.context_files import is_secret
from imagesmith.config.extras import Extension, Extras, GivenWheel
from imagesmith.config.indexes import with_torch_build
from imagesmith.config.matrix import CONTENT_KEYS, ExtensionEntry, Matrix
from imagesmith.config.own_dockerfile import read_dockerfile
from imagesmith.config.packages import Packages
from imagesmith.config.project import ProjectReader
from imagesmith.config.requirements_file import is_package_folder
from imagesmith.config.setup_script import setup_arguments
from imagesmith.config.workloads import matrix_workloads
from imagesmith.frameworks.registry import recipes
from imagesmith.model.errors import InputError, Problems
from imagesmith.model.packages import waived_files
from imagesmith.model.platform import ARM64, host_platform

_OF_OUR_BUILD = {"base", "pip", "requirements", "extensions", "apt", "env", "wheel", "from_source"}
_OF_OUR_BUILD |= {"copied", "run", "workdir", "user", "entrypoint", "cmd", "expose"}


def read_extras(matrix: Matrix, folder: Path, private: Sequence[Path] = ()) -> Extras:
    """Paths in a matrix start from its own `folder`. `private` paths stay out of the images."""
    problems, found = Problems(), Extras()

    def located(names: tuple[str, ...]) -> list[Path]:
        return [folder / paths.expanded(name) for name in names]

    _require_fitting_keys(matrix, problems)
    _refuse_secrets(matrix, problems)
    project = located((matrix.project.path,))[0] if matrix.project else None
    with problems.gathering():
        found = replace(found, checks=read_check_files(located(matrix.checks)))
    found = replace(found, workloads=matrix_workloads(matrix, folder, problems))
    if matrix.dockerfile:
        with problems.gathering():
            (path,) = located((matrix.dockerfile,))
            found = replace(found, dockerfile=read_dockerfile(path, project, folder))
            _require_declared(matrix, found, problems)
    else:
        found = replace(found, packages=_packages(matrix, folder, project, problems))
    for entry in matrix.extensions:
        with problems.gathering():
            extension = _extension(entry, folder)
            if extension.name in (each.name for each in found.extensions):
                message = f"The extension {extension.name} is listed twice."
                raise InputError(message, "Remove one of them.")
            found = replace(found, extensions=(*found.extensions, extension))
    for path in located(matrix.wheel):
        with problems.gathering():
            found = replace(found, wheels=(*found.wheels, _wheel(path)))
    waived = [(project or folder) / name for name in waived_files(matrix.waive)]
    exclusions = Exclusions(_resolved(private), _resolved(found.packages.files), _resolved(waived))
    copied, withheld = _copied(matrix, folder, exclusions, problems)
    problems.raise_any()
    application = Application(
        folder,
        None if matrix.dockerfile else project,
        tuple(copied),
        matrix.run,
        matrix.workdir,
        matrix.user,
        matrix.entrypoint,
        matrix.cmd,
        matrix.labels,
        matrix.expose,
        exclusions,
        tuple(withheld),
    )
    return replace(found, application=application)


def _resolved(paths: Iterable[Path]) -> frozenset[Path]:
    return frozenset(path.resolve() for path in paths)


def _refuse_secrets(matrix: Matrix, problems: Problems) -> None:
    """Refuses a token or a password under a key whose text anybody can read in the image."""
    texts: list[tuple[tuple[str | int, ...], Sequence[str]]] = []
    for key in ("env", "labels", "args"):
        for name, value in getattr(matrix, key).items():
            texts.append(((key, name), [f"{name}={value}"]))
    for number, command in enumerate(matrix.run):
        texts.append((("run", number), [command] if isinstance(command, str) else command))
    for key in ("entrypoint", "cmd"):
        if getattr(matrix, key):
            texts.append(((key,), getattr(matrix, key)))
    for place, words in texts:
        from imagesmith.config.secret_files import has_secret  # slow to import

        if has_secret(words):
            problems.add(
                f"{matrix.place_of(*place)}: `{place[0]}` has a token or a password, "
                "which anybody who gets the image could read.",
                "Take it out, and give it when the image runs, as with `docker run --env NAME`.",
            )


def _require_fitting_keys(matrix: Matrix, problems: Problems) -> None:
    given = {
        key
        for key, value in matrix.model_dump(by_alias=True, include=_OF_OUR_BUILD).items()
        if value
    }
    if matrix.dockerfile:
        for key in sorted(given):
            message = f"{matrix.place_of(key)}: `{key}` does not apply to a Dockerfile of your own."
            problems.add(message, "Put it in the Dockerfile, or pass it under `args`.")
    elif matrix.args:
        message = f"{matrix.place_of('args')}: `args` are for a Dockerfile of your own."
        problems.add(message, "Add `dockerfile`, or set variables under `env`.")
    elif not any(getattr(matrix, key) for key in CONTENT_KEYS):
        problems.add(
            f"{matrix.place_of()}: the key 'frameworks' is missing.",
            "Add it, or say what to install with `project`, `requirements`, `pip` or `dockerfile`.",
        )


def _require_declared(matrix: Matrix, found: Extras, problems: Problems) -> None:
    declared = found.dockerfile.arguments if found.dockerfile else set()
    for name in (name for name in matrix.args if name not in declared):
        message = f"{matrix.place_of('args', name)}: {matrix.dockerfile} has no ARG {name}."
        problems.add(message, "Declare it there, or correct its name.")


def _packages(matrix: Matrix, folder: Path, project: Path | None, problems: Problems) -> Packages:
    machine = (matrix.platform or host_platform()).machine
    reader = ProjectReader(project or folder, machine, problems)
    lines = [(matrix.place_of("pip", number), line) for number, line in enumerate(matrix.pip)]
    found = reader.requirements.lines(lines, folder)
    for name in matrix.requirements:
        with problems.gathering():
            found += reader.file(folder / paths.expanded(name))
    if project and matrix.project:
        with problems.gathering():
            found += reader.project(project, matrix.project.extras, matrix.project.groups)
    folders = {package.name: package for package in found.folders}
    return with_torch_build(replace(found, folders=tuple(folders.values())), machine)


def _copied(
    matrix: Matrix, folder: Path, exclusions: Exclusions, problems: Problems
) -> tuple[list[Copied], list[Path]]:
    """Returns what `copy` puts in the image, and the secrets that only a glob of it matched."""
    copied, withheld = [], []
    for name, target in matrix.copied.items():
        path, place = folder / paths.expanded(name), matrix.place_of("copy", name)
        matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
        if not matches:
            problems.add(f"{place}: there is no {path}.", "Paths start from the matrix's folder.")
        elif len(matches) > 1 and not target.endswith("/"):
            problems.add(f"{place}: {name} is several files.", "End their place with '/'.")
        for match in matches:
            if match != path and match.is_file() and is_secret(match.resolve(), exclusions):
                withheld.append(match)
            else:
                copied.append(Copied(match, target, match.is_dir()))
    return copied, withheld


def _extension(entry: ExtensionEntry, matrix_folder: Path) -> Extension:
    folder, env = matrix_folder / paths.expanded(entry.source), tuple(entry.env.items())
    if "://" in entry.source or entry.source.startswith("-"):
        message = masked(f"extensions: {entry.source} is neither a folder nor a package's name.")
        raise InputError(message, "List it under `pip`: CUDA source is compiled there too.")
    if not (entry.source.startswith((".", "~")) or "/" in entry.source or folder.is_dir()):
        try:
            text = values.requirement(entry.source)
        except ValueError as error:
            raise InputError(f"extensions: {error}.", "Name a package, or a folder.") from None
        name = str(canonicalize_name(Requirement(text).name))
        return Extension(name, None, text, entry.framework, (), entry.build_requires, env)
    if not is_package_folder(folder):
        raise InputError(
            f"The extension {folder} has no pyproject.toml or setup.py.",
            "Name a folder that pip could install.",
        )
    try:
        file = folder / "pyproject.toml"
        settings = tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
        project = settings.get("project", {})
        name = entry.name or project.get("name") or _setuptools_name(folder)
        needs = tuple(map(values.requirement, project.get("dependencies", ())))
        tools = tuple(map(values.requirement, settings.get("build-system", {}).get("requires", ())))
        name = name and canonicalize_name(name, validate=True)
    except (ValueError, SyntaxError, TypeError, AttributeError, configparser.Error) as error:
        raise InputError(f"Cannot read the extension {folder}: {error}.", "Correct it.") from None
    if not name:
        raise InputError(
            f"The extension {folder} does not state its name.",
            f"Give it in the matrix: {{source: {entry.source}, name: PACKAGE}}.",
        )
    return Extension(name, folder, "", entry.framework, needs, (*tools, *entry.build_requires), env)


def _setuptools_name(folder: Path) -> Any:
    config = configparser.ConfigParser(interpolation=None)
    config.read(folder / "setup.cfg", "utf-8")
    script = folder / "setup.py"
    name = (setup_arguments(script.read_bytes()) or {}).get("name") if script.is_file() else None
    return name if isinstance(name, str) else config.get("metadata", "name", fallback=None)


def _wheel(path: Path) -> GivenWheel:
    remedy = "Give an aarch64 wheel of torch or CuPy, under the name that it was published with."
    try:
        name, version, _, tags = parse_wheel_filename(path.name)
        with zipfile.ZipFile(path) as archive:
            member = next(
                n for n in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n)
            )
            listed = email.message_from_bytes(archive.read(member)).get_all("Requires-Dist") or []
        requires = tuple(values.requirement(text) for text in listed if "extra" not in text)
    except (OSError, ValueError, zipfile.BadZipFile, StopIteration) as error:
        problem = getattr(error, "strerror", None) or str(error) or "it has no metadata"
        raise InputError(f"Cannot read the wheel {path}: {problem}.", remedy) from None
    framework = re.sub(r"-cuda\w+$", "", name)
    if framework not in recipes() or not recipes()[framework].runs_on_jetson:
        raise InputError(f"{path.name} is not a framework that Jetson images can hold.", remedy)
    if not any(tag.platform.endswith(ARM64.machine) for tag in tags):
        raise InputError(f"{path.name} is not built for a Jetson's CPU.", remedy)
    minors = (re.fullmatch(r"cp3(\d+)m?", tag.abi) for tag in tags)
    pythons = tuple(sorted({f"3.{minor[1]}" for minor in minors if minor}))
    return GivenWheel(path, framework, version.public, pythons, requires)
