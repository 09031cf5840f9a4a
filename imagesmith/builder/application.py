"""Plans the last steps of an image: the user's own code, commands and settings. Pure."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from imagesmith.builder.steps import (
    SITE_PACKAGES,
    AddUser,
    Copy,
    Expose,
    InstallModel,
    PreferInstalled,
    Remove,
    Run,
    SetCommand,
    SetEntrypoint,
    SetHealthcheck,
    SetUser,
    SetWorkdir,
    Step,
)
from imagesmith.config.application import PROJECT_HOME, Application, Copied
from imagesmith.resolve.models.pinned import PinnedModel


def user_steps(application: Application, models: Sequence[PinnedModel]) -> list[Step]:
    """Returns the steps that add the image's user, working folder and models, and run `setup`.

    They come before the code, so that a change to the code does not repeat them.
    """
    workdir = _workdir_of(application)
    steps: list[Step] = []
    if application.user:
        steps.append(AddUser(application.user, workdir))
    if workdir:
        steps.append(SetWorkdir(workdir))
    return steps + _model_steps(models) + _command_steps(application, "setup")


def _model_steps(models: Sequence[PinnedModel]) -> list[Step]:
    """Returns the steps that add the models, and the list of their files' hashes."""
    steps: list[Step] = []
    for model in models:
        steps += [InstallModel(part) for part in model.layers()]
    if models:
        steps.append(Copy(["locks/models.sha256"], "/opt/locks/"))
    return steps


def code_steps(application: Application, owner: str | None, hides_built_files: bool) -> list[Step]:
    """Returns the steps that copy the project and the `copy` files, and run the `run` commands.

    `hides_built_files` is True if the project's source may hide files that only its build makes.
    """
    steps: list[Step] = []
    if application.project:
        home = project_home(application)
        steps.append(Copy(["project"], home, owner=owner))
        if hides_built_files:
            steps.append(PreferInstalled(home))
    for number, copied in enumerate(application.copy):
        steps.append(Copy([_copy_source(number, copied)], copied.target, owner=owner))
    return steps + _command_steps(application, "run")


def _command_steps(application: Application, key: str) -> list[Step]:
    """Returns a step for each of the commands under `setup`, or under `run`."""
    commands = application.setup if key == "setup" else application.run
    secret_names = sorted(secret.name for secret in application.secrets)
    return [Run(command, key, secret_names) for command in commands]


def remove_metadata(package: str, version: str) -> Step:
    """Returns a step that deletes the .dist-info folder of one release of an installed package."""
    folder = f"{package.replace('-', '?')}-{version}.dist-info"  # backends spell names differently
    return Remove(SITE_PACKAGES, folder)


def start_steps(application: Application, user: str | None) -> list[Step]:
    """Returns the steps that set how a container starts: ports, health check, user and command."""
    steps: list[Step] = []
    if application.expose:
        steps.append(Expose(application.expose))
    if application.healthcheck:
        steps.append(SetHealthcheck(application.healthcheck))
    if user:
        steps.append(SetUser(user))
    if application.entrypoint is not None:
        steps.append(SetEntrypoint(application.entrypoint))
    if application.cmd is not None:
        steps.append(SetCommand(application.cmd))
    elif not application.entrypoint:
        steps.append(SetCommand(["python"]))
    return steps


def _workdir_of(application: Application) -> str | None:
    """Returns the working folder to set: `workdir`, or else the project's folder, or else None."""
    if application.workdir:
        return application.workdir
    if application.project:
        return PROJECT_HOME
    return None


def project_home(application: Application) -> str:
    """Returns the folder in the image that the project is copied to.

    That is `workdir`, unless `workdir` is the root or lies inside the project's default folder.
    """
    workdir = PurePosixPath("/", application.workdir or PROJECT_HOME)
    is_root = not workdir.name
    if is_root or workdir.is_relative_to(PROJECT_HOME):
        return PROJECT_HOME
    return str(workdir)


def _copy_source(number: int, copied: Copied) -> str:
    """Returns the path in the build context from which COPY takes an entry of `copy`.

    Each entry has a folder of its own there. So `*` can stand for a file whose name COPY might
    read as a pattern.
    """
    folder = f"copy/{number}/"
    if copied.is_folder:
        return folder
    if re.fullmatch(r"[A-Za-z0-9_.-]+", copied.source.name):
        return folder + copied.source.name
    return folder + "*"
