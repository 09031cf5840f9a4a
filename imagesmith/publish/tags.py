"""Makes and reads the tags that a certified image gets in a registry. It does no I/O."""

import re
from dataclasses import dataclass
from datetime import datetime

from imagesmith.store.tags import as_tag, shortened

_CERTIFIED = re.compile(r".*-sm(?P<arch>\d+)(?:-(?P<digest_prefix>[0-9a-f]{12}))?")


@dataclass(frozen=True)
class SignedTag:
    """Holds one of the team's own tags, as a published certificate states it."""

    tag: str
    moves: bool  # False for a release's tag
    since: datetime  # of the images that were signed for a tag, the latest should hold it


@dataclass(frozen=True)
class Tags:
    """Holds the registry tags of one image for one arch."""

    immutable: str  # always points to this image
    moving: tuple[str, ...]  # may later move to a better image
    own: tuple[SignedTag, ...] = ()

    @property
    def all(self) -> tuple[str, ...]:
        """Returns the immutable tag, then the moving tags, and then the team's own."""
        own_tags = [own.tag for own in self.own]
        return tuple(dict.fromkeys([self.immutable, *self.moving, *own_tags]))


def tags_for(stems: list[str], arch: int, config_digest: str) -> Tags:
    """Returns the registry tags for an image: a moving tag for each stem, and an immutable tag.

    `stems` are the image's names without an arch, the most exact first.
    """
    names = [f"{shortened(as_tag(stem), 105)}-sm{arch}" for stem in stems]
    moving = tuple(dict.fromkeys(names))
    return Tags(f"{moving[0]}-{config_digest[7:19]}", moving)


def arch_of(tag: str) -> int | None:
    """Returns the arch that a certified tag claims, or None for any other tag."""
    match = _CERTIFIED.fullmatch(tag)
    return int(match["arch"]) if match else None


def digest_prefix_of(tag: str) -> str | None:
    """Returns the start of the config digest in an immutable tag, or None for any other tag."""
    match = _CERTIFIED.fullmatch(tag)
    return match["digest_prefix"] if match else None
