"""The tags that imagesmith gives to images in an engine. Pure."""

import hashlib
import re
from collections.abc import Collection

from imagesmith.model.cell import Axes
from imagesmith.model.labels import Origin

REPOSITORY = "imagesmith"
_CERTIFIED = re.compile(rf"{REPOSITORY}:(?P<name>.*-sm(?P<arch>\d+))-certified(-[0-9a-f]{{12}})?")
_TEMPORARY = re.compile(rf"{REPOSITORY}:(cold|untagged)-[0-9a-f]{{12}}")


def build_tag(matrix: str, axes: Axes) -> str:
    return f"{REPOSITORY}:{shortened(f'{matrix}-{axes.image}', 128)}"


def temporary_tag(digest: str) -> str:
    """For an image that another is built on. BuildKit takes no id after FROM."""
    return f"{REPOSITORY}:cold-{digest[7:19]}"


def pushed_tag(axes: Axes) -> str:
    """Without the matrix's name, with which it would be a tag that `publish` gives."""
    return shortened(axes.image, 128)


def certified_tags(stem: str, arch: int, digest: str, moving: bool) -> list[str]:
    """The immutable tag comes first. `stem` names the image without an arch."""
    name = shortened(as_tag(stem), 95)
    tag = f"{REPOSITORY}:{name}-sm{arch}-certified"
    return [f"{tag}-{digest.removeprefix('sha256:')[:12]}", *([tag] if moving else [])]


def folder_of(reference: str) -> str:
    """The name under which an image is exported."""
    return as_tag(reference.removeprefix(f"{REPOSITORY}:"))


def as_tag(name: str) -> str:
    """Replaces the characters that a tag cannot hold."""
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).lstrip(".-")


def shortened(name: str, most: int) -> str:
    """A tag has 128 characters at most. A hash keeps long names apart."""
    if len(name) <= most:
        return name
    return f"{name[: most - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def certified_arch(tag: str) -> int | None:
    """Returns the arch that a local tag claims a certificate for. No build tag ends like that."""
    found = _CERTIFIED.fullmatch(tag)
    return int(found["arch"]) if found else None


def is_chosen_name(tag: str) -> bool:
    """Whether it names an image for its user, unlike a certified or a temporary tag."""
    return not (certified_arch(tag) or _TEMPORARY.fullmatch(tag))


def has_build_tag(tags: Collection[str], origin: Origin | None) -> bool:
    return origin is not None and build_tag(origin.matrix, origin.axes) in tags


def name_of(reference: str) -> str:
    """Returns the name under which somebody else's image is certified."""
    name = reference.partition("@")[0]
    if name.startswith("sha256:"):
        return "image"
    found = _CERTIFIED.fullmatch(name)
    return found["name"] if found else name.removeprefix(f"{REPOSITORY}:")
