"""The last steps of an image: the user's own code, commands and settings. Pure."""

import re
from pathlib import PurePosixPath

from imagesmith.builder import steps
from imagesmith.builder.steps import Step
from imagesmith.config.application import PROJECT_HOME, Application, Copied


def workdir_of(application: Application) -> str | None:
    return application.workdir or (PROJECT_HOME if application.project else None)


def user_steps(application: Application) -> list[Step]:
    """These come before the code, so that a change to that does not repeat them."""
    workdir = workdir_of(application)
    found: list[Step] = [steps.AddUser(application.user, workdir)] if application.user else []
    return [*found, steps.SetWorkdir(workdir)] if workdir else found


def code_steps(application: Application, owner: str | None, is_compiled: bool) -> list[Step]:
    found: list[Step] = []
    if application.project:
        home = _project_home(application)
        found.append(steps.Copy(["project"], home, owner=owner))
        found += [steps.PreferInstalled(home)] if is_compiled else []
    for number, copied in enumerate(application.copy):
        found.append(steps.Copy([_copy_source(number, copied)], copied.target, owner=owner))
    return [*found, *map(steps.Run, application.run)]


def start_steps(application: Application, user: str | None) -> list[Step]:
    found: list[Step] = [steps.Expose(application.expose)] if application.expose else []
    found += [steps.SetUser(user)] if user else []
    if application.entrypoint is not None:
        found.append(steps.SetEntrypoint(application.entrypoint))
    if application.cmd is not None:
        return [*found, steps.SetCommand(application.cmd)]
    return found if application.entrypoint else [*found, steps.SetCommand(["python"])]


def _project_home(application: Application) -> str:
    """It is the working folder, unless that is the root or a part of the project."""
    workdir = PurePosixPath("/", application.workdir or PROJECT_HOME)
    return (
        PROJECT_HOME if workdir.is_relative_to(PROJECT_HOME) or not workdir.name else str(workdir)
    )


def _copy_source(number: int, copied: Copied) -> str:
    """Each has a folder in the build's. A name that COPY would read as a pattern is left out."""
    if copied.is_folder:
        return f"copy/{number}/"
    name = copied.source.name
    return f"copy/{number}/{name if re.fullmatch(r'[A-Za-z0-9_.-]+', name) else '*'}"
