"""Makes and recognises the tags that imagesmith gives to images in an engine. It does no I/O."""

import hashlib
import re
from collections.abc import Collection

from imagesmith.model.cell import Axes
from imagesmith.model.labels import Origin

REPOSITORY = "imagesmith"
_CERTIFIED = re.compile(rf"{REPOSITORY}:(?P<name>.*-sm(?P<arch>\d+))-certified(-[0-9a-f]{{12}})?")
_TEMPORARY = re.compile(rf"{REPOSITORY}:(cold|untagged)-[0-9a-f]{{12}}")


def build_tag(matrix: str, axes: Axes) -> str:
    """Returns the tag for the latest build of a matrix's image, whatever its verdict."""
    return f"{REPOSITORY}:{shortened(f'{matrix}-{axes.image}', 128)}"


def temporary_tag(digest: str) -> str:
    """Returns a tag by which another image can be built on this image.

    The tag is needed because BuildKit takes no image id after FROM.
    """
    return f"{REPOSITORY}:cold-{digest[7:19]}"


def is_temporary_tag(tag: str) -> bool:
    """Returns whether `temporary_tag` made the tag."""
    return bool(_TEMPORARY.fullmatch(tag)) and ":cold-" in tag


def pushed_tag(axes: Axes) -> str:
    """Returns the tag that `build --push` gives an image in a registry.

    The tag lacks the matrix's name, so that it differs from the certified tags of `publish`.
    """
    return shortened(axes.image, 128)


def certified_tags(stem: str, arch: int, digest: str, moving: bool) -> list[str]:
    """Returns a certified image's local tags: the immutable tag, and with `moving` the moving tag.

    `stem` is the image's name without an arch.
    """
    name = shortened(as_tag(stem), 95)
    moving_tag = f"{REPOSITORY}:{name}-sm{arch}-certified"
    immutable_tag = f"{moving_tag}-{digest.removeprefix('sha256:')[:12]}"
    if moving:
        return [immutable_tag, moving_tag]
    return [immutable_tag]


def folder_of(reference: str) -> str:
    """Returns the name of the folder to which an image is exported."""
    return as_tag(reference.removeprefix(f"{REPOSITORY}:"))


def as_tag(name: str) -> str:
    """Returns the name with a dash in place of the characters that a tag cannot hold."""
    return re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII).lstrip(".-")


def shortened(name: str, most: int) -> str:
    """Cuts a name to `most` characters, since a tag has at most 128.

    A name that is cut ends in a hash, so that different names stay different.
    """
    if len(name) <= most:
        return name
    return f"{name[: most - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def certified_arch(tag: str) -> int | None:
    """Returns the arch that a local certified tag is for, or None for any other tag."""
    match = _CERTIFIED.fullmatch(tag)
    return int(match["arch"]) if match else None


def is_chosen_name(tag: str) -> bool:
    """Returns whether a tag is an ordinary name, and neither a certified nor a temporary tag."""
    return not (certified_arch(tag) or _TEMPORARY.fullmatch(tag))


def has_build_tag(tags: Collection[str], origin: Origin | None) -> bool:
    """Returns whether `tags` mark an image as the latest build of the cell in its labels."""
    return origin is not None and build_tag(origin.matrix, origin.axes) in tags


def name_of(reference: str) -> str:
    """Returns the name for the certificate of an image that no matrix built.

    That is the reference without a digest, imagesmith's repository or a certified tag's ending.
    """
    name = reference.partition("@")[0]
    if name.startswith("sha256:"):
        return "image"
    if match := _CERTIFIED.fullmatch(name):
        return match["name"]
    return name.removeprefix(f"{REPOSITORY}:")
