"""Gathers the folder for the user's own Dockerfile, with a cell's arguments and labels in it."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from imagesmith._util import paths
from imagesmith.builder.context import Context, UsersFolder
from imagesmith.builder.copied_secrets import secrets_among
from imagesmith.builder.settings import driver_floor_labels, users_labels
from imagesmith.config.application import Exclusions
from imagesmith.config.context_files import MARK, docker_context
from imagesmith.config.dockerignore import dockerignore_text
from imagesmith.config.own_dockerfile import OwnDockerfile, quoted
from imagesmith.engine.interface import BuildJob, Engine
from imagesmith.model.labels import CHECKS_FOLDER, cell_labels
from imagesmith.oci.secret_layers import ignore_pattern
from imagesmith.resolve.cell import Cell
from imagesmith.store.tags import temporary_tag

_CHECKS = ".imagesmith-checks"
_MOST_NAMED = 200  # an engine tries every line on every file


def own_context(cell: Cell, file: OwnDockerfile, matrix: str, bases: Mapping[str, str]) -> Context:
    """Returns the user's folder and Dockerfile, with a cell's arguments and labels filled in.

    `bases` has the name to build on, for each base that the file names.
    """
    users_folder = _users_folder(file, cell.extras.application.private)
    context = Context(placed=dict(users_folder.files), users_folder=users_folder)
    if "Dockerfile" not in context.placed:
        context.written[".dockerignore"] = b".dockerignore\nDockerfile\n"
    for name in (
        ".dockerignore",
        ".containerignore",
        "Dockerfile.dockerignore",
        "Containerfile",
        "Dockerfile",
    ):
        context.placed.pop(name, None)

    labels = cell_labels(matrix, cell.axes) | driver_floor_labels(cell)
    labels |= users_labels(cell)
    pairs = (f"{name}={quoted(value, file.escape)}" for name, value in labels.items())
    lines = [
        file.filled(cell.arguments, bases),
        f"# {MARK} from {quoted(file.path.name)}, with its arguments filled in.",
    ]
    if cell.extras.checks:
        for check in cell.extras.checks:
            context.written[f"{_CHECKS}/{check.name}.py"] = check.source
        lines.append(f"COPY {_CHECKS} {CHECKS_FOLDER}")
    lines.append("LABEL " + f" {file.escape}\n      ".join(pairs))
    context.written["Dockerfile"] = "\n".join([*lines, ""]).encode()
    return context


def _users_folder(file: OwnDockerfile, exclusions: Exclusions) -> UsersFolder:
    """Describes the context, with what imagesmith itself writes added to its .dockerignore."""
    ignore_files = (
        file.path.with_name(f"{file.path.name}.dockerignore"),
        file.context / ".dockerignore",
        file.context / ".containerignore",
    )
    ignore_file = next(filter(Path.is_file, ignore_files), ignore_files[0])
    listing = docker_context(file.context, ignore_file, exclusions)
    outputs = [name for name, reason in listing.left_out.items() if reason == "output"]
    # Docker 20 and Podman read some patterns, such as `**.pem`, otherwise than BuildKit does
    # today. So the ignored files are named one by one too, with the secrets among them first.
    ignored = {
        name: file.context / name
        for name, reason in listing.left_out.items()
        if reason == "docker-ignored"
    }
    named = dict.fromkeys([*outputs, *secrets_among(ignored), *islice(ignored, _MOST_NAMED)])
    lines = [dockerignore_text(ignore_file), "# Added by imagesmith", *map(ignore_pattern, named)]
    return UsersFolder(file.context.resolve(), "\n".join([*lines, ""]), listing.files)


def job_in_place(job: BuildJob, context: Context, engine: Engine, scratch: Path) -> BuildJob:
    """Returns the job for an engine that reads the user's folder where it lies.

    Nothing is written into that folder. The filled-in Dockerfile and the patterns to ignore go
    to `scratch`, and the checks are copied from a small image of their own.
    """
    assert context.users_folder
    text = context.written["Dockerfile"].decode()
    checks = {name: data for name, data in context.written.items() if name.startswith(_CHECKS)}
    if checks:
        image = _image_of_checks(checks, engine, job.platform)
        text = text.replace(f"COPY {_CHECKS} ", f"COPY --from={image} /{_CHECKS} ")
    path = scratch / "own" / "Dockerfile"  # the engine is sent all of the file's folder
    paths.write_atomically(path, text)
    paths.write_atomically(Path(f"{path}.dockerignore"), context.users_folder.ignore_text)
    return replace(job, is_users=True, dockerfile=path)


def _image_of_checks(checks: dict[str, bytes], engine: Engine, platform: str | None) -> str:
    """Builds an image that holds only these files, and returns its tag."""
    context = Context(checks | {"Dockerfile": f"FROM scratch\nCOPY {_CHECKS} /{_CHECKS}".encode()})
    key = context.fingerprint([engine.name, str(platform)])
    tag = temporary_tag(f"sha256:{key}")
    if not engine.image(tag):
        with context.for_engine() as folder:
            job = BuildJob(folder, tag, {}, offline=True, platform=platform)
            engine.built(job, lambda line: None)
    return tag
