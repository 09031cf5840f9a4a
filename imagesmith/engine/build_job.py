"""Describes one build of a Dockerfile, and turns it into the flags of an engine's client."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from imagesmith._util.network import PROXY_ARGUMENTS
from imagesmith.engine.access import Access


@dataclass(frozen=True)
class Cache:
    """A repository that holds layers for builds on other hosts."""

    repository: str
    tags: tuple[str, ...]  # for an engine that keeps its cache in images
    access: Access


@dataclass(frozen=True)
class BuildJob:
    """One build of a Dockerfile by an engine."""

    context: Path
    tag: str | None
    secrets: Mapping[str, Path]
    offline: bool
    target: str | None = None
    platform: str | None = None
    cache_from: Cache | None = None
    cache_to: Cache | None = None
    # Whether the Dockerfile is the user's. It may copy from any image.
    is_users: bool = False
    output: Path | None = None  # a folder for the last stage's files, in place of an image
    # A Dockerfile outside the context. Its patterns to ignore lie beside it, in NAME.dockerignore.
    dockerfile: Path | None = None
    arguments: Mapping[str, str] = field(default_factory=dict)
    contexts: Mapping[str, str] = field(default_factory=dict)  # each address by its name
    ssh: Sequence[str] = ()  # the values of --ssh
    masks: list[bytes] = field(default_factory=list, repr=False)  # hidden in the build's output

    def flags(self) -> list[str]:
        """Returns the flags of the `build` command that Docker and Podman share."""
        # The host's network reaches mirrors on loopback or behind a VPN, and needs no bridge.
        flags = ["--network", "none" if self.offline else "host"]
        for name, path in self.secrets.items():
            flags += ["--secret", f"id={name},src={path}"]
        if self.is_users:
            for name in PROXY_ARGUMENTS:  # the builders keep these out of the image
                if name in os.environ and name not in self.arguments:
                    flags += ["--build-arg", name]
        flags += [f"--build-arg={name}={value}" for name, value in self.arguments.items()]
        flags += [f"--build-context={name}={address}" for name, address in self.contexts.items()]
        flags += [f"--ssh={agent}" for agent in self.ssh]
        if self.platform:
            flags += ["--platform", self.platform]
        if self.dockerfile:
            flags += ["--file", str(self.dockerfile)]
        if self.tag:
            flags += ["--tag", self.tag]
        if self.output:
            flags += ["--output", f"type=local,dest={self.output}"]
        if self.target:
            flags += ["--target", self.target]
        return flags
