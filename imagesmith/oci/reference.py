"""The name of an image in a registry."""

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
    host: str
    repository: str
    version: str  # a tag or a digest
    tag: str | None = field(default=None, compare=False)  # as it was written, also beside a digest

    @classmethod
    def parse(cls, text: str) -> "Reference":
        if not (found := _REFERENCE.fullmatch(text)):
            raise InputError(
                f"'{text.rpartition('@')[2]}' is not the name of an image, or of a file here.",
                "Give a name such as registry.example.com/app:1.0, with no scheme or password.",
            )
        host, name = found["host"] or DOCKER_HUB, found["name"]
        if host in DOCKER_HUB_NAMES and "/" not in name:
            name = f"library/{name}"
        return cls(host, name, found["digest"] or found["tag"] or "latest", found["tag"])

    @classmethod
    def of_repository(cls, flag: str, text: str) -> "Reference":
        """A repository with no tag. Its host must be written out, lest a typo reach Docker Hub."""
        found = _REFERENCE.fullmatch(text.removeprefix("docker://").rstrip("/"))
        if not found or not found["host"] or found["tag"] or found["digest"]:
            raise InputError(
                f"{flag}: that is not the name of a repository.",
                "Give a host and a lower-case path, such as registry.example.com/team/cuda, "
                "with no scheme, tag or password.",
            )
        return cls.parse(found[0])

    @property
    def name(self) -> str:
        return f"{self.host}/{self.repository}"

    @property
    def is_pinned(self) -> bool:
        return self.version.startswith("sha256:")

    def at(self, version: str) -> "Reference":
        return replace(self, version=version, tag=None)

    def __str__(self) -> str:
        return f"{self.name}{'@' if self.is_pinned else ':'}{self.version}"


def names_a_host(text: str) -> bool:
    return bool((found := _REFERENCE.fullmatch(text)) and found["host"])
