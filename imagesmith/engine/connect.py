"""Picks an engine: Docker, else Podman, else the embedded one."""

import shutil

from imagesmith._util import conda
from imagesmith._util.network import Network
from imagesmith._util.text import suggest
from imagesmith.engine.docker import Docker
from imagesmith.engine.embedded import embedded_podman, launcher, require_rights
from imagesmith.engine.interface import Engine, EngineError
from imagesmith.engine.podman import Podman
from imagesmith.model.choices import ENGINES
from imagesmith.model.errors import InputError, is_caused_by_permissions
from imagesmith.model.progress import Progress


def connect(choice: str, network: Network, progress: Progress, may_download: bool = True) -> Engine:
    """Returns the engine that `choice` names, or for `auto` the first engine that works.

    It first removes what a killed imagesmith has left in that engine.
    """
    engine = _first_that_works(choice, network, progress, may_download)
    engine.finish_cleanup()
    return engine


def require_known_engine(choice: str) -> None:
    """Refuses a word that names no engine, as a variable or a program may give any word."""
    if choice not in ENGINES:
        raise InputError(f"There is no engine '{choice}'.", suggest(choice, ENGINES))


def _first_that_works(
    choice: str, network: Network, progress: Progress, may_download: bool
) -> Engine:
    """Returns the chosen engine. For `auto`, it tries Docker, Podman and the embedded Podman."""
    require_known_engine(choice)
    problems = []
    if choice in ("auto", "docker"):
        try:
            return Docker(network, progress)
        except EngineError as error:
            if choice == "docker":
                raise
            denied = is_caused_by_permissions(error)
            problems.append("Docker denies access" if denied else "Docker does not answer")
    if choice == "podman" or (choice == "auto" and shutil.which("podman")):
        try:
            return Podman()
        except EngineError as error:
            if choice == "podman":
                raise
            problems.append(str(error))
    elif choice == "auto":
        problems.append("Podman is not installed")

    why = f"{' and '.join(problems)}. " if problems else ""
    return _embedded_engine(why, network, progress, may_download)


def _embedded_engine(why: str, network: Network, progress: Progress, may_download: bool) -> Engine:
    """Returns the embedded Podman, and tells the user `why` no other engine is used."""
    require_rights(why)
    if not conda.is_installed("podman"):
        if not may_download:
            raise EngineError(
                f"{why}The embedded engine has not been fetched yet.",
                "Start Docker or install Podman, or run `imagesmith build` once with a network.",
            )
        progress.notice(f"{why}Fetching an embedded Podman into {conda.tool_prefix('podman')}.")
        why = ""
    engine = embedded_podman(network)
    progress.notice(f"{why}Using the embedded Podman. To use its images, run {launcher()}.")
    return engine
