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
from imagesmith.config.build_inputs import is_folder_context
from imagesmith.config.context_files import MARK, docker_context
from imagesmith.config.dockerignore import dockerignore_text
from imagesmith.config.own_dockerfile import OwnDockerfile, quoted
from imagesmith.engine.build_job import BuildJob
from imagesmith.engine.interface import Engine
from imagesmith.model.errors import HostError
from imagesmith.model.labels import CHECKS_FOLDER, cell_labels
from imagesmith.oci.secret_layers import ignore_pattern
from imagesmith.resolve.cell import Cell
from imagesmith.store.tags import temporary_tag

_CHECKS = ".imagesmith-checks"
_MOST_NAMED = 200  # an engine tries every line on every file


def own_context(cell: Cell, file: OwnDockerfile, matrix: str, bases: Mapping[str, str]) -> Context:
    """Returns the user's folder and Dockerfile, with a cell's arguments and labels filled in.

    `bases` has the image to take for each image, and for each named folder, that the file uses.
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
        *_flags_comment(cell, file, bases),
    ]
    if cell.extras.checks:
        for check in cell.extras.checks:
            context.written[f"{_CHECKS}/{check.name}.py"] = check.source
        lines.append(f"COPY {_CHECKS} {CHECKS_FOLDER}")
    lines.append("LABEL " + f" {file.escape}\n      ".join(pairs))
    context.written["Dockerfile"] = "\n".join([*lines, ""]).encode()
    return context


def _flags_comment(cell: Cell, file: OwnDockerfile, bases: Mapping[str, str]) -> list[str]:
    """Returns a comment with the flags that a build of the filled-in file needs, if any."""
    flags = []
    for name, source in file.needs(cell.arguments).contexts.items():
        if source not in bases:
            kind = "FOLDER" if is_folder_context(source) else "ADDRESS"
            flags.append(f"--build-context {name}={kind}")
    flags += [f"--secret id={secret.name}" for secret in cell.extras.application.secrets]
    flags += [f"--ssh {agent.name}" for agent in file.ssh]
    return [f"# Build it with {' '.join(flags)}"] if flags else []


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


def job_in_place(
    job: BuildJob, cell: Cell, context: Context, engine: Engine, scratch: Path
) -> BuildJob:
    """Returns the job for an engine that reads the user's folder where it lies.

    Nothing is written into that folder. The filled-in Dockerfile and the patterns to ignore go
    to `scratch`, and the checks are copied from a small image of their own.
    """
    file = cell.extras.dockerfile
    assert file and context.users_folder
    text = context.written["Dockerfile"].decode()
    checks = {name: data for name, data in context.written.items() if name.startswith(_CHECKS)}
    if checks:
        image = _image_of_folder(Context(checks), _CHECKS, engine, job.platform)
        text = text.replace(f"COPY {_CHECKS} ", f"COPY --from={image} / ")
    path = scratch / "own" / "Dockerfile"  # the engine is sent all of the file's folder
    paths.write_atomically(path, text)
    paths.write_atomically(Path(f"{path}.dockerignore"), context.users_folder.ignore_text)
    return replace(
        job,
        is_users=True,
        dockerfile=path,
        arguments=cell.arguments,
        contexts=_remote_contexts(cell),
        ssh=list(map(str, file.ssh)),
    )


def _named_contexts(cell: Cell) -> dict[str, str]:
    """Returns the folder or the address of each named context that the cell uses, by its name."""
    file = cell.extras.dockerfile
    return file.needs(cell.arguments).contexts if file else {}


def _remote_contexts(cell: Cell) -> dict[str, str]:
    """Returns the address of each named context that the engine fetches itself, by its name."""
    contexts = _named_contexts(cell)
    return {name: source for name, source in contexts.items() if not is_folder_context(source)}


def has_known_inputs(cell: Cell) -> bool:
    """Returns False if only the engine can tell whether what the cell is built from has changed."""
    file = cell.extras.dockerfile
    return not file or not (file.needs(cell.arguments).has_unknown_base or _remote_contexts(cell))


def files_of_named_folders(cell: Cell) -> dict[str, dict[str, Path]]:
    """Lists the files of each named context that is a folder, by the folder's path."""
    exclusions = cell.extras.application.private
    files = {}
    for source in filter(is_folder_context, _named_contexts(cell).values()):
        folder = Path(source)
        files[source] = docker_context(folder, folder / ".dockerignore", exclusions).files
    return files


def images_of_named_folders(cell: Cell, engine: Engine, platform: str) -> dict[str, str]:
    """Makes an image of each named context that is a folder, and returns its tag by the path.

    Docker 20 has no named contexts, but every engine can copy from an image.
    """
    tags = {}
    for source, files in files_of_named_folders(cell).items():
        context = Context()
        context.add_folder("files", files)
        tags[source] = _image_of_folder(context, "files", engine, platform)
    return tags


def _image_of_folder(context: Context, folder: str, engine: Engine, platform: str | None) -> str:
    """Builds an image of one folder of the context, and returns a tag that names its content."""
    context.written["Dockerfile"] = f"FROM scratch\nCOPY {folder}/ /".encode()
    key = context.fingerprint([engine.name, str(platform)])
    tag = temporary_tag(f"sha256:{key}")
    if engine.image(tag):
        return tag
    with context.for_engine() as path:
        engine.built(BuildJob(path, tag, {}, offline=True, platform=platform), lambda line: None)
    if context.was_edited():
        engine.untag(tag)
        raise HostError("A file of a named context changed during the build.", "Build it again.")
    return tag
