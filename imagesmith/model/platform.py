"""The CPU platforms that images are built for, under each tool's own name."""

import platform
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Platform:
    name: str  # Debian's word, and the second half of an engine's
    machine: str  # that of wheels and of uname
    conda: Literal["linux-64", "linux-aarch64"]
    debian_image: str

    def __str__(self) -> str:
        return f"linux/{self.name}"


AMD64 = Platform("amd64", "x86_64", "linux-64", "docker.io/library/debian:bookworm-slim")
# A name of its own, since an engine may hold one platform for each name.
ARM64 = Platform("arm64", "aarch64", "linux-aarch64", "docker.io/arm64v8/debian:bookworm-slim")


def parse_platform(text: str) -> Platform:
    word = text.strip().lower().removeprefix("linux/").removesuffix("/v8").replace("-", "_")
    for known in (AMD64, ARM64):
        if word in (known.name, known.machine):
            return known
    raise ValueError(f"'{text}' is not a platform: use {AMD64} or {ARM64}")


def host_platform() -> Platform:
    """An Arm Mac calls itself arm64, not aarch64, and so plans for the usual server."""
    return ARM64 if platform.machine() == ARM64.machine else AMD64
