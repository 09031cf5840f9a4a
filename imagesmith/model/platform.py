"""The CPU platforms that images are built for, under each tool's own name."""

import platform
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Platform:
    """A CPU platform, with the name that each tool has for it."""

    name: str  # as Debian says it; an engine puts `linux/` in front
    machine: str  # as wheels and uname say it
    conda: Literal["linux-64", "linux-aarch64"]
    debian_image: str

    def __str__(self) -> str:
        return f"linux/{self.name}"


AMD64 = Platform("amd64", "x86_64", "linux-64", "docker.io/library/debian:bookworm-slim")
# The Debian image has a different name, since an engine may hold only one platform for each name.
ARM64 = Platform("arm64", "aarch64", "linux-aarch64", "docker.io/arm64v8/debian:bookworm-slim")


def parse_platform(text: str) -> Platform:
    """Returns the platform for a name such as 'linux/arm64' or 'x86_64', or raises ValueError."""
    word = text.strip().lower().removeprefix("linux/").removesuffix("/v8").replace("-", "_")
    for known in (AMD64, ARM64):
        if word in (known.name, known.machine):
            return known
    raise ValueError(f"'{text}' is not a platform: use {AMD64} or {ARM64}")


def host_platform() -> Platform:
    """Returns the platform of this host.

    An Arm Mac calls itself arm64, not aarch64. It gets amd64, and so plans for the usual server.
    """
    return ARM64 if platform.machine() == ARM64.machine else AMD64
