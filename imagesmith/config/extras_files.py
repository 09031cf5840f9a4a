"""Reads the files that a matrix points to. None of them is run on the host."""

import glob
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from imagesmith._util import paths
from imagesmith._util.network import PROXY_ARGUMENTS
from imagesmith.config.application import Application, Copied, Exclusions
from imagesmith.config.checks_file import read_check_files
from imagesmith.config.context_files import is_secret
from imagesmith.config.extension_source import read_extension
from imagesmith.config.extras import Extension, Extras
from imagesmith.config.given_to_build import check_without_dockerfile, with_build_inputs
from imagesmith.config.jetson_wheel import read_wheel
from imagesmith.config.matrix import CONTENT_KEYS, Matrix
from imagesmith.config.model_sources import host_paths, read_models
from imagesmith.config.own_dockerfile import read_dockerfile
from imagesmith.config.packages import Packages
from imagesmith.config.project import ProjectReader
from imagesmith.config.workloads import matrix_workloads
from imagesmith.model.errors import InputError, Problems
from imagesmith.model.packages import waived_files
from imagesmith.model.platform import host_platform

_OF_OUR_BUILD = {"base", "pip", "requirements", "extensions", "apt", "env", "wheel", "from_source"}
_OF_OUR_BUILD |= {"models"}
_OF_OUR_BUILD |= {
    "copied",
    "setup",
    "run",
    "workdir",
    "user",
    "entrypoint",
    "cmd",
    "expose",
    "healthcheck",
}


def read_extras(
    matrix: Matrix,
    folder: Path,
    private: Sequence[Path] = (),
    reader_class: type[ProjectReader] = ProjectReader,
) -> Extras:
    """Reads all the files that a matrix names, and reports all their problems at once.

    Paths in the matrix start from `folder`. The `private` paths stay out of the images.
    """
    problems, extras = Problems(), Extras()

    def locate(name: str) -> Path:
        return folder / paths.expanded(name)

    _require_fitting_keys(matrix, problems)
    _refuse_secrets(matrix, problems)
    project = locate(matrix.project.path) if matrix.project else None
    with problems.gathering():
        extras = replace(extras, checks=read_check_files(list(map(locate, matrix.checks))))
    extras = replace(extras, workloads=matrix_workloads(matrix, folder, problems))
    if matrix.dockerfile:
        with problems.gathering():
            dockerfile = read_dockerfile(locate(matrix.dockerfile), project, folder)
            dockerfile = with_build_inputs(dockerfile, matrix, folder, problems)
            extras = replace(extras, dockerfile=dockerfile)
    else:
        check_without_dockerfile(matrix, problems)
        packages = _read_packages(matrix, folder, project, problems, reader_class)
        extras = replace(extras, packages=packages)
    extras = replace(extras, extensions=_read_extensions(matrix, folder, problems))
    for name in matrix.wheel:
        with problems.gathering():
            extras = replace(extras, wheels=(*extras.wheels, read_wheel(locate(name))))

    waived = [(project or folder) / name for name in waived_files(matrix.waive)]
    private = [*private, *filter(None, [secret.path for secret in matrix.secrets])]
    exclusions = Exclusions(_resolved(private), _resolved(extras.packages.files), _resolved(waived))
    models = read_models(matrix, folder, exclusions, problems)
    exclusions = replace(exclusions, in_models=host_paths(models))
    copied, withheld = _expand_copy(matrix, folder, exclusions, problems)
    problems.raise_any()
    application = Application(
        root=folder,
        project=None if matrix.dockerfile else project,
        models=models,
        copy=tuple(copied),
        run=matrix.run,
        setup=matrix.setup,
        secrets=matrix.secrets,
        workdir=matrix.workdir,
        user=matrix.user,
        entrypoint=matrix.entrypoint,
        cmd=matrix.cmd,
        labels=matrix.labels,
        expose=matrix.expose,
        healthcheck=matrix.healthcheck.for_image() if matrix.healthcheck else None,
        private=exclusions,
        withheld=tuple(withheld),
    )
    return replace(extras, application=application)


def _resolved(paths: Iterable[Path]) -> frozenset[Path]:
    return frozenset(path.resolve() for path in paths)


def _refuse_secrets(matrix: Matrix, problems: Problems) -> None:
    """Refuses a token or a password under a key whose text anybody can read in the image."""
    texts: list[tuple[tuple[str | int, ...], Sequence[str]]] = []
    for key in ("env", "labels", "args"):
        for name, value in getattr(matrix, key).items():
            texts.append(((key, name), [f"{name}={value}"]))
    for name, value in matrix.flag_args.items():
        if name not in PROXY_ARGUMENTS:  # the builders keep these out of the image
            texts.append((("--build-arg", name), [f"{name}={value}"]))
    for key in ("setup", "run"):
        for number, command in enumerate(getattr(matrix, key)):
            texts.append(((key, number), [command] if isinstance(command, str) else command))
    for key in ("entrypoint", "cmd"):
        if getattr(matrix, key):
            texts.append(((key,), getattr(matrix, key)))
    if matrix.healthcheck:
        texts.append((("healthcheck",), matrix.healthcheck.test))
    for place, words in texts:
        from imagesmith.config.secret_text import has_secret  # slow to import

        if has_secret(words):
            problems.add(
                f"{matrix.place_of(*place)}: `{place[0]}` has a token or a password, "
                "which anybody who gets the image could read.",
                "Take it out. Give it to the build with --secret, or to a container with "
                "`docker run --env NAME`.",
            )


def _require_fitting_keys(matrix: Matrix, problems: Problems) -> None:
    """Reports the keys that do not apply with, or without, a Dockerfile of the user's own."""
    if matrix.dockerfile:
        settings = matrix.model_dump(by_alias=True, include=_OF_OUR_BUILD)
        for key in sorted(key for key in settings if settings[key]):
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


def _read_packages(
    matrix: Matrix,
    folder: Path,
    project: Path | None,
    problems: Problems,
    reader_class: type[ProjectReader],
) -> Packages:
    """Joins the packages that `pip`, `requirements` and `project` ask for."""
    machine = (matrix.platform or host_platform()).machine
    reader = reader_class(project or folder, machine, problems, matrix.python)
    lines = [(matrix.place_of("pip", number), line) for number, line in enumerate(matrix.pip)]
    packages = reader.requirements.lines(lines, folder)
    for name in matrix.requirements:
        with problems.gathering():
            packages += reader.file(folder / paths.expanded(name))
    if project and matrix.project:
        with problems.gathering():
            packages += reader.project(project, matrix.project.extras, matrix.project.groups)
    folders_by_name = {package.name: package for package in packages.folders}
    return reader.settle(replace(packages, folders=tuple(folders_by_name.values())))


def _read_extensions(matrix: Matrix, folder: Path, problems: Problems) -> tuple[Extension, ...]:
    extensions: dict[str, Extension] = {}
    for entry in matrix.extensions:
        with problems.gathering():
            extension = read_extension(entry, folder)
            if extension.name in extensions:
                message = f"The extension {extension.name} is listed twice."
                raise InputError(message, "Remove one of them.")
            extensions[extension.name] = extension
    return tuple(extensions.values())


def _expand_copy(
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
