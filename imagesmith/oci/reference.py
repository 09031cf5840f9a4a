"""Parses the name of an image in a registry."""

import re
from dataclasses import dataclass, field, replace

from imagesmith.model.errors import InputError

DOCKER_HUB = "docker.io"
DOCKER_HUB_NAMES = (DOCKER_HUB, "index.docker.io")
_REFERENCE = re.compile(
    r"(?:(?P<host>(?:localhost|[\w-]+(?:\.[\w-]+)+|\[[0-9A-Fa-f:]+\])(?::\d+)?|[\w-]+:\d+)/)?"
    r"(?P<name>[a-z0-9][a-z0-9._-]*(?:/[a-z0-9][a-z0-9._-]*)*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class Reference:
    """An image's registry host, its repository there, and its tag or digest."""

    host: str
    repository: str
    version: str  # a tag or a digest
    tag: str | None = field(default=None, compare=False)  # as it was written, also beside a digest

    @classmethod
    def parse(cls, text: str) -> "Reference":
        """Parses an image's name as Docker does: Docker Hub and `latest` are the defaults."""
        match = _REFERENCE.fullmatch(text)
        if not match:
            raise InputError(
                f"'{text.rpartition('@')[2]}' is not the name of an image, or of a file here.",
                "Give a name such as registry.example.com/app:1.0, with no scheme or password.",
            )
        host = match["host"] or DOCKER_HUB
        name = match["name"]
        if host in DOCKER_HUB_NAMES and "/" not in name:
            name = f"library/{name}"
        version = match["digest"] or match["tag"] or "latest"
        return cls(host, name, version, match["tag"])

    @classmethod
    def of_repository(cls, flag: str, text: str) -> "Reference":
        """Parses the value of `flag` as a repository, which has no tag or digest.

        The host must be written out, so that a typo cannot reach Docker Hub.
        """
        match = _REFERENCE.fullmatch(text.removeprefix("docker://").rstrip("/"))
        if not match or not match["host"] or match["tag"] or match["digest"]:
            raise InputError(
                f"{flag}: that is not the name of a repository.",
                "Give a host and a lower-case path, such as registry.example.com/team/cuda, "
                "with no scheme, tag or password.",
            )
        return cls.parse(match[0])

    @property
    def name(self) -> str:
        """Returns the host and the repository, without the version."""
        return f"{self.host}/{self.repository}"

    @property
    def is_pinned(self) -> bool:
        """Returns True if the version is a digest, and not a tag."""
        return self.version.startswith("sha256:")

    def at(self, version: str) -> "Reference":
        """Returns the reference to another tag or digest in the same repository."""
        return replace(self, version=version, tag=None)

    def __str__(self) -> str:
        separator = "@" if self.is_pinned else ":"
        return f"{self.name}{separator}{self.version}"


def names_a_host(text: str) -> bool:
    """Returns True if `text` is the name of an image that starts with a registry's host."""
    match = _REFERENCE.fullmatch(text)
    return bool(match and match["host"])
