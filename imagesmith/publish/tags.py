"""The tags of a published image. Pure."""

import re
from dataclasses import dataclass

from imagesmith.store.tags import as_tag, shortened

_CERTIFIED = re.compile(r".*-sm(\d+)(?:-([0-9a-f]{12}))?")


@dataclass(frozen=True)
class Tags:
    immutable: str
    moving: tuple[str, ...]

    @property
    def all(self) -> tuple[str, ...]:
        return (self.immutable, *self.moving)


def tags_for(stems: list[str], arch: int, config_digest: str) -> Tags:
    """`stems` name the image without an arch, the most exact first."""
    moving = tuple(dict.fromkeys(f"{shortened(as_tag(stem), 105)}-sm{arch}" for stem in stems))
    return Tags(f"{moving[0]}-{config_digest[7:19]}", moving)


def arch_of(tag: str) -> int | None:
    """The arch that a tag of ours claims."""
    found = _CERTIFIED.fullmatch(tag)
    return int(found[1]) if found else None


def digest_prefix_of(tag: str) -> str | None:
    """Only an immutable tag has one."""
    found = _CERTIFIED.fullmatch(tag)
    return found[2] if found else None
