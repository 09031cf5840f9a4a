"""Checks and gathers what a matrix and its flags give a build: target, contexts and secrets."""

import re
from dataclasses import replace
from pathlib import Path

from imagesmith.config.build_inputs import context_below, is_folder_context
from imagesmith.config.matrix import Matrix
from imagesmith.config.own_dockerfile import OwnDockerfile
from imagesmith.model.errors import Problems
from imagesmith.model.platform import host_platform

# The keys that only a Dockerfile of the user's own takes, each with its flag.
_DOCKERFILE_KEYS = {"target": "--target", "contexts": "--build-context", "ssh": "--ssh"}
_OUR_SECRETS = ("ca", "network", "proxies")


def with_build_inputs(
    dockerfile: OwnDockerfile, matrix: Matrix, folder: Path, problems: Problems
) -> OwnDockerfile:
    """Returns the Dockerfile with the matrix's target, contexts and SSH agents.

    Paths start from `folder`. As in Docker, a --build-arg needs no ARG, but `args` do.
    """
    for name in matrix.args:
        if name not in dockerfile.arguments:
            message = f"{matrix.place_of('args', name)}: {matrix.dockerfile} has no ARG {name}."
            problems.add(message, "Declare it there, or correct its name.")
    contexts = {}
    for name, source in matrix.contexts.items():
        contexts[name] = context_below(folder, source)
        if is_folder_context(source) and not Path(contexts[name]).is_dir():
            message = f"The context {name} is {contexts[name]}, which is not a folder."
            problems.add(message, "Name a folder, or an image as docker-image://IMAGE.")
    if matrix.target:
        dockerfile = dockerfile.up_to(matrix.target)
    agents = tuple(agent.below(folder) for agent in matrix.ssh)
    platform = matrix.platform or host_platform()
    return replace(dockerfile, contexts=contexts, ssh=agents, platform=platform)


def check_without_dockerfile(matrix: Matrix, problems: Problems) -> None:
    """Reports what a build that imagesmith writes the Dockerfile of cannot be given."""
    for key, flag in _DOCKERFILE_KEYS.items():
        if getattr(matrix, key):
            message = f"`{key}` and {flag} are for a Dockerfile of your own, and none is named."
            problems.add(message, "Add `dockerfile`, or pass --dockerfile FILE.")
    if matrix.flag_args:
        message = "--build-arg is for a Dockerfile of your own, and none is named."
        problems.add(message, "Pass --dockerfile FILE, or set variables under `env`.")
    for secret in matrix.secrets:
        if secret.name in _OUR_SECRETS or not re.match(r"\w", secret.name):
            message = f"A secret for `setup` and `run` cannot be called {secret.name}."
            problems.add(message, "Give it another name. For a CA, set IMAGESMITH_CA_BUNDLE.")
